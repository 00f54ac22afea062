"""Lets the model compact its own conversation."""

import copy
from collections.abc import Mapping
from typing import Any, Self

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, with_system
from benthic._core.tools import Arguments, Context, make_tool
from benthic.backends.protocol import BackendProtocol

from . import _prompts as prompts
from ._middleware import SummarizationMiddleware, create_summarization_middleware
from ._state import EVENT, SummarizationState, resume_at, stored
from ._summary import author_of

_NAME = "compact_conversation"


class CompactConversationSchema(Arguments):
    pass


class SummarizationToolMiddleware(Middleware):
    """Adds `compact_conversation`, which works from halfway to `summarization`'s trigger."""

    state_schema = SummarizationState

    def __init__(self, summarization: SummarizationMiddleware, *, system_prompt: str | None = None) -> None:
        self.system_prompt = system_prompt
        self._summarization = summarization
        self.tools = [
            make_tool(
                _NAME, prompts.TOOL_DESCRIPTION, CompactConversationSchema, self._compact, idempotent=True
            )
        ]

    def _joined(self, backend: Any, mounts: Mapping[str, BackendProtocol]) -> Self:
        joined = copy.copy(self)
        summarization = self._summarization._joined(backend, mounts)
        SummarizationToolMiddleware.__init__(joined, summarization, system_prompt=self.system_prompt)
        return joined

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        # The summary must take effect in an agent that has no SummarizationMiddleware, too.
        event, messages = stored(request.state or {}, EVENT), request.messages
        if event and (start := resume_at(messages, event)) is not None:
            request = request.override(messages=[event["summary_message"], *messages[start:]])
        return await handler(with_system(request, self.system_prompt))

    async def _compact(self, io: IO, runtime: Context, _: Arguments) -> Command[Any]:
        update: dict[str, Any] = {}
        try:
            count = await self._run(io, runtime, update)
            text = prompts.COMPACTED.format(count=count) if count else prompts.NOTHING_TO_COMPACT
        except GraphBubbleUp:
            raise
        except Exception as error:
            text = prompts.COMPACTION_FAILED.format(error=f"{type(error).__name__}: {error}")
        result = ToolMessage(text, name=_NAME, tool_call_id=runtime.tool_call_id)
        return Command(update={**update, "messages": [result]})

    async def _run(self, io: IO, runtime: Context, update: dict[str, Any]) -> int:
        summarization, messages = self._summarization, runtime.state["messages"]
        calls = next((each.tool_calls for each in reversed(messages) if isinstance(each, AIMessage)), [])
        if runtime.tool_call_id in [call["id"] for call in calls if call["name"] == _NAME][1:]:
            return 0  # one step can store only one event
        request: Request = ModelRequest(
            model=summarization.model,
            messages=messages,
            tools=list(runtime.tools),
            state=runtime.state,
            runtime=runtime,  # type: ignore[arg-type]
        )
        context = summarization._context(io, request)
        context.refresh()
        tokens, room = summarization._prepare(context, request)[1], summarization._room(request)
        if not context.limits.reached(tokens * 2, len(context.view.shown) * 2, context.window):
            return 0
        count = await context.compact(room, room // 2, optional=True)
        update.update(context.update)
        return count


def create_summarization_tool_middleware(
    model: str | BaseChatModel, backend: Any, *, system_prompt: str | None = None
) -> SummarizationToolMiddleware:
    """The tool, with the default agent's thresholds."""
    summarization = create_summarization_middleware(
        author_of(model) if isinstance(model, str) else model, backend
    )
    return SummarizationToolMiddleware(summarization, system_prompt=system_prompt)
