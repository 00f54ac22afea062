"""What one agent is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage

from benthic.journal import Journal
from benthic.middleware.budget import Budget
from benthic.profiles.harness.harness_profiles import HarnessProfile

Stack = list[AgentMiddleware[Any, Any, Any]]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one agent is made from. The fields are `create_deep_agent`'s arguments, unless noted."""

    model: BaseChatModel
    profile: HarnessProfile
    tools: Sequence[Any]
    system_prompt: str | SystemMessage | None
    middleware: Sequence[Any]
    shared_middleware: Sequence[Any]
    subagents: Sequence[Mapping[str, Any]]
    skills: Sequence[Any] | None
    memory: Sequence[str] | None
    permissions: list[Any] | None
    backend: Any
    interrupt_on: Mapping[str, Any]
    response_format: Any
    state_schema: type | None
    name: str | None
    budget: Budget | None
    journal: Journal | None
    learning: Any
    tool_errors: Literal["report", "raise"]
    approve_on_resume: bool
    small: bool = False  # whether the profile for small models applies
    role: Literal["main", "subagent", "fork"] = "main"
    mounts: Mapping[str, Any] = field(default_factory=dict)  # the parent's
    features: Sequence[Any] | None = None  # used in place of the built-in features
