"""A search, step by step. No transaction is open while a model runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import regex

from benthic._core.batches import batched
from benthic.memory._storage.database import Database, Transaction, marks
from benthic.text.terms import STOP_WORDS, excerpt, query_terms, questions, terms

from . import _postings
from ._models import LocalModels
from ._postings import Table
from ._ranking import Ranking, Related
from ._records import SCHEMA, Hit, IndexedMessage, Row, select

_MAX_QUERY = 20_000  # characters
_FIRST_PASS = 150  # messages, whose words are searched for ones related to the query's
_RERANKER_WEIGHT = 0.08  # of a logit, against the logarithm of the score before
_WORD = regex.compile(r"\p{Latin}+(?:['’]s\b)?")
_MAX_PASSAGE = 2_000  # characters, of which a model reads the first 256 tokens
_MAX_WORDS = 1_000
_MAX_RELATED = 30  # for one word of the query
_UNRELATED = 0.3  # the cosine up to which two words count as having nothing in common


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
    project: str | None

    def __post_init__(self) -> None:
        self.query = self.query[:_MAX_QUERY]
        self._terms = query_terms(self.query)
        # The first pass learns these for the second.
        self._speakers: list[str] = []
        self._related: Related = {}

    def run(self, limit: int, neighbours: int) -> list[Hit]:
        if not self._terms or not limit:
            return []
        _postings.build_missing(self.database, self.user_id)
        if self.models and _mostly_latin(self.query):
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
        embed_missing(self.database, models, self.user_id)
        first = self._candidates(_FIRST_PASS, 0, models._embed([self.query])[0])
        topic = _without_speakers(self.query, self._speakers)
        self._related = _related_terms(models, topic, (each.message.text for each in first))
        found = self._candidates(max(limit, models.candidates), neighbours, models._embed([topic])[0])
        if models.reranker and (head := found[: models.candidates]):
            passages = [_passage(each.message, each.before, self._terms) for each in head]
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
                similarity = _similarity(tx, self.user_id, self.models, vector)
            scores = ranking.scores(similarity) * self._allowed(tx, facts)
            if self.project:
                is_ours = facts["project"] == _postings.project_key(self.project)
                scores *= np.select([is_ours, facts["project"] == 0], [1, 0.75], 0.5)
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


def _mostly_latin(query: str) -> bool:
    """The default models know English, and would spoil the ranking in other scripts."""
    return len(regex.findall(r"\p{Latin}", query)) > 0.8 * len(regex.findall(r"\p{L}", query))


def _without_speakers(query: str, speakers: list[str]) -> str:
    """A name outweighs the subject in an embedding, and who spoke is scored already."""
    return _WORD.sub(lambda word: "" if terms(word[0])[0] in speakers else word[0], query)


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
                "UPDATE benthic_messages SET model = ?, vector = ?"
                " WHERE user_id = ? AND number = ? AND text = ?",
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


def _related_terms(models: LocalModels, query: str, texts: Iterable[str]) -> Related:
    """For each word of the query, the words of `texts` that mean something like it."""
    asked, found = _vocabulary([query], 20), _vocabulary(texts, _MAX_WORDS)
    if not asked or not found:
        return {}
    vectors = np.stack(models._embed_words([*asked.values(), *found.values()]))
    vectors -= vectors.mean(axis=0)  # all lone words look somewhat alike to a model of sentences
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    likeness = (vectors[: len(asked)] @ vectors[len(asked) :].T - _UNRELATED) / (1 - _UNRELATED)
    others = list(found)
    return {
        term: {
            others[n]: float(row[n])
            for n in np.argsort(-row)[:_MAX_RELATED]
            if row[n] > 0 and others[n] != term
        }
        for term, row in zip(asked, likeness, strict=True)
    }


def _passage(message: IndexedMessage, before: list[IndexedMessage], weights: dict[str, float]) -> str:
    """What the reranker reads: the message, after the question that it answers."""
    asked = questions(before[0].text[-400:]) if before else []
    return " ".join([*asked[-1:], _spoken(message, excerpt(message.text, weights, 800))])


def _vocabulary(texts: Iterable[str], limit: int) -> dict[str, str]:
    """The first `limit` terms, each with a word that has it."""
    found: dict[str, str] = {}
    for text in texts:
        for word in regex.findall(r"\p{Latin}{2,}", text[:_MAX_PASSAGE].lower()):
            if word not in STOP_WORDS and len(found) < limit:
                found.setdefault(terms(word)[0], word)
    return found


def _spoken(message: IndexedMessage, text: str) -> str:
    return f"{message.name}: {text}" if message.name else text
