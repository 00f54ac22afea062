"""A search from query to hits, with or without local models. No transaction is open while a model runs."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import regex

from benthic._core.batches import batched
from benthic.memory._storage.database import Database, Transaction, placeholders
from benthic.text.terms import STOP_WORDS, questions, terms

from ._models import LocalModels
from ._postings import Postings, Table, build_missing
from ._query import Query
from ._ranking import Ranking, Related, wanted_terms
from ._records import SCHEMA, Hit, IndexedMessage, select

_FIRST_PASS = 150  # messages, whose words are searched for ones related to the query's
_RERANKER_WEIGHT = 0.08  # of a logit, against the logarithm of the score before
_MAX_EMBEDDED = 2_000  # characters, of which a model reads the first 256 tokens
_MAX_VOCABULARY = 1_000
_MAX_RELATED = 30  # for one word of the query
_UNRELATED = 0.3  # the cosine up to which two words count as having nothing in common
_LATIN_WORD = regex.compile(r"\p{Latin}+(?:['’]s\b)?")


@dataclass
class _Candidate:
    message: IndexedMessage
    score: float
    before: list[IndexedMessage]
    after: list[IndexedMessage]


@dataclass
class Search:
    """One search of one user's messages."""

    database: Database
    models: LocalModels | None
    user_id: str
    query: Query
    exclude_thread: str | None
    since: datetime | None
    until: datetime | None
    project: str | None
    # With models, the first pass finds these for the second.
    _speakers: set[str] = field(default_factory=set)
    _related: Related = field(default_factory=dict)

    def run(self, limit: int, neighbours: int) -> list[Hit]:
        if not self.query.words or not limit:
            return []
        build_missing(self.database, self.user_id)
        if self.models and _is_mostly_latin(self.query.text):
            found = self._with_models(self.models, limit, max(neighbours, 1))
        else:
            found = self._candidates(limit, neighbours)
        return [
            Hit(
                **vars(candidate.message),
                score=candidate.score,
                excerpt=self.query.excerpt(candidate.message.text),
                before=tuple(candidate.before) if neighbours else (),
                after=tuple(candidate.after) if neighbours else (),
            )
            for candidate in found[:limit]
        ]

    def _candidates(self, count: int, neighbours: int, vector: Table | None = None) -> list[_Candidate]:
        """The best `count` messages. `vector` is the query's embedding."""
        with self.database.read(SCHEMA) as tx:
            postings = Postings(tx, self.user_id, wanted_terms(self.query, self._related))
            if not len(postings.facts):
                return []
            ranking = Ranking(self.query, postings, self._related, self.project)
            self._speakers = ranking.speakers
            similarity = None
            if self.models and vector is not None:
                similarity = _similarity(tx, self.user_id, self.models, vector)
            scores = ranking.scores(similarity) * self._allowed(tx, postings.facts)
            around = {index: ranking.around(index, neighbours) for index in _best(scores, count)}
            needed = set(around)
            for before, after in around.values():
                needed.update(before, after)
            messages = _fetch(tx, self.user_id, postings.facts, sorted(needed))
        candidates = []
        for index, (before, after) in around.items():
            earlier, later = [messages[other] for other in before], [messages[other] for other in after]
            candidates.append(_Candidate(messages[index], float(scores[index]), earlier, later))
        return candidates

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

    def _with_models(self, models: LocalModels, limit: int, neighbours: int) -> list[_Candidate]:
        embed_missing(self.database, models, self.user_id)
        first = self._candidates(_FIRST_PASS, 0, models._embed([self.query.text])[0])
        topic = _without_speakers(self.query.text, self._speakers)
        self._related = _related_terms(models, topic, (candidate.message.text for candidate in first))
        found = self._candidates(max(limit, models.candidates), neighbours, models._embed([topic])[0])
        if models.reranker and found:
            best = found[: models.candidates]
            logits = models._rerank(self.query.text, [self._passage(candidate) for candidate in best])
            for candidate, logit in zip(best, logits - logits.min(), strict=True):
                candidate.score *= float(np.exp(_RERANKER_WEIGHT * logit))
        return sorted(found, key=lambda candidate: -candidate.score)

    def _passage(self, candidate: _Candidate) -> str:
        """What the reranker reads: the message, after the question that it answers."""
        text = _with_name(candidate.message, self.query.excerpt(candidate.message.text, 800))
        if not candidate.before:
            return text
        asked = questions(candidate.before[-1].text[-400:])
        return " ".join([*asked[-1:], text])


