"""A record of what each deep agent was built from, for the functions that are given a compiled agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage


@dataclass(frozen=True)
class AgentParts:
    model: BaseChatModel
    system_message: SystemMessage | None
    tools: list[Any]
    middleware: Sequence[AgentMiddleware[Any, Any, Any]]


# By the graph's builder, which is shared by the copies that `with_config` makes.
_PARTS: WeakKeyDictionary[Any, AgentParts] = WeakKeyDictionary()


def record_parts(agent: Any, parts: AgentParts) -> None:
    _PARTS[agent.builder] = parts


def parts_of(agent: Any) -> AgentParts | None:
    """None for a graph that `create_deep_agent` didn't build."""
    return _PARTS.get(agent.builder)
