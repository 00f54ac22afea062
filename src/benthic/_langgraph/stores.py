"""What `BaseStore` doesn't offer: listing keys without their values, and a put with a precondition.

Writes still go through the store's own `batch`, so its index, its expiry and a subclass's changes all apply.
"""

import asyncio
import copy
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from inspect import isawaitable
from typing import Any, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from benthic._core.batches import batched
from benthic._core.io import drive

T = TypeVar("T")

_PAGE = 1000
_KEYS = {
    "sqlite": "SELECT key FROM store WHERE prefix = ? AND key >= ? AND key < ? || char(1114111) LIMIT ?",
    "postgres": "SELECT key FROM store WHERE prefix = %s AND starts_with(key, %s) LIMIT %s",
}
# SQLite's waiting writers poll, so on a busy machine one can miss its turn for far longer than the default.
_DEFAULT_BUSY_MS = 5000
_PATIENCE_SECONDS = 120
_PATIENT: weakref.WeakSet[BaseStore] = weakref.WeakSet()


class Items:
    """One namespace of a store. Every method blocks; `loop` serves a store that is async only."""

    def __init__(
        self, store: BaseStore, namespace: tuple[str, ...], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self.store, self.namespace = store, namespace
        modules = [kind.__module__.split(".") for kind in type(store).__mro__]
        self._sql = next((m[2] for m in modules if m[:2] == ["langgraph", "store"] and m[2] in _KEYS), None)
        self._is_async = self._sql is not None and isinstance(store, AsyncBatchedBaseStore)
        self.loop = store._loop if self._is_async else loop  # type: ignore[attr-defined]

    def get(self, keys: list[str], *, refresh: bool = False) -> list[Item | None]:
        refresh = refresh and (self.store.ttl_config or {}).get("refresh_on_read", True) is not False
        found: list[Item | None] = []
        for some in batched(keys, _PAGE // 2):
            found += self._batch([GetOp(self.namespace, key, refresh) for key in some])
        return found

    def delete(self, keys: list[str]) -> None:
        for some in batched(keys, _PAGE // 2):
            self._batch([PutOp(self.namespace, key, None) for key in some])

    def keys(self, starts: tuple[str, ...], limit: int = 2**62) -> list[str]:
        """The keys that begin with one of `starts`; at least `limit` of them, if there are so many."""
        if self._sql is not None:
            return [key for start in starts for key in self._run(self._select(start, limit))]
        if isinstance(self.store, InMemoryStore):
            return [key for key in list(self.store._data.get(self.namespace, ())) if key.startswith(starts)]
        return [item.key for item in self._everything() if item.key.startswith(starts)]

    def put_if(self, key: str, old: dict[str, Any] | None, new: dict[str, Any]) -> bool:
        """Put `new` if the value is still `old`. Only SQLite and Postgres hold other processes off."""
        put = PutOp(self.namespace, key, new, ttl=(self.store.ttl_config or {}).get("default_ttl"))
        if self._sql is not None:
            return self._run(self._swap(put, old))
        (item,) = self.get([key])
        if unchanged := (item.value if item else None) == old:
            self._batch([put])
        return unchanged

    def _everything(self) -> Iterator[Item]:
        offset = 0
        while page := self._batch([SearchOp(self.namespace, limit=_PAGE, offset=offset, refresh_ttl=False)])[
            0
        ]:
            yield from (item for item in page if tuple(item.namespace) == self.namespace)
            offset += len(page)

    def _batch(self, ops: list[Op]) -> list[Any]:
        if self._sql == "sqlite" and self.store not in _PATIENT:
            self._run(self._wait_longer())
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._batch_once(ops)
            except sqlite3.OperationalError as error:
                # A read that goes on to renew an expiry is refused at once if another process is writing.
                if "database is locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.05))

    async def _wait_longer(self) -> None:
        """Raise the connection's time-out for locks, unless its owner chose one."""
        store: Any = self.store
        async with _entered(store.lock):
            cursor = await _done(store.conn.execute("PRAGMA busy_timeout"))
            if (await _done(cursor.fetchall()))[0][0] == _DEFAULT_BUSY_MS:
                cursor = await _done(store.conn.execute(f"PRAGMA busy_timeout = {_PATIENCE_SECONDS * 1000}"))
                await _done(cursor.fetchall())
        _PATIENT.add(store)

    def _batch_once(self, ops: list[Op]) -> list[Any]:
        if not self._is_async:
            try:
                return self.store.batch(ops)
            except NotImplementedError:
                if self.loop is None:
                    raise
        return self._on_loop(self.store.abatch(ops))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._on_loop(work) if self._is_async else drive(work)

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        if self.loop is None or not self.loop.is_running() or asyncio._get_running_loop() is self.loop:
            work.close()
            raise RuntimeError(
                f"{type(self.store).__name__} is async: use the backend's async methods, or `ainvoke`, while "
                "the event loop that made it is running."
            )
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _select(self, start: str, limit: int) -> list[str]:
        sqlite = self._sql == "sqlite"
        async with self._cursor() as cursor:
            values = (".".join(self.namespace), *[start] * (1 + sqlite), limit)
            await _done(cursor.execute(_KEYS[str(self._sql)], values))
            return [row[0 if sqlite else "key"] for row in await _done(cursor.fetchall())]

    async def _swap(self, put: PutOp, old: dict[str, Any] | None) -> bool:
        async with self._cursor() as cursor, self._locked(cursor, put.key):
            # A copy of the store that works inside our transaction, and owns none of the original's tasks.
            view: Any = copy.copy(self.store)
            view._cursor = lambda **_: nullcontext(cursor)
            view._task = view._ttl_sweeper_thread = None
            view._ttl_stop_event = threading.Event()
            batch = view.abatch if self._is_async else view.batch
            (item,) = await _done(batch([GetOp(self.namespace, put.key, refresh_ttl=False)]))
            if unchanged := (item.value if item else None) == old:
                await _done(batch([put]))
            return bool(unchanged)

    @asynccontextmanager
    async def _cursor(self) -> AsyncIterator[Any]:
        if self._sql == "sqlite" and self.store not in _PATIENT:
            await self._wait_longer()
        options = {"transaction": False} if self._sql == "sqlite" else {"pipeline": True}
        async with _entered(self.store._cursor(**options)) as cursor:  # type: ignore[attr-defined]
            yield cursor

    @asynccontextmanager
    async def _locked(self, cursor: Any, key: str) -> AsyncIterator[None]:
        if self._sql == "postgres":
            async with _entered(cursor.connection.transaction()):
                lock = "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))"
                await _done(cursor.execute(lock, (f"benthic {'.'.join(self.namespace)} {key}",)))
                yield
            return
        await _done(cursor.execute("BEGIN IMMEDIATE"))
        try:
            yield
            await _done(cursor.execute("COMMIT"))
        finally:
            await _done(self.store.conn.rollback())  # type: ignore[attr-defined]


async def _done(result: Any) -> Any:
    """The sync and async drivers have the same methods."""
    return await result if isawaitable(result) else result


@asynccontextmanager
async def _entered(manager: Any) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        is_async = hasattr(manager, "__aenter__")
        yield await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)
