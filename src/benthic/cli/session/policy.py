"""Which tool calls run without a question, which ask, and which plan mode refuses."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benthic._core.traits import CHANGES, READS, ToolTraits, paths_in, traits_of
from benthic._files.paths import ProjectPaths
from benthic.cli.common import home
from benthic.cli.session.allowed_commands import AllowedCommands, why_not_read_only
from benthic.cli.settings import Mode
from benthic.middleware._apply_patch import PATCH_TRAITS
from benthic.text.paths import PathError

USER_FILES = "/.benthic-user/"

# A change to one of these could run a program or loosen approvals, so it is never just an edit.
_GUARDED = {"benthic.toml", ".mcp.json", ".git", ".benthic", ".claude", USER_FILES.strip("/")}
# Learning's tools that write, each with its one action that doesn't.
_LEARNING_READS = {"memory": "history", "skill_manage": "view"}
_PLAN_REFUSAL = "Plan mode is on, and {why}. Nothing ran. Read what you need, then reply with your plan."


@dataclass
class Policy:
    """The mode, with the tools and commands that the user has allowed."""

    folder: Path
    mode: Mode = "ask"
    tools: set[str] = field(default_factory=set)
    commands: AllowedCommands = field(default_factory=AllowedCommands)
    paths: ProjectPaths | None = None
    readable: list[Path] = field(default_factory=list)
    """Folders outside the project that may be read unasked."""
    added_tools: Mapping[str, Any] = field(default_factory=dict)
    """The tools beside the built-in ones, by name. Each asks, unless its traits say what it does."""

    def traits(self, name: str) -> ToolTraits:
        if name == "apply_patch" and name not in self.added_tools:
            return PATCH_TRAITS
        return traits_of(name, self.added_tools.get(name))

    def allows(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether a call may run unasked."""
        effect = self.traits(name).effect
        if self.mode == "everything":
            return True
        if effect in READS:
            outside = self._outside_paths(name, args)
            return all(any(map(path.is_relative_to, self.readable)) for path in outside)
        if self.mode == "plan":
            return effect == "execute" and self.refusal(name, args) is None
        if effect in CHANGES:
            wanted = self.mode == "accept-edits" or self._is_allowed_tool(name, args)
            return wanted and not self._changes_guarded_file(name, args)
        if name in self.tools:
            return True
        return effect == "execute" and self.commands.allows(args.get("command"), self._folders)

    def refusal(self, name: str, args: Mapping[str, Any]) -> str | None:
        """Why the mode forbids a call, in words for the model. None if it may run, or ask."""
        if self.mode != "plan":
            return None
        effect, why = self.traits(name).effect, None
        if effect in CHANGES:
            why = f"`{name}` changes files"
        elif effect == "execute":
            why = why_not_read_only(args.get("command"), self._folders)
        elif name in self.added_tools and effect not in READS:
            why = f"`{name}` is not known to only read"
        elif name in _LEARNING_READS and args.get("action") != _LEARNING_READS[name]:
            why = f"this call of `{name}` would change what is remembered"
        return why and _PLAN_REFUSAL.format(why=why)

    def outside_path(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """Where a file tool's call leads, with links followed, if its path is outside the project."""
        return next(self._outside_paths(name, args), None)

    def rule_for(self, name: str, args: Mapping[str, Any]) -> str | None:
        """What "always" would allow: the tool, a folder, or commands. None if nothing sensible."""
        effect = self.traits(name).effect
        if effect in READS:
            folder = self._folder_read(name, args)
            return None if folder is None else f"reading {folder}"
        if effect == "execute":
            return self.commands.offer(args.get("command"), self._folders)
        if effect in CHANGES and self._changes_guarded_file(name, args):
            return None
        return name

    def always(self, name: str, args: Mapping[str, Any]) -> None:
        """Allow from now on what `rule_for` names for this call."""
        effect = self.traits(name).effect
        if effect in READS:
            folder = self._folder_read(name, args)
            if folder is not None:
                self.readable.append(folder)
        elif effect == "execute":
            self.commands.allow(args.get("command"), self._folders)
        elif self.rule_for(name, args) is not None:
            self.tools.add(name)

    @property
    def _paths(self) -> ProjectPaths:
        return self.paths or ProjectPaths(self.folder.resolve().as_posix())

    @property
    def _folders(self) -> list[Path]:
        """What commands may read unasked, starting with the folder that they run in."""
        return [self.folder.resolve(), *self.readable]

    def _is_allowed_tool(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether the user has allowed this tool, or every tool that the call amounts to."""
        amounts_to = self.traits(name).amounts_to
        if name in self.tools or amounts_to is None:
            return name in self.tools
        others = {other for other, _ in amounts_to(args)}
        return bool(others) and others <= self.tools

    def _outside_paths(self, name: str, args: Mapping[str, Any]) -> Iterator[Path]:
        traits = self.traits(name)
        if traits.effect not in READS | CHANGES:
            return
        for agent_path in paths_in(traits, args):
            try:
                real = self._paths.real(agent_path or ".")
            except PathError:  # the tool will refuse it
                continue
            if not self._paths.is_inside(real):
                yield Path(os.path.realpath(real))

    def _folder_read(self, name: str, args: Mapping[str, Any]) -> Path | None:
        """The outside folder that a read is in. Never the home folder or one above it, which hold keys."""
        place = self.outside_path(name, args)
        if place is None:
            return None
        folder = place if os.path.isdir(place) else place.parent
        return None if Path.home().resolve().is_relative_to(folder) else folder

    def _changes_guarded_file(self, name: str, args: Mapping[str, Any]) -> bool:
        traits = self.traits(name)
        return any(self._is_guarded(path, traits.effect == "delete") for path in paths_in(traits, args))

    def _is_guarded(self, agent_path: str, deletes: bool) -> bool:
        """Whether a change to this path needs approval even where edits don't."""
        try:
            real = self._paths.real(agent_path)
        except PathError:
            return True
        if not self._paths.is_inside(real):
            return True
        target = Path(os.path.realpath(real))
        names = re.split(r"[/\\]", real.removeprefix(self._paths.root))
        names += Path(os.path.relpath(target, self.folder.resolve())).parts
        if any(map(_is_guarded_name, names)):
            return True
        for place in _guarded_places(self.folder):
            if target.is_relative_to(place) or _is_same_file(target, place):
                return True
            if deletes and place.is_relative_to(target):
                return True
        return deletes and _holds_guarded_name(target)


def _is_guarded_name(name: str) -> bool:
    return name.strip().lower() in _GUARDED


def _holds_guarded_name(folder: Path) -> bool:
    return any(any(map(_is_guarded_name, folders + files)) for _, folders, files in os.walk(folder))


def _guarded_places(project: Path) -> set[Path]:
    """Where the guarded files and folders really are, and what the links near their tops lead to."""
    tops = [home(), *(project / name for name in _GUARDED)]
    places = [*tops, home() / "config.toml", home() / "mcp.json", project / ".git/config"]
    for top in tops:
        for entry in _entries(top):
            places += [Path(each) for each in (entry, *_entries(entry)) if each.is_symlink()]
    return {Path(os.path.realpath(place)) for place in places}


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _is_same_file(one: Path, other: Path) -> bool:
    """True of two hard links to one file."""
    try:
        return one.samefile(other)
    except OSError:
        return False
