"""What a compiled agent's model node was built from, which `create_agent` keeps only in closures."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, SystemMessage

# The variables through which one closure calls the next, from the node to each hook.
_LINKS = ("wrap_model_call_handler", "awrap_model_call_handler", "single_handler", "outer", "inner")


@dataclass(frozen=True)
class ModelNode:
    model: BaseChatModel
    system_message: SystemMessage | None
    tools: list[Any]
    middleware: list[AgentMiddleware[Any, Any]]  # those that wrap the model call


def model_node(agent: Any) -> ModelNode:
    try:
        parts = inspect.getclosurevars(agent.builder.nodes["model"].runnable.func).nonlocals
        middleware = _wrapping(parts["wrap_model_call_handler"])
        return ModelNode(parts["model"], parts["system_message"], parts["default_tools"], middleware)
    except (AttributeError, KeyError) as error:
        raise TypeError("This takes an agent from create_deep_agent or create_agent.") from error


def _wrapping(handler: Any) -> list[AgentMiddleware[Any, Any]]:
    if not callable(handler):
        return []
    handler = inspect.unwrap(handler, stop=inspect.ismethod)
    if inspect.ismethod(handler):
        owner = handler.__self__  # may run the hooks of several middleware
        return list(getattr(owner, "_parts", [owner])) if isinstance(owner, AgentMiddleware) else []
    links = inspect.getclosurevars(handler).nonlocals
    return [found for name in _LINKS for found in _wrapping(links.get(name))]


def untrace(agent: Any, kind: type) -> None:
    """Take the hooks of `kind` out of their tracing wrappers, which cost two thread hops in async runs."""

    def bare(handler: Any) -> Any:
        hook = inspect.unwrap(handler, stop=inspect.ismethod)
        if inspect.ismethod(hook):
            return hook if isinstance(hook.__self__, kind) else handler
        if inspect.isfunction(handler):
            for name, cell in zip(handler.__code__.co_freevars, handler.__closure__ or (), strict=True):
                if name in _LINKS:
                    cell.cell_contents = bare(cell.cell_contents)
        return handler

    model, tools = (agent.builder.nodes[name].runnable for name in ("model", "tools"))
    bare(model.func)
    bare(model.afunc)
    tools._wrap_tool_call, tools._awrap_tool_call = bare(tools._wrap_tool_call), bare(tools._awrap_tool_call)


def repair_only_if(agent: Any, needed: Callable[[Sequence[AnyMessage]], object]) -> None:
    """Spare this agent the two passes over the history with which each step looks for malformed calls."""
    node, name = agent.builder.nodes["model"].runnable, "_patch_invalid_tool_calls"
    if (repair := node.func.__globals__.get(name)) is None:
        return
    names = {**node.func.__globals__, name: lambda messages: (repair if needed(messages) else list)(messages)}
    node.func, node.afunc = (
        FunctionType(each.__code__, names, closure=each.__closure__) for each in (node.func, node.afunc)
    )
