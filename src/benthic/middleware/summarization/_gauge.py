"""The size of a request."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic._core.middleware import Request
from benthic.text.tokens import count_tokens

from ._text import as_json, count_messages, message_tokens

TokenCounter = Callable[..., int]

_prompt_tokens = lru_cache(maxsize=64)(count_tokens)  # a system prompt comes again at every step


class Gauge:
    def __init__(self, counter: TokenCounter) -> None:
        self._counter = None if counter is count_messages else counter
        self._offered: tuple[list[Any], int, bool] = [], 0, False

    def message(self, message: AnyMessage) -> int:
        return self._counter([message]) if self._counter else message_tokens(message)

    def total(
        self, request: Request, messages: Sequence[AnyMessage], estimate: int, reported: int = 0
    ) -> int:
        """`request` with `messages`, whose own sizes add up to `estimate`."""
        if self._counter is None:
            return max(estimate + self.overhead(request), reported)
        system = [request.system_message] if request.system_message else []
        options = {"tools": request.tools} if _takes_tools(self._counter) else {}
        return self._counter([*system, *messages], **options)

    def overhead(self, request: Request) -> int:
        """The system prompt and the tools."""
        system = request.system_message
        return (_prompt_tokens(str(system.text)) if system else 0) + self._tools(request)[1]

    def can_read_files(self, request: Request) -> bool:
        return self._tools(request)[2]

    def _tools(self, request: Request) -> tuple[list[Any], int, bool]:
        offered, tools = self._offered, list(request.tools or ())
        if tools != offered[0]:
            reads = any(getattr(tool, "name", None) == "read_file" for tool in tools)
            offered = self._offered = tools, sum(map(_tool_tokens, tools)), reads
        return offered


def _tool_tokens(tool: Any) -> int:
    schema = getattr(tool, "tool_call_schema", tool)  # Benthic's own tools have theirs ready
    return count_tokens(as_json(schema if isinstance(schema, dict) else convert_to_openai_tool(tool)))


def _takes_tools(counter: TokenCounter) -> bool:
    try:
        return "tools" in inspect.signature(counter).parameters
    except ValueError:  # a built-in
        return False
