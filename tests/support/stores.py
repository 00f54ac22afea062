"""A LangGraph store of each kind, usable from the calling thread."""

import asyncio
import threading
from contextlib import contextmanager

from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore


@contextmanager
def on_a_loop(manager):
    """Enter an async store's context on an event loop in another thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def wait(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    async def finish():
        await manager.__aexit__(None, None, None)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0)

    try:
        store = wait(manager.__aenter__())
        wait(store.setup())
        yield store
    finally:
        wait(finish())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class OtherStore(BaseStore):
    """A store of no known kind, which gives at most two results a search."""

    def __init__(self):
        self.inner = InMemoryStore()

    def batch(self, ops):
        return self.inner.batch([op._replace(limit=2) if hasattr(op, "limit") else op for op in ops])

    async def abatch(self, ops):
        return self.batch(ops)


@contextmanager
def open_store(kind, where=":memory:"):
    """`where` is a file for SQLite and a URL for Postgres."""
    if kind in ("memory", "other store"):
        yield InMemoryStore() if kind == "memory" else OtherStore()
        return
    if "postgres" in kind:
        from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

        options = {"pool_config": {"min_size": 1, "max_size": 1}} if "pool" in kind else {}
        manager = (AsyncPostgresStore if "async" in kind else PostgresStore).from_conn_string(
            where, **options
        )
    else:
        from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

        manager = (AsyncSqliteStore if "async" in kind else SqliteStore).from_conn_string(where)
    with on_a_loop(manager) if "async" in kind else manager as store:
        if "async" not in kind:
            store.setup()
        yield store
