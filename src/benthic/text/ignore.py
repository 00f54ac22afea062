"""The rules of `.gitignore` files, as a walk needs them: one test for each entry of a folder."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from benthic.text import lines
from benthic.text.encodings import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec, PathSpec

_MAX_WILDCARDS = 5  # matching backtracks at each one, so more would let a repository stall a search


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
