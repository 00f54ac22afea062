"""A chat model that follows a script, for driving an agent in tests."""

import asyncio
import json
import re
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import PrivateAttr

Reply: TypeAlias = "str | ToolCall | list[ToolCall] | AIMessage | Exception | Responder"
Responder: TypeAlias = Callable[[list[BaseMessage]], Reply]


def call(name: str, /, **args: Any) -> ToolCall:
    """A tool call for a script. It gets a new id each time it is replied."""
    return ToolCall(name=name, args=args, id=None, type="tool_call")


class ScriptedModel(BaseChatModel):
    """Gives the replies of `script` in order, or asks `script(messages)` for each.

    A reply is text, a `call(...)`, a list of calls, an `AIMessage`, an exception to raise, or a function
    of the request's messages that returns one of these. Each reply takes `delay` seconds and reports
    `tokens` as its input and output token counts.
    """

    model_name: str = "scripted"
    delay: float = 0
    tokens: tuple[int, int] = (100, 10)

    _script: "Iterator[Reply] | Responder" = PrivateAttr()
    _requests: list[list[BaseMessage]] = PrivateAttr(default_factory=list)
    _offered: list[Any] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: "Sequence[Reply] | Responder" = (), **fields: Any) -> None:
        super().__init__(**fields)
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)

    @property
    def requests(self) -> list[list[BaseMessage]]:
        """The messages of every request so far, system prompt first."""
        return self._requests

    @property
    def tools(self) -> list[Any]:
        """The tools that the latest request offered."""
        return self._offered

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        self._offered[:] = tools
        return self

    def _reply(self, messages: list[BaseMessage]) -> AIMessage:
        with self._lock:
            self._requests.append(messages)
            reply = self._script if callable(self._script) else next(self._script, None)
        if reply is None:
            raise IndexError(f"The script has no reply for request {len(self._requests)}.")
        while callable(reply) and not isinstance(reply, str):  # a message's `.text` is both
            reply = reply(messages)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, AIMessage):
            message = reply.model_copy(deep=True)
        elif isinstance(reply, str):
            message = AIMessage(reply)
        else:
            message = AIMessage("", tool_calls=reply if isinstance(reply, list) else [reply])
        for each in message.tool_calls:
            each["id"] = each["id"] or f"call_{uuid.uuid4().hex[:16]}"
        read, written = self.tokens
        message.usage_metadata = message.usage_metadata or {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return message

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if self.delay:
            time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if self.delay:
            await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages: list[BaseMessage], *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        yield from _chunks(self._generate(messages))

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _chunks(await self._agenerate(messages)):
            yield chunk


def _chunks(result: ChatResult) -> Iterator[ChatGenerationChunk]:
    """A reply word by word, then its tool calls and usage."""
    message = result.generations[0].message
    assert isinstance(message, AIMessage)
    content = message.content
    for piece in re.findall(r"\S+\s*|\s+", content) if isinstance(content, str) else [content]:
        yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
    calls = [(c["name"], json.dumps(c["args"]), c["id"]) for c in message.tool_calls]
    broken = [(c["name"], c["args"], c["id"]) for c in message.invalid_tool_calls]
    last = AIMessageChunk(
        content="",
        tool_call_chunks=[
            tool_call_chunk(name=name, args=args, id=id_, index=index)
            for index, (name, args, id_) in enumerate([*calls, *broken])
        ],
        usage_metadata=message.usage_metadata,
        response_metadata=message.response_metadata,
        chunk_position="last",
    )
    yield ChatGenerationChunk(message=last)
