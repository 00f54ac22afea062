"""What a search leaves out unless asked: `.git`, and whatever `.gitignore` files name."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from benthic.text import lines
from benthic.text.encodings import decode

_Test = Callable[[str], object]


@dataclass(frozen=True)
class _Run:
    """Neighbouring rules that all ignore, or all take back. Most rules need only the name, which is quicker."""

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
    from pathspec import lookup_pattern

    pattern = lookup_pattern("gitignore")
    rules = []
    for line in lines.split(lines.unify(decode(gitignore).text)):
        with suppress(ValueError, re.error):  # git passes over a bad rule too
            rule = pattern(line)
            # Many wildcards in one rule would let a repository stall the search.
            if rule.include is not None and line.count("*") <= 6:
                anchored = "/" in line.rstrip().rstrip("/")
                rules.append((rule.include, anchored, _exact(rule.regex.pattern, anchored)))  # type: ignore[attr-defined]
    runs = []
    for ignores, group in groupby(reversed(rules), key=lambda rule: rule[0]):
        found = list(group)
        names, paths = ("|".join(rule[2] for rule in found if rule[1] == kind) for kind in (False, True))
        runs.append(_Run(ignores, re.compile(names or "(?!)").match, re.compile(paths).match if paths else None))
    return runs


def _exact(expression: str, anchored: bool) -> str:
    """Make pathspec's expression match an entry itself and not what lies under it, as a walk needs."""
    expression = re.sub(r"\(\?P<\w+>", "(?:", expression)
    expression = expression.replace("(?:/|$)", "/?$") if expression.endswith("(?:/|$)") else expression
    if expression.endswith("/"):
        expression += "$"
    return f"(?:{expression if anchored else expression.replace('^(?:.+/)?', '', 1)})"
