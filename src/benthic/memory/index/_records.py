"""The index's tables, and the records that it hands out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from benthic._core.batches import batched
from benthic.memory._storage.database import Schema, Transaction, placeholders

# `number` counts a user's messages, and `position` a thread's. `thread` is the number that the thread's
# first message got. Only version 1 reads `previous`.
_VERSION_1 = """
    CREATE TABLE benthic_messages (
        user_id TEXT NOT NULL, number BIGINT NOT NULL, thread BIGINT NOT NULL, previous BIGINT NOT NULL,
        thread_id TEXT NOT NULL, message_id TEXT NOT NULL, role TEXT NOT NULL, name TEXT,
        text TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, utc_offset BIGINT NOT NULL,
        position BIGINT NOT NULL, model TEXT, vector {blob},
        PRIMARY KEY (user_id, number), UNIQUE (thread_id, user_id, position),
        UNIQUE ({message key})
    );
    CREATE TABLE benthic_postings (
        user_id TEXT NOT NULL, block BIGINT NOT NULL, bucket BIGINT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (user_id, block, bucket)
    ) {clustered}
"""
# Missing postings are made again from the messages. Their table gets a new name each time, so that an older
# process that is still running fails, and doesn't append entries in its own format.
_VERSION_2 = """
    ALTER TABLE benthic_messages ADD COLUMN project TEXT;
    DROP TABLE benthic_postings;
    CREATE TABLE benthic_terms (
        user_id TEXT NOT NULL, block BIGINT NOT NULL, bucket BIGINT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (user_id, block, bucket)
    ) {clustered}
"""
# Entries have a new format. The table isn't clustered, where SQLite reads whole rows to compare their keys.
_VERSION_3 = """
    DROP TABLE benthic_terms;
    CREATE TABLE benthic_entries (
        user_id TEXT NOT NULL, block BIGINT NOT NULL, bucket BIGINT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (user_id, block, bucket)
    )
"""
SCHEMA = Schema("index", (_VERSION_1, _VERSION_2, _VERSION_3))

TOOL_CALL = "tool_call"
TOOL_RESULT = "tool"
TOOL_ROLES = (TOOL_CALL, TOOL_RESULT)


@dataclass(frozen=True)
class IndexedMessage:
    """A message as it was indexed. `position` counts from 0 in its thread.

    A tool's call has the role "tool_call" and its result the role "tool". Their `name` is the tool's.
    """

    thread_id: str
    message_id: str
    role: str
    name: str | None
    text: str
    at: datetime
    position: int
    project: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Hit(IndexedMessage):
    """A message that a search found. Scores compare only within one search."""

    score: float
    excerpt: str
    before: tuple[IndexedMessage, ...]
    after: tuple[IndexedMessage, ...]


@dataclass(frozen=True)
class IndexedThread:
    """A thread's summary. `preview` and `project` are those of its first message."""

    thread_id: str
    started: datetime
    updated: datetime
    messages: int
    preview: str
    project: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Row:
    """A message, with the numbers by which the postings know it and its thread."""

    number: int
    thread: int
    message: IndexedMessage


_COLUMNS = "number, thread, thread_id, message_id, role, name, text, at, utc_offset, position, project"


def select(tx: Transaction, user_id: str, condition: str, *params: object) -> list[Row]:
    """The user's messages that meet `condition`, which may go on with ORDER BY and LIMIT."""
    query = f"SELECT {_COLUMNS} FROM benthic_messages WHERE user_id = ? AND {condition}"
    rows = []
    for values in tx.all(query, user_id, *params):
        number, thread, thread_id, message_id, role, name, text, seconds, offset, position, project = values
        at = datetime.fromtimestamp(seconds, timezone(timedelta(seconds=offset)))
        message = IndexedMessage(thread_id, message_id, role, name, text, at, position, project=project)
        rows.append(Row(number, thread, message))
    return rows


def select_ids(tx: Transaction, user_id: str, thread_id: str, message_ids: Sequence[str]) -> list[Row]:
    """Those of `message_ids` that the thread has."""
    rows = []
    for batch in batched(message_ids, 500):
        condition = f"thread_id = ? AND message_id IN ({placeholders(batch)})"
        rows += select(tx, user_id, condition, thread_id, *batch)
    return rows


def select_range(
    tx: Transaction, user_id: str, thread_id: str, start: int, stop: int
) -> list[IndexedMessage]:
    """A thread's messages from position `start` up to `stop`."""
    condition = "thread_id = ? AND position >= ? AND position < ? ORDER BY position"
    return [row.message for row in select(tx, user_id, condition, thread_id, start, stop)]


def insert(tx: Transaction, user_id: str, rows: list[Row]) -> None:
    values = []
    for row in rows:
        message = row.message
        offset = message.at.utcoffset() or timedelta()
        keys = (user_id, row.number, row.number, row.thread, message.thread_id, message.message_id)
        content = (message.role, message.name, message.text)
        time = (message.at.timestamp(), int(offset.total_seconds()))
        values.append((*keys, *content, *time, message.position, message.project))
    tx.insert(f"benthic_messages (user_id, previous, {_COLUMNS})", values)


def next_number(tx: Transaction, user_id: str) -> int:
    query = "SELECT number FROM benthic_messages WHERE user_id = ? ORDER BY number DESC LIMIT 1"
    last = tx.one(query, user_id)
    return last[0] + 1 if last else 0
