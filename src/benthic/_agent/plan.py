"""What one agent is made from, and how its harness profile is found and applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from benthic._core.io import IO
from benthic._core.middleware import (
    Middleware,
    Request,
    ToolHandler,
    ToolResult,
    tool_error,
)
from benthic._core.setup import Role
from benthic._langgraph.models import identify
from benthic.journal import Journal
from benthic.middleware.budget import Budget
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES, HarnessProfile

Stack = list[AgentMiddleware[Any, Any, Any]]
Patches = Literal["never", "if_trained", "always"]

_NO_PROFILE = HarnessProfile()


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
    patches: Patches = "never"  # whether the model gets `apply_patch`
    role: Role = "main"
    mounts: Mapping[str, Any] = field(default_factory=dict)  # the parent's
    features: Sequence[Any] | None = None  # used in place of the built-in features


# Finding an agent's harness profile, and applying it.


def profile_for(given: object, model: BaseChatModel) -> HarnessProfile:
    """The profile for the string that named the model, or else for the model's own provider and name."""
    if not _HARNESS_PROFILES:
        return _NO_PROFILE
    provider, name = identify(model)
    specs = [given] if isinstance(given, str) else []
    if name and ":" in name and f"{provider}:{name}" not in _HARNESS_PROFILES:
        specs.append(name)
    specs += [f"{provider}:{name}" if name else provider or ""]
    return next(filter(None, map(_HARNESS_PROFILES.find, specs)), _NO_PROFILE)


def join_prompts(first: str | SystemMessage | None, *rest: str | None) -> str | SystemMessage | None:
    added = "\n\n".join(filter(None, rest))
    if not isinstance(first, SystemMessage):
        return "\n\n".join(filter(None, (first, added))) or None
    if not added:
        return first
    return SystemMessage(content=[*first.content_blocks, {"type": "text", "text": f"\n\n{added}"}])  # type: ignore[list-item]


def redescribed(tool: Any, profile: HarnessProfile) -> Any:
    if (description := profile.tool_description_overrides.get(tool_name(tool) or "")) is None:
        return tool
    if isinstance(tool, BaseTool):
        return tool.model_copy(update={"description": description})
    return {**tool, "description": description} if isinstance(tool, dict) else tool


def tool_name(tool: Any) -> str | None:
    if isinstance(tool, dict):
        return tool.get("name") or tool.get("function", {}).get("name")  # type: ignore[no-any-return]
    return getattr(tool, "name", None) or getattr(tool, "__name__", None)


def without_excluded(
    stack: Sequence[AgentMiddleware[Any, Any, Any]], profile: HarnessProfile, elsewhere: Sequence[Any] | None
) -> list[AgentMiddleware[Any, Any, Any]]:
    """The stack without what the profile excludes.

    Unless `elsewhere` is None, an exclusion that matches nothing in it or in `stack` is an error.
    """

    def keys(each: Any) -> set[Any]:
        return {type(each), each.name, getattr(each, "serialized_name", None)}

    if not profile.excluded_middleware:
        return list(stack)
    present = {key for each in (*stack, *(elsewhere or ())) for key in keys(each)}
    if elsewhere is not None and (unmatched := profile.excluded_middleware - present):
        names = ", ".join(sorted(getattr(entry, "__name__", None) or repr(entry) for entry in unmatched))
        raise ValueError(f"The profile's excluded_middleware matched no middleware: {names}.")
    return [each for each in stack if not keys(each) & profile.excluded_middleware]


class ToolExclusion(Middleware):
    def __init__(self, excluded: frozenset[str]) -> None:
        self._excluded = excluded

    def _edit_request(self, request: Request) -> Request:
        return request.override(tools=[t for t in request.tools if tool_name(t) not in self._excluded])

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        if (name := request.tool_call["name"]) in self._excluded:
            return tool_error(request, f"Error: {name} is not available.")
        return await handler(request)
