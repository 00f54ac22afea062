"""What a compiled agent's model node was built from, which `create_agent` keeps only in closures."""

import inspect
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage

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
