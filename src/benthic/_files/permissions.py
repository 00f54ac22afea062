"""Holds a tool call to the rules for what it may read and write."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_args

from benthic._backend_core.rules import (
    FilesystemOperation,
    FilesystemPermission,
    Mode,
    Pattern,
    Rules,
    rule_spelling,
)
from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic._core.scope import current_scope
from benthic._core.traits import CHANGES, READS, Args, Effect, ToolTraits, holds, paths_in
from benthic._files.files import Files
from benthic.backends.protocol import FileInfo, GrepMatch
from benthic.text.paths import PathError, within

Found = TypeVar("Found", FileInfo, GrepMatch)

_OFFLOADED = re.compile(r"/(large_tool_results|conversation_history)/((?:session_)?[0-9a-f]{8,}(?:\.md)?)\Z")


def strictest(modes: Iterable[Mode]) -> Mode:
    return max(modes, key=get_args(Mode).index, default="allow")


def _is_offloaded(files: Files, path: str) -> bool:
    """Whether this is text that was moved out of a prompt, under a name that can only be known from there.

    A rule such as "deny /**" isn't meant to take from the model what it has been shown.
    """
    found = _OFFLOADED.search(path)
    return found is not None and files.artifacts_root + found[0][1:] == path


@dataclass
class Judge:
    """Decides by the strictest answer for any name that a file goes by."""

    io: IO
    files: Files
    patterns: list[Pattern]
    links: list[tuple[str, str]]  # where a rule's folder really is, and the rule's name for it

    async def names(self, path: str) -> set[str]:
        names = {rule_spelling(name) for name in (path, *await self.files.aliases(self.io, path))}
        return names | {
            rule_spelling(f"{anchor}/{name.removeprefix(real)}")
            for name in names
            for real, anchor in self.links
            if within(name, real)
        }

    def mode(self, names: Iterable[str]) -> Mode:
        return strictest(next((p.mode for p in self.patterns if p.matches(name)), "allow") for name in names)

    def inside(self, names: set[str]) -> list[Pattern]:
        """The patterns that could deny, or ask about, something in a folder."""
        linked = {anchor for real, anchor in self.links if any(within(real, name) for name in names)}
        found = []
        for name in sorted(names | linked):
            for pattern in self.patterns:
                if pattern.mode != "allow" and pattern.reaches_into(name):
                    found.append(pattern)
                if pattern.covers(name):
                    break
        return found

    def allows_inside(self, names: set[str]) -> bool:
        """Whether a rule could allow something in a folder."""
        return any(p.mode == "allow" and p.reaches_into(name) for p in self.patterns for name in names)

    async def modes(self, paths: Iterable[str], *, follow: bool) -> dict[str, Mode]:
        """The mode of each path of a listing. Unless `follow`, only folders are checked for being links."""
        folders: dict[str, set[str]] = {}
        modes = {}
        for path in dict.fromkeys(paths):
            folder, name = posixpath.split(rule_spelling(path))
            if follow:
                names = await self.names(path)
            else:
                if folder not in folders:
                    folders[folder] = await self.names(folder)
                names = {posixpath.join(each, name) for each in folders[folder]}
                names |= {anchor for real, anchor in self.links if real in names}
            modes[path] = self.mode(names)
        return modes


class Access:
    """An agent's files under its permissions. Every path here is one that `Files.resolve` gave."""

    def __init__(self, files: Files, permissions: Sequence[FilesystemPermission]) -> None:
        self.files = files
        self.rules = Rules(permissions)
        self.may_ask = any(rule.mode == "interrupt" for rule in permissions)

    async def paths_of(self, io: IO, traits: ToolTraits, args: Args) -> list[str]:
        """The resolved paths that a call names. Raises Refusal for one that is malformed."""
        given = paths_in(traits, args)
        if traits.effect == "search" and not any(given):
            return ["/"]
        return [await self.resolve(io, path) for path in given]

    async def resolve(self, io: IO, given: str) -> str:
        try:
            return await self.files.resolve(io, given)
        except PathError as error:
            raise Refusal(error, "invalid_arguments") from None

    async def needs_approval(self, io: IO, traits: ToolTraits, args: Args, paths: Sequence[str]) -> bool:
        """Whether a rule asks about a call on these paths. Raises Refusal if one denies it."""
        operations: list[FilesystemOperation] = []
        if traits.effect in CHANGES:
            operations.append("write")
        if traits.effect in READS or holds(traits.also_reads, args):
            operations.append("read")
        modes = [
            await self._mode(io, traits.effect, operation, path)
            for operation in filter(self.rules.restrict, operations)
            for path in paths
        ]
        return strictest(modes) == "interrupt"

    async def _judge(self, io: IO, operation: FilesystemOperation, path: str) -> Judge:
        """The rules for a call on `path`, with the links that their own paths go through as they are now."""
        patterns = [pattern for pattern in self.rules.patterns if operation in pattern.operations]
        if operation == "read" and _is_offloaded(self.files, path):
            patterns = [pattern for pattern in patterns if pattern.anchor != "/"]
        anchors = {pattern.anchor for pattern in patterns if pattern.anchor != "/"}
        links = [
            (real, anchor)
            for anchor in anchors
            for real in map(rule_spelling, await self.files.aliases(io, anchor))
            if real != anchor
        ]
        return Judge(io, self.files, patterns, links)

    async def _mode(self, io: IO, effect: Effect, operation: FilesystemOperation, path: str) -> Mode:
        judge = await self._judge(io, operation, path)
        names = await judge.names(path)
        mode = judge.mode(names)
        denied = f"permission denied for {operation} on {path}"
        if effect == "search":
            # A search that could show anything goes ahead, and `visible` leaves out the rest.
            if mode == "interrupt" or any(pattern.mode == "interrupt" for pattern in judge.inside(names)):
                return "interrupt"
            if judge.allows_inside(names):
                return "allow"
        elif effect == "delete":
            inside = judge.inside(names)
            if inside and not await self._may_hold_files(io, path):
                inside = []
            mode = strictest([mode, *(pattern.mode for pattern in inside)])
            matching = [pattern for pattern in judge.patterns if any(map(pattern.matches, names))]
            rules = dict.fromkeys(p.written for p in (*matching, *inside) if p.mode == "deny")
            denied += f" (matches deny rule(s): {', '.join(rules)})"
        if mode == "deny":
            raise Refusal(denied, "denied")
        return mode

    async def _may_hold_files(self, io: IO, path: str) -> bool:
        """False only for a file. In state and in stores, the key `/a` can stand beside the key `/a/b`."""
        if await self.files.version(io, path) is None:
            return True
        beside = await self.files.ls(io, posixpath.dirname(path))
        folders = [entry["path"].rstrip("/") for entry in beside.entries or () if entry.get("is_dir")]
        return bool(beside.error) or path in folders

    async def visible(
        self, io: IO, folder: str | None, found: Sequence[Found], *, follow: bool = False
    ) -> list[Found]:
        """The results of a search in `folder` that the model may see. Pass `follow` if they show content."""
        if not self.rules.restrict("read"):
            return list(found)
        judge = await self._judge(io, "read", folder or "/")
        modes = await judge.modes((each["path"] for each in found), follow=follow)
        shown = ("allow", "interrupt") if current_scope().approved else ("allow",)
        return [each for each in found if modes[each["path"]] in shown]

    async def read_mode(self, io: IO, path: str) -> Mode:
        if not self.rules.restrict("read"):
            return "allow"
        judge = await self._judge(io, "read", path)
        return judge.mode(await judge.names(path))

    async def denies_reading(self, io: IO, path: str) -> bool:
        return await self.read_mode(io, path) == "deny"
