"""Reading a thread's line of checkpoints, and writing one that holds given values."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from benthic._io import IO


async def put_state(
    io: IO, graph: Any, head: CheckpointTuple, values: Mapping[str, Any], metadata: Mapping[str, Any]
) -> RunnableConfig:
    """Follow `head` with a checkpoint that has exactly `values` and nothing left to run.

    `update_state` can't do it: it has no way to empty a key, and it keeps a paused step's results.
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
    details = {**metadata, "source": "update", "step": step, "parents": {}}
    return await io.call(saver, "put", head.config, checkpoint, details, checkpoint["channel_versions"])  # type: ignore[no-any-return]
