"""A call's way to its tool: past the permissions and, if they say so, a person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from pydantic import ValidationError

from benthic._core.asking import APPROVED, DECISIONS, ask, rejection
from benthic._core.io import IO
from benthic._core.tools import Arguments, Context
from benthic._files.files import Files

from ._access import Access, resolved, target
from ._arguments import ARGUMENTS, Read
from ._lookalikes import lookalike, naming
from ._preview import preview
from ._results import Refusal, Reply
from ._tools import FileTools, Settings


@dataclass
class Calls:
    names: list[str]
    workspace: Files
    access: Access
    settings: Settings

    async def run(self, name: str, io: IO, context: Context, call: Arguments) -> ToolMessage:
        try:
            exact = await resolved(io, self.workspace, call)
            if await self.access.needs_approval(io, exact) and not APPROVED.get():
                return await self._ask(name, io, context, call)
            state = context.state if isinstance(context.state, Mapping) else {}
            reply = await self._reply(name, io, state, exact)
        except Refusal as refusal:
            reply = refusal.reply()
        return ToolMessage(**vars(reply), name=name, tool_call_id=context.tool_call_id)

    async def _reply(self, name: str, io: IO, state: Mapping[str, Any], call: Arguments) -> Reply:
        """What the tool answers to a resolved call. An error spells the path as the model should."""
        tool = getattr(FileTools(io, self.workspace, self.access, self.settings, state), name)
        path = target(call)
        try:
            reply: Reply = await tool(call)
            return reply
        except Refusal as refusal:
            if name == "execute":
                raise
            error = str(refusal).replace(f"'{path}'", f"'{self.workspace.shown([path])[0]}'")
        other = await lookalike(io, self.workspace, path) if "not found" in error else None
        if other is None or await self.access.denies_reading(io, other):
            raise Refusal(error)
        note = naming(self.workspace.shown([other])[0])
        if isinstance(call, Read):  # a model can seldom type the other kind of space
            call = call.model_copy(update={"file_path": other})
            if not await self.access.needs_approval(io, call):
                reply = await tool(call)
                if isinstance(reply.content, str):
                    reply.content = f"[{note}]\n{reply.content}"
                return reply
        raise Refusal(f"{error}\n{note}")

    async def _ask(self, name: str, io: IO, context: Context, call: Arguments) -> ToolMessage:
        """Ask from inside the tool, since no approval middleware has."""
        args = call.model_dump(exclude_defaults=True)
        diff = await preview(io, self.workspace, await resolved(io, self.workspace, call))
        description = f"Tool execution requires approval\n\nTool: {name}\n" + (diff or f"Args: {args}")
        request = {"name": name, "args": args, "description": description, **({"diff": diff} if diff else {})}
        decision: Mapping[str, Any] = ask([request], DECISIONS, tools=self.names)[0]
        if decision["type"] == "reject":
            raise Refusal(rejection(name, decision.get("message")))
        if decision["type"] == "respond":
            return ToolMessage(decision["message"], name=name, tool_call_id=context.tool_call_id)
        if decision["type"] == "edit":
            name, args = decision["edited_action"]["name"], decision["edited_action"]["args"]
        token = APPROVED.set(True)
        try:
            return await self.run(name, io, context, _parsed(name, args))
        finally:
            APPROVED.reset(token)

    async def needs_approval(self, io: IO, tool_call: ToolCall) -> bool:
        """Whether an interrupt rule applies. A call that the tool will refuse needs none."""
        if tool_call["name"] not in self.names:
            return False
        try:
            call = await resolved(io, self.workspace, _parsed(tool_call["name"], tool_call["args"]))
            return await self.access.needs_approval(io, call)
        except Refusal:
            return False

    async def preview(self, io: IO, tool_call: ToolCall) -> str | None:
        if tool_call["name"] not in self.names:
            return None
        try:
            call = await resolved(io, self.workspace, _parsed(tool_call["name"], tool_call["args"]))
            return await preview(io, self.workspace, call)
        except Refusal:
            return None


def _parsed(name: str, args: Mapping[str, Any]) -> Arguments:
    try:
        return ARGUMENTS[name].model_validate(args)
    except ValidationError as error:
        raise Refusal(f"Invalid arguments for {name}: {error}") from None