def _best(scores: Table, count: int) -> list[int]:
    """The indices of the highest scores above zero. Of equals, the one added later comes first."""
    indices = np.flatnonzero(scores)[::-1]
    if len(indices) > count:  # sorting them all would take longer
        indices = indices[scores[indices] >= np.partition(scores[indices], -count)[-count]]
    return list(indices[np.argsort(-scores[indices], kind="stable")[:count]].tolist())


def _fetch(tx: Transaction, user_id: str, facts: Table, indices: list[int]) -> dict[int, IndexedMessage]:
    """The messages at these indices of `facts`."""
    index_of = dict(zip(facts["number"][indices].tolist(), indices, strict=True))
    messages = {}
    for numbers in batched(list(index_of), 500):
        for row in select(tx, user_id, f"number IN ({placeholders(numbers)})", *numbers):
            messages[index_of[row.number]] = row.message
    return messages


def embed_missing(database: Database, models: LocalModels, user_id: str, start: int = 0) -> None:
    """Give a vector to each message from number `start` on that has none from this model."""
    missing = "number >= ? AND (model IS NULL OR model <> ?) ORDER BY number LIMIT 256"
    update = "UPDATE benthic_messages SET model = ?, vector = ? WHERE user_id = ? AND number = ? AND text = ?"
    while True:
        with database.read(SCHEMA) as tx:
            rows = select(tx, user_id, missing, start, models.embedder)
        if not rows:
            return
        vectors = models._embed([_with_name(row.message, row.message.text[:_MAX_EMBEDDED]) for row in rows])
        values = [
            (models.embedder, vector.astype("<f2").tobytes(), user_id, row.number, row.message.text)
            for row, vector in zip(rows, vectors, strict=True)
        ]
        with database.write(SCHEMA, user_id) as tx:
            tx.many(update, values)
        start = rows[-1].number + 1


def _is_mostly_latin(query: str) -> bool:
    """Whether to use the models. The default ones know English, and would spoil other scripts' ranking."""
    return len(regex.findall(r"\p{Latin}", query)) > 0.8 * len(regex.findall(r"\p{L}", query))


def _without_speakers(query: str, speakers: Collection[str]) -> str:
    """The query without speakers' names, which are scored already and would dominate its embedding."""
    return _LATIN_WORD.sub(lambda word: "" if terms(word[0])[0] in speakers else word[0], query)


def _with_name(message: IndexedMessage, text: str) -> str:
    return f"{message.name}: {text}" if message.name else text


def _similarity(tx: Transaction, user_id: str, models: LocalModels, vector: Table) -> Table:
    """The cosine between `vector` and each of the user's messages, in order of number."""
    rows = tx.all("SELECT model, vector FROM benthic_messages WHERE user_id = ? ORDER BY number", user_id)
    blank = bytes(2 * len(vector))  # for a message that another worker has only just added
    packed = b"".join(stored if model == models.embedder else blank for model, stored in rows)
    vectors = np.frombuffer(packed, "<f2").reshape(-1, len(vector)).astype(np.float32)
    return np.asarray(vectors @ vector)


def _related_terms(models: LocalModels, query: str, texts: Iterable[str]) -> Related:
    """For each word of the query, the words of `texts` that mean something like it."""
    asked, found = _vocabulary([query], 20), _vocabulary(texts, _MAX_VOCABULARY)
    if not asked or not found:
        return {}
    vectors = np.stack(models._embed_words([*asked.values(), *found.values()]))
    vectors -= vectors.mean(axis=0)  # all lone words look somewhat alike to a model of sentences
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    cosines = vectors[: len(asked)] @ vectors[len(asked) :].T
    others = list(found)
    related = {}
    for term, likeness in zip(asked, (cosines - _UNRELATED) / (1 - _UNRELATED), strict=True):
        nearest = np.argsort(-likeness)[:_MAX_RELATED]
        related[term] = {others[index]: float(likeness[index]) for index in nearest if likeness[index] > 0}
    return related


def _vocabulary(texts: Iterable[str], limit: int) -> dict[str, str]:
    """The first `limit` terms, each with a word that has it."""
    found: dict[str, str] = {}
    for text in texts:
        for word in regex.findall(r"\p{Latin}{2,}", text[:_MAX_EMBEDDED].lower()):
            if word not in STOP_WORDS and len(found) < limit:
                found.setdefault(terms(word)[0], word)
    return found
