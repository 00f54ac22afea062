"""Reading a thread's line of checkpoints, and writing one that holds given values."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_DURABILITY, NULL_TASK_ID
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START

from benthic._core.io import IO

OWN_UPDATE = "own_update"  # a key of a checkpoint's metadata


def as_own_update(config: RunnableConfig) -> RunnableConfig:
    """A config for `update_state` that marks the change as the agent's, and not a person's."""
    return {**config, "metadata": {**config.get("metadata", {}), OWN_UPDATE: True}}


def for_reading(saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> RunnableConfig:
    """A config with which any graph's `get_state` reads this checkpoint, even a subagent's."""
    # Given a checkpointer, LangGraph reads the namespace itself and looks for no subgraph of that name.
    return {"configurable": {**saved.config["configurable"], CONFIG_KEY_CHECKPOINTER: saver}}


def saves_only_at_exit(config: RunnableConfig) -> bool:
    settings = config.get("configurable", {})
    # LangGraph sets the key only if the caller chose a durability.
    return bool(settings.get(CONFIG_KEY_CHECKPOINTER)) and settings.get(CONFIG_KEY_DURABILITY) == "exit"


def task_writes(saved: CheckpointTuple, channel: str) -> list[Any]:
    """What the finished tasks of the step after a checkpoint wrote to a channel."""
    writes = saved.pending_writes or ()
    return [value for task, name, value in writes if name == channel and task != NULL_TASK_ID]


def command_writes(saved: CheckpointTuple, channel: str) -> list[Any]:
    """What a `Command(update=...)` given at a checkpoint wrote to a channel."""
    writes = saved.pending_writes or ()
    return [value for task, name, value in writes if name == channel and task == NULL_TASK_ID]


async def put_state(
    io: IO,
    graph: Any,
    head: CheckpointTuple,
    values: Mapping[str, Any],
    like: CheckpointTuple,
    metadata: Mapping[str, Any],
) -> RunnableConfig:
    """Follow `head` with a checkpoint that has exactly `values` and nothing left to run.

    `update_state` can't do it: it has no way to empty a key, and it keeps a paused step's results.
    A later `update_state` goes on from the node that had run last at the checkpoint `like`.
    """
    saver, stored = graph.checkpointer, dict(values)
    for key, channel in graph.channels.items():
        if isinstance(channel, DeltaChannel):  # or its ancestors' writes would be replayed
            stored[key] = _DeltaSnapshot(values.get(key, channel.typ()))
    old = head.checkpoint["channel_versions"]
    version = saver.get_next_version(max(old.values(), default=None), None)
    step = head.metadata.get("step", 0) + 1
    checkpoint = empty_checkpoint()
    checkpoint["v"], checkpoint["id"] = head.checkpoint["v"], str(uuid6(clock_seq=step))
    checkpoint["channel_values"] = stored
    checkpoint["channel_versions"] = dict.fromkeys([*old, *stored], version)
    seen = like.checkpoint["versions_seen"]
    checkpoint["versions_seen"] = {node: dict(seen[node]) for node in seen.keys() - {START}}
    details = {**metadata, OWN_UPDATE: True, "source": "update", "step": step, "parents": {}}
    return await io.call(saver, "put", head.config, checkpoint, details, checkpoint["channel_versions"])  # type: ignore[no-any-return]
