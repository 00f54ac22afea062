"""Learning's tables, and one user's rows in them.

A subject is what one change touches: the profile (`"user"`), notes (`"memory"`) or a skill (`"skills/NAME"`).
Notes and skills belong to a project, or to the user. The user's have the project None, stored as "".
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from benthic.memory._storage.database import Database, Schema, Transaction
from benthic.memory._storage.records import SKILLS, Change, Entry, Items, Refused, Status

_VERSION_1 = """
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
"""
# The project joins two primary keys, which SQLite can change only by copying the table.
_VERSION_2 = """
    CREATE TABLE benthic_learned_2 (
        user_id TEXT, subject TEXT, key TEXT, text TEXT, at DOUBLE PRECISION, thread_id TEXT,
        pinned BIGINT DEFAULT 0, project TEXT DEFAULT '',
        PRIMARY KEY (user_id, project, subject, key));
    INSERT INTO benthic_learned_2 SELECT *, 0, '' FROM benthic_learned;
    DROP TABLE benthic_learned;
    ALTER TABLE benthic_learned_2 RENAME TO benthic_learned;
    CREATE TABLE benthic_skill_use_2 (
        user_id TEXT, name TEXT, used_at DOUBLE PRECISION, pinned BIGINT, project TEXT DEFAULT '',
        uses BIGINT DEFAULT 0, passed BIGINT DEFAULT 0,
        PRIMARY KEY (user_id, project, name));
    INSERT INTO benthic_skill_use_2 SELECT *, '', 0, 0 FROM benthic_skill_use;
    DROP TABLE benthic_skill_use;
    ALTER TABLE benthic_skill_use_2 RENAME TO benthic_skill_use;
    CREATE TABLE benthic_skill_reads (
        user_id TEXT, thread_id TEXT, project TEXT, name TEXT, passed BIGINT,
        PRIMARY KEY (user_id, thread_id, project, name));
    ALTER TABLE benthic_changes ADD COLUMN project TEXT DEFAULT '';
    ALTER TABLE benthic_changes ADD COLUMN as_of DOUBLE PRECISION;
    UPDATE benthic_changes SET as_of = drafted;
    ALTER TABLE benthic_jobs ADD COLUMN project TEXT DEFAULT '';
    ALTER TABLE benthic_jobs ADD COLUMN error TEXT;
    CREATE TABLE benthic_rewound (id {serial}, user_id TEXT, thread_id TEXT, data TEXT);
    CREATE INDEX benthic_rewound_thread ON benthic_rewound (user_id, thread_id)
