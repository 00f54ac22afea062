"""The base of every agent's state."""

from typing import Annotated, Any, Required

from langchain.agents.middleware.types import AgentState, OmitFromInput
from langchain_core.messages import AnyMessage

from benthic._langgraph.channels import NoneUntilSet, messages_channel

StopReason = Annotated[str | None, OmitFromInput, NoneUntilSet]


class DeepAgentState(AgentState[Any]):
    """Subclass it to add keys. Its `messages` are stored step by step, not whole in every checkpoint."""

    messages: Required[Annotated[list[AnyMessage], messages_channel()]]
