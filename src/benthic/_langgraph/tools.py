"""Tool calls without the reflection and the thread that LangChain spends on each one."""

import asyncio
import inspect
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langgraph.prebuilt.tool_node import ToolRuntime, _configs_for_tool_calls
from langgraph.runtime import Runtime
from pydantic import BaseModel


class RuntimeTool(StructuredTool):
    """A tool whose functions take its schema's fields, of which only `runtime` is injected."""

    def _filter_injected_args(self, tool_input: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in tool_input.items() if name != "runtime"}

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        schema = self.args_schema
        if isinstance(tool_input, dict) and isinstance(schema, type) and issubclass(schema, BaseModel):
            return (), {**vars(schema.model_validate(tool_input)), "runtime": tool_input.get("runtime")}
        return super()._to_args_and_kwargs(tool_input, tool_call_id)

    def _run(self, **values: Any) -> Any:  # type: ignore[override]
        return self.func(**values)  # type: ignore[misc]

    _run.__signature__ = inspect.signature(_run)  # type: ignore[attr-defined]  # asked for at every call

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
