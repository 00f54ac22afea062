"""What a middleware is told about the agent that it joins, and a record of what each was built from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol
from weakref import WeakKeyDictionary

from benthic._core.traits import ToolTraits, traits_of

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import SystemMessage
    from langchain_core.runnables import Runnable

    from benthic._backend_core.rules import FilesystemPermission
    from benthic._files.files import Files

Role = Literal["main", "subagent", "fork"]
Spec = Mapping[str, Any]


class SubagentBuilder(Protocol):
    """Builds subagents that inherit from one agent."""

    def specs(self) -> dict[str, Spec]:
        """The agent's own subagents by name, with the general-purpose one."""

    def build(self, spec: Spec, features: Sequence[Any] | None) -> Runnable[Any, Any]:
        """Compile a subagent. `features`, unless None, take the place of the built-in middleware."""

    def resumes(self, runnable: Any) -> bool:
        """Whether a compiled subagent goes on from its own checkpoint after a crash, repeating no call."""


@dataclass(frozen=True, kw_only=True)
class AgentSetup:
    """One agent, as `Middleware.bind` sees it. Benthic makes it; a program only reads it.

    Attributes:
        name: The agent's name, if it has one.
        role: Whether this is the main agent, a subagent, or a subagent forked from the conversation.
        permissions: The rules that the agent's file tools obey, in order.
        tools: The agent's tools by name, those of its middleware included.
        hidden_tools: The names of those that its profile or its definition keeps from the model.
        private_keys: The state keys that its subagents neither get nor change.
    """

    name: str | None
    role: Role
    permissions: tuple[FilesystemPermission, ...]
    tools: Mapping[str, Any]
    hidden_tools: frozenset[str]
    private_keys: frozenset[str]
    # The types of these two are internal: they serve Benthic's own middleware.
    files: Files
    subagents: SubagentBuilder

    @property
    def backend(self) -> Any:
        """The agent's backend, or the function that makes it."""
        return self.files.backend

    def traits(self, name: str) -> ToolTraits:
        """What the tool of this name does."""
        return traits_of(name, self.tools.get(name))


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
