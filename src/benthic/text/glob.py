"""Globs and the rules of `.gitignore`, matched one name at a time so that a walk can skip folders.

In a glob, `*`, `?` and `[a-z]` stay within a name, `**` crosses folders and `{a,b}` gives alternatives. A
pattern with no `/` matches a file's name at any depth. No pattern takes more than polynomial time.
"""

import fnmatch
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from benthic.text import lines
from benthic.text.encodings import decode
from benthic.text.paths import canonical

MAX_ALTERNATIVES = 1000
_MAX_LENGTH = 8192
_ANY_DEPTH = "/"  # like `**`, but enters hidden folders too; no name can be this

State = frozenset[tuple[str, ...]]
"""What remains of each alternative inside some folder. Empty when nothing there can match."""

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec, PathSpec

_MAX_WILDCARDS = 5  # matching backtracks at each one, so more would let a repository stall a search


class InvalidGlobPatternError(ValueError):
    """A glob pattern that is refused."""


class Glob:
    """A compiled pattern. Unless `hidden`, a wildcard doesn't match a name's leading dot."""

    def __init__(self, pattern: str, *, hidden: bool = False, limit: int = MAX_ALTERNATIVES) -> None:
        self._hidden = hidden
        self.start: State = _closure({_names(one) for one in expand(pattern, limit)})
        self._matcher = cache(self._compile)
        self._files = cache(lambda state: self._compile(*(rest[0] for rest in state if len(rest) == 1)))
        self._folders: dict[str, State] = {"": self.start}

    def enter(self, state: State, name: str) -> State:
        """The state inside the subfolder `name`."""
        name, inside = canonical(name), set()
        for rest in state:
            if rest[0] == _ANY_DEPTH or (rest[0] == "**" and (self._hidden or name[:1] != ".")):
                inside.add(rest)
            elif rest[0] != "**" and len(rest) > 1 and self._matcher(rest[0])(name):
                inside.add(rest[1:])
        return _closure(inside)

    def files(self, state: State) -> Callable[[str], object]:
        """A test for the canonical names of files in a folder."""
        return self._files(state)

    def matches(self, relative: str) -> bool:
        """Whether a file's path, relative to where the search starts, matches."""
        folder, _, name = relative.rpartition("/")
        if folder not in self._folders:
            state = self.start
            for step in folder.split("/"):
                state = self.enter(state, step)
            self._folders[folder] = state
        return bool(self.files(self._folders[folder])(canonical(name)))

    def remainders(self, folder: str) -> list[str]:
        """Patterns that match inside the relative `folder` what this one matches there."""
        state = self.start
        for name in folder.strip("/").split("/"):
            state = self.enter(state, name)
        whole = [
            rest for rest in state if not any(o[0] in ("**", _ANY_DEPTH) and o[1:] == rest for o in state)
        ]
        return sorted(
            rest[1] if rest[0] == _ANY_DEPTH else "/" * (len(rest) == 1) + "/".join(rest) for rest in whole
        )

    def _compile(self, *names: str) -> Callable[[str], object]:
        options = []
        for name in names:
            guard = "" if self._hidden or name.startswith(".") else r"(?!\.)"
            options.append(guard + fnmatch.translate(name.replace("[^", "[!")))
            if "[" in name:  # a name such as `[id].tsx` also stands for itself
                options.append(guard + fnmatch.translate(name.replace("[", "[[]")))
        return re.compile("|".join(options) or "(?!)").match


def expand(pattern: str, limit: int = MAX_ALTERNATIVES) -> list[str]:
    """The pattern's alternatives, without braces."""
    if len(pattern) > _MAX_LENGTH or "\0" in pattern:
        raise InvalidGlobPatternError(f"Invalid glob pattern: it holds a NUL or is over {_MAX_LENGTH} long.")
    found = [pattern]
    if "{" in pattern:
        import bracex

        try:
            found = bracex.expand(pattern, keep_escapes=True, limit=limit)
        except (bracex.ExpansionLimitException, RecursionError, OverflowError, ValueError):
            raise InvalidGlobPatternError(
                f"Invalid glob pattern {pattern[:200]!r}: its alternatives exceed the limit of {limit}."
            ) from None
    if any(".." in re.split(r"[/\\]", one) for one in found):
        raise InvalidGlobPatternError(f"Path traversal not allowed in glob pattern {pattern!r}")
    return found


def _names(pattern: str) -> tuple[str, ...]:
    pattern = re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], canonical(pattern))
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    if names[-1:] == ["**"]:
        names.append("*")
    elif names and "/" not in pattern:
        names.insert(0, _ANY_DEPTH)
    return tuple(names)


def _closure(state: set[tuple[str, ...]]) -> State:
    """Add what remains when each leading `**` matches no folder at all."""
    for rest in list(state):
        while rest and rest[0] in ("**", _ANY_DEPTH) and rest[1:] not in state:
            rest = rest[1:]
            state.add(rest)
    return frozenset(state - {()})


@dataclass(frozen=True)
class _Rules:
    """One `.gitignore`. For a folder the last rule that matches decides, as `!*/` after `*` needs."""

    for_files: "GitIgnoreSpec"
    for_folders: "PathSpec[Any]"


@dataclass(frozen=True)
class Ignore:
    """The rules in force in one folder: each `.gitignore` with its own folder, the innermost first."""

    _files: tuple[tuple[str, _Rules], ...] = ()

    def __bool__(self) -> bool:
        return bool(self._files)

    def extended(self, folder: str, gitignore: bytes | None) -> "Ignore":
        """These rules and those of the `.gitignore` in `folder`, which ends with a slash."""
        if not gitignore:
            return self
        return Ignore(((folder, _parse(gitignore)), *self._files))

    def skips(self, folder: str, name: str) -> bool:
        """Whether to skip `name` in `folder`. A subfolder's name ends with a slash."""
        for base, rules in self._files:
            spec = rules.for_folders if name.endswith("/") else rules.for_files
            ignored = spec.check_file(folder[len(base) :] + name).include
            if ignored is not None:
                return ignored
        return False


@lru_cache(maxsize=256)
def _parse(gitignore: bytes) -> _Rules:
    from pathspec import GitIgnoreSpec, PathSpec

    patterns: list[Any] = []
    for rule in lines.split(lines.unify(decode(gitignore).text)):
        if len(re.findall(r"\*+", rule)) > _MAX_WILDCARDS:
            continue
        if rule.endswith("/**"):  # pathspec would match the folder too, and hide what a later rule takes back
            rule += "/*"
        with suppress(ValueError, re.error):  # git passes over a bad rule too
            patterns += GitIgnoreSpec.from_lines([rule], backend="simple").patterns
    return _Rules(GitIgnoreSpec(patterns, backend="simple"), PathSpec(patterns, backend="simple"))
