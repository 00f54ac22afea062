"""A view of the graph step that is running: its sibling tasks and what they have written so far."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
)
from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel


@dataclass
class _Scratch:
    lock: threading.RLock = field(default_factory=threading.RLock)
    for_run: dict[Any, Any] = field(default_factory=dict)
    for_step: dict[Any, Any] = field(default_factory=dict)
    step: int | None = None


_SCRATCH = "_benthic_scratch"  # an attribute of the graph's loop, and so gone with it


@dataclass(slots=True)
class Sibling:
    """A tool call of the running step."""

    call: dict[str, Any]
    _position: int
    _task: Any

    def writes(self, channel: str) -> list[Any]:
        """What it has written so far, even in a process that was since interrupted or killed."""
        return _writes([self._task], channel)


class Step:
    """Outside a graph a step has no siblings and no channels, and shares nothing."""

    def __init__(self, configurable: dict[str, Any]) -> None:
        self._configurable = configurable
        self._loop = _loop_of(configurable)
        if self._loop is None:
            scratch = _Scratch()
        else:
            scratch = vars(self._loop).get(_SCRATCH) or vars(self._loop).setdefault(_SCRATCH, _Scratch())
            if scratch.step != self._loop.step:
                with scratch.lock:
                    if scratch.step != self._loop.step:
                        scratch.for_step = {}
                        scratch.step = self._loop.step
        self.lock = scratch.lock
        self.shared = scratch.for_step  # common to the tasks of this step
        self.run_shared = scratch.for_run  # common to the steps of this invocation of this graph

    @property
    def task_id(self) -> str | None:
        """The same each time this task is tried, across processes."""
        return self._configurable.get(CONFIG_KEY_TASK_ID)

    def configured(self, key: str) -> Any:
        """A value of the run's `configurable`, or None."""
        return self._configurable.get(key)

    def has(self, channel: str) -> bool:
        return self._loop is not None and channel in self._loop.channels

    def channel(self, name: str) -> Any:
        """LangGraph's channel of this name, or None."""
        return self._loop.channels[name] if self.has(name) else None

    def value(self, channel: str) -> Any:
        """A channel's value as the step began, or None."""
        found = self.channel(channel)
        return found.get() if found is not None and found.is_available() else None

    def reducer(self, channel: str) -> Callable[[Any, Any], Any] | None:
        """How the channel combines its value with one write. None if a write replaces the value."""
        found = self.channel(channel)
        if isinstance(found, DeltaChannel):
            return lambda value, write: found.reducer(value, [write])
        if isinstance(found, BinaryOperatorAggregate):
            return found.operator
        return None

    def send(self, channel: str, value: Any) -> None:
        """Write to a channel, as part of this task's result."""
        self._configurable[CONFIG_KEY_SEND]([(channel, value)])

    def own_writes(self) -> Any:
        """This task's live queue of (channel, value) pairs."""
        task = None if self._loop is None else self._loop.tasks.get(self.task_id)
        return [] if task is None else task.writes

    def written(self, channel: str) -> list[Any]:
        """What this task has written so far."""
        return [value for name, value in tuple(self.own_writes()) if name == channel]

    def writes(self, channel: str) -> list[Any]:
        """What the step's tasks have written so far, in the order in which it will be applied."""
        return _writes(self._tasks(), channel)

    def writes_around(self, channel: str) -> tuple[list[Any], list[Any]]:
        """The same in two parts: up to the end of this task's writes, and after them."""
        tasks = self._tasks()
        end = self._position(tasks) + 1
        return _writes(tasks[:end], channel), _writes(tasks[end:], channel)

    def calls(self) -> list[Sibling]:
        """The step's tool calls, in call order."""
        return [
            Sibling(task.input[0], position, task)
            for position, task in enumerate(self._tasks())
            if task.name == "tools" and isinstance(task.input, list) and len(task.input) == 1
        ]

    def earlier_calls(self, names: frozenset[str]) -> list[Sibling]:
        """The calls of those tools that come before this task."""
        # Picked once a step, or a reply with hundreds of calls would be gone through for each of them.
        if (picked := self.shared.get((Sibling, names))) is None:
            picked = [each for each in self.calls() if each.call["name"] in names]
            self.shared[Sibling, names] = picked
        mine = self._position(self._tasks()) if picked else 0
        return [each for each in picked if each._position < mine]

    def _tasks(self) -> list[Any]:
        return [] if self._loop is None else list(self._loop.tasks.values())

    def _position(self, tasks: list[Any]) -> int:
        me = self.task_id
        return next((position for position, task in enumerate(tasks) if task.id == me), len(tasks))

    def has_ended(self, sibling: Sibling) -> bool:
        """Whether it has finished, failed or paused, so that waiting for it is pointless."""
        return sibling._task.id in self._loop._written_task_ids or bool(sibling.writes("messages"))

    async def saved(self) -> None:
        """Wait until the checkpoint that this step began from is stored. By default nothing waits."""
        loop = self._loop
        if loop is None or loop.checkpointer is None or loop.durability == "exit":
            return
        if loop.checkpoint["id"] == loop.checkpoint_id_saved:  # the run was resumed from it
            return
        saving = loop._put_checkpoint_fut
        if isinstance(saving, asyncio.Future):
            await asyncio.shield(saving)
        else:
            saving.result()

    def at_end_of_run(self, callback: Callable[[BaseException | None], None]) -> None:
        """Call `callback`, which may block, when this invocation of this graph ends, however it ends.

        It gets the exception that ended the run, if any. For a pause that is a `GraphInterrupt`.
        """

        def on_exit(kind: object, error: BaseException | None, trace: object) -> None:
            callback(error)

        async def on_async_exit(kind: object, error: BaseException | None, trace: object) -> None:
            await asyncio.to_thread(callback, error)

        if isinstance(self._loop.stack, AsyncExitStack):
            self._loop.stack.push_async_exit(on_async_exit)
        else:
            self._loop.stack.push(on_exit)

    def saved_writes(self) -> tuple[tuple[str, str, Any], ...]:
        """The (task, channel, value) triples that are stored for this step, those of earlier tries too."""
        return () if self._loop is None else tuple(self._loop.checkpoint_pending_writes)

    def question(self) -> Any:
        """The value that this task paused with, if it is now being tried again."""
        for task_id, channel, value in self.saved_writes():
            if task_id == self.task_id and channel == INTERRUPT and value:
                return value[-1].value
        return None

    def resumed_with_none(self) -> bool:
        """Whether the outermost graph was given None as its input."""
        root = self._loop
        while root is not None and (outer := _loop_of(root.config["configurable"])) is not None:
            root = outer
        return root is not None and root.input is None


def current_step() -> Step:
    return Step((var_child_runnable_config.get() or {}).get("configurable", {}))


def _writes(tasks: list[Any], channel: str) -> list[Any]:
    # A copy of each queue, since other threads add to them.
    return [value for task in tasks if task.writes for name, value in tuple(task.writes) if name == channel]


def _loop_of(configurable: dict[str, Any]) -> Any:
    call = configurable.get(CONFIG_KEY_CALL)
    return None if call is None else call.keywords["schedule_task"].__self__
