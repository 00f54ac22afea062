"""Holding a tool call to the permissions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from benthic._core.asking import APPROVED
from benthic._core.io import IO
from benthic._core.tools import Arguments
from benthic._files.files import Files
from benthic.backends.protocol import FileInfo, GrepMatch
from benthic.text.paths import PathError

from ._arguments import Delete, Edit, Glob, Grep, Ls, OnFile, Read
from ._permissions import FilesystemOperation, Mode, Rules, strictest
from ._results import Refusal

Found = TypeVar("Found", FileInfo, GrepMatch)


async def resolved(io: IO, workspace: Files, call: Arguments) -> Arguments:
    """The call with the workspace's name for its path, which is what the rules and the tools take."""
    field = "file_path" if isinstance(call, OnFile) else "path"
    given = getattr(call, field, None)
    if given is None or (not given and isinstance(call, Glob | Grep)):
        return call
    try:
        return call.model_copy(update={field: await workspace.resolve(io, given)})
    except PathError as error:
        raise Refusal(error) from None


@dataclass
class Access:
    workspace: Files
    rules: Rules

    async def needs_approval(self, io: IO, call: Arguments) -> bool:
        """Whether a rule asks about this call. Raises Refusal if one denies it."""
        modes: list[Mode] = []
        for operation in _operations(call):
            if self.rules.restrict(operation):
                modes.append(await self._mode(io, call, operation))
        return strictest(modes) == "interrupt"

    async def _mode(self, io: IO, call: Arguments, operation: FilesystemOperation) -> Mode:
        path = target(call)
        judge = await self.rules.judge(io, self.workspace, operation, path)
        names = await judge.names(path)
        mode = judge.mode(names)
        denied = f"permission denied for {operation} on {path}"
        if not isinstance(call, OnFile):
            # A search that could show anything goes ahead, and `visible` leaves out the rest.
            asks = mode == "interrupt" or any(pattern.mode == "interrupt" for pattern in judge.inside(names))
            if mode == "deny" and not asks and not judge.allows_inside(names):
                raise Refusal(denied)
            return "interrupt" if asks else "allow"
        if isinstance(call, Delete):
            is_file = await self.workspace.version(io, path) is not None
            inside = [] if is_file else judge.inside(names)
            mode = strictest([mode, *(pattern.mode for pattern in inside)])
            matching = [pattern for pattern in judge.patterns if any(map(pattern.matches, names))]
            rules = dict.fromkeys(p.written for p in (*matching, *inside) if p.mode == "deny")
            denied += f" (matches deny rule(s): {', '.join(rules)})"
        if mode == "deny":
            raise Refusal(denied)
        return mode

    async def visible(self, io: IO, call: Ls | Glob | Grep, found: Sequence[Found]) -> list[Found]:
        """The entries or matches that the model may see."""
        if not self.rules.restrict("read"):
            return list(found)
        judge = await self.rules.judge(io, self.workspace, "read", target(call))
        modes = await judge.modes((each["path"] for each in found), follow=isinstance(call, Grep))
        shown = ("allow", "interrupt") if APPROVED.get() else ("allow",)
        return [each for each in found if modes[each["path"]] in shown]

    async def denies_reading(self, io: IO, path: str) -> bool:
        if not self.rules.restrict("read"):
            return False
        judge = await self.rules.judge(io, self.workspace, "read", path)
        return judge.mode(await judge.names(path)) == "deny"


def target(call: Arguments) -> str:
    return call.file_path if isinstance(call, OnFile) else getattr(call, "path", None) or "/"


def _operations(call: Arguments) -> tuple[FilesystemOperation, ...]:
    if isinstance(call, Ls | Read | Glob | Grep):
        return ("read",)
    if isinstance(call, Edit) and not call.append:
        return ("write", "read")  # whether old_string was found tells what the file holds
    return ("write",) if isinstance(call, OnFile) else ()
