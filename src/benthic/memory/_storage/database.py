"""One database for everything that is learned: a SQLite file in a directory, or Postgres.

SQL is written once, with `?` for parameters. Schemas use TEXT, BIGINT and DOUBLE PRECISION, and for what
the two databases spell differently, the markers in `_DIALECTS`.
"""

import hashlib
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from benthic._core.worker import FENCE

_BUSY_TIMEOUT = 120  # seconds to wait for another writer, which may be rewriting the whole file
# A process that freezes in a worker's run or a background job must not keep its user's lock for ever.
# Other work has no limit, since a large import computes for long between its statements.
_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '30s'"

IN_BACKGROUND = ContextVar("benthic_in_background", default=False)


def _fenced(connection: Any) -> AbstractContextManager[None]:
    """On a worker, fail the transaction if another worker has taken over its run."""
    fence = FENCE.get()
    if fence is None:
        return nullcontext()
    return fence(connection)


class SqliteConnections:
    """A pool for one file. `transaction(lock)` writes, or only reads if `lock` is None."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "memory.sqlite"
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # by process: a fork mustn't use its parent's
        self._writing = threading.RLock()  # SQLite's own waiting polls, and can starve a thread

    @contextmanager
    def transaction(self, lock: int | None) -> Iterator[sqlite3.Connection]:
        if lock is None:
            with self._borrow() as connection, connection:
                connection.execute("BEGIN")
                yield connection
        else:
            with self._writing, self._borrow() as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                with _fenced(None):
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
        except sqlite3.DatabaseError as error:
            if _is_damage(error):
                raise self._damaged(error) from error
            raise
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
            connection = sqlite3.connect(
                self._file, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
            )
            try:
                connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.DatabaseError as error:
                connection.close()
                if _is_damage(error):
                    raise self._damaged(error) from error
                raise type(error)(f"Can't open {self._file}: {error}") from error
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _damaged(self, error: sqlite3.DatabaseError) -> sqlite3.DatabaseError:
        return sqlite3.DatabaseError(
            f"Can't use {self._file}: {error}. It is damaged: restore it from a backup, or move it away with "
            "its -wal and -shm files to start with an empty memory."
        )


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


class PostgresConnections:
    """A psycopg pool. `transaction(lock)` writes under that lock, or only reads if it is None."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._pools: dict[int, Any] = {}  # by process
        self._opening = threading.Lock()

    @contextmanager
    def transaction(self, lock: int | None) -> Iterator[Any]:
        if lock is None:
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        else:
            # A writer must see what was committed while it waited for the lock, whatever the default.
            begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        if FENCE.get() or IN_BACKGROUND.get():
            begin += f"; {_IDLE_LIMIT}"
        pool, connection = self._begin(begin)
        try:
            with connection:  # commits or rolls back
                if lock is None:
                    yield connection
                else:
                    with _fenced(connection):
                        connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
                        yield connection
        finally:
            pool.putconn(connection)

    def close(self) -> None:
        pool = self._pools.pop(os.getpid(), None)
        if pool is not None:
            pool.close()

    def _begin(self, statement: str, retry: bool = True) -> tuple[Any, Any]:
        """Borrow a connection and start a transaction on it. Return its pool too, which may be replaced."""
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
            raise ImportError(
                'A Postgres URL needs an extra. In the clone: pip install ".[postgres]"'
            ) from error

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


_DIALECTS = {  # marker: (SQLite, Postgres)
    "{serial}": ("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    "{blob}": ("BLOB", "BYTEA"),
    "{clustered}": ("WITHOUT ROWID", ""),
    # SQLite writes fewer pages if a thread's ids lie together. Postgres would confuse two indexes so alike.
    "{message key}": ("thread_id, user_id, message_id", "message_id, thread_id, user_id"),
}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MAX_ID_BYTES = 800  # three of them must fit in an entry of a Postgres index


def storable(text: str) -> str:
    """`text` with what Postgres or UTF-8 can't hold (NUL, lone surrogates) replaced."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def identifier(value: object, what: str) -> str:
    """An id as it is stored. It is refused rather than repaired, which could make two ids one."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}.")
    text = str(value)
    if not text or _UNSTORABLE.search(text) or len(text.encode()) > _MAX_ID_BYTES:
        raise ValueError(f"{what} must be 1 to {_MAX_ID_BYTES} bytes of text without NUL, not {text[:60]!r}.")
    return text


def placeholders(values: Sequence[object]) -> str:
    """The placeholders for `IN (...)`."""
    return ",".join("?" * len(values)) or "NULL"


@dataclass(frozen=True)
class Schema:
    """A component's tables. Version N is what the first N scripts make: only ever append to them."""

    component: str
    scripts: tuple[str, ...]


