"""A call's way to its tool: past the permissions and, if they say so, a person."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from pydantic import ValidationError

from benthic._core.asking import (
    DECISIONS,
    approval_request,
    ask,
    decision_on,
    rejected_result,
    with_user_words,
)
from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic._core.middleware import ToolHandler, ToolResult
from benthic._core.scope import current_scope, in_scope
from benthic._core.tools import Arguments, Context
from benthic._core.traits import DEFAULT_TRAITS, ToolTraits
from benthic._files.files import Files
from benthic._files.permissions import Access
from benthic._files.preview import preview
from benthic._files.tool_files import ToolFiles
from benthic.text.paths import canonical

from ._results import Reply
from ._toolbox import Settings
from ._tools import ARGUMENTS, FileTools

_SPACE = re.compile(r"\s")


@dataclass
class Calls:
    """Runs calls of the built-in file tools, and of users' tools that declare paths."""

    names: list[str]
    access: Access
    settings: Settings

    async def run(self, name: str, io: IO, context: Context, call: Arguments) -> ToolMessage:
        """Answer a call of a built-in tool."""
        traits, files = DEFAULT_TRAITS[name], self.access.files
        state = context.state if isinstance(context.state, Mapping) else {}
        tool = getattr(FileTools(io, files, self.access, self.settings, state), name)
        try:
            paths = await self.access.paths_of(io, traits, dict(call))
            if (
                await self.access.needs_approval(io, traits, dict(call), paths)
                and not current_scope().approved
            ):
                return await self._ask(name, io, context, call, paths)
            try:
                reply = await tool(_at_path(call, traits, paths))
            except Refusal as refusal:
                if not isinstance(traits.paths, str):
                    raise
                reply = await self._recover(io, tool, traits, call, paths[0], refusal)
        except Refusal as refusal:
            return refusal.result(name, context.tool_call_id)
        return ToolMessage(**vars(reply), name=name, tool_call_id=context.tool_call_id)

    async def _recover(
        self, io: IO, tool: Any, traits: ToolTraits, call: Arguments, path: str, refusal: Refusal
    ) -> Reply:
        """Raise the refusal with the path spelled as the model should, or read the file that was meant."""
        files = self.access.files
        error = str(refusal).replace(f"'{path}'", f"'{files.shown([path])[0]}'")
        other = await _lookalike(io, files, path) if refusal.code == "not_found" else None
        if other is None or await self.access.denies_reading(io, other):
            raise Refusal(error, refusal.code)
        shown = files.shown([other])[0]
        note = f"The name has another kind of space: '{shown}', or in JSON {json.dumps(shown)}."
        # A model can seldom type the other kind of space.
        if traits.effect == "read" and await self.access.read_mode(io, other) == "allow":
            reply: Reply = await tool(_at_path(call, traits, [other]))
            if isinstance(reply.content, str):
                reply.content = f"[{note}]\n{reply.content}"
            return reply
        raise Refusal(f"{error}\n{note}", refusal.code)

    async def _ask(
        self, name: str, io: IO, context: Context, call: Arguments, paths: list[str]
    ) -> ToolMessage:
        """Ask from inside the tool, since no approval middleware has."""
        args = call.model_dump(exclude_defaults=True)
        diff = await preview(io, self.access.files, DEFAULT_TRAITS[name], dict(call), paths)
        decision: Mapping[str, Any] = ask([approval_request(name, args, diff)], DECISIONS, tools=self.names)[
            0
        ]
        if decision["type"] == "reject":
            return rejected_result(name, context.tool_call_id, decision)
        if decision["type"] == "respond":
            result = ToolMessage(decision["message"], name=name, tool_call_id=context.tool_call_id)
            return with_user_words(result, decision)
        if decision["type"] == "edit":
            name, args = decision["edited_action"]["name"], decision["edited_action"]["args"]
        with in_scope(approved=True):
            return await self.run(name, io, context, _parsed(name, args))

    async def run_users_tool(
        self, io: IO, request: ToolCallRequest, handler: ToolHandler, traits: ToolTraits
    ) -> ToolResult:
        """Hold the call to the permissions, and let the tool reach its files through `tool_files`."""
        name, args = request.tool_call["name"], request.tool_call["args"]
        try:
            paths = await self.access.paths_of(io, traits, args)
            approved = decision_on(request) is not None
            if await self.access.needs_approval(io, traits, args, paths) and not approved:
                diff = await preview(io, self.access.files, traits, args, paths)
                decision: Mapping[str, Any] = ask(
                    [approval_request(name, args, diff)], ("approve", "reject")
                )[0]
                if decision["type"] == "reject":
                    return rejected_result(name, request.tool_call["id"], decision)
                approved = True
            with in_scope(ToolFiles(self.access, traits, paths, approved)):
                return await handler(request)
        except Refusal as refusal:
            return refusal.result(name, request.tool_call["id"])


def _at_path(call: Arguments, traits: ToolTraits, paths: list[str]) -> Arguments:
    """The call with its path resolved. A tool that has several paths resolves them itself."""
    if isinstance(traits.paths, str) and (traits.effect != "search" or getattr(call, traits.paths)):
        return call.model_copy(update={traits.paths: paths[0]})
    return call


def _parsed(name: str, args: Mapping[str, Any]) -> Arguments:
    try:
        return ARGUMENTS[name].model_validate(args)
    except ValidationError as error:
        raise Refusal(f"Invalid arguments for {name}: {error}", "invalid_arguments") from None


# Names that differ only in their kind of space, such as those of macOS's screenshots.


async def _lookalike(io: IO, files: Files, path: str) -> str | None:
    """The one existing path that differs only in its kinds of space, as macOS's screenshots do."""
    if not _SPACE.search(path):
        return None
    found = ""
    for name in path.split("/")[1:]:
        if _SPACE.search(name):
            entries = (await files.ls(io, found or "/")).entries or []
            names = [entry["path"].rstrip("/").rpartition("/")[2] for entry in entries]
            alike = [other for other in names if _with_plain_spaces(other) == _with_plain_spaces(name)]
            if name not in alike:
                if len(alike) != 1:
                    return None
                name = alike[0]
        found += "/" + name
    return None if found == path else found


def _with_plain_spaces(name: str) -> str:
    return _SPACE.sub(" ", canonical(name))
