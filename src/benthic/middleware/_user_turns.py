"""Telling what the user said from what middleware says in the user's role."""

from langchain_core.messages import BaseMessage, HumanMessage


def is_user_turn(message: BaseMessage) -> bool:
    """Middleware marks its own messages with `lc_source`."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs
