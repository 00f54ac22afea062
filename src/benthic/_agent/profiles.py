"""Finding an agent's harness profile, and applying it."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from benthic._core.io import IO
from benthic._core.middleware import (
    Middleware,
    ModelHandler,
    ModelResult,
    Request,
    ToolHandler,
    ToolResult,
    tool_error,
)
from benthic._langgraph.models import identify
from benthic.profiles.harness.harness_profiles import _HARNESS_PROFILES, HarnessProfile

_NONE = HarnessProfile()


def profile_for(given: object, model: BaseChatModel) -> HarnessProfile:
    """By the string that named the model, else by what the model says of itself."""
    if not _HARNESS_PROFILES:
        return _NONE
    provider, name = identify(model)
    specs = [given] if isinstance(given, str) else []
    if name and ":" in name and f"{provider}:{name}" not in _HARNESS_PROFILES:
        specs.append(name)
    specs += [f"{provider}:{name}" if name else provider or ""]
    return next(filter(None, map(_HARNESS_PROFILES.find, specs)), _NONE)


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
    """An exclusion must match something in `stack` or `elsewhere`, unless that is None."""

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

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        return await handler(
            request.override(tools=[t for t in request.tools if tool_name(t) not in self._excluded])
        )

    async def _around_tool(self, io: IO, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        if (name := request.tool_call["name"]) in self._excluded:
            return tool_error(request, f"Error: {name} is not available.")
        return await handler(request)
