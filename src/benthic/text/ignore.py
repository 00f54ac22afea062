"""The rules of `.gitignore` files, in the form that a walk needs: one test for each entry of a folder."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from benthic.text import lines
from benthic.text.encodings import decode

_Test = Callable[[str], object]
_TOKEN = re.compile(r"\\.|\[[!^]?\]?[^\]]*\]|\*+|.")


@dataclass(frozen=True)
class _Run:
    """Neighbouring rules that all ignore, or all take back. Most need only the name, which is quicker."""

    ignores: bool
    name: _Test
    path: _Test | None


@dataclass(frozen=True)
class Ignore:
    """The rules in force in one folder, the deciding ones first."""

    _rules: tuple[tuple[int, _Run], ...] = ()

    def __bool__(self) -> bool:
        return bool(self._rules)

    def extended(self, folder: str, gitignore: bytes | None) -> "Ignore":
        """These rules and those of the `.gitignore` in `folder`, which ends with a slash."""
        if not gitignore:
            return self
        return Ignore((*((len(folder), run) for run in _parse(gitignore)), *self._rules))

    def skips(self, folder: str, name: str) -> bool:
        """Whether to skip `name` in `folder`. A subfolder's name ends with a slash."""
        for start, run in self._rules:
            if run.name(name) or (run.path and run.path(folder[start:] + name)):
                return run.ignores
        return False


@lru_cache(maxsize=256)
def _parse(gitignore: bytes) -> list[_Run]:
    rules = []
    for line in lines.split(lines.unify(decode(gitignore).text)):
        line = re.sub(r"(?<![\\ ]) +$", "", line)
        rule = line.removeprefix("!")
        # Many `**` in one rule would let a repository stall the search.
        if rule.strip("/") and not line.startswith("#") and rule.count("**") <= 4:
            with suppress(re.error):  # git passes over a bad rule too
                rules.append((rule == line, "/" in rule[:-1], re.compile(_translate(rule)).pattern))
    runs = []
    for ignores, group in groupby(reversed(rules), key=lambda rule: rule[0]):
        found = list(group)
        names, paths = ("|".join(rule[2] for rule in found if rule[1] == kind) for kind in (False, True))
        by_path = re.compile(paths).fullmatch if paths else None
        runs.append(_Run(ignores, re.compile(names or "(?!)").fullmatch, by_path))
    return runs


def _translate(rule: str) -> str:
    *folders, last = rule.strip("/").split("/")
    start = "".join("(?:[^/]+/)*" if name == "**" else _name(name) + "/" for name in folders)
    end = ".*[^/]" if last == "**" and folders else _name(last)
    return start + end + ("/" if rule.endswith("/") else "/?")


def _name(name: str) -> str:
    pieces = [""]
    for token in _TOKEN.findall(name):
        if token[0] == "*":
            pieces.append("")
        elif token[0] == "[" and len(token) > 2:
            members = re.sub(r"([\[&~|])", r"\\\1", token[1:-1])
            pieces[-1] += f"[^{members[1:]}/]" if members[0] in "!^" else f"[{members}]"
        else:
            pieces[-1] += "[^/]" if token == "?" else re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    # A piece between two stars takes its first place for good, which keeps matching linear.
    middle = "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:-1])
    return f"{pieces[0] or '(?=[^/])'}{middle}[^/]*{pieces[-1]}"
