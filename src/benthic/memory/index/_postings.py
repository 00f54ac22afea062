"""The inverted index, which is ours so that both databases rank alike and by one user's statistics alone.

A row holds the packed entries of one bucket of terms for one block of a user's messages; a row for each
term would make adding several times slower. Adding appends to rows of the last block; a search reads a row a
block for each term; a change or deletion rebuilds its block from the messages.
"""

import hashlib
import json
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benthic.memory._storage.database import Transaction

from ._dates import tells_when
from ._records import Row, select
from ._terms import questions, speaker_terms, terms

Table = NDArray[Any]

_BLOCK = 256
_BUCKETS = 128
# `asked` is how many of the `count` are in a question.
_ENTRY = np.dtype([("term", "<u8"), ("number", "<u4"), ("count", "u1"), ("asked", "u1")])
# One more bucket has an entry for every message, with what ranking needs to know of it.
_FACTS_BUCKET = -1
_FACTS = np.dtype(
    [(field, "<u4") for field in ("number", "thread", "previous", "length", "day")]
    + [("at", "<f8"), ("asks", "?"), ("tells_when", "?")]
)
_APPEND = (
    "INSERT INTO benthic_postings ROWS ON CONFLICT (user_id, block, bucket)"
    " DO UPDATE SET data = CAST(benthic_postings.data || excluded.data AS {blob})"
)


def append(tx: Transaction, user_id: str, rows: Iterable[Row]) -> None:
    for block, group in groupby(rows, lambda row: row.number // _BLOCK):
        packed = _packed(group)
        if tx.postgres:  # one parameter, since the driver spends longer on each than the server does
            source = "SELECT ?, ?, key::bigint, decode(value, 'hex') FROM json_each_text(?::json)"
            entries = json.dumps({bucket: data.hex() for bucket, data in packed.items()})
            tx.run(_APPEND.replace("ROWS", source), user_id, block, entries)
        else:
            values = [(user_id, block, *item) for item in sorted(packed.items())]
            tx.many(_APPEND.replace("ROWS", "VALUES (?, ?, ?, ?)"), values)


def _packed(rows: Iterable[Row]) -> dict[int, bytearray]:
    packed: dict[int, bytearray] = defaultdict(bytearray)
    for row in rows:
        message = row.message
        words = terms(message.text)
        asked = Counter(terms(" ".join(questions(message.text))))
        usual = struct.pack("<IBB", row.number, 1, 0)
        for term, count in Counter(words + speaker_terms(message.name)).items():
            bucket, key = _place(term)
            if count == 1 and term not in asked:
                packed[bucket] += key + usual
            else:
                packed[bucket] += key + struct.pack(
                    "<IBB", row.number, min(count, 255), min(asked[term], 255)
                )
        numbers = (row.number, row.thread, row.previous, len(words), message.at.toordinal())
        flags = (bool(asked), tells_when(message.text))
        packed[_FACTS_BUCKET] += struct.pack("<5Id??", *numbers, message.at.timestamp(), *flags)
    return packed


@lru_cache(maxsize=100_000)
def _place(term: str) -> tuple[int, bytes]:
    """A term's bucket, and the hash that stands for it there."""
    key = hashlib.blake2b(term.encode(), digest_size=8).digest()
    return key[0] % _BUCKETS, key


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
    places = {term: _place(term) for term in wanted}
    buckets = ",".join(
        f"({bucket})" for bucket in {_FACTS_BUCKET, *(bucket for bucket, _ in places.values())}
    )
    packed: dict[int, bytearray] = defaultdict(bytearray)
    # One look-up by whole key for each pair. Given IN, Postgres may choose to scan all of the user's rows.
    for bucket, data in tx.all(
        f"WITH blocks(n) AS (VALUES {blocks}), wanted(b) AS (VALUES {buckets})"
        " SELECT b, (SELECT data FROM benthic_postings WHERE user_id = ? AND block = n AND bucket = b)"
        " FROM blocks, wanted",
        user_id,
    ):
        packed[bucket] += data or b""
    entries = {}
    for term, (bucket, key) in places.items():
        shared = np.frombuffer(packed[bucket], _ENTRY)
        if len(own := shared.compress(shared["term"] == np.frombuffer(key, "<u8")[0])):
            entries[term] = own
    facts = np.frombuffer(packed[_FACTS_BUCKET], _FACTS)
    return facts.take(np.argsort(facts["number"], kind="stable")), entries
