"""State channels that store each step's changes, not the whole value."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from langchain.agents.middleware.types import OmitFromSchema
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer


def delta_channel(
    reducer: Callable[[Any, Sequence[Any]], Any], snapshot_every: int = 200
) -> DeltaChannel[Any]:
    """A channel rebuilt by replaying writes. `reducer` must be deterministic however they are batched.

    A snapshot copies the whole value, so frequent ones make a thread large, and rare ones slow to reopen.
    """
    return DeltaChannel(reducer, snapshot_frequency=snapshot_every)


def messages_channel() -> DeltaChannel[Any]:
    return delta_channel(_messages_delta_reducer, snapshot_every=1200)  # type: ignore[arg-type]


class NoneUntilSet(LastValue[Any]):
    """Reads as None without being written. A channel that was ever written adds to every checkpoint.

    Of several writes in one step, the last counts.
    """

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, key)
        self.value = None

    def update(self, values: Sequence[Any]) -> bool:
        return super().update(values[-1:])


def takes_one_write(channel: object) -> bool:
    """Whether two writes to this channel in one step are an error."""
    return isinstance(channel, LastValue) or getattr(channel, "guard", False) is True


def keeps_input(graph: Any, key: str) -> bool:
    """Whether the graph takes `key` as input and merges later writes into it."""
    schema = getattr(getattr(graph, "builder", None), "input_schema", None)
    merges = isinstance(graph.channels.get(key), DeltaChannel | BinaryOperatorAggregate)
    return merges and schema is not None and key in graph.builder.schemas[schema]


def private_keys(schema: type) -> set[str]:
    """The keys of a state schema that are neither input nor output."""
    return {
        key
        for key, hint in get_type_hints(schema, include_extras=True).items()
        for marker in _markers(hint)
        if isinstance(marker, OmitFromSchema) and marker.input and marker.output
    }


def _markers(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) in (Required, NotRequired):
        hint = get_args(hint)[0]
    if get_origin(hint) is Annotated:
        return get_args(hint)[1:]
    return ()
