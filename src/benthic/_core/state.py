"""The base of every agent's state, and events for a run's custom stream."""

from typing import Annotated, Any, Required

from langchain.agents.middleware.types import AgentState, OmitFromInput
from langchain_core.messages import AnyMessage

from benthic._langgraph.channels import NoneUntilSet, messages_channel

StopReason = Annotated[str | None, OmitFromInput, NoneUntilSet]


class DeepAgentState(AgentState[Any]):
    """Subclass it to add keys. Its `messages` are stored step by step, not whole in every checkpoint."""

    messages: Required[Annotated[list[AnyMessage], messages_channel()]]


def emit(runtime: object, event: dict[str, Any]) -> None:
    """Send `event`, unless a hook was called outside a run."""
    if (write := getattr(runtime, "stream_writer", None)) is not None:
        write(event)
