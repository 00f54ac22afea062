"""Reaching a running agent from outside: steering it, and cancelling it."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from benthic._core.inbox import Inbox, Steer, inbox_of
from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.runs import LOCK, thread_of
from benthic._langgraph.graph import DeepAgentGraph

logger = logging.getLogger("benthic")

Config = Mapping[str, Any]

_SAVING: set[asyncio.Task[None]] = set()  # an event loop holds its tasks only weakly


def steer(agent: Any, config: Config | None, text: str) -> None:
    """Put the user's words before the next request of the thread that `config` names, exactly once.

    Call it from any thread. If the agent is writing its last reply, the run goes on. Subagents that are at
    work get the words as a note. If no run is under way, they wait for the next.
    """
    thread_id, waiting = _thread_id(agent, config), Steer.new(text)
    inbox = _hold(agent, thread_id, waiting)
    if inbox is None:
        return
    if not _runs_here(inbox.loop):
        drive(_save(SYNC, agent, thread_id, inbox, waiting))
        return
    # Waiting here would block the very loop that has to do the saving.
    task = asyncio.create_task(_save_or_keep(agent, thread_id, inbox, waiting))
    _SAVING.add(task)
    task.add_done_callback(_SAVING.discard)


async def asteer(agent: Any, config: Config | None, text: str) -> None:
    """`steer`, for async code."""
    thread_id, waiting = _thread_id(agent, config), Steer.new(text)
    inbox = _hold(agent, thread_id, waiting)
    if inbox is not None:
        await _save(ASYNC, agent, thread_id, inbox, waiting)


def waiting_steers(agent: Any, config: Config | None) -> list[str]:
    """The texts given to `steer` that the main agent hasn't taken yet, oldest first."""
    return drive(_waiting(SYNC, agent, config, take=False))


async def awaiting_steers(agent: Any, config: Config | None) -> list[str]:
    """`waiting_steers`, for async code."""
    return await _waiting(ASYNC, agent, config, take=False)


def take_back_steers(agent: Any, config: Config | None) -> list[str]:
    """Withdraw the texts that `waiting_steers` lists, and return them."""
    return drive(_waiting(SYNC, agent, config, take=True))


async def atake_back_steers(agent: Any, config: Config | None) -> list[str]:
    """`take_back_steers`, for async code."""
    return await _waiting(ASYNC, agent, config, take=True)


def cancel(agent: Any, config: Config | None) -> bool:
    """End the thread's run, with its subagents and commands. Returns whether this process had such a run.

    It doesn't wait for the run, which soon returns with `stop_reason="cancelled"`, its work so far and its
    usage. The thread takes new messages as before.
    """
    with thread_of(agent, _thread_id(agent, config)) as thread:
        runs = thread.runs.copy()
    for run in runs:
        run.cancel()
    return bool(runs)


async def acancel(agent: Any, config: Config | None) -> bool:
    """`cancel`, for async code. Stopping a command in a remote sandbox takes a request."""
    return await asyncio.to_thread(cancel, agent, config)


def _thread_id(agent: Any, config: Config | None) -> str:
    if not isinstance(agent, DeepAgentGraph):
        raise TypeError(f"Pass an agent that create_deep_agent built, not {type(agent).__name__}.")
    for each in (config or {}, agent.config or {}):
        thread_id = each.get("configurable", {}).get("thread_id", each.get("thread_id"))
        if thread_id is not None:
            return str(thread_id)
    raise ValueError('Name the thread, here and for the run: {"configurable": {"thread_id": "..."}}.')


def _hold(agent: Any, thread_id: str, waiting: Steer) -> Inbox | None:
    """Let this process's runs see the text at once. Returns where it must be saved, if anywhere."""
    with thread_of(agent, thread_id) as thread, LOCK:
        thread.unsaved[waiting.id] = waiting
        thread.changes += 1
    return inbox_of(agent, thread_id)


async def _save(io: IO, agent: Any, thread_id: str, inbox: Inbox, waiting: Steer) -> None:
    """Move a text from memory to the inbox. If this raises, the text no longer waits."""
    with thread_of(agent, thread_id) as thread:
        try:
            await inbox.add(io, waiting)
        finally:
            was_removed = thread.unsaved.pop(waiting.id, None) is None
        if was_removed:  # it was delivered or taken back while it was being saved
            await thread.remove(io, inbox, [waiting.id])


async def _save_or_keep(agent: Any, thread_id: str, inbox: Inbox, waiting: Steer) -> None:
    try:
        await _save(ASYNC, agent, thread_id, inbox, waiting)
    except Exception as error:
        _hold(agent, thread_id, waiting)
        logger.warning("Steering could not be saved, so it waits only in this process: %s", error)


def _runs_here(loop: object) -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False


async def _waiting(io: IO, agent: Any, config: Config | None, *, take: bool) -> list[str]:
    thread_id = _thread_id(agent, config)
    inbox = inbox_of(agent, thread_id)
    with thread_of(agent, thread_id) as thread:
        runs = thread.runs.copy()
        steers = await thread.waiting(io, inbox)
        if steers and not runs and agent.checkpointer not in (None, True, False):
            # A run that failed, or that is in another process, may not have cleared what it delivered.
            state = await io.call(agent, "get_state", {"configurable": {"thread_id": thread_id}})
            present = {message.id for message in state.values.get("messages", ())}
            steers = [each for each in steers if each.id not in present]
        with LOCK:
            runs += thread.runs
            steers = [each for each in steers if not any(each.id in run.taken for run in runs)]
            ids = [each.id for each in steers]
            if take:
                for run in runs:
                    run.taken.update(ids)
        if take and ids:
            await thread.remove(io, inbox, ids)
    return [each.text for each in steers]
