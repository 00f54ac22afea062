"""How large a request is, when to compact it, and how much to keep."""

import inspect
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from typing_extensions import TypedDict

from benthic._core.middleware import Request
from benthic.middleware.summarization._text import as_json, count_messages
from benthic.text.tokens import count_tokens

ContextSize: TypeAlias = (
    tuple[Literal["fraction"], float] | tuple[Literal["tokens"], int] | tuple[Literal["messages"], int]
)


class TriggerClause(TypedDict, total=False):
    """Thresholds that must all be reached."""

    tokens: int
    messages: int
    fraction: float


Trigger: TypeAlias = ContextSize | TriggerClause | list[ContextSize | TriggerClause] | None


class TruncateArgsSettings(TypedDict, total=False):
    """Once `trigger` is reached, shorten long arguments of file writes that are older than `keep`."""

    trigger: ContextSize | None
    keep: ContextSize
    max_length: int
    truncation_text: str


class SummarizationDefaults(TypedDict):
    trigger: ContextSize
    keep: ContextSize
    truncate_args_settings: TruncateArgsSettings


FULL = 0.85  # the share of the window at which it counts as full
TRIGGER: ContextSize = ("fraction", FULL)
KEEP: ContextSize = ("fraction", 0.1)
KEEP_MESSAGES: ContextSize = ("messages", 20)
# What a fraction stands for when the model's window isn't known.
TOKENS_WITHOUT_WINDOW = 170_000
KEEP_WITHOUT_WINDOW: ContextSize = ("messages", 6)


def window_of(model: object) -> int | None:
    """The most input tokens that the model takes, if that is known."""
    profile = getattr(model, "profile", None)
    window = profile.get("max_input_tokens") if isinstance(profile, Mapping) else None
    window = getattr(model, "num_ctx", None) or window  # Ollama's server reads no more than this
    return window if isinstance(window, int) and window > 0 else None


def compute_summarization_defaults(model: BaseChatModel) -> SummarizationDefaults:
    """Fractions of the model's window if its profile gives one, and fixed sizes if not."""
    if window_of(model):
        return {
            "trigger": TRIGGER,
            "keep": KEEP,
            "truncate_args_settings": {"trigger": TRIGGER, "keep": KEEP},
        }
    return {
        "trigger": ("tokens", TOKENS_WITHOUT_WINDOW),
        "keep": KEEP_WITHOUT_WINDOW,
        "truncate_args_settings": {"trigger": ("messages", 20), "keep": ("messages", 20)},
    }


class Limits:
    """A trigger and a size to keep. Raises TypeError or ValueError if either is malformed."""

    def __init__(self, trigger: Trigger, keep: ContextSize) -> None:
        if trigger is None:
            self._clauses = []
        elif isinstance(trigger, list):
            self._clauses = [_clause(each) for each in trigger]
        else:
            self._clauses = [_clause(trigger)]
        self._keep = keep
        _check(keep[0], keep[1], "keep")
        self.uses_fractions = keep[0] == "fraction" or any("fraction" in each for each in self._clauses)

    def reached(self, tokens: float, messages: float, window: int | None) -> bool:
        """Whether a conversation of this size meets any clause of the trigger."""
        return any(
            tokens >= _token_threshold(clause, window) and messages >= clause.get("messages", 0)
            for clause in self._clauses
        )

    def threshold(self, window: int | None) -> int | None:
        """The fewest tokens at which a clause can be reached."""
        return min(filter(None, (_token_threshold(each, window) for each in self._clauses)), default=None)

    def first_kept(
        self, messages: list[AnyMessage], sizes: list[int], window: int | None, counter: "RequestCounter"
    ) -> int:
        """The index from which these messages, whose estimated sizes are given, are kept."""
        kind, value = self._keep
        if kind == "fraction":
            if window:
                return counter.first_within(messages, sizes, value * window)
            kind, value = KEEP_WITHOUT_WINDOW
        if kind == "messages":
            return max(len(sizes) - int(value), 0)
        return counter.first_within(messages, sizes, value)


def first_within(sizes: list[int], tokens: float) -> int:
    """Where the longest tail of at most `tokens` starts. The last message is always in it."""
    for index in reversed(range(len(sizes))):
        tokens -= sizes[index]
        if tokens < 0:
            return min(index + 1, len(sizes) - 1)
    return 0


