"""Learning's tables, and one user's rows in them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from benthic.memory._storage.database import Database, Schema, Transaction
from benthic.memory._storage.records import SKILLS, Change, Entry, Items, Refused, Status

SCHEMA = Schema(
    "learning",
    (
        """
        CREATE TABLE benthic_learned (
            user_id TEXT, subject TEXT, key TEXT, text TEXT, at DOUBLE PRECISION, thread_id TEXT,
            PRIMARY KEY (user_id, subject, key));
        CREATE TABLE benthic_changes (
            user_id TEXT, id BIGINT, subject TEXT, source TEXT, status TEXT, at DOUBLE PRECISION,
            thread_id TEXT, undoes BIGINT, items TEXT, call TEXT, drafted DOUBLE PRECISION,
            PRIMARY KEY (user_id, id));
        CREATE INDEX benthic_changes_status ON benthic_changes (user_id, status, at);
        CREATE TABLE benthic_skill_use (
            user_id TEXT, name TEXT, used_at DOUBLE PRECISION, pinned BIGINT,
            PRIMARY KEY (user_id, name));
        CREATE TABLE benthic_engine_users (user_id TEXT, engine TEXT, PRIMARY KEY (user_id, engine));
        CREATE TABLE benthic_jobs (
            id {serial}, kind TEXT, user_id TEXT, thread_id TEXT, lines TEXT, turns BIGINT,
            due DOUBLE PRECISION, lease TEXT, failures BIGINT);
        CREATE INDEX benthic_jobs_due ON benthic_jobs (kind, due);
        CREATE INDEX benthic_jobs_user ON benthic_jobs (user_id, kind)
        """,
    ),
)
_CHANGE = "id, subject, source, status, at, thread_id, undoes, items"


@dataclass(frozen=True)
class Rows:
    """One user's rows in a transaction. Every statement here names the user."""

    tx: Transaction
    user: str

    def items(self, subject: str) -> dict[str, Entry]:
        """Oldest first."""
        query = "SELECT key, text, at, thread_id FROM benthic_learned WHERE user_id = ? AND subject = ?"
        return _items(self.tx.all(query + " ORDER BY at, key", self.user, subject))

    def put(self, subject: str, before: Items, after: Items) -> None:
        self.tx.many(
            "DELETE FROM benthic_learned WHERE user_id = ? AND subject = ? AND key = ?",
            [(self.user, subject, key) for key in {*before, *after}],
        )
        self.tx.many(
            "INSERT INTO benthic_learned VALUES (?, ?, ?, ?, ?, ?)",
            [(self.user, subject, *row) for row in _rows(after)],
        )

    def skills(self) -> list[tuple[str, str, datetime, bool]]:
        """Each skill's name, SKILL.md, last use and whether it is pinned, latest use first."""
        rows = self.tx.all(
            "SELECT name, text, used_at, pinned FROM benthic_skill_use u JOIN benthic_learned l"
            " ON l.user_id = u.user_id AND subject = ? || name AND key = 'SKILL.md'"
            " WHERE u.user_id = ? ORDER BY used_at DESC, name",
            SKILLS,
            self.user,
        )
        return [(name, text, _time(used_at), bool(pinned)) for name, text, used_at, pinned in rows]

    def use_skill(self, name: str, pinned: bool | None = None) -> None:
        flag = None if pinned is None else int(pinned)
        self.tx.run(
            "INSERT INTO benthic_skill_use VALUES (?, ?, ?, ?) ON CONFLICT (user_id, name) DO UPDATE"
            " SET used_at = excluded.used_at, pinned = COALESCE(?, benthic_skill_use.pinned)",
            *(self.user, name, datetime.now(UTC).timestamp(), flag or 0, flag),
        )

    def changes(self, where: str, *params: object, limit: int | None = None) -> list[Change]:
        """Latest first."""
        query = f"SELECT {_CHANGE} FROM benthic_changes WHERE user_id = ? AND ({where})"
        query += " ORDER BY at DESC, id DESC" + ("" if limit is None else f" LIMIT {int(limit)}")
        return [self._change(*row) for row in self.tx.all(query, self.user, *params)]

    def change(self, number: int) -> Change:
        if not (0 < number < 2**63 and (found := self.changes("id = ?", number))):
            raise Refused(f"There is no change {number}.")
        return found[0]

    def save(self, change: Change, call: str | None = None) -> Change:
        """Store a change, numbering it if its id is 0."""
        if not change.id:
            (last,) = self.tx.one("SELECT MAX(id) FROM benthic_changes WHERE user_id = ?", self.user)
            change = replace(change, id=(last or 0) + 1)
        items = json.dumps([_rows(change.before), _rows(change.after), change.archived], ensure_ascii=False)
        self.tx.run(
            f"INSERT INTO benthic_changes (user_id, {_CHANGE}, call, drafted)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (user_id, id) DO UPDATE"
            " SET status = excluded.status, at = excluded.at, items = excluded.items",
            *(self.user, change.id, change.subject, change.source, change.status, change.at.timestamp()),
            *(change.thread_id, change.undoes, items, call, change.at.timestamp()),
        )
        return change

    def mark(self, number: int, status: Status) -> None:
        query = "UPDATE benthic_changes SET status = ? WHERE user_id = ? AND id = ?"
        self.tx.run(query, status, self.user, number)

    def waiting(self) -> int:
        query = "SELECT COUNT(*) FROM benthic_changes WHERE user_id = ? AND status = 'pending'"
        return int(self.tx.one(query, self.user)[0])

    def first_change(self) -> float | None:
        """When the first change was drafted. It is another time once the user has been forgotten."""
        row = self.tx.one("SELECT drafted FROM benthic_changes WHERE user_id = ? AND id = 1", self.user)
        return row[0] if row else None

    def engines(self) -> list[str]:
        """The engines that have been sent this user's turns."""
        rows = self.tx.all("SELECT engine FROM benthic_engine_users WHERE user_id = ?", self.user)
        return sorted(name for (name,) in rows)

    def note_engine(self, name: str) -> None:
        self.tx.run("INSERT INTO benthic_engine_users VALUES (?, ?) ON CONFLICT DO NOTHING", self.user, name)

    def drop_engine(self, name: str) -> list[str]:
        """Note that an engine has forgotten the user, and return those that haven't."""
        self.tx.run("DELETE FROM benthic_engine_users WHERE user_id = ? AND engine = ?", self.user, name)
        return self.engines()

    def erase(self) -> None:
        """Delete all but the note of which engines hold the user's turns."""
        for table in ("learned", "changes", "skill_use", "jobs"):
            self.tx.run(f"DELETE FROM benthic_{table} WHERE user_id = ?", self.user)

    def _change(self, *row: Any) -> Change:
        number, subject, source, status, at, thread_id, undoes, items = row
        before, after, archived = json.loads(items)
        old, new, when = _items(before), _items(after), _time(at)
        return Change(
            number, self.user, subject, old, new, source, status, when, thread_id, undoes, (*archived,)
        )


@contextmanager
def reading(database: Database, user: str) -> Iterator[Rows]:
    with database.read(SCHEMA) as tx:
        yield Rows(tx, user)


@contextmanager
def writing(database: Database, user: str) -> Iterator[Rows]:
    with database.write(SCHEMA, user) as tx:
        yield Rows(tx, user)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _items(rows: list[Any]) -> dict[str, Entry]:
    return {key: Entry(text, _time(at), thread_id) for key, text, at, thread_id in rows}


def _rows(items: Items) -> list[tuple[str, str, float, str | None]]:
    return [(key, entry.text, entry.at.timestamp(), entry.thread_id) for key, entry in items.items()]
