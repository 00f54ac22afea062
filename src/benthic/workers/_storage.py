"""LangGraph's Postgres checkpointer and store on a fenced pool, for sync and async callers."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.base import Op, Result
from langgraph.store.postgres import PostgresStore

from benthic.workers._fence import Connection, FencedPool

# LangGraph's lock guards a single connection. On a pool it would only make all runs take turns.
_NO_LOCK: Any = nullcontext()


def set_up_storage(connection: Connection) -> None:
    """Run LangGraph's migrations inside the open transaction, whose lock keeps other processes out."""
    for storage in (PostgresSaver(connection), PostgresStore(connection)):
        # Postgres refuses CONCURRENTLY in a transaction.
        storage.MIGRATIONS = [each.replace("INDEX CONCURRENTLY", "INDEX") for each in storage.MIGRATIONS]
        storage.setup()


def _in_thread(name: str) -> Any:
    async def method(self: "FencedSaver", *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.pool.persist, getattr(self, name), *args, **kwargs)

    return method


class FencedSaver(PostgresSaver):
    def __init__(self, pool: FencedPool) -> None:
        super().__init__(pool)
        self.pool, self.lock = pool, _NO_LOCK

    def setup(self) -> None:
        """The worker has set the tables up."""

    aget_tuple = _in_thread("get_tuple")
    aget_delta_channel_history = _in_thread("get_delta_channel_history")
    aput = _in_thread("put")
    adelete_thread = _in_thread("delete_thread")

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        # Spelt out because LangGraph looks for `task_path` in the signature.
        await asyncio.to_thread(self.pool.persist, self.put_writes, config, writes, task_id, task_path)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await asyncio.to_thread(self.pool.persist, lambda: list(self.list(config, **options))):
            yield each


class FencedStore(PostgresStore):
    def __init__(self, pool: FencedPool) -> None:
        super().__init__(pool)
        self.pool, self.lock = pool, _NO_LOCK

    def setup(self) -> None:
        """The worker has set the tables up."""

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self.pool.persist(super().batch, list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        # LangGraph's own would leave the caller's context, and so its lease, behind.
        return await asyncio.to_thread(self.batch, ops)