def _token_threshold(clause: Mapping[str, float], window: int | None) -> int:
    share = 0
    if "fraction" in clause:
        share = max(int(clause["fraction"] * window), 1) if window else TOKENS_WITHOUT_WINDOW
    return max(share, int(clause.get("tokens", 0)))


def _clause(trigger: Any) -> dict[str, float]:
    if not isinstance(trigger, tuple | Mapping):
        raise TypeError(f"Unsupported trigger type {type(trigger).__name__}: give a tuple such as {TRIGGER}.")
    clause = dict([trigger] if isinstance(trigger, tuple) else trigger)
    if not clause:
        raise ValueError("A trigger clause needs at least one of 'tokens', 'messages' and 'fraction'.")
    for kind, value in clause.items():
        _check(kind, value, "trigger")
    return clause


def _check(kind: str, value: object, name: str) -> None:
    if kind not in ("tokens", "messages", "fraction"):
        raise ValueError(f"Unsupported {name} metric {kind!r}: use 'tokens', 'messages' or 'fraction'.")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"The {name}'s {kind} must be numeric, not {value!r}.")
    if kind == "fraction" and not 0 < value <= 1:
        raise ValueError(f"The {name}'s fraction must be between 0 and 1, not {value}.")
    if value <= 0:
        raise ValueError(f"The {name}'s {kind} must be greater than 0, not {value}.")


TokenCounter = Callable[..., int]

_prompt_tokens = lru_cache(maxsize=64)(count_tokens)  # a system prompt comes again at every step


class _ToolFacts(NamedTuple):
    tools: list[Any]
    tokens: int
    can_read_files: bool


class RequestCounter:
    """Counts the tokens of messages and requests, by our own estimate or with the user's `token_counter`.

    The user's may be slow, or ask a server, so it is never called message by message. A view's sizes are
    always our estimates.
    """

    def __init__(self, counter: TokenCounter) -> None:
        self._custom = None if counter is count_messages else counter
        self._last_tools = _ToolFacts([], 0, False)

    def messages(self, messages: list[AnyMessage]) -> int:
        return (self._custom or count_messages)(messages) if messages else 0

    def first_within(self, messages: list[AnyMessage], sizes: list[int], tokens: float) -> int:
        """Where the longest tail of at most `tokens` starts. The last message is always in it."""
        if self._custom is None:
            return first_within(sizes, tokens)
        starts = range(len(messages) - 1)
        return bisect_left(starts, True, key=lambda start: self.messages(messages[start:]) <= tokens)

    def as_estimate(self, room: int, messages: list[AnyMessage], estimate: int) -> int:
        """`room`, made smaller in proportion if the user's counter finds more in `messages` than we do."""
        if self._custom is None:
            return room
        counted = self.messages(messages)
        return room * estimate // counted if counted > estimate else room

    def total(
        self, request: Request, messages: Sequence[AnyMessage], estimate: int, reported: int = 0
    ) -> int:
        """The size of `request` with `messages`, whose own sizes add up to `estimate`.

        Our estimate is never below `reported`, the provider's own count.
        """
        if self._custom is None:
            return max(estimate + self.overhead(request), reported)
        system = [request.system_message] if request.system_message else []
        options = {"tools": request.tools} if _takes_tools(self._custom) else {}
        return self._custom([*system, *messages], **options)

    def overhead(self, request: Request) -> int:
        """The tokens of the system prompt and the tools."""
        tokens = self._tool_facts(request).tokens
        if request.system_message:
            tokens += _prompt_tokens(str(request.system_message.text))
        return tokens

    def can_read_files(self, request: Request) -> bool:
        return self._tool_facts(request).can_read_files

    def _tool_facts(self, request: Request) -> _ToolFacts:
        """Worked out again only when the tools change."""
        facts, tools = self._last_tools, list(request.tools or ())
        if tools != facts.tools:
            can_read_files = any(getattr(tool, "name", None) == "read_file" for tool in tools)
            facts = self._last_tools = _ToolFacts(tools, sum(map(_tool_tokens, tools)), can_read_files)
        return facts


def _tool_tokens(tool: Any) -> int:
    schema = getattr(tool, "tool_call_schema", tool)  # Benthic's own tools have theirs ready
    return count_tokens(as_json(schema if isinstance(schema, dict) else convert_to_openai_tool(tool)))


def _takes_tools(counter: TokenCounter) -> bool:
    try:
        return "tools" in inspect.signature(counter).parameters
    except ValueError:  # a built-in
        return False
