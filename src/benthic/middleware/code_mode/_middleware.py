"""The middleware and its `run_code` tool: starts a script, and brings back its output and its changes."""

import copy
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from benthic._backend_core.state import apply_writes
from benthic._core import keys
from benthic._core.cancellation import on_cancel
from benthic._core.io import IO
from benthic._core.middleware import FatalError, Middleware
from benthic._core.scope import in_scope
from benthic._core.setup import AgentParts, AgentSetup
from benthic._core.tools import Arguments, Context, make_tool
from benthic._core.traits import ToolTraits, with_traits
from benthic._files.child_state import earlier_file_writes, merge_fields, return_files
from benthic._langgraph.graph import Graph
from benthic._langgraph.step import current_step
from benthic.middleware.code_mode._graph import STARTED, Caller, Script, script_graph
from benthic.middleware.code_mode._interpreter import Interpreter, Limits, function_names

_NAME = "run_code"
_DESCRIPTION = """\
Run a Python script that calls your other tools, and get back only what it prints. Use it for many calls, \
or to filter or total large results.
Call a tool as a plain function with keyword arguments, without import or await. It returns the tool's \
text or data, and raises if the tool fails. read_file gives a file's whole bare text. \
Write _ for a - in a tool's name, and add _ to a name that \
Python already has.
This is a subset of Python, with json, re, math and datetime. Only tools reach files or the network, and \
no variable outlives a script. Limits: {max_calls} calls, and {timeout:g} seconds apart from them."""

# The state keys that a script's graph keeps for itself.
_OWN_KEYS = ("messages", "usage", "stop_reason", "jump_to", "structured_response", STARTED)


class _RunCode(Arguments):
    code: str


class CodeModeMiddleware(Middleware):
    """Adds `run_code`, which runs Python that calls the agent's tools and has no other access.

    A script's calls pass the same approvals, permissions, journal and tool hooks as direct ones.

    Args:
        timeout: The seconds for which a script may compute, and as many again that it may sleep.
        max_memory: The bytes that a script may hold.
        max_calls: The tool calls that one script may make.
    """

    def __init__(self, *, timeout: float = 30, max_memory: int = 256_000_000, max_calls: int = 500) -> None:
        if find_spec("pydantic_monty") is None:
            raise ImportError('CodeModeMiddleware needs an extra. In the clone: pip install ".[code]"')
        for name, limit in (("timeout", timeout), ("max_memory", max_memory), ("max_calls", max_calls)):
            if limit <= 0:
                raise ValueError(f"{name} must be positive, got {limit}.")
        self._limits = Limits(timeout, max_memory, max_calls)
        self._hidden: frozenset[str] = frozenset()
        self._agent: tuple[AgentParts, type] | None = None
        self.tools = [self._tool()]

    def bind(self, setup: AgentSetup) -> Self:
        bound = copy.copy(self)
        bound._hidden = setup.hidden_tools
        bound.tools = [bound._tool()]
        return bound

    def _compiled(self, parts: AgentParts, state_schema: type) -> None:
        self._agent = parts, state_schema

    def _tool(self) -> BaseTool:
        tool = make_tool(_NAME, _DESCRIPTION.format(**vars(self._limits)), _RunCode, self._run_code)
        # After a crash it may run again, as it then goes on from its own checkpoints.
        return with_traits(ToolTraits(effect="delegate", idempotent=True))(tool)

    @cached_property
    def _graph(self) -> Graph:
        assert self._agent is not None
        return script_graph(*self._agent)

    async def _run_code(self, io: IO, context: Context, call: _RunCode) -> Command[Any]:
        if self._agent is None:
            raise FatalError("CodeModeMiddleware works only in an agent from create_deep_agent.")
        names = {tool.name for tool in self._agent[0].tools if isinstance(tool, BaseTool)}
        functions = function_names(sorted(names - self._hidden - {_NAME}))
        step = current_step()
        before = {key: value for key, value in _shared(context.state).items() if step.has(key)}
        if step.has("files"):
            before["files"] = apply_writes(before.get("files"), earlier_file_writes(step, context))

        with closing(Interpreter(functions, self._limits)) as interpreter:
            script = Script(call.code, context.tool_call_id or _NAME, interpreter, self._limits)
            caller = Caller(script, before, _before_last_reply(context.state["messages"]))
            withdraw = on_cancel(interpreter.kill)
            try:
                # Approving a script approves none of its calls.
                with in_scope(caller, approved=False):
                    state = await self._run_graph(io)
                if script.end is None:  # the graph had ended before a crash, or a middleware ended it
                    await script.next_reply(io, state["messages"], state[STARTED])
            finally:
                withdraw()

        after = _shared(state)
        conflicts = return_files(step, "the script", self._graph, before, after)
        after.pop("files", None)
        update, more = merge_fields(step, "the script", before, after)
        notes = [*script.notes, *(f"Conflict: {note}" for note in (*conflicts, *more))]
        result = _result(script, interpreter.printed, notes, state["messages"], context.tool_call_id)
        return Command(update={**update, "messages": [result]})

    async def _run_graph(self, io: IO) -> Mapping[str, Any]:
        """The graph's last state, with its private keys."""
        graph = self._graph
        config: RunnableConfig = {"recursion_limit": (self._limits.max_calls + 2) * len(graph.nodes)}
        given: dict[str, Any] = {"messages": []}
        state: Mapping[str, Any] = await io.call(
            graph, "invoke", given, config, output_keys=graph.stream_channels
        )
        return state


def _shared(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key not in _OWN_KEYS}


def _before_last_reply(messages: list[AnyMessage]) -> list[AnyMessage]:
    replies = [index for index, message in enumerate(messages) if isinstance(message, AIMessage)]
    return messages[: max(replies, default=None)]


def _result(
    script: Script, printed: str, notes: list[str], messages: list[AnyMessage], call_id: str | None
) -> ToolMessage:
    """What the script printed, then what else the model must know."""
    if script.end is None:
        error: str | None = f"The agent's middleware stopped the script. {messages[-1].text}"
    else:
        error = script.end.error
    parts = [printed.removesuffix("\n"), *notes]
    if error:
        parts.append(f"Error: {error}")
        if script.calls:
            parts.append(f"The script had made {script.calls} of its tool calls. They are not undone.")
    text = "\n\n".join(filter(None, parts)) or "The script printed nothing."
    work = [step for message in messages for step in message.response_metadata.get(keys.WORK, ())]
    return ToolMessage(
        text,
        name=_NAME,
        tool_call_id=call_id,
        status="error" if error else "success",
        response_metadata={keys.WORK: work} if work else {},
    )
