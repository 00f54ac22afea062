"""Reading a conversation: whose turn a message is, what is new since the last step, and what a fork sees."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from benthic._core import keys
from benthic._langgraph.step import current_step


def is_from_user(message: BaseMessage) -> bool:
    """Middleware marks its own messages with `lc_source`."""
    return isinstance(message, HumanMessage) and keys.SOURCE not in message.additional_kwargs


def is_user_turn(message: BaseMessage) -> bool:
    """Whether a turn starts with this message. Steering is part of the turn that it joins."""
    return is_from_user(message) and keys.STEER not in message.additional_kwargs


class Reader(Protocol):
    def add(self, message: AnyMessage) -> None: ...


R = TypeVar("R", bound=Reader)


def scan_new_messages(
    owner: object, messages: Sequence[AnyMessage], start: Callable[[], R], key: object = None
) -> R:
    """A reader that has had `messages`: `owner`'s from this run's last step, given only what is new.

    It starts over if `key` or an earlier message has changed.
    """
    kept, slot, messages = current_step().run_shared, (scan_new_messages, id(owner)), list(messages)
    old_key, seen, reader = kept.pop(slot, (None, [], None))
    # Comparing lists of the same objects runs no Python code.
    if reader is None or old_key != key or messages[: len(seen)] != seen:
        seen, reader = [], start()
    for message in messages[len(seen) :]:
        reader.add(message)
    kept[slot] = key, messages, reader
    return reader  # type: ignore[no-any-return]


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
