"""Runs the wrap hooks of neighbouring built-in middleware as one.

`create_agent` puts every hook in a tracing wrapper that costs more than most hooks do, even when nothing is
traced. Order, tools, state and graph nodes stay as they would be.
"""

from collections.abc import Awaitable, Sequence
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
    AnyMiddleware,
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    Response,
    ToolHandler,
    defines,
    hooks_of,
    stand_in,
    wrap_hooks,
)


def chained(stack: Sequence[AnyMiddleware]) -> list[AnyMiddleware]:
    """An equivalent stack with fewer hooks."""
    result: list[AnyMiddleware] = []
    for can_join, group in groupby(stack, _can_join):
        parts: list[Any] = list(group)
        result += [*map(_unwrapping, parts), Chain(parts)] if can_join else parts
    return result


class Chain(Middleware):
    """The wrap hooks of `parts`, outermost first, as those of one middleware."""

    def __init__(self, parts: Sequence[Middleware]) -> None:
        self._parts = parts
        self._for_model = [part for part in parts if defines(part, "wrap_model_call")]
        self._for_tool = [part._around_tool for part in parts if defines(part, "wrap_tool_call")]

    @property
    def name(self) -> str:
        return f"{self._parts[0].name}..{self._parts[-1].name}"

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        # The hooks' writes, innermost first. Calling a hook again drops those of its last call.
        writes: list[tuple[str, Any]] = []

        def edit(part: Middleware, inner: ModelHandler, request: Request) -> Awaitable[Response]:
            return inner(part._edit_request(request))

        async def collect(hook: Any, request: Request) -> Response:
            writes.clear()
            try:
                return _without_writes(await hook(request), writes)
            except BaseException:
                writes.clear()
                raise

        hook: Any = handler
        for part in reversed(self._for_model):
            if type(part)._around_model is Middleware._around_model:
                hook = handler = partial(edit, part, handler)
            else:
                hook = partial(part._around_model, io, handler=handler)
                handler = partial(collect, hook) if part._updates_state else hook
        response = _without_writes(await hook(request), writes)
        return ExtendedModelResponse(response, Command(update=writes)) if writes else response

    def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> Any:
        """The outermost hook's coroutine, for the caller to await."""
        for hook in reversed(self._for_tool):
            handler = partial(hook, io, handler=handler)
        return handler(request)


def _without_writes(result: ModelResult, writes: list[tuple[str, Any]]) -> Response:
    """A hook's result as a plain response. Its changes to the state are added to `writes`."""
    if isinstance(result, AIMessage):
        return ModelResponse([result])
    if not isinstance(result, ExtendedModelResponse):
        return result
    if result.command is not None:
        writes.extend(result.command.update.items())  # type: ignore[union-attr]
    return result.model_response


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
    return stand_in(middleware, hooks_of(middleware, NODES.values()))
