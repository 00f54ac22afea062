"""Connections to SQLite and Postgres. `transaction(lock)` writes under that lock, or reads if it is None."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

_PATIENCE = 120  # seconds to wait for another writer, which may be rewriting the whole file


class SqliteConnections:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "memory.sqlite"
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # by process: a fork mustn't use its parent's
        self._writing = threading.RLock()  # SQLite's own waiting polls, and can starve a thread

    @contextmanager
    def transaction(self, lock: int | None) -> Iterator[sqlite3.Connection]:
        with nullcontext() if lock is None else self._writing, self._borrow() as connection:
            connection.execute("BEGIN" if lock is None else "BEGIN IMMEDIATE")
            with connection:
                yield connection

    def scrub(self) -> None:
        # secure_delete misses the copies that page splits leave behind, so the file is rewritten.
        with self._writing, self._borrow() as connection:
            connection.execute("VACUUM")
            busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise TimeoutError(f"The rows are deleted, but a reader keeps old pages of {self._file} alive.")

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    @contextmanager
    def _borrow(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._idle[os.getpid()].pop()
        except LookupError:
            connection = self._open()
        try:
            yield connection
        finally:
            self._idle.setdefault(os.getpid(), []).append(connection)

    def _open(self) -> sqlite3.Connection:
        from filelock import FileLock

        folder = self._file.parent
        if folder.is_file():
            raise NotADirectoryError(f"`where` must be a directory, and {folder} is a file.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Switching to WAL fails at once, without waiting, if another process is doing the same.
        with FileLock(folder / "memory.lock"):
            if not self._file.exists():
                self._file.touch(mode=0o600)
            connection = sqlite3.connect(self._file, _PATIENCE, isolation_level=None, check_same_thread=False)
            try:
                connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.DatabaseError as error:
                connection.close()
                raise type(error)(f"Can't open {self._file}: {error}") from error
        connection.execute("PRAGMA secure_delete = ON")
        return connection


class PostgresConnections:
    def __init__(self, url: str) -> None:
        self._url = url
        self._pools: dict[int, Any] = {}  # by process
        self._opening = threading.Lock()

    @contextmanager
    def transaction(self, lock: int | None) -> Iterator[Any]:
        # A writer must see what was committed while it waited for the lock, whatever the server's default.
        mode = "REPEATABLE READ READ ONLY" if lock is None else "READ COMMITTED"
        pool, connection = self._begin(f"BEGIN ISOLATION LEVEL {mode}")
        try:
            with connection:  # commits or rolls back
                if lock is not None:
                    connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
                yield connection
        finally:
            pool.putconn(connection)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _begin(self, statement: str, retry: bool = True) -> tuple[Any, Any]:
        pool = self._pool()
        connection = pool.getconn()
        try:
            connection.execute(statement)
        except BaseException:
            broken = connection.broken
            pool.putconn(connection)
            if not (broken and retry):
                raise
            # The server went away. A new pool connects at once or says why not; this one would back off.
            with self._opening:
                if self._pools.get(os.getpid()) is pool:
                    del self._pools[os.getpid()]
            pool.drain()
            return self._begin(statement, retry=False)
        return pool, connection

    def _pool(self) -> Any:
        try:
            import psycopg
            from psycopg_pool import ConnectionPool
        except ImportError as error:
            raise ImportError("A Postgres URL needs: pip install 'benthic[postgres]'") from error

        with self._opening:
            if os.getpid() not in self._pools:
                # Prepared statements don't pass through PgBouncer, and keep plans made for empty tables.
                options: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
                if "connect_timeout" not in self._url:
                    options["connect_timeout"] = 10
                psycopg.connect(self._url, **options).close()  # a pool hides the cause behind a time-out
                self._pools[os.getpid()] = ConnectionPool(
                    self._url, kwargs=options, min_size=1, max_size=8, open=True
                )
            return self._pools[os.getpid()]
