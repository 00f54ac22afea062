"""The inverted index, which is ours so that both databases rank alike and by one user's statistics alone.

A row holds the packed entries of one bucket of terms for one block of a user's messages; a row for each
term would make adding several times slower. Adding appends to rows of the last block; a search reads a row a
block for each term; a change or deletion rebuilds its block from the messages.
"""

import hashlib
import json
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benthic.memory._storage.database import Database, Transaction
from benthic.text.terms import questions, speaker_terms, terms

from ._dates import tells_when
from ._records import SCHEMA, TOOL_ROLES, Row, next_number, select

Table = NDArray[Any]

_BLOCK = 256
_BUCKETS = 128
# `asked` is how many of the `count` are in a question.
_ENTRY = np.dtype([("term", "<u8"), ("number", "<u4"), ("count", "u1"), ("asked", "u1")])
# One more bucket has an entry for every message, with what ranking needs to know of it.
_FACTS_BUCKET = -1
_FACTS = np.dtype(
    [(field, "<u4") for field in ("number", "thread", "project", "length", "day")]
    + [("at", "<f8"), ("asks", "?"), ("tells_when", "?")]
)
_APPEND = (
    "INSERT INTO benthic_terms ROWS ON CONFLICT (user_id, block, bucket)"
    " DO UPDATE SET data = CAST(benthic_terms.data || excluded.data AS {blob})"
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
        for term, count in Counter(
            words + speaker_terms(None if message.role in TOOL_ROLES else message.name)
        ).items():
            bucket, key = _place(term)
            if count == 1 and term not in asked:
                packed[bucket] += key + usual
            else:
                packed[bucket] += key + struct.pack(
                    "<IBB", row.number, min(count, 255), min(asked[term], 255)
                )
        numbers = (row.number, row.thread, project_key(message.project), len(words), message.at.toordinal())
        flags = (bool(asked), tells_when(message.text))
        packed[_FACTS_BUCKET] += struct.pack("<5Id??", *numbers, message.at.timestamp(), *flags)
    return packed


@lru_cache(maxsize=100_000)
def _place(term: str) -> tuple[int, bytes]:
    """A term's bucket, and the hash that stands for it there."""
    key = hashlib.blake2b(term.encode(), digest_size=8).digest()
    return key[0] % _BUCKETS, key


def project_key(project: str | None) -> int:
    """The number that stands for a project in the facts. It is 0 for no project."""
    return zlib.crc32((project or "").encode())


def rebuild(tx: Transaction, user_id: str, rows: Iterable[Row]) -> None:
    """Make the postings right again after these rows were changed or deleted."""
    for block in {row.number // _BLOCK for row in rows}:
        tx.run("DELETE FROM benthic_terms WHERE user_id = ? AND block = ?", user_id, block)
        _build(tx, user_id, block)


def build_missing(database: Database, user_id: str) -> None:
    """Make the postings that a migration dropped. Call this before reading or writing a user's postings.

    Each block is a transaction, so other writers get their turn and an interrupted run goes on later.
    The last block comes last, and so marks the work as done.
    """
    with database.read(SCHEMA) as tx:
        last = (next_number(tx, user_id) - 1) // _BLOCK
        if last < 0 or _is_built(tx, user_id, last):
            return
    for block in range(last + 1):
        with database.write(SCHEMA, user_id) as tx:
            if not _is_built(tx, user_id, block):
                _build(tx, user_id, block)


def _is_built(tx: Transaction, user_id: str, block: int) -> bool:
    query = "SELECT 1 FROM benthic_terms WHERE user_id = ? AND block = ? AND bucket = ?"
    return tx.one(query, user_id, block, _FACTS_BUCKET) is not None


def _build(tx: Transaction, user_id: str, block: int) -> None:
    condition = "number >= ? AND number < ? ORDER BY number"
    append(tx, user_id, select(tx, user_id, condition, block * _BLOCK, (block + 1) * _BLOCK))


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
        " SELECT b, (SELECT data FROM benthic_terms WHERE user_id = ? AND block = n AND bucket = b)"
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
