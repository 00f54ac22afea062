"""Claude's prompt caching, whoever serves it. Other models cache a repeated prefix unasked."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage

from benthic._core import keys
from benthic._core.messages import scan_new_messages
from benthic._core.middleware import Middleware, Request

M = TypeVar("M", bound=BaseMessage)

_MAX_MARKERS = 4
# The API looks for a cached prefix no further than 20 blocks before a marker.
_WIDE_STEP = 8
# Bedrock refuses a marker for a model that has no cache, as the first Claudes don't.
_CACHES_ON_BEDROCK = re.compile(r"claude-(3-7|3-5-haiku|(?!instant)[a-z]+-\d)")

# How a client takes the marker for the end of a request: as a setting beside markers on blocks, as a setting
# from which it places them all, or only on a block.
_Style = Literal["setting", "bedrock", "block"]


class PromptCachingMiddleware(Middleware):
    """Marks the end of the request and of the system prompt, within the API's four markers.

    Markers that are already in the request count, and are kept.

    Args:
        ttl: How long the provider keeps a prefix. Writing for an hour costs more.
        min_messages_to_cache: Leave shorter requests unmarked.
        unsupported_model_behavior: What to do when the model isn't Claude.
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

    def _edit_request(self, request: Request) -> Request:
        size = len(request.messages) + (request.system_message is not None)
        style = _style(request.model)
        if style is None:
            self._unsupported(request.model)
        elif size >= self.min_messages_to_cache:
            request = self._mark(request, scan_new_messages(self, request.messages, _MarkerScan), style)
        return request

    def _unsupported(self, model: object) -> None:
        complaint = f"Prompt caching markers are for Anthropic models, not {model.__class__.__name__}."
        if self.unsupported_model_behavior == "raise":
            raise ValueError(complaint)
        if self.unsupported_model_behavior == "warn":
            warnings.warn(complaint, stacklevel=2)

    def _mark(self, request: Request, scan: "_MarkerScan", style: _Style) -> Request:
        system, settings = request.system_message, request.model_settings
        at_end = _marker_ttls([{**getattr(request.model, "model_kwargs", {}), **settings}])
        in_system = _marker_ttls(system.content) if system else []
        in_tools = _marker_ttls(getattr(tool, "extras", tool) for tool in request.tools)
        existing_ttls = [*in_tools, *in_system, *scan.ttls, *at_end]
        free = _MAX_MARKERS - len(existing_ttls)
        marker: dict[str, str] = {"type": self.type, "ttl": self.ttl}
        if free > 0 and not at_end:
            # An hour's marker may not follow a shorter one, nor differ from one on the same block.
            ttl: str = self.ttl
            if "5m" in existing_ttls:
                ttl = "5m"
            elif scan.ends_marked:
                ttl = existing_ttls[-1]
            request = _with_end_marked(request, {**marker, "ttl": ttl}, style)
            free -= 1
        if style == "bedrock" or any(ttl != self.ttl for ttl in existing_ttls):
            return request
        if free > 0 and system is not None and not in_system:
            marked = _with_marker(system, marker)
            if marked:
                request = request.override(system_message=marked)
                free -= 1
        indexes = scan.indexes_to_mark()[: max(free, 0)]
        if indexes:
            messages = list(request.messages)
            for index in indexes:
                messages[index] = _with_marker(messages[index], marker) or messages[index]
            request = request.override(messages=messages)
        return request


def _style(model: object) -> _Style | None:
    """None if the model takes no markers."""
    # By name: importing the classes would cost every other provider's users seconds.
    kinds = {kind.__name__ for kind in model.__class__.__mro__}
    if kinds & {"ChatAnthropic", "ChatAnthropicVertex"}:
        return "setting"
    if kinds & {"ChatBedrock", "ChatBedrockConverse"}:
        name = getattr(model, "base_model_id", None) or getattr(model, "model_id", "")
        return "bedrock" if _CACHES_ON_BEDROCK.search(str(name)) else None
    # OpenRouter's name for the model, which other chat-completions gateways use too.
    if kinds & {"ChatOpenRouter", "BaseChatOpenAI"} and "anthropic/" in getattr(model, "model_name", ""):
        return "block"
    return None


def _with_end_marked(request: Request, marker: dict[str, str], style: _Style) -> Request:
    if style != "block":
        return request.override(model_settings={**request.model_settings, "cache_control": marker})
    messages = list(request.messages)
    for index in reversed(range(len(messages))):
        marked = _with_marker(messages[index], marker)
        if marked:
            messages[index] = marked
            break
    return request.override(messages=messages)


class _MarkerScan:
    """The markers that a conversation has, and the places where one more would pay."""

    def __init__(self) -> None:
        self.ttls: list[str] = []
        self.ends_marked = False
        self._settled: list[int] = []
        self._last_reply = 0
        self._count = 0

    def add(self, message: AnyMessage) -> None:
        found = _marker_ttls(message.content)
        self.ttls += found
        self.ends_marked = bool(found)
        if isinstance(message, AIMessage):
            self._last_reply = self._count
        elif keys.CACHE_POINT in message.response_metadata:
            self._settled.append(self._count)
        self._count += 1

    def indexes_to_mark(self) -> list[int]:
        """Indexes of messages to mark, best first."""
        indexes = self._settled[::-1]
        if self._last_reply > 0 and self._count - self._last_reply > _WIDE_STEP:
            indexes.insert(0, self._last_reply - 1)
        return indexes


def _marker_ttls(blocks: Iterable[Any] | str) -> list[str]:
    """The `ttl` of each marker on these blocks."""
    found = []
    for block in () if isinstance(blocks, str) else blocks:
        if isinstance(block, dict):
            marker = block.get("cache_control")
            if marker:
                found.append(marker.get("ttl", "5m"))
            nested = block.get("content")
            found += _marker_ttls([block.get("extras"), *(nested if isinstance(nested, list) else ())])
    return found


def _with_marker(message: M, marker: dict[str, str]) -> M | None:
    """A copy with `marker` on its last block, if that is text."""
    *rest, last = [message.content] if isinstance(message.content, str) else message.content or [""]
    block = {"type": "text", "text": last} if isinstance(last, str) else last
    if block.get("type") != "text" or not block["text"].strip():
        return None
    return message.model_copy(update={"content": [*rest, {**block, "cache_control": marker}]})
