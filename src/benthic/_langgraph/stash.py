"""Values that outlive a step that fails, or whose process dies.

A step's writes reach the checkpointer only when it ends. These go there at once, as pending writes of a
task that doesn't exist, to a channel that no graph has: LangGraph ignores them, and deletes them with the
thread.
"""

import logging
import uuid
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.config import get_config

from benthic._core.io import IO
from benthic._langgraph.step import Step

logger = logging.getLogger(__name__)

# Enough to see past the start of a new turn, with a node for each middleware's first hook.
_CHECKPOINTS_SEARCHED = 16


async def stash(io: IO, name: str, value: object) -> None:
    """Store `value` now, if the run has a checkpointer."""
    if place := _place():
        saver, where = place
        try:
            await io.call(saver, "put_writes", {"configurable": where}, [(name, value)], str(uuid.uuid4()))
        except Exception:
            logger.warning("Could not store %s ahead of the checkpoint.", name, exc_info=True)


async def stashed(io: IO, name: str) -> list[Any]:
    """What the thread's last few steps stashed under `name`."""
    if not (place := _place()):
        return []
    saver, where = place
    thread: RunnableConfig = {"configurable": {key: where[key] for key in ("thread_id", "checkpoint_ns")}}
    try:
        if io.sync:
            recent = list(saver.list(thread, limit=_CHECKPOINTS_SEARCHED))
        else:
            recent = [saved async for saved in saver.alist(thread, limit=_CHECKPOINTS_SEARCHED)]
    except Exception:
        logger.warning("Could not look for a stored %s.", name, exc_info=True)
        return []
    return [value for saved in recent for _, channel, value in saved.pending_writes or () if channel == name]


def stashed_in(step: Step, name: str) -> list[Any]:
    """What earlier tries of this step stashed under `name`. It was loaded with the checkpoint."""
    return [value for _, channel, value in step.saved_writes() if channel == name]


def _place() -> tuple[Any, dict[str, Any]] | None:
    """The run's checkpointer, and the checkpoint that this step started from."""
    try:
        settings = get_config()["configurable"]
    except (RuntimeError, KeyError):
        return None
    namespace = settings.get("checkpoint_ns", "").rpartition("|")[0]
    saver = settings.get(CONFIG_KEY_CHECKPOINTER)
    if not saver:
        return None
    checkpoint = settings["checkpoint_map"][namespace]
    return saver, {
        "thread_id": settings.get("thread_id"),
        "checkpoint_ns": namespace,
        "checkpoint_id": checkpoint,
    }