"""
SCHEMA = Schema("learning", (_VERSION_1, _VERSION_2))

_CHANGE_COLUMNS = "id, subject, source, status, at, thread_id, undoes, items, project, as_of"


class SkillRow(NamedTuple):
    name: str
    project: str | None
    text: str  # its SKILL.md
    used_at: datetime
    pinned: bool
    uses: int
    passed: int


@dataclass(frozen=True)
class Rows:
    """One user's rows in a transaction. Every statement here names the user."""

    tx: Transaction
    user: str

    def items(self, subject: str, project: str | None) -> dict[str, Entry]:
        """A subject's entries or files, oldest first."""
        query = (
            "SELECT key, text, at, thread_id, pinned FROM benthic_learned"
            " WHERE user_id = ? AND project = ? AND subject = ? ORDER BY at, key"
        )
        rows = self.tx.all(query, self.user, project or "", subject)
        return _items(rows)

    def put(self, subject: str, project: str | None, before: Items, after: Items) -> None:
        """Store `after` in the place of `before`."""
        where = (self.user, project or "", subject)
        self.tx.many(
            "DELETE FROM benthic_learned WHERE user_id = ? AND project = ? AND subject = ? AND key = ?",
            [(*where, key) for key in {*before, *after}],
        )
        self.tx.many(
            "INSERT INTO benthic_learned (user_id, project, subject, key, text, at, thread_id, pinned)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(*where, *row) for row in _rows(after)],
        )

    def projects(self) -> list[str]:
        """The projects that have notes or skills."""
        rows = self.tx.all("SELECT DISTINCT project FROM benthic_learned WHERE user_id = ?", self.user)
        return sorted(project for (project,) in rows if project)

    def rename_project(self, old: str, new: str) -> None:
        """Move the rows of `old` to `new`. The two must have no entry or skill in common."""
        for table in ("learned", "skill_use", "changes", "jobs"):
            query = f"UPDATE benthic_{table} SET project = ? WHERE user_id = ? AND project = ?"
            self.tx.run(query, new, self.user, old)

    def skills(self, project: str | None) -> list[SkillRow]:
        """The skills of exactly this project, latest use first."""
        query = (
            "SELECT name, text, used_at, u.pinned, uses, passed"
            " FROM benthic_skill_use u JOIN benthic_learned l ON l.user_id = u.user_id"
            " AND l.project = u.project AND subject = ? || name AND key = 'SKILL.md'"
            " WHERE u.user_id = ? AND u.project = ? ORDER BY used_at DESC, name"
        )
        rows = self.tx.all(query, SKILLS, self.user, project or "")
        return [
            SkillRow(name, project, text, utc_time(used_at), bool(pinned), uses, passed)
            for name, text, used_at, pinned, uses, passed in rows
        ]

    def touch_skill(self, name: str, project: str | None) -> None:
        """Date the skill's last use now, which keeps it from going stale."""
        query = (
            "INSERT INTO benthic_skill_use (user_id, project, name, used_at, pinned) VALUES (?, ?, ?, ?, 0)"
            " ON CONFLICT (user_id, project, name) DO UPDATE SET used_at = excluded.used_at"
        )
        self.tx.run(query, self.user, project or "", name, datetime.now(UTC).timestamp())

    def update_skill(self, name: str, project: str | None, **columns: float) -> None:
        """Set any of a skill's `used_at`, `pinned`, `uses` and `passed`."""
        assignments = ", ".join(f"{column} = ?" for column in columns)
        query = f"UPDATE benthic_skill_use SET {assignments} WHERE user_id = ? AND project = ? AND name = ?"
        self.tx.run(query, *columns.values(), self.user, project or "", name)

    def tracked_skills(self, project: str) -> list[str]:
        """The names that have a record of use. A deleted skill keeps its record, for an undo."""
        query = "SELECT name FROM benthic_skill_use WHERE user_id = ? AND project = ?"
        return [name for (name,) in self.tx.all(query, self.user, project)]

    def untrack_skill(self, name: str, project: str) -> None:
        query = "DELETE FROM benthic_skill_use WHERE user_id = ? AND project = ? AND name = ?"
        self.tx.run(query, self.user, project, name)

    def note_skill_read(self, name: str, project: str | None, thread_id: str) -> None:
        """Note that the agent has read a skill in the thread's present turn."""
        self.touch_skill(name, project)
        query = "INSERT INTO benthic_skill_reads VALUES (?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING"
        self.tx.run(query, self.user, thread_id, project or "", name)

    def count_skill_reads(self, thread_id: str, passed: bool) -> None:
        """As a turn ends, count one use of each skill that was read in it.

        A turn that is sent back to run a check ends twice. The second time only corrects its outcome.
        """
        where = "WHERE user_id = ? AND thread_id = ?"
        reads = self.tx.all(
            f"SELECT project, name, passed FROM benthic_skill_reads {where}", self.user, thread_id
        )
        for project, name, passed_before in reads:
            new_uses = 1 if passed_before is None else 0
            new_passes = int(passed) - (passed_before or 0)
            query = (
                "UPDATE benthic_skill_use SET uses = uses + ?, passed = passed + ?"
                " WHERE user_id = ? AND project = ? AND name = ?"
            )
            self.tx.run(query, new_uses, new_passes, self.user, project, name)
        self.tx.run(f"UPDATE benthic_skill_reads SET passed = ? {where}", int(passed), self.user, thread_id)

    def clear_skill_reads(self, thread_id: str) -> None:
        query = "DELETE FROM benthic_skill_reads WHERE user_id = ? AND thread_id = ?"
        self.tx.run(query, self.user, thread_id)

    def changes(self, where: str, *params: object, limit: int | None = None) -> list[Change]:
        """The changes that meet an SQL condition, latest first."""
        query = f"SELECT {_CHANGE_COLUMNS} FROM benthic_changes WHERE user_id = ? AND ({where})"
        query += " ORDER BY at DESC, id DESC"
        if limit is not None:
            query += f" LIMIT {int(limit)}"
        return [self._change(*row) for row in self.tx.all(query, self.user, *params)]

    def change(self, number: int) -> Change:
        found = self.changes("id = ?", number) if 0 < number < 2**63 else []
        if not found:
            raise Refused(f"There is no change {number}.")
        return found[0]

    def save(self, change: Change, call: str | None = None) -> Change:
        """Store a change, numbering it if its id is 0. `call` names the tool call that made it."""
        if not change.id:
            (last,) = self.tx.one("SELECT MAX(id) FROM benthic_changes WHERE user_id = ?", self.user)
            change = replace(change, id=(last or 0) + 1)
        items = json.dumps([_rows(change.before), _rows(change.after), change.archived], ensure_ascii=False)
        at, as_of = change.at.timestamp(), (change.as_of or change.at).timestamp()
        query = (
            f"INSERT INTO benthic_changes (user_id, {_CHANGE_COLUMNS}, call, drafted)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (user_id, id) DO UPDATE"
            " SET status = excluded.status, at = excluded.at, items = excluded.items"
        )
        header = (change.id, change.subject, change.source, change.status, at, change.thread_id)
        self.tx.run(query, self.user, *header, change.undoes, items, change.project or "", as_of, call, at)
        return change

    def set_status(self, number: int, status: Status) -> None:
        query = "UPDATE benthic_changes SET status = ? WHERE user_id = ? AND id = ?"
        self.tx.run(query, status, self.user, number)

    def count_pending(self) -> int:
        query = "SELECT COUNT(*) FROM benthic_changes WHERE user_id = ? AND status = 'pending'"
        return int(self.tx.one(query, self.user)[0])

    def first_change(self) -> float | None:
        """When the user's first change was drafted. If that differs from before, they were forgotten."""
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

    def add_rewind(self, thread_id: str, taken: dict[str, Any]) -> None:
        """Keep what a rewind took out: its message `ids`, the index's `messages`, and parts of `jobs`."""
        query = "INSERT INTO benthic_rewound (user_id, thread_id, data) VALUES (?, ?, ?)"
        self.tx.run(query, self.user, thread_id, json.dumps(taken))

    def rewinds(self, thread_id: str) -> dict[int, dict[str, Any]]:
        """What each of a thread's rewinds took out, by its number, latest first."""
        query = "SELECT id, data FROM benthic_rewound WHERE user_id = ? AND thread_id = ? ORDER BY id DESC"
        return {number: json.loads(data) for number, data in self.tx.all(query, self.user, thread_id)}

    def delete_rewind(self, number: int) -> bool:
        """False if another process has deleted it already."""
        return self.tx.run("DELETE FROM benthic_rewound WHERE user_id = ? AND id = ?", self.user, number) > 0

    def erase_thread(self, thread_id: str) -> None:
        """Delete what waits to be done with a thread. A running job can write nothing more."""
        for table in ("jobs", "rewound", "skill_reads"):
            query = f"DELETE FROM benthic_{table} WHERE user_id = ? AND thread_id = ?"
            self.tx.run(query, self.user, thread_id)

    def erase(self) -> None:
        """Delete all but the note of which engines hold the user's turns."""
        for table in ("learned", "changes", "skill_use", "skill_reads", "jobs", "rewound"):
            self.tx.run(f"DELETE FROM benthic_{table} WHERE user_id = ?", self.user)

    def _change(self, *row: Any) -> Change:
        number, subject, source, status, at, thread_id, undoes, items, project, as_of = row
        before, after, archived = json.loads(items)
        return Change(
            id=number,
            user_id=self.user,
            subject=subject,
            before=_items(before),
            after=_items(after),
            source=source,
            status=status,
            at=utc_time(at),
            thread_id=thread_id,
            undoes=undoes,
            archived=tuple(archived),
            project=project or None,
            as_of=utc_time(as_of or at),
        )


@contextmanager
def reading(database: Database, user: str) -> Iterator[Rows]:
    with database.read(SCHEMA) as tx:
        yield Rows(tx, user)


@contextmanager
def writing(database: Database, user: str) -> Iterator[Rows]:
    with database.write(SCHEMA, user) as tx:
        yield Rows(tx, user)


def scopes(project: str | None) -> list[str | None]:
    """Whose notes and skills a run in `project` sees: the project's, and then the user's."""
    return [project, None] if project else [None]


def utc_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _items(rows: list[Any]) -> dict[str, Entry]:
    items = {}
    for key, text, at, thread_id, *rest in rows:
        pinned = bool(rest and rest[0])  # in the changes of version 1, a row ends before it
        items[key] = Entry(text, utc_time(at), thread_id, pinned)
    return items


def _rows(items: Items) -> list[tuple[str, str, float, str | None, int]]:
    return [(key, e.text, e.at.timestamp(), e.thread_id, int(e.pinned)) for key, e in items.items()]
