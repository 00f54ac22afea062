"""A connection pool on which only a thread's current holder can commit.

A thread's row has a lease number that only grows. Each transaction of a run first takes a shared advisory
lock that marks it as that thread's, then checks the number. A successor raises the number and sees
every marked transaction end. So a transaction has either committed before the successor reads, or never
will, and a worker that froze inside one keeps no lock.
"""

import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeAlias, TypeVar

import psycopg
from psycopg import sql
from psycopg.rows import DictRow, tuple_row
from psycopg_pool import ConnectionPool

from benthic.workers._cluster import BEGIN, connection_options

P = ParamSpec("P")
T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[DictRow]

OUTAGE_SECONDS = 60
_MARK = 0x62656E74
_EVICTION_GRACE_SECONDS = 0.5
# Lost connections, shutdowns, time-outs of idle sessions, a full server, a standby, deadlocks.
_TRANSIENT = ("08", "57P", "25P03", "53300", "25006", "40")


class LeaseLost(Exception):
    def __init__(self) -> None:
        super().__init__("This run was cancelled, or another worker has taken it over.")


@dataclass
class Lease:
    """The right to write for a thread. It is `lost` for good, or `settled` when its run needs no fence."""

    thread_id: str
    number: int
    lost: bool = False
    settled: bool = False

    def lose(self) -> LeaseLost:
        self.lost = True
        return LeaseLost()


LEASE: ContextVar[Lease | None] = ContextVar("benthic_lease", default=None)


def _current_lease() -> Lease | None:
    lease = LEASE.get()
    return None if lease is None or lease.settled else lease


def _key(thread_id: str) -> int:
    return zlib.crc32(thread_id.encode()) >> 1


def mark(thread_id: str) -> str:
    """The statement that lets `evict` find the transaction."""
    return f"SELECT pg_advisory_xact_lock_shared({_MARK}, {_key(thread_id)})"


def _holds(connection: psycopg.Connection[Any], lease: Lease, first: str = "") -> bool:
    """Mark the transaction, and tell whether the lease is the thread's latest. `first` is sent ahead."""
    thread = sql.Literal(lease.thread_id).as_string(connection)
    check = f"SELECT lease FROM benthic_threads WHERE id = {thread}"
    cursor = connection.cursor(row_factory=tuple_row).execute(f"{first}; {mark(lease.thread_id)}; {check}")
    while cursor.nextset():  # to the last statement's result; `set_result` would need psycopg 3.3
        pass
    return cursor.fetchone() == (lease.number,)


class FencedPool(ConnectionPool[Connection]):
    """Each `connection()` is one transaction, fenced by the lease of the run that asks for it."""

    def __init__(self, url: str, size: int) -> None:
        options = connection_options(url)
        super().__init__(kwargs=options, min_size=1, max_size=size, timeout=5, reconnect_timeout=2, open=True)
        self._held = threading.local()
        self._role: str | None = None

    @contextmanager
    def connection(self, timeout: float | None = None) -> Iterator[Connection]:
        # Joining the open transaction puts a file's lock and its write in one, and can't drain the pool.
        held = getattr(self._held, "connection", None)
        if held:
            yield held
            return
        connection, transaction = self.persist(self._check_out, timeout)
        with transaction:
            self._held.connection = connection
            try:
                yield connection
            finally:
                self._held.connection = None

    def _check_out(self, timeout: float | None) -> tuple[Connection, ExitStack]:
        with ExitStack() as stack:
            connection = stack.enter_context(super().connection(timeout))
            self._role = connection.info.user
            self._begin(connection)
            return connection, stack.pop_all()

    def _begin(self, connection: Connection) -> None:
        lease = _current_lease()
        if lease is None:
            connection.execute(BEGIN)
        elif lease.lost or not _holds(connection, lease, BEGIN):
            raise lease.lose()

    @contextmanager
    def fence(self, connection: psycopg.Connection[Any] | None) -> Iterator[None]:
        """The `Fence` for a transaction that isn't this pool's, such as one of `Learning`."""
        lease = _current_lease()
        if lease is None:
            yield
        elif lease.lost:
            raise LeaseLost
        elif connection is not None and self._could_evict(connection) and _holds(connection, lease):
            yield
        else:
            # No successor can end a transaction in another database, so ask again as late as possible.
            self._check_lease()
            yield
            self._check_lease()

    def _could_evict(self, connection: psycopg.Connection[Any]) -> bool:
        if connection.info.user != self._role:
            return False
        return connection.execute("SELECT WHERE to_regclass('benthic_threads') IS NOT NULL").rowcount == 1

    def _check_lease(self) -> None:
        self.transact(lambda _: None)

    def persist(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call an operation that is safe to repeat until it gets through, as after a restart of Postgres."""
        if getattr(self._held, "connection", None):
            return operation(*args, **kwargs)  # only a whole transaction can be repeated
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return operation(*args, **kwargs)
            except psycopg.Error as error:
                if self.closed or not is_outage(error):
                    raise
                lease = _current_lease()
                if lease and (lease.lost or time.monotonic() > deadline):
                    raise lease.lose() from error
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def transact(self, operation: Callable[[Connection], T]) -> T:
        """`persist` for a function of a connection."""

        def once() -> T:
            with self.connection() as connection:
                return operation(connection)

        return self.persist(once)

    def evict(self, thread_id: str) -> None:
        """Wait for the open transactions of whoever ran the thread until now, and end those that linger.

        Ending a busy one could hit a bystander: behind a pooler, its session is about to be someone else's.
        """
        marked = f"""
            FROM pg_locks WHERE locktype = 'advisory' AND classid = {_MARK} AND objid = {_key(thread_id)}
                AND objsubid = 2
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        """

        def find(query: str, *parameters: object) -> list[str]:
            rows = self.transact(lambda db: db.execute(query, parameters).fetchall())
            return [row["virtualtransaction"] for row in rows]

        remaining = find(f"SELECT virtualtransaction {marked}")
        deadline = time.monotonic() + _EVICTION_GRACE_SECONDS
        while remaining:
            time.sleep(0.05)
            columns = "virtualtransaction"
            if time.monotonic() > deadline:
                columns += ", pg_terminate_backend(pid)"
            remaining = find(f"SELECT {columns} {marked} AND virtualtransaction = ANY(%s)", remaining)


def is_outage(error: BaseException) -> bool:
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_TRANSIENT)
