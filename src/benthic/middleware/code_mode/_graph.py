"""The graph in which a script's calls run: the agent's tools and tool hooks, with the script for a model.

It is a subgraph of the `run_code` call, as a subagent is of `task`. So each nested call is a step with a
checkpoint, which can pause for approval and which the journal records.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, NotRequired

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelCallLimitMiddleware, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.runtime import Runtime
from langgraph.types import Command

from benthic._core import keys
from benthic._core.final_errors import with_final_errors
from benthic._core.io import IO
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    Update,
    hooks_of,
    map_result,
    stand_in,
)
from benthic._core.parts import AgentParts
from benthic._core.scope import current_scope
from benthic._langgraph.graph import Graph
from benthic.middleware.code_mode._script import Script

STARTED = "_script_started_v1"  # a state key


@dataclass(frozen=True)
class Caller:
    """The running script, with the state and the conversation of the agent that wrote it."""

    script: Script
    state: Mapping[str, Any]
    messages: Sequence[AnyMessage]


class _ScriptState(AgentState[Any]):
    _script_started_v1: NotRequired[float]


def script_graph(parts: AgentParts, state_schema: type[Any]) -> Graph:
    """Invoke it with no messages, and with a `Caller` in scope."""
    middleware: list[AgentMiddleware[Any, Any, Any]] = [_Driver()]
    for given in parts.middleware:
        each = with_final_errors(given)
        hooks = hooks_of(each, ["wrap_tool_call"])
        if not isinstance(given, ModelCallLimitMiddleware):  # it would count each reply as a model call
            hooks |= {name: _on_calls(hook) for name, hook in hooks_of(each, ["after_model"]).items()}
        if hooks:
            middleware.append(stand_in(each, hooks))
    middleware.append(_MarkResults())
    tools = []
    for tool in parts.tools:
        if isinstance(tool, BaseTool):
            tools.append(tool.model_copy(update={"return_direct": False}) if tool.return_direct else tool)
    return create_agent(parts.model, tools, middleware=middleware, state_schema=state_schema, name="run_code")


def _caller() -> Caller:
    caller = current_scope().get(Caller)
    assert caller is not None
    return caller


def _with_conversation(state: Mapping[str, Any]) -> dict[str, Any]:
    """Hooks and tools see the agent's conversation before the script's calls. It isn't stored again."""
    return {**state, "messages": [*_caller().messages, *state["messages"]]}


class _Driver(Middleware):
    """Outermost. It answers in the model's place, so that no model is ever called."""

    state_schema = _ScriptState

    @property
    def name(self) -> str:
        return "script"  # paused threads store its node's name

    async def _before_run(self, io: IO, state: Mapping[str, Any], runtime: Runtime[Any]) -> Update:
        # A graph's input can't set private keys, such as a middleware's count of calls.
        return {**_caller().state, STARTED: time.time()}

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        state: Mapping[str, Any] = request.state
        return await _caller().script.next_reply(io, state["messages"], state[STARTED])

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        state = _with_conversation(request.state)
        return await handler(replace(request, state=state, runtime=replace(request.runtime, state=state)))


def _on_calls(hook: Any) -> Any:
    """An `after_model` hook that sees the conversation, and isn't shown the reply that ends the script."""

    def is_end(state: Mapping[str, Any]) -> bool:
        last = state["messages"][-1]
        return isinstance(last, AIMessage) and not last.tool_calls and not last.content

    def sync_hook(state: Any, *args: Any, **kwargs: Any) -> Any:
        if is_end(state):
            return None
        return hook(_with_conversation(state), *args, **kwargs)

    async def async_hook(state: Any, *args: Any, **kwargs: Any) -> Any:
        if is_end(state):
            return None
        return await hook(_with_conversation(state), *args, **kwargs)

    return wraps(hook)(async_hook if iscoroutinefunction(hook) else sync_hook)


class _MarkResults(Middleware):
    """Innermost. Records whether the tool returned text or data, which LangChain makes alike."""

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        returned: list[Any] = []
        tool = request.tool
        if isinstance(tool, StructuredTool) and tool.response_format == "content":
            functions = {
                "func": _recording(tool.func, returned, is_async=False),
                "coroutine": _recording(tool.coroutine, returned, is_async=True),
            }
            request = replace(request, tool=tool.model_copy(update=functions))
        result = await handler(request)
        kind = "unknown"
        if returned:
            kind = "text" if isinstance(returned[-1], str | ToolMessage | Command) else "data"

        def mark(message: ToolMessage) -> ToolMessage:
            metadata = {**message.response_metadata, keys.SCRIPT_RESULT: kind}
            return message.model_copy(update={"response_metadata": metadata})

        return map_result(result, mark)


def _recording(function: Any, returned: list[Any], *, is_async: bool) -> Any:
    if function is None:
        return None

    def record(*args: Any, **kwargs: Any) -> Any:
        returned.append(function(*args, **kwargs))
        return returned[-1]

    async def arecord(*args: Any, **kwargs: Any) -> Any:
        returned.append(await function(*args, **kwargs))
        return returned[-1]

    return wraps(function)(arecord if is_async else record)
