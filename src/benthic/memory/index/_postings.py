"""The inverted index, which is ours so that both databases rank alike and by one user's statistics alone.

A user's messages are numbered, and fall into blocks. Terms fall into buckets by their first three
characters, so all terms with one prefix lie together. A row holds the packed entries of one bucket for one
block; a row for each term would make adding several times slower. Adding appends to rows of the last block.
A search reads one row of each block for each term. A change or a deletion builds its block again.
"""

import json
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benthic.memory._storage.database import Database, Transaction
from benthic.text.terms import is_english, speaker_terms, term_groups

from ._records import SCHEMA, TOOL_ROLES, Row, next_number, select

Table = NDArray[Any]

USER, ASSISTANT, TOOL = range(3)  # a message's `kind`
PASSAGES = 16  # the most that a message is cut into
_MIN_PASSAGE = 60  # tokens

_BLOCK = 256
_BUCKETS = 128
_KEY_BYTES = 16
_PREFIX_BYTES = 12  # a term too long for its key keeps this much, and a checksum

# A term in a message. `passages` has a bit for each passage that has it.
_ENTRY = np.dtype([("key", "S16"), ("number", "<u4"), ("count", "u1"), ("passages", "<u2")])
_pack_entry = struct.Struct("<16sIBH").pack

# One more bucket has an entry for every message, with what ranking needs to know of it.
_FACTS_BUCKET = -1
_FACTS = np.dtype(
    [(field, "<u4") for field in ("number", "thread", "project", "length", "day")]
    + [("at", "<f8"), ("kind", "u1"), ("english", "?"), ("is_question", "?")]
)
_pack_facts = struct.Struct("<5IdB??").pack

_APPEND = (
    "INSERT INTO benthic_entries ROWS ON CONFLICT (user_id, block, bucket)"
    " DO UPDATE SET data = CAST(benthic_entries.data || excluded.data AS {blob})"
)


class Postings:
    """The facts of all of a user's messages in order of number, and the entries for some terms.

    `wanted` must hold every term and prefix that will be looked up.
    """

    def __init__(self, tx: Transaction, user_id: str, wanted: Iterable[str]) -> None:
        blocks = range(next_number(tx, user_id) // _BLOCK + 1)
        buckets = {_FACTS_BUCKET, *(_locate(term)[0] for term in wanted)}
        packed: dict[int, bytearray] = defaultdict(bytearray)
        # One look-up by whole key for each pair. Given IN, Postgres may scan all of the user's rows.
        for bucket, data in tx.all(
            f"WITH blocks(n) AS ({_values(blocks)}), wanted(b) AS ({_values(buckets)})"
            " SELECT b, (SELECT data FROM benthic_entries WHERE user_id = ? AND block = n AND bucket = b)"
            " FROM blocks, wanted",
            user_id,
        ):
            packed[bucket] += data or b""
        facts = np.frombuffer(packed.pop(_FACTS_BUCKET), _FACTS)
        self.facts: Table = facts.take(np.argsort(facts["number"], kind="stable"))
        self._buckets = {bucket: np.frombuffer(data, _ENTRY) for bucket, data in packed.items()}

    def of(self, term: str) -> Table:
        """The entries of `term`."""
        bucket, key = _locate(term)
        entries = self._buckets[bucket]
        return entries.compress(entries["key"] == key)

    def starting_with(self, prefix: str) -> Table:
        """The entries of all terms that start with `prefix`, which has at least three characters."""
        entries = self._buckets[_locate(prefix)[0]]
        start = prefix.encode()[:_PREFIX_BYTES]
        return entries.compress(entries["key"].astype(f"S{len(start)}") == start)


def _values(numbers: Iterable[int]) -> str:
    return "VALUES " + ",".join(f"({number})" for number in numbers)


@lru_cache(maxsize=100_000)
def _locate(term: str) -> tuple[int, bytes]:
    """A term's bucket, and the key that stands for it there."""
    key = term.encode()
    if len(key) > _KEY_BYTES:
        key = key[:_PREFIX_BYTES] + zlib.crc32(key).to_bytes(_KEY_BYTES - _PREFIX_BYTES)
    return zlib.crc32(term[:3].encode()) % _BUCKETS, key


def append(tx: Transaction, user_id: str, rows: Iterable[Row]) -> None:
    """Add the entries of `rows`, which are in order of number."""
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
        for bucket, entry in _entries(row):
            packed[bucket] += entry
    return packed


def _entries(row: Row) -> Iterator[tuple[int, bytes]]:
    """A message's facts and the entries of its terms, each with its bucket."""
    message = row.message
    kind = _kind(message.role)
    english = kind == TOOL or is_english(message.text)
    groups = term_groups(message.text, english=english)
    is_one_passage = len(groups) < 2 * _MIN_PASSAGE
    has_question_mark = "?" in message.text or "？" in message.text
    is_question = kind != TOOL and is_one_passage and has_question_mark
    numbers = (row.number, row.thread, project_key(message.project), len(groups), message.at.toordinal())
    yield _FACTS_BUCKET, _pack_facts(*numbers, message.at.timestamp(), kind, english, is_question)

    counts = Counter(chain.from_iterable(groups))
    if kind != TOOL:
        counts.update(speaker_terms(message.name))
    passages = _passage_bits(groups)
    for term, count in counts.items():
        bucket, key = _locate(term)
        yield bucket, _pack_entry(key, row.number, min(count, 255), passages.get(term, 1))


def _kind(role: str) -> int:
    if role in TOOL_ROLES:
        return TOOL
    return ASSISTANT if role == "assistant" else USER


def _passage_bits(groups: list[tuple[str, ...]]) -> dict[str, int]:
    """For each term, a bit for each passage that has it. Empty if the message is one passage."""
    count = min(len(groups) // _MIN_PASSAGE, PASSAGES)
    if count < 2:
        return {}
    bits: dict[str, int] = defaultdict(int)
    for passage in range(count):
        start, stop = len(groups) * passage // count, len(groups) * (passage + 1) // count
        for term in set(chain.from_iterable(groups[start:stop])):
            bits[term] |= 1 << passage
    return bits


def project_key(project: str | None) -> int:
    """The number that stands for a project in the facts. It is 0 for no project."""
    return zlib.crc32((project or "").encode())


def rebuild(tx: Transaction, user_id: str, rows: Iterable[Row]) -> None:
    """Make the postings right again after these rows were changed or deleted."""
    for block in {row.number // _BLOCK for row in rows}:
        tx.run("DELETE FROM benthic_entries WHERE user_id = ? AND block = ?", user_id, block)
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
    query = "SELECT 1 FROM benthic_entries WHERE user_id = ? AND block = ? AND bucket = ?"
    return tx.one(query, user_id, block, _FACTS_BUCKET) is not None


def _build(tx: Transaction, user_id: str, block: int) -> None:
    condition = "number >= ? AND number < ? ORDER BY number"
    append(tx, user_id, select(tx, user_id, condition, block * _BLOCK, (block + 1) * _BLOCK))
