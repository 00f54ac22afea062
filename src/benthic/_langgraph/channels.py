"""State channels that store each step's changes, not the whole value."""

from collections.abc import Callable, Sequence
from typing import Any

from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer

# A snapshot copies the whole value, so frequent ones make a thread's storage quadratic.
SNAPSHOT_EVERY = 500


def delta_channel(reducer: Callable[[Any, Sequence[Any]], Any]) -> DeltaChannel[Any]:
    """A channel rebuilt by replaying writes. `reducer` must be deterministic however they are batched."""
    return DeltaChannel(reducer, snapshot_frequency=SNAPSHOT_EVERY)


def messages_channel() -> DeltaChannel[Any]:
    return delta_channel(_messages_delta_reducer)  # type: ignore[arg-type]
