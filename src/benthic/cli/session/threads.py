"""Where the command keeps its threads: LangGraph's checkpoints, and an index of them."""

import hashlib
import json
import os
import re
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from benthic.cli.common import Failure, ago, did_you_mean, home
from benthic.text.secrets import mask_secrets

if TYPE_CHECKING:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

_VERSION = 1
_BUSY_SECONDS = 60
_GENERATED_ID = re.compile("[0-9a-f]{8}")
_SHORTEST = 4  # characters of a generated id that are enough to name it
_LISTED = 10  # threads, when a name could mean several


@dataclass(frozen=True)
class Thread:
    id: str
    folder: Path
    title: str
    updated: float
    settings: dict[str, Any]

    @property
    def age(self) -> str:
        """How long ago it last ran."""
        return ago(self.updated)


def new_id() -> str:
    return secrets.token_hex(4)


def check_id(thread_id: str) -> None:
    if not (thread_id.strip() and thread_id.isprintable()):
        raise Failure(f"{thread_id!r} can't be a thread's id: use printable text.", 2)


def is_short_for(start: str, thread_id: str) -> bool:
    """Whether `start` is enough of an id that `new_id` made to be meant as that id."""
    is_generated = _GENERATED_ID.fullmatch(thread_id) is not None
    return is_generated and len(start) >= _SHORTEST and thread_id.startswith(start)


def find(thread_id: str) -> Thread | None:
    return next(iter(_select("WHERE id = ?", thread_id)), None)


def get(thread_id: str) -> Thread:
    """The thread, or a `Failure` that suggests the nearest id."""
    thread = find(thread_id)
    if thread:
        return thread
    hint = did_you_mean(thread_id, (each.id for each in recent())) or "`benthic threads` lists them."
    raise Failure(f"There is no thread {thread_id!r}. {hint}")


def resolve(name: str, folder: Path | None = None, *, to_change: bool = False) -> Thread:
    """The thread with this id, or the only one whose id starts so. Those of `folder` are tried first.

    For a command that is `to_change` it, a name that a user chose must be whole: a script that deletes
    "job1" twice must not delete "job10".
    """
    check_id(name)
    exact = find(name)
    if exact:
        return exact
    found = [each for each in recent() if each.id.startswith(name)]
    found = [each for each in found if each.folder == folder] or found
    if not found:
        return get(name)
    if len(found) == 1 and (is_short_for(name, found[0].id) or not to_change):
        return found[0]
    rows = [f"  {each.id}  {each.age}  {each.title[:60]}" for each in found[:_LISTED]]
    if len(found) > _LISTED:
        rows.append(f"  and {len(found) - _LISTED} more")
    problem = f"The ids of {len(found)} threads start with {name!r}. Give more of one:"
    if len(found) == 1:
        problem = f"There is no thread {name!r}. To change this one, give its whole id:"
    raise Failure("\n".join([problem, *rows]))


def recent(folder: Path | None = None) -> list[Thread]:
    """The threads of a folder, or of every folder, the latest first."""
    return _select("WHERE folder = ?", bytes(folder)) if folder else _select("")


def latest(folder: Path) -> Thread:
    threads = recent(folder)
    if threads:
        return threads[0]
    raise Failure("This folder has no thread yet. `benthic threads --all` lists those of other folders.")


def find_in(folder: Path, thread_id: str) -> Thread | None:
    """The thread, if it may go on in `folder`: its paths and pending changes mean nothing in another."""
    thread = find(thread_id)
    if thread and thread.folder != folder and thread.folder.exists():
        raise Failure(f"Thread {thread_id!r} belongs to {thread.folder}. Go there, or choose another id.")
    return thread


def record(thread_id: str, folder: Path, title: str, settings: Mapping[str, Any]) -> None:
    """Note that the thread ran just now. It keeps its first title, in which secrets are masked."""
    title = mask_secrets(title[:20_000])
    with _index() as index:
        index.execute(
            "INSERT INTO threads VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET folder = excluded.folder, updated = excluded.updated, settings = excluded.settings",
            (thread_id, bytes(folder), " ".join(title.split())[:200], time.time(), json.dumps(settings)),
        )


def forget(thread_id: str) -> None:
    with _index() as index:
        index.execute("DELETE FROM threads WHERE id = ?", (thread_id,))


@contextmanager
def claim(thread_id: str) -> Iterator[None]:
    """Keep other processes off the thread. The system frees the lock if this one dies."""
    lock = FileLock(home() / "locks" / hashlib.sha256(thread_id.encode()).hexdigest()[:32])
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise Failure(
            f"Thread {thread_id!r} is running in another process. Wait for it, or stop it."
        ) from None
    try:
        yield
    finally:
        lock.release()


@asynccontextmanager
async def checkpointer() -> "AsyncIterator[AsyncSqliteSaver]":
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    path = home() / "checkpoints.sqlite"
    async with aiosqlite.connect(path, timeout=_BUSY_SECONDS) as connection:
        saver = AsyncSqliteSaver(connection)
        try:
            # Turning on SQLite's write-ahead log fails at once if another process is doing so.
            with FileLock(home() / "locks" / "setup"):
                await saver.setup()
        except sqlite3.DatabaseError as error:
            raise Failure(f"Can't open {path}: {error}.") from None
        yield saver


def _select(where: str, *values: str | bytes) -> list[Thread]:
    with _index() as index:
        rows = index.execute(f"SELECT * FROM threads {where} ORDER BY updated DESC", values).fetchall()
    return [
        Thread(id_, Path(os.fsdecode(folder)), mask_secrets(title), updated, json.loads(settings))
        for id_, folder, title, updated, settings in rows
    ]


@contextmanager
def _index() -> Iterator[sqlite3.Connection]:
    path = home() / "threads.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as index, index:
            (version,) = index.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise Failure(f"{path} was written by a newer Benthic. Upgrade Benthic.")
            if version < _VERSION:
                index.executescript(
                    "CREATE TABLE IF NOT EXISTS threads "
                    "(id TEXT PRIMARY KEY, folder BLOB, title TEXT, updated REAL, settings TEXT);"
                    f"PRAGMA user_version = {_VERSION};"
                )
            yield index
    except sqlite3.DatabaseError as error:
        raise Failure(f"Can't use {path}: {error}.") from None
