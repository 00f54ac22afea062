"""Tool calls without the reflection and the thread that LangChain spends on each one."""

import asyncio
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langchain_core.tools.base import _format_output
from langgraph.prebuilt.tool_node import ToolRuntime, _configs_for_tool_calls
from langgraph.runtime import Runtime
from pydantic import BaseModel


class RuntimeTool(StructuredTool):
    """A tool whose functions take its schema's fields, of which only `runtime` is injected."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if options or not self._is_unwatched(input, config):
            return super().invoke(input, config, **options)
        _, values = self._to_args_and_kwargs(input["args"], input["id"])
        return _format_output(self._run(**values), None, input["id"], self.name, "success")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if options or not self.coroutine or not self._is_unwatched(input, config):
            return await super().ainvoke(input, config, **options)
        _, values = self._to_args_and_kwargs(input["args"], input["id"])
        return _format_output(await self._arun(**values), None, input["id"], self.name, "success")

    def _is_unwatched(self, given: Any, config: RunnableConfig | None) -> bool:
        """Whether a graph makes this call, and LangChain would have no callback to tell of it."""
        handlers = getattr((config or {}).get("callbacks"), "handlers", None)
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        has_options = self.callbacks or self.handle_tool_error or self.handle_validation_error
        return is_call and handlers == [] and not has_options

    def _filter_injected_args(self, tool_input: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in tool_input.items() if name != "runtime"}

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        schema = self.args_schema
        if isinstance(tool_input, dict) and isinstance(schema, type) and issubclass(schema, BaseModel):
            return (), {**vars(schema.model_validate(tool_input)), "runtime": tool_input.get("runtime")}
        return super()._to_args_and_kwargs(tool_input, tool_call_id)

    def _run(self, **values: Any) -> Any:  # type: ignore[override]
        return self.func(**values)  # type: ignore[misc]

    async def _arun(self, **values: Any) -> Any:  # type: ignore[override]
        return await self.coroutine(**values)  # type: ignore[misc]


def spare_threads(agent: Any) -> None:
    """Run a `RuntimeTool` in its task's thread. LangGraph's tool node starts one more for every call."""
    node = agent.builder.nodes["tools"].runnable
    threaded = node.func

    def run(given: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        calls, kind = node._parse_input(given)
        is_ours = len(calls) == 1 and isinstance(node.tools_by_name.get(calls[0]["name"]), RuntimeTool)
        # Under a running loop, as in a notebook, a backend that calls `asyncio.run` needs the thread.
        if not is_ours or asyncio._get_running_loop() is not None:
            return threaded(given, config, runtime)
        (config,) = _configs_for_tool_calls(config, calls)
        context: ToolRuntime[Any, Any] = ToolRuntime(
            state=node._extract_state(given, config),
            tool_call_id=calls[0]["id"],
            config=config,
            context=runtime.context,
            store=runtime.store,
            stream_writer=runtime.stream_writer,
            tools=list(node.tools_by_name.values()),
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )
        return node._combine_tool_outputs([node._run_one(calls[0], kind, context)], kind)

    node.func = run


def spare_routing(agent: Any) -> None:
    """If the model always comes after the tools, don't copy every channel to find that out."""
    (branch,) = agent.builder.branches["tools"].values()
    if len(branch.ends) == 1:
        agent.nodes["tools"].writers[-1].kwargs["reader"] = lambda _: {"messages": []}
