"""Reading a conversation: whose turn a message is, what is new, what a fork sees, and why a reply ended."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from benthic._core import keys
from benthic._langgraph.step import current_step

_PREFACE = (
    "[You are now a subagent, forked from the conversation above. Use what it established, do the task "
    "below yourself without delegating, and report back.]\n\n"
)

# Each is also the `stop_reason` of a run that ends on such a reply.
Ending = Literal["refusal", "content_filter", "output_limit", "pause_turn"]

_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_REASONS: dict[Ending, tuple[str, ...]] = {
    "refusal": ("refusal",),
    "content_filter": (
        *("content_filter", "content_filtered", "guardrail_intervened"),  # OpenAI, Bedrock
        *(
            "safety",
            "recitation",
            "blocklist",
            "prohibited_content",
            "spii",
            "language",
            "escalation",
        ),  # Gemini
        *("image_safety", "image_prohibited_content", "image_recitation"),
    ),
    "output_limit": ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"),
    "pause_turn": ("pause_turn",),
}
# The provider found fault with the reply's calls. It is no ending, since the model can try again.
_MALFORMED = (
    "schema_enforcement_failed",  # Anthropic
    *("malformed_tool_use", "malformed_model_output"),  # Bedrock
    *("malformed_function_call", "unexpected_tool_call"),  # Gemini
)
_NOT_BLOCKED = (None, 0, "BLOCK_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED")

EXPLANATIONS = {
    "refusal": "the model refused the request",
    "content_filter": "the provider's content filter blocked the reply",
    "output_limit": "the reply was cut off by the model's output token limit",
    "pause_turn": "the provider kept pausing the reply",
}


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


def fork_messages(state: Mapping[str, Any], task: str) -> list[AnyMessage]:
    """What the parent saw before the reply that delegates, then the task."""
    messages: list[AnyMessage] = list(state.get("messages", ()))
    last = next((i for i in reversed(range(len(messages))) if isinstance(messages[i], AIMessage)), None)
    if last is not None and getattr(messages[last], "tool_calls", None):
        del messages[last:]
    if event := state.get("_summarization_event"):
        messages = [event["summary_message"], *messages[event["cutoff_index"] :]]
    return [*messages, HumanMessage(_PREFACE + task)]


def ending_of(reply: BaseMessage) -> Ending | None:
    """None for a reply that the model finished."""
    if refusal_text(reply):
        return "refusal"
    if (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason") not in _NOT_BLOCKED:
        return "content_filter"
    given = _given_reasons(reply)
    return next((ending for ending, names in _REASONS.items() if given.intersection(names)), None)


def is_malformed(reply: BaseMessage) -> bool:
    """Whether the provider says that the model failed to write a valid call."""
    return not _given_reasons(reply).isdisjoint(_MALFORMED)


def _given_reasons(reply: BaseMessage) -> set[str]:
    details = reply.response_metadata
    reasons = [details.get(key) for key in _KEYS]
    reasons.append((details.get("incomplete_details") or {}).get("reason"))
    return {str(reason).lower() for reason in reasons}


def refusal_text(reply: BaseMessage) -> str:
    """The model's own words of refusal, which OpenAI keeps apart from the text."""
    blocks = [] if isinstance(reply.content, str) else [b for b in reply.content if isinstance(b, dict)]
    said = [block.get("refusal") for block in blocks if block.get("type") == "refusal"]
    return str(reply.additional_kwargs.get("refusal") or "".join(filter(None, said)))
