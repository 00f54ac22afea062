"""What the index stores, and what it hands out."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from benthic.memory._storage.database import Schema, Transaction

# `number` counts a user's messages, and `position` a thread's. `thread` and `previous` are the numbers of
# the thread's first message and of the one before this (its own, if it is the first).
SCHEMA = Schema(
    "index",
    (
        """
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
        """,
    ),
)


@dataclass(frozen=True)
class IndexedMessage:
    """A message as it was indexed. `position` counts from 0 in its thread."""

    thread_id: str
    message_id: str
    role: str
    name: str | None
    text: str
    at: datetime
    position: int


@dataclass(frozen=True)
class Hit(IndexedMessage):
    """A message that a search found. Scores compare only within one search."""

    score: float
    excerpt: str
    before: tuple[IndexedMessage, ...]
    after: tuple[IndexedMessage, ...]


@dataclass(frozen=True)
class IndexedThread:
    thread_id: str
    started: datetime
    updated: datetime
    messages: int
    preview: str


@dataclass(frozen=True)
class Row:
    """A message and its place among the user's."""

    number: int
    thread: int
    previous: int
    message: IndexedMessage


_COLUMNS = "number, thread, previous, thread_id, message_id, role, name, text, at, utc_offset, position"


def select(tx: Transaction, user_id: str, condition: str, *params: object) -> list[Row]:
    """The user's messages that meet `condition`, which may go on with ORDER BY and LIMIT."""
    rows = tx.all(
        f"SELECT {_COLUMNS} FROM benthic_messages WHERE user_id = ? AND {condition}", user_id, *params
    )
    return [
        Row(
            number,
            thread,
            previous,
            IndexedMessage(thread_id, id_, role, name, text, _time(at, offset), position),
        )
        for number, thread, previous, thread_id, id_, role, name, text, at, offset, position in rows
    ]


def stretch(tx: Transaction, user_id: str, thread_id: str, start: int, stop: int) -> list[IndexedMessage]:
    """A thread's messages from position `start` up to `stop`."""
    condition = "thread_id = ? AND position >= ? AND position < ? ORDER BY position"
    return [row.message for row in select(tx, user_id, condition, thread_id, start, stop)]


def insert(tx: Transaction, user_id: str, rows: list[Row]) -> None:
    values = []
    for row in rows:
        m = row.message
        time = (m.at.timestamp(), int((m.at.utcoffset() or timedelta()).total_seconds()))
        place = (user_id, row.number, row.thread, row.previous)
        values.append((*place, m.thread_id, m.message_id, m.role, m.name, m.text, *time, m.position))
    tx.insert(f"benthic_messages (user_id, {_COLUMNS})", values)


def _time(seconds: float, utc_offset: int) -> datetime:
    return datetime.fromtimestamp(seconds, timezone(timedelta(seconds=utc_offset)))
