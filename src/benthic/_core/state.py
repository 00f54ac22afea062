"""The base of every agent's state, the keys that belong to one agent, and events for the custom stream."""

from collections.abc import Iterable
from typing import Annotated, Any, Required

from langchain.agents.middleware.types import AgentState, OmitFromInput
from langchain_core.messages import AnyMessage

from benthic._core.middleware import Middleware
from benthic._langgraph.channels import NoneUntilSet, messages_channel, private_keys

StopReason = Annotated[str | None, OmitFromInput, NoneUntilSet]

# LangChain's own keys that belong to one agent. Its middleware can't declare them as ours does.
_LANGCHAIN_KEYS = ("messages", "structured_response", "jump_to", "todos", "hitl_edited_tool_calls")


class DeepAgentState(AgentState[Any]):
    """Subclass it to add keys. Its `messages` are stored step by step, not whole in every checkpoint."""

    messages: Required[Annotated[list[AnyMessage], messages_channel()]]


def private_keys_of(middleware: Iterable[Any], state_schema: type = DeepAgentState) -> frozenset[str]:
    """The state keys that an agent with this middleware (instances or classes) keeps from its subagents."""
    found = {*_LANGCHAIN_KEYS, *private_keys(state_schema)}
    for each in middleware:
        found |= private_keys(each.state_schema)
        if isinstance(each, Middleware) or (isinstance(each, type) and issubclass(each, Middleware)):
            found.update(each.private_keys)
    return frozenset(found)


def emit(runtime: object, event: dict[str, Any]) -> None:
    """Send `event`, unless a hook was called outside a run."""
    if (write := getattr(runtime, "stream_writer", None)) is not None:
        write(event)
