"""`SessionIndex`, which checks arguments and opens transactions. NumPy loads on first use."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from benthic.memory._storage.database import Database, identifier, storable

from ._models import LocalModels
from ._records import SCHEMA, Hit, IndexedMessage, IndexedThread, select, select_ids, select_range

_NO_LIMIT = 2**62

log = logging.getLogger("benthic.memory")


class SessionIndex:
    """Each user's past conversations, in a directory (SQLite) or at a Postgres URL.

    Methods block, and are safe from any thread or process.
    """

    def __init__(
        self, where: str | os.PathLike[str] | Database, *, models: LocalModels | None = None
    ) -> None:
        self._database = where if isinstance(where, Database) else Database(where)
        self._models = models

    def add(
        self,
        user_id: str,
        thread_id: str,
        messages: Iterable[Any],
        at: datetime | None = None,
        *,
        project: str | None = None,
        tools: bool = False,
    ) -> int:
        """Append the messages that the thread doesn't have yet, dated `at` or now, and return how many.

        They are LangChain messages or dicts. System messages are left out, and secrets are masked. With
        `tools`, each tool call and each result is kept too, shortened, as a message of its own.
        """
        from . import _adding, _postings, _searching

        user_id, thread_id = identifier(user_id, "user_id"), identifier(thread_id, "thread_id")
        at = _with_time_zone(at, "at") or datetime.now().astimezone()
        incoming = _adding.parse(messages, at, _optional_id(project, "project"), tools=tools)
        _postings.build_missing(self._database, user_id)
        with self._database.write(SCHEMA, user_id) as tx:
            rows = _adding.add(tx, user_id, thread_id, incoming)
        if rows and self._models:
            try:
                _searching.embed_missing(self._database, self._models, user_id, rows[0].number)
            except Exception as error:  # such as a failed download; the messages are stored all the same
                log.warning("Messages wait for the next search to be embedded: %s", error)
        return len(rows)

    def search(
        self,
        user_id: str,
        query: str,
        limit: int = 10,
        *,
        neighbours: int = 1,
        exclude_thread: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        project: str | None = None,
    ) -> list[Hit]:
        """The user's messages that best match `query`, which is plain text with no syntax.

        Messages of `project` rank higher than those of no project, and those higher than other projects'.
        """
        from ._query import Query
        from ._searching import Search

        if not isinstance(query, str):
            raise TypeError(f"`query` must be a string, not {type(query).__name__}.")
        return Search(
            self._database,
            self._models,
            identifier(user_id, "user_id"),
            Query(storable(query)),
            _optional_id(exclude_thread, "exclude_thread"),
            _with_time_zone(since, "since"),
            _with_time_zone(until, "until"),
            _optional_id(project, "project"),
        ).run(_checked_count(limit, "limit"), _checked_count(neighbours, "neighbours"))

    def around(
        self, user_id: str, thread_id: str, message_id: str, before: int = 5, after: int = 5
    ) -> list[IndexedMessage]:
        """A message with those around it, in order. Empty if the user has no such message."""
        user_id, thread_id = identifier(user_id, "user_id"), identifier(thread_id, "thread_id")
        message_id = identifier(message_id, "message_id")
        before, after = _checked_count(before, "before"), _checked_count(after, "after")
        with self._database.read(SCHEMA) as tx:
            found = select_ids(tx, user_id, thread_id, [message_id])
            if not found:
                return []
            position = found[0].message.position
            return select_range(tx, user_id, thread_id, position - before, position + after + 1)

    def read(
        self, user_id: str, thread_id: str, start: int = 0, limit: int | None = None
    ) -> list[IndexedMessage]:
        """A thread's messages in order, from position `start`."""
        user_id, thread_id = identifier(user_id, "user_id"), identifier(thread_id, "thread_id")
        start = _checked_count(start, "start")
        stop = _NO_LIMIT if limit is None else min(start + _checked_count(limit, "limit"), _NO_LIMIT)
        with self._database.read(SCHEMA) as tx:
            return select_range(tx, user_id, thread_id, start, stop)

    def threads(self, user_id: str, limit: int | None = None) -> list[IndexedThread]:
        """The user's threads, the most recently active first."""
        user_id = identifier(user_id, "user_id")
        with self._database.read(SCHEMA) as tx:
            rows = tx.all(
                "SELECT thread_id, MIN(at), MAX(at), COUNT(*),"
                " MAX(CASE position WHEN 0 THEN SUBSTR(text, 1, 200) END),"
                " MAX(CASE position WHEN 0 THEN project END)"
                " FROM benthic_messages WHERE user_id = ? GROUP BY thread_id"
                " ORDER BY MAX(at) DESC, MAX(number) DESC LIMIT ?",
                user_id,
                _NO_LIMIT if limit is None else _checked_count(limit, "limit"),
            )
        threads = []
        for thread_id, first, last, count, preview, project in rows:
            started, updated = datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(last, UTC)
            threads.append(IndexedThread(thread_id, started, updated, count, preview, project=project))
        return threads

    def export(self, user_id: str) -> list[dict[str, Any]]:
        """All the user's messages, thread by thread, ready for JSON."""
        user_id = identifier(user_id, "user_id")
        with self._database.read(SCHEMA) as tx:
            rows = select(tx, user_id, "TRUE ORDER BY thread, position")
        return [{**asdict(row.message), "at": row.message.at.isoformat()} for row in rows]

    def import_messages(self, user_id: str, records: Iterable[Mapping[str, Any]]) -> int:
        """Add what `export` returned, with its ids, dates and projects, and return how many were new.

        If a record can't be read, this raises `ValueError` and adds nothing.
        """
        from . import _adding, _postings

        user_id = identifier(user_id, "user_id")
        threads = _adding.parse_export(records)
        _postings.build_missing(self._database, user_id)
        added = 0
        for thread_id, messages in threads.items():
            with self._database.write(SCHEMA, user_id) as tx:
                added += len(_adding.add(tx, user_id, thread_id, messages))
        return added

    def rename_project(self, user_id: str, old: str, new: str) -> int:
        """Give the messages of the project `old` to the project `new`, and return how many there were."""
        from . import _postings

        user_id, old, new = identifier(user_id, "user_id"), identifier(old, "old"), identifier(new, "new")
        _postings.build_missing(self._database, user_id)
        with self._database.write(SCHEMA, user_id) as tx:
            rows = select(tx, user_id, "project = ?", old)
            query = "UPDATE benthic_messages SET project = ? WHERE user_id = ? AND project = ?"
            tx.run(query, new, user_id, old)
            _postings.rebuild(tx, user_id, rows)
        return len(rows)

    def forget_thread(self, user_id: str, thread_id: str, start: int = 0) -> int:
        """Erase a thread's messages from position `start` on, and return how many there were."""
        start = _checked_count(start, "start")
        return self._erase(user_id, thread_id, lambda message: message.position >= start)

    def forget_messages(self, user_id: str, thread_id: str, message_ids: Iterable[str]) -> int:
        """Erase these messages of a thread, with their tool calls, and return how many there were."""
        from ._adding import CALL_SUFFIX

        if isinstance(message_ids, str):
            raise TypeError("`message_ids` must be a list of ids. Put a single one in a list.")
        ids = {identifier(message_id, "A message's id") for message_id in message_ids}

        def is_named(message: IndexedMessage) -> bool:
            return message.message_id in ids or message.message_id.rpartition(CALL_SUFFIX)[0] in ids

        return self._erase(user_id, thread_id, is_named)

    def forget(self, user_id: str) -> int:
        """Erase all of a user's messages, and return how many there were."""
        user_id = identifier(user_id, "user_id")
        with self._database.write(SCHEMA, user_id) as tx:
            tx.run("DELETE FROM benthic_entries WHERE user_id = ?", user_id)
            count = tx.run("DELETE FROM benthic_messages WHERE user_id = ?", user_id)
        self._database.scrub()
        return count

    def close(self) -> None:
        """Close the connections. Using the index again opens new ones."""
        self._database.close()

    def _erase(self, user_id: str, thread_id: str, chosen: Callable[[IndexedMessage], bool]) -> int:
        from . import _adding, _postings

        user_id, thread_id = identifier(user_id, "user_id"), identifier(thread_id, "thread_id")
        _postings.build_missing(self._database, user_id)
        with self._database.write(SCHEMA, user_id) as tx:
            rows = [row for row in select(tx, user_id, "thread_id = ?", thread_id) if chosen(row.message)]
            _adding.remove(tx, user_id, thread_id, rows)
        self._database.scrub()
        return len(rows)


def _optional_id(value: str | None, what: str) -> str | None:
    return None if value is None else identifier(value, what)


def _checked_count(value: int, what: str) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"`{what}` must be a whole number, 0 or more, not {value!r}.")
    return min(value, _NO_LIMIT)


def _with_time_zone(value: datetime | None, what: str) -> datetime | None:
    """`value` with a time zone: the local one, if it has none."""
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise TypeError(f"`{what}` must be a datetime, not {type(value).__name__}.")
    if value.utcoffset() is None:
        return value.astimezone()
    return value
