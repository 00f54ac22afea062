"""The three tools as the agent runs them, with approval inside the run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from benthic._core.asking import ask
from benthic._core.io import IO
from benthic._core.metering import spent
from benthic._core.scope import current_scope
from benthic._core.tools import Context, make_tool
from benthic._langgraph.step import current_step
from benthic.memory import _prompts
from benthic.memory._identity import current_thread
from benthic.memory._review.consolidate import consolidate
from benthic.memory._service import Core
from benthic.memory._storage.records import Change, Refused
from benthic.memory._storage.writer import Writer
from benthic.memory._tools.edits import Call, MemoryCall, SkillCall, outcome, write
from benthic.memory._tools.search import SearchCall


def own_skills(state: Mapping[str, Any]) -> list[str]:
    """The names of the skills that `SkillsMiddleware` has loaded."""
    return [skill["name"] for skill in state.get("skills_metadata") or ()]


class AgentTools:
    def __init__(self, core: Core, user: Callable[[], str], inline: bool) -> None:
        self._core, self._user, self._inline = core, user, inline
        self.writing: list[BaseTool] = [
            make_tool("memory", _prompts.MEMORY_TOOL, MemoryCall, self._edit),
            make_tool("skill_manage", _prompts.SKILL_TOOL, SkillCall, self._edit),
        ]
        self.search = make_tool(
            "session_search", _prompts.SEARCH_TOOL, SearchCall, self._find, idempotent=True
        )

    async def _find(self, io: IO, context: Context, call: SearchCall) -> str | ToolMessage:
        user = self._user()
        try:
            return await io.run(call.answer, self._core.index, user, current_thread(context.state))
        except ValueError as error:
            return _error("session_search", context, error)

    async def _edit(self, io: IO, context: Context, call: Call) -> str | ToolMessage:
        name = "memory" if isinstance(call, MemoryCall) else "skill_manage"
        writer = self._core.writer(self._user(), "agent", current_thread(context.state))
        own = own_skills(context.state)
        try:
            if (answer := await io.run(call.look, writer)) is not None:
                return answer
            if current_scope().approved:
                change = await io.run(write, replace(writer, hold=False), call, own)
            elif self._inline:
                # The draft is queued under the call's name, so a resumed call applies what was shown.
                key = f"{current_step().task_id}/{context.tool_call_id}"
                change = await io.run(write, writer, call, own, key)
                change = change and await _decided(io, writer, name, call, change, own)
            elif (change := await io.run(write, writer, call, own)) and change.status == "pending":
                await io.run(self._core.announce, change)
        except (Refused, ValidationError) as error:
            return _error(name, context, error)
        if change and change.archived and not spent():
            await io.run(self._consolidate, writer, change)
        return await io.run(outcome, writer, call, change)

    def _consolidate(self, writer: Writer, change: Change) -> None:
        model = self._core.model
        if model is not None and (
            merged := consolidate(replace(writer, source="consolidation"), model, change)
        ):
            self._core.announce(merged)


async def _decided(
    io: IO, writer: Writer, name: str, call: Call, change: Change, own: list[str]
) -> Change | None:
    """Ask the user about a queued change, and do as they say."""
    if change.status == "applied":
        return change
    if change.status != "pending":
        raise Refused(f"Not saved: the change is {change.status}.")
    request = {
        "name": name,
        "args": call.model_dump(exclude_defaults=True),
        "description": f"The agent wants to {change.summary}\n\n{change.diff}",
        "diff": change.diff,
    }
    (decision,) = ask([request], ["approve", "edit", "reject"], tools=())
    if decision["type"] == "approve":
        return await io.run(writer.approve, change.id)
    await io.run(writer.reject, change.id)
    if decision["type"] == "edit":
        edited = type(call).model_validate(decision["edited_action"]["args"])
        return await io.run(write, replace(writer, hold=False), edited, own)
    raise Refused(f"The user rejected this change. {decision.get('message') or ''}".strip())


def _error(name: str, context: Context, error: Exception) -> ToolMessage:
    return ToolMessage(f"Error: {error}", name=name, tool_call_id=context.tool_call_id, status="error")
