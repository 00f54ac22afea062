"""The inverted index, which is ours so that both databases rank alike and by one user's statistics alone.

A row holds one term's packed entries for one block of a user's messages. Adding appends to rows of the
last block; a search reads a few rows a term; a change or deletion rebuilds its block from the messages.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benthic.memory._database import Transaction

from ._dates import tells_when
from ._records import Row, select
from ._terms import questions, speaker_terms, terms

Table = NDArray[Any]

_BLOCK = 256
_ENTRY = np.dtype([("number", "<u4"), ("count", "u1"), ("asked", "u1")])  # asked: of those, in a question
# The empty term has an entry for every message, with what ranking needs to know of it.
_FACTS = np.dtype(
    [(field, "<u4") for field in ("number", "thread", "previous", "length", "day")]
    + [("at", "<f8"), ("asks", "?"), ("tells_when", "?")]
)


def append(tx: Transaction, user_id: str, rows: Iterable[Row]) -> None:
    packed: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
    for row in rows:
        message, block = row.message, row.number // _BLOCK
        words = terms(message.text)
        asked = Counter(terms(" ".join(questions(message.text))))
        for term, count in Counter(words + speaker_terms(message.name)).items():
            packed[block, term] += struct.pack("<IBB", row.number, min(count, 255), min(asked[term], 255))
        numbers = (row.number, row.thread, row.previous, len(words), message.at.toordinal())
        flags = (bool(asked), tells_when(message.text))
        packed[block, ""] += struct.pack("<5Id??", *numbers, message.at.timestamp(), *flags)
    values = [(user_id, *key, bytes(data)) for key, data in packed.items()]
    for start in range(0, len(values), 200):
        batch = values[start : start + 200]
        tx.run(
            f"INSERT INTO benthic_postings VALUES {','.join(['(?,?,?,?)'] * len(batch))}"
            " ON CONFLICT (user_id, block, term)"
            " DO UPDATE SET data = CAST(benthic_postings.data || excluded.data AS {blob})",
            *(value for row in batch for value in row),
        )


def rebuild(tx: Transaction, user_id: str, numbers: Iterable[int]) -> None:
    """Bring the postings in line, after the messages with these numbers were changed or deleted."""
    for block in {number // _BLOCK for number in numbers}:
        tx.run("DELETE FROM benthic_postings WHERE user_id = ? AND block = ?", user_id, block)
        ends = (block * _BLOCK, (block + 1) * _BLOCK)
        append(tx, user_id, select(tx, user_id, "number >= ? AND number < ?", *ends))


def next_number(tx: Transaction, user_id: str) -> int:
    last = tx.one(
        "SELECT number FROM benthic_messages WHERE user_id = ? ORDER BY number DESC LIMIT 1", user_id
    )
    return last[0] + 1 if last else 0


def load(tx: Transaction, user_id: str, wanted: list[str]) -> tuple[Table, dict[str, Table]]:
    """The facts of all the user's messages, by number, and the entries of each wanted term that occurs."""
    blocks = ",".join(f"({block})" for block in range(next_number(tx, user_id) // _BLOCK + 1))
    packed: dict[str, bytearray] = defaultdict(bytearray)
    # One look-up by whole key for each pair. Given IN, Postgres may choose to scan all of the user's rows.
    for term, data in tx.all(
        f"WITH blocks(n) AS (VALUES {blocks}), wanted(word) AS (VALUES (''){',(?)' * len(wanted)})"
        " SELECT word, (SELECT data FROM benthic_postings WHERE user_id = ? AND block = n AND term = word)"
        " FROM blocks, wanted",
        *wanted,
        user_id,
    ):
        if data:
            packed[term] += data
    facts = np.frombuffer(packed.pop("", b""), _FACTS)
    entries = {term: np.frombuffer(data, _ENTRY) for term, data in packed.items()}
    return facts.take(np.argsort(facts["number"], kind="stable")), entries
