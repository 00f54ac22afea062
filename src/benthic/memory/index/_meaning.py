"""What the local models add to a search."""

from collections.abc import Iterable

import numpy as np
import regex

from benthic.memory._storage.database import Database, Transaction

from ._english import STOP_WORDS
from ._models import LocalModels
from ._postings import Table
from ._ranking import Related
from ._records import SCHEMA, IndexedMessage, Row, select
from ._terms import excerpt, questions, terms

_WORD = regex.compile(r"\p{Latin}+(?:['’]s\b)?")
_MAX_PASSAGE = 2_000  # characters, of which a model reads the first 256 tokens
_MAX_WORDS = 1_000
_MAX_RELATED = 30  # for one word of the query
_UNRELATED = 0.3  # the cosine up to which two words count as having nothing in common


def mostly_latin(query: str) -> bool:
    """The default models know English, and would spoil the ranking in other scripts."""
    return len(regex.findall(r"\p{Latin}", query)) > 0.8 * len(regex.findall(r"\p{L}", query))


def without(query: str, speakers: list[str]) -> str:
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


def similarity(tx: Transaction, user_id: str, models: LocalModels, meaning: Table) -> Table:
    query = "SELECT model, vector FROM benthic_messages WHERE user_id = ? ORDER BY number"
    blank = bytes(2 * len(meaning))  # for a message that another worker has only just added
    packed = b"".join(
        vector if model == models.embedder else blank for model, vector in tx.all(query, user_id)
    )
    vectors = np.frombuffer(packed, "<f2").reshape(-1, len(meaning)).astype(np.float32)
    return np.asarray(vectors @ meaning)


def related_terms(models: LocalModels, query: str, texts: Iterable[str]) -> Related:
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


def passage(message: IndexedMessage, before: list[IndexedMessage], weights: dict[str, float]) -> str:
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
