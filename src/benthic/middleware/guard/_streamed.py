"""Finds the tool calls of a streamed reply whose arguments were not whole.

LangChain completes streamed JSON as best it can, so `{"content": "hal` would run as `{"content": "hal"}`.
Only the chunks still show that it was broken.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, ToolCall
from langchain_core.tracers.context import register_configure_hook


class StreamedCalls(BaseCallbackHandler):
    """Keeps the tool-call chunks of the latest model call that had any."""

    run_inline = True
    ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._run_id: UUID | None = None
        self._chunks: list[AIMessageChunk] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        message: Any = getattr(chunk, "message", None)
        if getattr(message, "tool_call_chunks", None):
            if run_id != self._run_id:
                self._run_id, self._chunks = run_id, []
            self._chunks.append(message)

    def broken(self, calls: list[ToolCall]) -> dict[int, str]:
        """The arguments as they were sent, by the place in `calls` of each call that wasn't whole."""
        if not self._chunks:
            return {}
        found: dict[int, str] = {}
        for sent in (self._chunks[0] + self._chunks[1:]).tool_call_chunks:
            if (text := sent["args"]) and not _is_json(text):
                completed = AIMessageChunk(content="", tool_call_chunks=[sent]).tool_calls
                found |= {place: text for place, call in enumerate(calls) if call in completed}
        return found


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


_current: ContextVar[StreamedCalls | None] = ContextVar("benthic_streamed_calls", default=None)
register_configure_hook(_current, inheritable=False)


@contextmanager
def watching_calls() -> Iterator[StreamedCalls]:
    token = _current.set(streamed := StreamedCalls())
    try:
        yield streamed
    finally:
        _current.reset(token)
