"""Runs the wrap hooks of neighbouring built-in middleware as one.

`create_agent` puts every hook in a tracing wrapper that costs more than most hooks do, even when nothing is
traced. Order, tools, state and graph nodes stay as they would be.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage
from langgraph.types import Command

from benthic._core.io import IO
from benthic._core.middleware import (
    NODES,
    WRAPS,
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    Response,
    ToolHandler,
    ToolResult,
    wrap_hooks,
)

AnyMiddleware = AgentMiddleware[Any, Any, Any]


def chained(stack: Sequence[AnyMiddleware]) -> list[AnyMiddleware]:
    """An equivalent stack with fewer hooks."""
    result: list[AnyMiddleware] = []
    for can_join, group in groupby(stack, _can_join):
        parts: list[Any] = list(group)
        result += [*map(_unwrapping, parts), Chain(parts)] if can_join else parts
    return result


class Chain(Middleware):
    def __init__(self, parts: Sequence[Middleware]) -> None:
        self._parts = parts
        self._for_model = [p._around_model for p in parts if _defines(p, "wrap_model_call")]
        self._for_tool = [p._around_tool for p in parts if _defines(p, "wrap_tool_call")]

    @property
    def name(self) -> str:
        return f"{self._parts[0].name}..{self._parts[-1].name}"

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        # The hooks' writes, innermost first. Calling a hook again drops those of its last call.
        writes: list[tuple[str, Any]] = []

        async def call(hook: Any, inner: ModelHandler, request: Request) -> Response:
            writes.clear()
            try:
                result: ModelResult = await hook(io, request, inner)
            except BaseException:
                writes.clear()
                raise
            if isinstance(result, ExtendedModelResponse):
                writes.extend(result.command.update.items() if result.command else ())  # type: ignore[union-attr]
                return result.model_response
            return ModelResponse([result]) if isinstance(result, AIMessage) else result

        for hook in reversed(self._for_model):
            handler = partial(call, hook, handler)
        response = await handler(request)
        return ExtendedModelResponse(response, Command(update=writes)) if writes else response

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        for hook in reversed(self._for_tool):
            handler = partial(hook, io, handler=handler)
        return await handler(request)


def _defines(middleware: AnyMiddleware, hook: str) -> bool:
    return getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook)


def _can_join(middleware: AnyMiddleware) -> bool:
    """Not if a user has overridden one of its wrap hooks, or set how they are traced."""
    if not isinstance(middleware, Middleware) or middleware.trace_policy is not Middleware.trace_policy:
        return False
    return all(
        getattr(getattr(middleware, name), "__func__", None) in (hook, getattr(AgentMiddleware, name))
        for ours, theirs in WRAPS.items()
        for name, hook in zip((theirs, "a" + theirs), wrap_hooks(ours), strict=True)
    )


def _unwrapping(middleware: Middleware) -> AnyMiddleware:
    """A stand-in with everything of `middleware` but its wrap hooks. LangChain looks on the class."""
    nodes = [name for node in NODES.values() for name in (node, "a" + node) if _defines(middleware, name)]
    kept = {name: getattr(middleware, name) for name in ("name", "state_schema", "transformers", *nodes)}
    kept["trace_policy"] = middleware.trace_policy
    kept["tools"] = getattr(middleware, "tools", ())
    return type(type(middleware).__name__, (AgentMiddleware,), kept)()  # type: ignore[no-any-return]
