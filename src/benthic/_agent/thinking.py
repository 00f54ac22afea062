"""Keeps Claude's thinking blocks only behind the prompt that they were written for.

From version 5.1, Claude signs each block for the system prompt, the tools and the messages before it, and
refuses a request in which any of those has changed. So each reply records a digest of its prompt, and loses
its thinking in a request where the digest differs.
"""

import hashlib
import json
import re
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic._core import keys
from benthic._core.middleware import Request

_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d{1,2})(?!\d))?")
_REFUSAL = re.compile(r"bound to a\s+different conversation|Invalid `signature` in `thinking` block")


def binds_thinking(model_name: str) -> bool:
    version = _VERSION.search(model_name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 1)


def is_thinking_refusal(error: Exception) -> bool:
    return bool(_REFUSAL.search(str(error)))


class ValidThinking:
    """Reads a request's messages into `messages`, without the thinking that the provider would refuse."""

    def __init__(self, request: Request, *, keep: bool = True) -> None:
        self.messages: list[AnyMessage] = []
        self._keep = keep
        self._hash = hashlib.sha256()
        tools = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
        self._extend([request.system_prompt, tools])

    def add(self, message: AnyMessage) -> None:
        if _has_thinking(message):
            is_valid = message.response_metadata.get(keys.PROMPT_DIGEST) == self._digest()
            if not (is_valid and self._keep):
                rest = [block for block in message.content if not _is_thinking(block)]
                message = message.model_copy(update={"content": rest})
        self.messages.append(message)
        # Cache markers move at every step, and the provider leaves them out of its check too.
        blocks = [
            {key: value for key, value in block.items() if key != "cache_control"}
            for block in message.content
            if isinstance(block, dict) and block.get("type") != "text"
        ]
        calls = [[call["id"], call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
        self._extend([message.type, message.text, blocks, calls])

    def stamp(self, reply: BaseMessage) -> None:
        """Record in `reply` that it answers the messages read so far."""
        if _has_thinking(reply):
            reply.response_metadata[keys.PROMPT_DIGEST] = self._digest()

    def _extend(self, part: Any) -> None:
        self._hash.update(json.dumps(part, sort_keys=True, default=str).encode())

    def _digest(self) -> str:
        return self._hash.hexdigest()[:16]


def _has_thinking(message: BaseMessage) -> bool:
    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return False
    return any(map(_is_thinking, message.content))


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _THINKING
