"""A search, step by step. No transaction is open while a model runs."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import regex

from benthic.memory._database import Database, Transaction, marks

from . import _postings
from ._models import LocalModels
from ._postings import Table
from ._ranking import Ranking
from ._records import SCHEMA, Hit, IndexedMessage, Row, select
from ._terms import excerpt, query_terms

_MAX_QUERY = 20_000  # characters
_MAX_PASSAGE = 2_000  # characters, of which a model reads the first 256 tokens
_RERANKER_WEIGHT = 0.15  # of a logit, against the logarithm of the first score


class Search:
    def __init__(self, database: Database, models: LocalModels | None, user_id: str, query: str) -> None:
        self._database = database
        self._user_id = user_id
        self._query = query[:_MAX_QUERY]
        self._terms = query_terms(self._query)
        self._models = models if models and _mostly_latin(self._query) else None

    def run(
        self, limit: int, neighbours: int, exclude: str | None, since: datetime | None, until: datetime | None
    ) -> list[Hit]:
        user_id, models, terms = self._user_id, self._models, self._terms
        if not terms or not limit:
            return []
        if models:
            embed_missing(self._database, models, user_id)
            meaning = models._embed([self._query])[0]
        candidates = models.candidates if models and models.reranker else 0

        with self._database.read(SCHEMA) as tx:
            facts, entries = _postings.load(tx, user_id, [*terms, *(f"@{term}" for term in terms)])
            if not len(facts):
                return []
            ranking = Ranking(self._query, terms, facts, entries)
            scores = ranking.scores(_similarity(tx, user_id, models, meaning) if models else None)
            if since:
                scores[facts["at"] < since.timestamp()] = 0
            if until:
                scores[facts["at"] >= until.timestamp()] = 0
            for row in select(tx, user_id, "thread_id = ? AND position = 0", exclude) if exclude else []:
                scores[facts["thread"] == row.thread] = 0
            best = _best(scores, max(limit, candidates))
            sides = {place: ranking.around(place, max(neighbours, 1)) for place in best}
            near = [other for before, after in sides.values() for other in before + after]
            found = _fetch(tx, user_id, facts, sorted({*best, *near}))

        if models and (head := best[:candidates]):
            passages = [_passage(found[place], [found[p] for p in sides[place][0]], terms) for place in head]
            logits = models._rerank(self._query, passages)
            scores[head] *= np.exp(_RERANKER_WEIGHT * (logits - logits.min()))
        return [
            Hit(
                **vars(found[place]),
                score=float(scores[place]),
                excerpt=excerpt(found[place].text, terms),
                before=tuple(found[other] for other in reversed(sides[place][0][:neighbours])),
                after=tuple(found[other] for other in sides[place][1][:neighbours]),
            )
            for place in sorted(best, key=lambda place: -scores[place])[:limit]
        ]


def embed_missing(database: Database, models: LocalModels, user_id: str, start: int = 0) -> None:
    """Give a vector to each message from number `start` on that has none from this model."""
    while True:
        with database.read(SCHEMA) as tx:
            missing = "number >= ? AND (model IS NULL OR model <> ?) ORDER BY number LIMIT 256"
            rows: list[Row] = select(tx, user_id, missing, start, models.embedder)
        if not rows:
            return
        vectors = models._embed([_spoken(row.message, row.message.text[:_MAX_PASSAGE]) for row in rows])
        with database.write(SCHEMA, user_id) as tx:
            tx.many(
                "UPDATE benthic_messages SET model = ?, vector = ? WHERE user_id = ? AND number = ? AND text = ?",
                [
                    (models.embedder, vector.astype("<f2").tobytes(), user_id, row.number, row.message.text)
                    for row, vector in zip(rows, vectors, strict=True)
                ],
            )
        start = rows[-1].number + 1


def _similarity(tx: Transaction, user_id: str, models: LocalModels, meaning: Table) -> Table:
    query = "SELECT model, vector FROM benthic_messages WHERE user_id = ? ORDER BY number"
    blank = bytes(2 * len(meaning))  # for a message that another worker has only just added
    packed = b"".join(
        vector if model == models.embedder else blank for model, vector in tx.all(query, user_id)
    )
    vectors = np.frombuffer(packed, "<f2").reshape(-1, len(meaning)).astype(np.float32)
    return np.asarray(vectors @ meaning)


def _best(scores: Table, count: int) -> list[int]:
    """The places of the highest scores above zero. Of equals, the one added later comes first."""
    places = np.flatnonzero(scores)[::-1]
    return list(places[np.argsort(-scores[places], kind="stable")[:count]].tolist())


def _fetch(tx: Transaction, user_id: str, facts: Table, places: list[int]) -> dict[int, IndexedMessage]:
    numbers = facts["number"][places].tolist()
    batches = (numbers[start : start + 500] for start in range(0, len(numbers), 500))
    rows = [row for batch in batches for row in select(tx, user_id, f"number IN ({marks(batch)})", *batch)]
    by_number = {row.number: row.message for row in rows}
    return {place: by_number[number] for place, number in zip(places, numbers, strict=True)}


def _passage(message: IndexedMessage, before: Sequence[IndexedMessage], terms: dict[str, float]) -> str:
    """The message, after the question that it answers."""
    questions = re.findall(r"[^.!?]*\?", before[0].text[-400:]) if before else []
    return " ".join([*questions[-1:], _spoken(message, excerpt(message.text, terms, 800))]).strip()


def _spoken(message: IndexedMessage, text: str) -> str:
    return f"{message.name}: {text}" if message.name else text


def _mostly_latin(query: str) -> bool:
    """The default models know English, and would spoil the ranking in other scripts."""
    return len(regex.findall(r"\p{Latin}", query)) > 0.8 * len(regex.findall(r"\p{L}", query))
