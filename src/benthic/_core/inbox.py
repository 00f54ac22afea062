"""Where a user's words wait until a thread's agent takes them, so that they outlast the process."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from benthic._core.io import IO
from benthic._langgraph.stores import Items

_NAMESPACE = "benthic-inbox"
_VERSION = 1
# The same every time, so that two processes make one checkpoint, and older than any that a run makes.
_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000000"


@dataclass(frozen=True)
class Steer:
    """One waiting text. Its id is also that of the message which it becomes, and ids sort by time."""

    id: str
    text: str

    @classmethod
    def new(cls, text: str) -> Self:
        if not isinstance(text, str):
            raise TypeError(f"Steer with text, not {type(text).__name__}.")
        if not text.strip():
            raise ValueError("There is no text to steer with.")
        return cls(f"steer-{time.time_ns():016x}-{uuid.uuid4().hex[:8]}", text)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        if record["version"] > _VERSION:
            raise ValueError("This thread's inbox was written by a newer Benthic. Upgrade to open it.")
        return cls(record["id"], record["text"])

    def record(self) -> dict[str, Any]:
        return {"version": _VERSION, "id": self.id, "text": self.text}


class Inbox(Protocol):
    """One thread's waiting texts in a database."""

    @property
    def is_shared(self) -> bool:
        """Whether a run looks here before every request, for what other processes have added."""

    @property
    def loop(self) -> object:
        """The event loop that does the database's work, if it is async."""

    async def add(self, io: IO, steer: Steer) -> None: ...

    async def read(self, io: IO) -> list[Steer]: ...

    async def remove(self, io: IO, ids: Collection[str]) -> None: ...


def inbox_of(agent: Any, thread_id: str) -> Inbox | None:
    """None if the agent keeps nothing outside this process."""
    if agent.store is not None and not isinstance(agent.store, InMemoryStore):
        return StoreInbox(agent.store, thread_id)
    saver = agent.checkpointer
    if isinstance(saver, BaseCheckpointSaver) and not isinstance(saver, InMemorySaver):
        return CheckpointerInbox(saver, thread_id)
    return None


class StoreInbox:
    """An item for each text."""

    is_shared = True

    def __init__(self, store: BaseStore, thread_id: str) -> None:
        self._store = store
        # A thread's id may hold characters that a namespace can't.
        self._namespace = (_NAMESPACE, hashlib.sha256(thread_id.encode()).hexdigest()[:32])
        self.loop = Items(store, self._namespace, None).loop

    async def add(self, io: IO, steer: Steer) -> None:
        await io.run(self._items(io).put_if, steer.id, None, steer.record())

    async def read(self, io: IO) -> list[Steer]:
        items = self._items(io)
        found = await io.run(lambda: items.get(items.keys(("steer-",))))
        return [Steer.from_record(item.value) for item in found if item is not None]

    async def remove(self, io: IO, ids: Collection[str]) -> None:
        await io.run(self._items(io).delete, list(ids))

    def _items(self, io: IO) -> Items:
        return Items(self._store, self._namespace, None if io.sync else asyncio.get_running_loop())


class CheckpointerInbox:
    """Pending writes of an empty checkpoint, in a namespace that no graph has. They go with the thread.

    A checkpointer can't delete a write, so a second write says that a text is gone.
    """

    is_shared = False

    def __init__(self, saver: BaseCheckpointSaver[Any], thread_id: str) -> None:
        self._saver = saver
        self._thread = {"thread_id": thread_id, "checkpoint_ns": _NAMESPACE}
        self._checkpoint: RunnableConfig = {"configurable": {**self._thread, "checkpoint_id": _CHECKPOINT_ID}}
        self.loop = getattr(saver, "loop", None)

    async def add(self, io: IO, steer: Steer) -> None:
        if await io.call(self._saver, "get_tuple", self._checkpoint) is None:
            checkpoint = {**empty_checkpoint(), "id": _CHECKPOINT_ID}
            metadata = {"source": "update", "step": -1, "parents": {}}
            await io.call(self._saver, "put", {"configurable": self._thread}, checkpoint, metadata, {})
        await self._write(io, "added", steer.record())

    async def read(self, io: IO) -> list[Steer]:
        saved = await io.call(self._saver, "get_tuple", self._checkpoint)
        if saved is None:
            return []
        writes = saved.pending_writes or ()
        gone = {each for _, channel, ids in writes if channel == "removed" for each in ids}
        added = [Steer.from_record(record) for _, channel, record in writes if channel == "added"]
        return [steer for steer in added if steer.id not in gone]

    async def remove(self, io: IO, ids: Collection[str]) -> None:
        await self._write(io, "removed", list(ids))

    async def _write(self, io: IO, channel: str, value: object) -> None:
        await io.call(self._saver, "put_writes", self._checkpoint, [(channel, value)], str(uuid.uuid4()))
