"""How a running agent reaches what was learned: by three tools, and by a read-only folder of skills."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from benthic._core.asking import ask, with_user_words
from benthic._core.io import IO
from benthic._core.messages import is_user_turn
from benthic._core.metering import spent
from benthic._core.scope import current_scope
from benthic._core.tools import Context, make_tool
from benthic._langgraph.step import current_step
from benthic.backends.base import BaseBackend, Blob, Kind
from benthic.backends.protocol import FileInfo, ReadResult
from benthic.memory import _prompts
from benthic.memory._identity import Identity, configured_thread, current_thread
from benthic.memory._review.consolidate import consolidate
from benthic.memory._service import Service
from benthic.memory._storage import skills
from benthic.memory._storage.database import Database
from benthic.memory._storage.records import SKILLS, Change, Refused
from benthic.memory._storage.tables import reading, writing
from benthic.memory._storage.writer import Writer
from benthic.memory._tools.edits import Call, MemoryCall, SkillCall, outcome, write
from benthic.memory._tools.search import SearchCall

SKILLS_FOLDER = "/learned-skills/"
_READ_ONLY = "learned skills are changed only with the skill_manage tool"


class _Rejected(Refused):
    def __init__(self, decision: Mapping[str, Any]) -> None:
        super().__init__(f"The user rejected this change. {decision.get('message') or ''}".strip())
        self.decision = decision


def own_skills(state: Mapping[str, Any]) -> list[str]:
    """The names of the skills that `SkillsMiddleware` has loaded."""
    return [skill["name"] for skill in state.get("skills_metadata") or ()]


class AgentTools:
    """With `ask_in_run`, a write pauses the run for approval instead of joining the queue."""

    def __init__(self, service: Service, identity: Identity, ask_in_run: bool) -> None:
        self._service, self._identity, self._ask_in_run = service, identity, ask_in_run
        self.writing: list[BaseTool] = [
            make_tool("memory", _prompts.MEMORY_TOOL, MemoryCall, self._edit),
            make_tool("skill_manage", _prompts.SKILL_TOOL, SkillCall, self._edit),
        ]
        self.search = make_tool(
            "session_search", _prompts.SEARCH_TOOL, SearchCall, self._search, idempotent=True
        )

    async def _search(self, io: IO, context: Context, call: SearchCall) -> str | ToolMessage:
        writer = self._writer(context)
        try:
            return await io.run(call.read, writer)
        except ValueError as error:
            return _error("session_search", context, error)

    async def _edit(self, io: IO, context: Context, call: Call) -> str | ToolMessage:
        writer = self._writer(context)
        try:
            answer = await io.run(call.read, writer)
            if answer is not None:
                return answer
            change = await self._write(io, context, writer, call)
        except _Rejected as rejection:
            return with_user_words(_error(_tool_name(call), context, rejection), rejection.decision)
        except (Refused, ValidationError) as error:
            return _error(_tool_name(call), context, error)
        if change and change.archived and not spent():
            await io.run(self._consolidate, writer, change)
        return await io.run(outcome, writer, change)

    def _writer(self, context: Context) -> Writer:
        user, project = self._identity.user(), self._identity.project()
        return self._service.writer(user, project, "agent", current_thread(context.state))

    async def _write(self, io: IO, context: Context, writer: Writer, call: Call) -> Change | None:
        own = own_skills(context.state)
        if current_scope().approved:
            return await io.run(write, replace(writer, needs_approval=False), call, own)
        if isinstance(call, MemoryCall) and writer.project:
            said = [str(message.text) for message in context.state["messages"] if is_user_turn(message)]
            call = call.rescoped(said[-1:])
        if self._ask_in_run:
            # The change is queued under the call's name, so a resumed call applies what was shown.
            key = f"{current_step().task_id}/{context.tool_call_id}"
            change = await io.run(write, writer, call, own, key)
            if change is None:
                return None
            return await _ask_user(io, writer, call, change, own)
        change = await io.run(write, writer, call, own)
        if change and change.status == "pending":
            await io.run(self._service.announce, change)
        return change

    def _consolidate(self, writer: Writer, change: Change) -> None:
        if self._service.model is None:
            return
        merged = consolidate(replace(writer, source="consolidation"), self._service.model, change)
        if merged:
            self._service.announce(merged)


async def _ask_user(io: IO, writer: Writer, call: Call, change: Change, own: list[str]) -> Change | None:
    """Ask the user about a queued change, and do as they say."""
    if change.status == "applied":
        return change
    if change.status != "pending":
        raise Refused(f"Not saved: the change is {change.status}.")
    request = {
        "name": _tool_name(call),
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
        return await io.run(write, replace(writer, needs_approval=False), edited, own)
    raise _Rejected(decision)


def _tool_name(call: Call) -> str:
    return "memory" if isinstance(call, MemoryCall) else "skill_manage"


def _error(name: str, context: Context, error: Exception) -> ToolMessage:
    return ToolMessage(f"Error: {error}", name=name, tool_call_id=context.tool_call_id, status="error")


class LearnedSkills(BaseBackend):
    """The run's learned skills as read-only folders, so that every worker's file tools see them."""

    def __init__(self, database: Database, identity: Identity) -> None:
        super().__init__()
        self._database, self._identity = database, identity

    def get_blob(self, path: str) -> Blob | None:
        name, file = _skill_and_file(path)
        with reading(self._database, self._identity.user()) as rows:
            try:
                _, files = skills.locate(rows, name, self._identity.project())
            except Refused:
                return None
        return Blob(files[file].text.encode()) if file in files else None

    def scan_blobs(self, folder: str) -> list[FileInfo]:
        with reading(self._database, self._identity.user()) as rows:
            files: list[FileInfo] = [
                {
                    "path": f"{SKILLS_FOLDER}{skill.name}/{file}",
                    "is_dir": False,
                    "size": len(entry.text.encode()),
                    "modified_at": entry.at.isoformat(),
                }
                for skill in skills.visible(rows, self._identity.project())
                for file, entry in rows.items(SKILLS + skill.name, skill.project).items()
            ]
        return [file for file in files if file["path"].startswith(folder)]

    def _kind(self, path: str) -> Kind | None:
        return "folder" if path + "/" == SKILLS_FOLDER else super()._kind(path)

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        result = super()._read(path, offset, limit)
        name, _ = _skill_and_file(path)
        with writing(self._database, self._identity.user()) as rows, suppress(Refused):
            project, _ = skills.locate(rows, name, self._identity.project())
            rows.note_skill_read(name, project, configured_thread())
        return result

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        raise PermissionError(_READ_ONLY)

    def remove_blobs(self, path: str, kind: Kind) -> None:
        raise PermissionError(_READ_ONLY)


def _skill_and_file(path: str) -> tuple[str, str]:
    name, _, file = path.removeprefix(SKILLS_FOLDER).partition("/")
    return name, file
