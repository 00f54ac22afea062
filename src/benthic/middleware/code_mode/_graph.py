"""The graph in which a script's calls run: the agent's tools and tool hooks, with the script for a model.

It is a subgraph of the `run_code` call, as a subagent is of `task`. So each nested call is a step with a
checkpoint, which can pause for approval and which the journal records.

The interpreter's memory is never stored. After a pause or a crash the script runs again from its start, and
the calls that it has already made get their stored results. So a later version of Monty can go on too.
"""

import hashlib
import json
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
from benthic._core.asking import EDITED
from benthic._core.cancellation import is_cancelled, sleep_unless_cancelled
from benthic._core.errors import error_code
from benthic._core.final_errors import with_final_errors
from benthic._core.io import IO
from benthic._core.media import has_media
from benthic._core.metering import RunCancelledError, seconds_left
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
from benthic._core.scope import current_scope
from benthic._core.setup import AgentParts
from benthic._langgraph.graph import Graph
from benthic.middleware.code_mode._interpreter import Call, End, Interpreter, Limits, Sleep

STARTED = "_script_started_v1"  # a state key

_CANCELLED = End("The user cancelled the run, which ended the script.")
_DIVERGED = End(
    "The script could not go on after its pause, because it no longer made the same calls. "
    "The agent's tools may have changed."
)


class Script:
    """One call of `run_code`.

    Attributes:
        end: How the script ended, once it has.
        calls: How many of its calls have had their result.
        notes: What people and middleware added to results, which the model must hear of.
    """

    def __init__(self, code: str, call_id: str, interpreter: Interpreter, limits: Limits) -> None:
        self._code, self._call_id, self._interpreter, self._limits = code, call_id, interpreter, limits
        self._need: Call | Sleep | End | None = None
        self._slept = 0.0
        self.end: End | None = None
        self.calls = 0
        self.notes: list[str] = []

    async def next_reply(self, io: IO, messages: Sequence[AnyMessage], started: float) -> AIMessage:
        """The script's first call that isn't in `messages`. A reply without one means that it has ended."""
        replies = [each for each in messages if keys.SCRIPT_CALL in each.response_metadata]
        results = {each.tool_call_id: each for each in messages if isinstance(each, ToolMessage)}
        if self._need is None:
            self._need = await io.run(self._interpreter.start, self._code, started)
        while not isinstance(self._need, End):
            is_replay = self.calls < len(replies)
            if isinstance(self._need, Sleep):
                self._need = await self._sleep(io, self._need.seconds, is_replay)
            elif is_replay:
                self._need = await self._answer(
                    io, self._need, replies[self.calls], results.get(self._next_id)
                )
            elif (stop := self._reason_to_stop()) is not None:
                self._need = stop
            else:
                call = {"name": self._need.name, "args": self._need.args, "id": self._next_id}
                metadata = {keys.SCRIPT_CALL: _digest(self._need)}
                return AIMessage("", tool_calls=[call], response_metadata=metadata)
        self.end = self._need
        if self.end.error and is_cancelled():
            self.end = _CANCELLED
        elif self.calls < len(replies) and not self.end.error:
            self.end = _DIVERGED
        return AIMessage("")

    @property
    def _next_id(self) -> str:
        return f"{self._call_id}_{self.calls + 1}"

    def _reason_to_stop(self) -> End | None:
        if is_cancelled():
            return _CANCELLED
        if seconds_left() == 0:
            return End("The script was stopped, because the run's budget is spent (max_seconds).")
        if self.calls >= self._limits.max_calls:
            return End(f"The script was stopped at its limit of {self._limits.max_calls} tool calls.")
        return None

    async def _sleep(self, io: IO, seconds: float, is_replay: bool) -> Call | Sleep | End:
        self._slept += seconds
        if self._slept > self._limits.timeout:
            return End(f"The script was stopped: it may sleep for {self._limits.timeout:g} seconds in all.")
        if not is_replay:
            try:
                await sleep_unless_cancelled(io, seconds)
            except RunCancelledError:
                return _CANCELLED
        return await io.run(self._interpreter.resume, None)

    async def _answer(
        self, io: IO, call: Call, reply: AnyMessage, result: ToolMessage | None
    ) -> Call | Sleep | End:
        if reply.response_metadata[keys.SCRIPT_CALL] != _digest(call):
            return _DIVERGED
        if result is None:
            return End(f"The agent's middleware did not let the call of {call.name} run.")
        self.calls += 1
        if (
            isinstance(reply, AIMessage)
            and "edit" in reply.response_metadata.get(keys.DECISIONS, {}).values()
        ):
            ran = reply.tool_calls[0]
            self.notes.append(f"The user edited call {self.calls}. It ran as {ran['name']}({ran['args']}).")
        return await io.run(self._interpreter.resume, self._value(call, result))

    def _value(self, call: Call, result: ToolMessage) -> Any:
        """What the call gives the script: what the tool returned, or an exception."""
        text = result.text.removesuffix(f"\n\n{EDITED}")
        code = error_code(result)
        if code == "rejected":  # the script may swallow the exception
            self.notes.append(f"Call {self.calls}: {text}")
        if code in ("denied", "rejected"):
            return PermissionError(text)
        if code is not None:
            return RuntimeError(text)
        if has_media(result):
            return RuntimeError(f"A script can't take this attachment. Call {call.name} directly.")
        if isinstance(result.artifact, dict) and result.artifact.get("structured_content") is not None:
            return result.artifact["structured_content"]  # from an MCP server
        kind = result.response_metadata.get(keys.SCRIPT_RESULT)
        if kind == "data" and isinstance(result.content, list):  # LangChain takes some lists for content
            return result.content
        if kind == "text" or (kind != "data" and not text.startswith(("{", "["))):
            return text
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return text
        if end == len(text):
            return value
        if kind != "data" or not text[end:].startswith("\n"):
            return text
        self.notes.append(f"Call {self.calls}: {text[end:].strip()}")
        return value


def _digest(call: Call) -> str:
    return hashlib.sha256(json.dumps([call.name, call.args]).encode()).hexdigest()[:16]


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
