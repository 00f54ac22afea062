"""A search, step by step. No transaction is open while a model runs."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from benthic._core.batches import batched
from benthic.memory._storage.database import Database, Transaction, marks

from . import _meaning, _postings
from ._models import LocalModels
from ._postings import Table
from ._ranking import Ranking, Related
from ._records import SCHEMA, Hit, IndexedMessage, select
from ._terms import excerpt, query_terms

_MAX_QUERY = 20_000  # characters
_FIRST_PASS = 150  # messages, whose words are searched for ones related to the query's
_RERANKER_WEIGHT = 0.08  # of a logit, against the logarithm of the score before


@dataclass
class _Candidate:
    message: IndexedMessage
    score: float
    before: list[IndexedMessage]  # nearest first
    after: list[IndexedMessage]


@dataclass
class Search:
    database: Database
    models: LocalModels | None
    user_id: str
    query: str
    exclude_thread: str | None
    since: datetime | None
    until: datetime | None

    def __post_init__(self) -> None:
        self.query = self.query[:_MAX_QUERY]
        self._terms = query_terms(self.query)
        # The first pass learns these for the second.
        self._speakers: list[str] = []
        self._related: Related = {}

    def run(self, limit: int, neighbours: int) -> list[Hit]:
        if not self._terms or not limit:
            return []
        if self.models and _meaning.mostly_latin(self.query):
            found = self._with_models(self.models, limit, max(neighbours, 1))
        else:
            found = self._candidates(limit, neighbours)
        return [
            Hit(
                **vars(each.message),
                score=each.score,
                excerpt=excerpt(each.message.text, self._terms),
                before=tuple(reversed(each.before[:neighbours])),
                after=tuple(each.after[:neighbours]),
            )
            for each in found[:limit]
        ]

    def _with_models(self, models: LocalModels, limit: int, neighbours: int) -> list[_Candidate]:
        _meaning.embed_missing(self.database, models, self.user_id)
        first = self._candidates(_FIRST_PASS, 0, models._embed([self.query])[0])
        topic = _meaning.without(self.query, self._speakers)
        self._related = _meaning.related_terms(models, topic, (each.message.text for each in first))
        found = self._candidates(max(limit, models.candidates), neighbours, models._embed([topic])[0])
        if models.reranker and (head := found[: models.candidates]):
            passages = [_meaning.passage(each.message, each.before, self._terms) for each in head]
            logits = models._rerank(self.query, passages)
            for each, logit in zip(head, logits - logits.min(), strict=True):
                each.score *= float(np.exp(_RERANKER_WEIGHT * logit))
        return sorted(found, key=lambda each: -each.score)

    def _candidates(self, count: int, neighbours: int, vector: Table | None = None) -> list[_Candidate]:
        wanted = {*self._terms, *(f"@{term}" for term in self._terms)}.union(*self._related.values())
        with self.database.read(SCHEMA) as tx:
            facts, entries = _postings.load(tx, self.user_id, list(wanted))
            if not len(facts):
                return []
            ranking = Ranking(self.query, self._terms, facts, entries, self._related)
            self._speakers = ranking.speakers
            similarity = None
            if self.models and vector is not None:
                similarity = _meaning.similarity(tx, self.user_id, self.models, vector)
            scores = ranking.scores(similarity) * self._allowed(tx, facts)
            sides = {place: ranking.around(place, neighbours) for place in _best(scores, count)}
            near = [other for before, after in sides.values() for other in before + after]
            at = _fetch(tx, self.user_id, facts, sorted({*sides, *near}))
        return [
            _Candidate(at[place], float(scores[place]), [at[p] for p in before], [at[p] for p in after])
            for place, (before, after) in sides.items()
        ]

    def _allowed(self, tx: Transaction, facts: Table) -> Table:
        allowed = np.ones(len(facts), bool)
        if self.since:
            allowed &= facts["at"] >= self.since.timestamp()
        if self.until:
            allowed &= facts["at"] < self.until.timestamp()
        if self.exclude_thread:
            for row in select(tx, self.user_id, "thread_id = ? AND position = 0", self.exclude_thread):
                allowed &= facts["thread"] != row.thread
        return allowed


def _best(scores: Table, count: int) -> list[int]:
    """The places of the highest scores above zero. Of equals, the one added later comes first."""
    places = np.flatnonzero(scores)[::-1]
    return list(places[np.argsort(-scores[places], kind="stable")[:count]].tolist())


def _fetch(tx: Transaction, user_id: str, facts: Table, places: list[int]) -> dict[int, IndexedMessage]:
    numbers = facts["number"][places].tolist()
    batches = batched(numbers, 500)
    rows = [row for batch in batches for row in select(tx, user_id, f"number IN ({marks(batch)})", *batch)]
    by_number = {row.number: row.message for row in rows}
    return {place: by_number[number] for place, number in zip(places, numbers, strict=True)}
