"""The runs that are under way in this process, so that other code can reach one by its thread."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from benthic._core.inbox import Inbox, Steer, inbox_of
from benthic._core.io import IO

logger = logging.getLogger("benthic")

# In a run's `configurable`. LangGraph leaves keys with this prefix out of what it streams and stores.
RUN_KEY = "__pregel_benthic_run"
INBOX_KEY = "__pregel_benthic_inbox"  # an inbox to use in place of the agent's own

# Guards every `Thread` and `Run`. Nothing waits while it is held. The collector may end a run at any time.
LOCK = threading.RLock()


@dataclass(eq=False)
class Thread:
    """What this process knows of one conversation, for as long as something uses it or waits in it.

    Attributes:
        owner: The store, checkpointer or graph within which the thread's id is unique.
        unsaved: The waiting texts that are in no inbox, by id.
        changes: How often this process has changed what waits.
    """

    owner: object
    runs: list["Run"] = field(default_factory=list)
    unsaved: dict[str, Steer] = field(default_factory=dict)
    changes: int = 0
    users: int = 0

    async def waiting(self, io: IO, inbox: Inbox | None) -> list[Steer]:
        """Oldest first."""
        found = self.unsaved.copy()  # first, since a text moves from here to the inbox
        if inbox is not None:
            found.update((steer.id, steer) for steer in await inbox.read(io))
        return [found[key] for key in sorted(found)]

    async def remove(self, io: IO, inbox: Inbox | None, ids: Collection[str]) -> None:
        with LOCK:  # first, so that a save that is under way sees that it must take its text out again
            for each in ids:
                self.unsaved.pop(each, None)
        if inbox is not None:
            await inbox.remove(io, ids)
        with LOCK:
            self.changes += 1


_THREADS: dict[tuple[int, str | None], Thread] = {}


@contextmanager
def thread_of(agent: Any, thread_id: str | None) -> Iterator[Thread]:
    """Agents that have the same store, or no store and the same checkpointer, have the same threads."""
    owner = agent.builder
    for storage in (agent.checkpointer, agent.store):
        if storage is not None and not isinstance(storage, bool):
            owner = storage
    key = id(owner), thread_id
    with LOCK:
        thread = _THREADS.setdefault(key, Thread(owner))
        thread.users += 1
    try:
        yield thread
    finally:
        with LOCK:
            thread.users -= 1
            if not thread.users and not thread.unsaved:
                del _THREADS[key]


@dataclass(eq=False)
class Run:
    """One call of `invoke` or `stream`, with all its subagents.

    Attributes:
        depth: How many graphs the main agent is inside.
        recursion_limit: The most steps that the caller allows the main agent, and so each subagent.
        taken: The ids of the texts that can't be had any more: the main agent or the user has taken them.
        delivered: The ids of those that the main agent has put in its messages.
    """

    thread: Thread
    inbox: Inbox | None
    depth: int
    recursion_limit: int
    cancelled: bool = False
    ended: bool = False
    taken: set[str] = field(default_factory=set)
    delivered: set[str] = field(default_factory=set)
    _listeners: list[Callable[[], object]] = field(default_factory=list)
    _last_read: tuple[int, list[Steer]] = (-1, [])
    _warned: bool = False

    def cancel(self) -> None:
        with LOCK:
            self.cancelled = True
            listeners, self._listeners = self._listeners, []
        for listener in listeners:
            try:
                listener()
            except Exception:
                logger.warning("Part of a cancelled run could not be stopped.", exc_info=True)

    def on_cancel(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Returns a function that withdraws the listener."""

        def withdraw() -> None:
            with LOCK:
                if listener in self._listeners:
                    self._listeners.remove(listener)

        with LOCK:
            if not self.cancelled:
                self._listeners.append(listener)
                return withdraw
        listener()
        return withdraw

    def is_main_agent(self) -> bool:
        """Whether the running hook is the main agent's."""
        return _depth(_ambient_settings()) <= self.depth + 1

    async def waiting(self, io: IO) -> list[Steer]:
        """The thread's waiting texts. A broken inbox doesn't end the run."""
        changes = self.thread.changes
        last_changes, steers = self._last_read
        if changes == last_changes and not (self.inbox and self.inbox.is_shared):
            return steers
        try:
            steers = await self.thread.waiting(io, self.inbox)
        except Exception as error:
            if not self._warned:
                logger.warning("The thread's inbox can't be read, so steering may not arrive: %s", error)
            self._warned = True
            return await self.thread.waiting(io, None)
        self._last_read = changes, steers
        return steers

    async def clear(self, io: IO, ids: Collection[str]) -> None:
        """Remove texts that the thread's stored messages now hold."""
        if not ids:
            return
        try:
            await self.thread.remove(io, self.inbox, ids)
        except Exception as error:  # the next run finds them in the messages, and tries again
            logger.warning("Steering that was delivered could not be removed from the inbox: %s", error)
        else:
            self.delivered.difference_update(ids)


def current_run() -> Run | None:
    """The run that the calling code is part of."""
    run: Run | None = _ambient_settings().get(RUN_KEY)
    if run is None or run.ended:
        return None
    return run


@contextmanager
def running(agent: Any, config: Mapping[str, Any]) -> Iterator[Run | None]:
    """Record a run, given its whole config. None for an agent that is part of another's run."""
    outer, settings = current_run(), config["configurable"]
    if outer is not None and RUN_KEY in settings:
        yield None
        return
    thread_id, inbox = settings.get("thread_id"), None
    if thread_id is not None:
        thread_id = str(thread_id)
        inbox = settings.get(INBOX_KEY) or inbox_of(agent, thread_id)
    with thread_of(agent, thread_id) as thread:
        run = Run(thread, inbox, _depth(settings), config["recursion_limit"])
        if outer is not None:  # a tool runs this agent on a thread of its own
            outer.on_cancel(run.cancel)
        with LOCK:
            thread.runs.append(run)
        try:
            yield run
        finally:
            with LOCK:
                run.ended = True
                thread.runs.remove(run)


def _ambient_settings() -> Mapping[str, Any]:
    return (var_child_runnable_config.get() or {}).get("configurable", {})


def _depth(settings: Mapping[str, Any]) -> int:
    parts = settings.get("checkpoint_ns", "").split("|")
    return sum(bool(part) and not part.isdigit() for part in parts)  # a number counts a node's subgraphs
