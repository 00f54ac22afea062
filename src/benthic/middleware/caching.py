"""Anthropic's prompt caching. Other providers cache a repeated prefix unasked."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage

from benthic._io import IO
from benthic.middleware._base import Middleware, ModelHandler, ModelResult, Request
from benthic.middleware._cache_points import CACHE_POINT
from benthic.middleware._reading import follow

M = TypeVar("M", bound=BaseMessage)

_MAX_MARKERS = 4
# The API looks for a cached prefix no further than 20 blocks before a marker.
_WIDE_STEP = 8


class PromptCachingMiddleware(Middleware):
    """Marks the end of the request and of the system prompt, within the API's four markers.

    Markers that are already in the request count, and are kept.

    Args:
        ttl: How long the provider keeps a prefix. Writing for an hour costs more.
        min_messages_to_cache: Leave shorter requests unmarked.
        unsupported_model_behavior: What to do when the model isn't Anthropic's.
    """

    def __init__(
        self,
        type: Literal["ephemeral"] = "ephemeral",
        ttl: Literal["5m", "1h"] = "5m",
        min_messages_to_cache: int = 0,
        unsupported_model_behavior: Literal["ignore", "warn", "raise"] = "ignore",
    ) -> None:
        if ttl not in ("5m", "1h"):
            raise ValueError(f"ttl must be '5m' or '1h', not {ttl!r}.")
        self.type = type
        self.ttl = ttl
        self.min_messages_to_cache = min_messages_to_cache
        self.unsupported_model_behavior = unsupported_model_behavior

    @property
    def name(self) -> str:
        return "AnthropicPromptCachingMiddleware"  # so that LangChain's class of that name replaces this

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        size = len(request.messages) + (request.system_message is not None)
        if self._supports(request.model) and size >= self.min_messages_to_cache:
            request = self._mark(request, follow(self, request.messages, _Survey))
        return await handler(request)

    def _supports(self, model: object) -> bool:
        # By name: importing the class would cost every other provider's users a second.
        if any(kind.__name__ == "ChatAnthropic" for kind in model.__class__.__mro__):
            return True
        complaint = f"Prompt caching markers are for Anthropic models, not {model.__class__.__name__}."
        if self.unsupported_model_behavior == "raise":
            raise ValueError(complaint)
        if self.unsupported_model_behavior == "warn":
            warnings.warn(complaint, stacklevel=2)
        return False

    def _mark(self, request: Request, survey: "_Survey") -> Request:
        system, settings = request.system_message, request.model_settings
        at_end = _lifetimes([{**getattr(request.model, "model_kwargs", {}), **settings}])
        in_system = _lifetimes(system.content) if system else []
        in_tools = _lifetimes(getattr(tool, "extras", tool) for tool in request.tools)
        theirs = [*in_tools, *in_system, *survey.lifetimes, *at_end]
        free = _MAX_MARKERS - len(theirs)
        marker: dict[str, str] = {"type": self.type, "ttl": self.ttl}
        if free > 0 and not at_end:
            # An hour's marker may not follow a shorter one, nor differ from one on the same block.
            ttl = "5m" if "5m" in theirs else theirs[-1] if survey.ends_marked else self.ttl
            request = request.override(model_settings={**settings, "cache_control": {**marker, "ttl": ttl}})
            free -= 1
        if any(ttl != self.ttl for ttl in theirs):
            return request
        if free > 0 and system is not None and not in_system and (marked := _marked(system, marker)):
            request = request.override(system_message=marked)
            free -= 1
        if places := survey.places()[: max(free, 0)]:
            messages = list(request.messages)
            for place in places:
                messages[place] = _marked(messages[place], marker) or messages[place]
            request = request.override(messages=messages)
        return request


class _Survey:
    """The markers that a conversation has, and the places where one more would pay."""

    def __init__(self) -> None:
        self.lifetimes: list[str] = []
        self.ends_marked = False
        self._settled: list[int] = []
        self._last_reply = 0
        self._count = 0

    def add(self, message: AnyMessage) -> None:
        found = _lifetimes(message.content)
        self.lifetimes += found
        self.ends_marked = bool(found)
        if isinstance(message, AIMessage):
            self._last_reply = self._count
        elif CACHE_POINT in message.response_metadata:
            self._settled.append(self._count)
        self._count += 1

    def places(self) -> list[int]:
        """Indexes of messages to mark, best first."""
        wide = self._last_reply > 0 and self._count - self._last_reply > _WIDE_STEP
        return [self._last_reply - 1] * wide + self._settled[::-1]


def _lifetimes(blocks: Iterable[Any] | str) -> list[str]:
    """The `ttl` of each marker on these blocks."""
    found = []
    for block in () if isinstance(blocks, str) else blocks:
        if isinstance(block, dict):
            if marker := block.get("cache_control"):
                found.append(marker.get("ttl", "5m"))
            nested = block.get("content")
            found += _lifetimes([block.get("extras"), *(nested if isinstance(nested, list) else ())])
    return found


def _marked(message: M, marker: dict[str, str]) -> M | None:
    """A copy with `marker` on its last block, if that is text."""
    *rest, last = [message.content] if isinstance(message.content, str) else message.content or [""]
    block = {"type": "text", "text": last} if isinstance(last, str) else last
    if block.get("type") != "text" or not block["text"].strip():
        return None
    return message.model_copy(update={"content": [*rest, {**block, "cache_control": marker}]})