class Transaction:
    """Runs statements. Rows are tuples, and text parameters are made `storable`."""

    def __init__(self, connection: Any, postgres: bool) -> None:
        self._connection = connection
        self.postgres = postgres

    def all(self, sql: str, *params: object) -> list[Any]:
        return list(self._execute(sql, params).fetchall())

    def one(self, sql: str, *params: object) -> Any:
        """The first row, or None."""
        rows = self.all(sql, *params)
        return rows[0] if rows else None

    def run(self, sql: str, *params: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return int(self._execute(sql, params).rowcount)

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.cursor().executemany(self._translate(sql), [_storable_params(row) for row in rows])

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert rows into `table`, which is written with its columns."""
        if self.postgres:
            with self._connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(_storable_params(row))
        elif rows:
            self.many(f"INSERT INTO {table} VALUES ({placeholders(rows[0])})", rows)

    def _execute(self, sql: str, params: Sequence[object]) -> Any:
        options = {"binary": True} if self.postgres else {}
        return self._connection.execute(self._translate(sql), _storable_params(params), **options)

    def _translate(self, sql: str) -> str:
        """The statement in this database's dialect, and with its driver's placeholders."""
        for marker, (for_sqlite, for_postgres) in _DIALECTS.items():
            sql = sql.replace(marker, for_postgres if self.postgres else for_sqlite)
        if self.postgres:
            return sql.replace("%", "%%").replace("?", "%s")
        return sql


def _storable_params(params: Sequence[object]) -> list[object]:
    return [storable(value) if isinstance(value, str) else value for value in params]


class _OpenWrite(NamedTuple):
    user_id: str
    tx: Transaction


class _PerThread(threading.local):
    write: _OpenWrite | None = None


class Database:
    """Transactions on `where`, from any thread or process. Nothing is opened before the first one."""

    def __init__(self, where: str | os.PathLike[str]) -> None:
        location = os.fspath(where)
        self.postgres = location.startswith(("postgres://", "postgresql://"))
        self._connections: PostgresConnections | SqliteConnections
        if self.postgres:
            self._connections = PostgresConnections(location)
        elif not location or "://" in location:
            found = f"a {location.partition('://')[0]}:// URL" if location else "an empty string"
            raise ValueError(f"`where` must be a directory or a postgresql:// URL, not {found}.")
        else:
            self._connections = SqliteConnections(Path(location).expanduser().absolute())
        self._ready: set[Schema] = set()
        self._thread = _PerThread()
        weakref.finalize(self, self._connections.close)

    @contextmanager
    def read(self, schema: Schema) -> Iterator[Transaction]:
        """One consistent view, which doesn't wait for writers. Inside a `write`, it is that transaction."""
        outer = self._thread.write
        if outer is not None:
            with self.write(schema, outer.user_id) as tx:
                yield tx
            return
        self._set_up(schema)
        with self._connections.transaction(lock=None) as connection:
            yield Transaction(connection, self.postgres)

    @contextmanager
    def write(self, schema: Schema, user_id: str) -> Iterator[Transaction]:
        """All or nothing, and alone among this user's writers. Inside another `write`, it is part of that."""
        outer = self._thread.write
        if outer is not None:
            if outer.user_id != user_id:
                raise RuntimeError("A transaction can write for one user only.")
            if schema not in self._ready:  # it isn't marked as ready, since this may yet roll back
                self._migrate(outer.tx, schema)
            yield outer.tx
            return
        self._set_up(schema)
        with self._connections.transaction(lock=_lock_key(f"user {user_id}")) as connection:
            tx = Transaction(connection, self.postgres)
            self._thread.write = _OpenWrite(user_id, tx)
            try:
                yield tx
            finally:
                self._thread.write = None

    def scrub(self) -> None:
        """Make deleted rows leave the SQLite files. Call it outside any transaction."""
        if isinstance(self._connections, SqliteConnections):
            self._connections.scrub()

    def close(self) -> None:
        """Close the connections. A later transaction opens them again."""
        self._connections.close()

    def _set_up(self, schema: Schema) -> None:
        if schema not in self._ready:
            with self._connections.transaction(lock=_lock_key("schemas")) as connection:
                self._migrate(Transaction(connection, self.postgres), schema)
            self._ready.add(schema)

    def _migrate(self, tx: Transaction, schema: Schema) -> None:
        if self.postgres:
            tx.run("SELECT pg_advisory_xact_lock(?)", _lock_key("schemas"))
        tx.run("CREATE TABLE IF NOT EXISTS benthic_schemas (component TEXT PRIMARY KEY, version BIGINT)")
        row = tx.one("SELECT version FROM benthic_schemas WHERE component = ?", schema.component)
        found = row[0] if row else 0
        known = len(schema.scripts)
        if found > known:
            raise RuntimeError(
                f"The {schema.component} tables have version {found}, and this Benthic reads up to "
                f"version {known}. Upgrade Benthic."
            )
        for script in schema.scripts[found:]:
            for statement in script.split(";"):
                if statement.strip():
                    tx.run(statement)
        if found < known:
            tx.run("DELETE FROM benthic_schemas WHERE component = ?", schema.component)
            tx.run("INSERT INTO benthic_schemas VALUES (?, ?)", schema.component, known)


def _lock_key(name: str) -> int:
    """The number of the Postgres advisory lock that has this name."""
    digest = hashlib.blake2b(f"benthic {storable(name)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
