"""The conversation that a forked subagent starts from."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

_PREFACE = (
    "[You are now a subagent, forked from the conversation above. Use what it established, do the task "
    "below yourself without delegating, and report back.]\n\n"
)


def fork_messages(state: Mapping[str, Any], task: str) -> list[AnyMessage]:
    """What the parent saw before the reply that delegates, then the task."""
    messages: list[AnyMessage] = list(state.get("messages", ()))
    last = next((i for i in reversed(range(len(messages))) if isinstance(messages[i], AIMessage)), None)
    if last is not None and getattr(messages[last], "tool_calls", None):
        del messages[last:]
    if event := state.get("_summarization_event"):
        messages = [event["summary_message"], *messages[event["cutoff_index"] :]]
    return [*messages, HumanMessage(_PREFACE + task)]
