"""Copying a thread, so that a conversation can go on in two ways."""

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._langgraph.checkpoints import put_state
from benthic.journal._history import FORKED_FROM
from benthic.journal._rewind import Agent


def fork(agent: Agent, config: RunnableConfig, thread_id: str) -> RunnableConfig:
    """Start a new thread with the state that a thread has now, and return the new thread's config.

    The original is not changed. Calls that it waits on stay its own: the fork never runs them. In the fork,
    `rewind` undoes only the turns that come after this.

    Args:
        agent: An agent with a checkpointer, built as the one that ran the thread was.
        config: Names the thread to copy.
        thread_id: The new thread's id, which must not be in use.
    """
    return drive(_fork(SYNC, agent, config, thread_id))


async def afork(agent: Agent, config: RunnableConfig, thread_id: str) -> RunnableConfig:
    """The async form of `fork`."""
    return await _fork(ASYNC, agent, config, thread_id)


async def _fork(io: IO, agent: Agent, config: RunnableConfig, thread_id: str) -> RunnableConfig:
    saver, settings = agent.checkpointer, config.get("configurable", {})
    if not isinstance(saver, BaseCheckpointSaver):
        raise ValueError("fork needs an agent with checkpointer=.")
    if settings.get("thread_id") is None:
        raise ValueError('fork needs the thread: pass {"configurable": {"thread_id": ...}}.')
    if not isinstance(thread_id, str) or not thread_id:
        raise ValueError(f"The new thread's id must be a string that isn't empty, not {thread_id!r}.")
    original = str(settings["thread_id"])
    source: RunnableConfig = {"configurable": {"thread_id": original}}
    target: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    head = await io.call(saver, "get_tuple", source)
    if head is None:
        raise ValueError(f"There is nothing to fork: thread {original!r} doesn't exist.")
    if await io.call(saver, "get_tuple", target) is not None:
        raise ValueError(f"Thread {thread_id!r} exists already. Give the fork another id.")
    values = (await io.call(agent, "get_state", source)).values
    await put_state(io, agent, head._replace(config=target), values, head, {FORKED_FROM: original})
    kept = {key: value for key, value in settings.items() if key not in ("checkpoint_id", "checkpoint_ns")}
    return {**config, "configurable": {**kept, "thread_id": thread_id}}
