"""Whether work was checked: what a shell command means for that, and how a turn stands.

This reads a command's words as a colleague would. It decides nothing about what may run.
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal, TypedDict

from langchain_core.messages import AnyMessage

from benthic._core import keys
from benthic._core.messages import is_user_turn
from benthic.text.shell import parse


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CODE_SUFFIXES = _names(
    "py pyi pyx ipynb js jsx mjs cjs ts tsx mts cts vue svelte go rs c h cc cpp cxx hpp cu java kt kts scala "
    "groovy cs fs swift m mm rb php pl pm lua r R jl dart ex exs erl hs ml clj zig nim sh bash zsh ps1"
)
# Programs whose purpose is to test, build or lint.
_CHECKERS = _names(
    "pytest py.test unittest doctest py_compile compileall tox nox mypy pyright ruff flake8 pylint "
    "pre-commit make gmake just ninja cmake ctest meson bazel tsc eslint biome jest vitest mocha playwright "
    "rspec rake rubocop phpunit phpstan mvn mvnw gradle gradlew sbt gcc g++ cc c++ clang clang++ rustc javac "
    "kotlinc swiftc xcodebuild ghc shellcheck bats golangci-lint nbconvert papermill"
)
# Programs that check with one of `_VERBS`, and otherwise manage packages.
_TOOLCHAINS = _names("npm pnpm yarn bun deno cargo go dotnet swift mix zig dart flutter stack cabal composer")
_VERBS = _names("test t tests run build check lint vet clippy typecheck compile analyze nextest start")
_INTERPRETERS = _names("python pypy py node tsx ts-node ruby php perl lua Rscript julia java sh bash zsh")
_NO_CHECK = _names("--version --help --collect-only install clean format fmt pip venv")
_READERS = _names("ls cat head tail wc grep rg pwd cd echo which diff stat file tree true")
_WRAPPER = re.compile(
    r"(\w+=\S*|env|time|sudo|exec|timeout( -\S+)* \S+|(npx|bunx|uvx)( -\S+)*|jupyter|coverage run"
    r"|(uv|poetry|pipenv|pdm|hatch|pixi|conda) run( --with \S+| -\S+)*|(bundle|pnpm|npm) exec|xargs|-m) "
)
_FAILURE = re.compile(
    r"\b[1-9]\d* (failed|failing|failures?|errors?)\b|^(FAIL|ERROR\b|Traceback |\w*Error\b|npm ERR!)"
    r"|\berror( TS\d+|\[\w+\])?:|: not found|command not found|No module named|\*\*\* |no tests ran",
    re.MULTILINE,
)

# The marker's time is the backend's own. The pause lets a coarse file clock move past it.
MARK_TIME = "mktemp && sleep 0.01"
_SKIPPED = "'.?*' node_modules __pycache__ venv site-packages target build dist"


def list_changed_code(marker: str) -> str:
    """A command that prints the code files written since `marker` was made, and removes the marker."""
    skipped = " -o ".join(f"-name {name}" for name in _SKIPPED.split())
    code = " -o ".join(f"-name '*.{suffix}'" for suffix in sorted(_CODE_SUFFIXES))
    marker = shlex.quote(marker)
    find = rf"find . \( {skipped} \) -prune -o -type f \( {code} \) -newer {marker} -print"
    return f"{find} 2>/dev/null | head -n 20; rm -f {marker}"


def is_code(path: str) -> bool:
    return PurePosixPath(path).suffix[1:] in _CODE_SUFFIXES


@dataclass(frozen=True)
class _Part:
    """One simple command of a command line."""

    words: list[str]
    then: str  # the operator after it
    redirects_output: bool

    @property
    def program(self) -> str:
        return re.sub(r"[\d.]+$", "", PurePosixPath(self.words[0]).name)  # python3.12 is python

    @property
    def only_reads(self) -> bool:
        if self.redirects_output or re.search(r"[$<>]\(|`", " ".join(self.words)):
            return False
        if self.program == "git":
            return self.words[1:2] in (["status"], ["diff"], ["log"], ["show"])
        return self.program in _READERS

    def is_checker(self, checks: Sequence[str]) -> bool:
        if any(f"{' '.join(self.words)} ".startswith(f"{check} ") for check in checks):
            return True
        if _NO_CHECK.intersection(self.words[1:3]):
            return False
        if self.program in _TOOLCHAINS:
            return any(word.partition(":")[0] in _VERBS | _CHECKERS for word in self.words[1:3])
        if self.program in _INTERPRETERS and "-m" in self.words[:-1]:
            return self.words[self.words.index("-m") + 1] in _CHECKERS
        return self.program in _CHECKERS

    @property
    def runs_code(self) -> bool:
        if _NO_CHECK.intersection(self.words[1:3]) or self.words[1:] == ["-V"]:
            return False
        if self.program == "perl" and any(re.match(r"-\w*i", word) for word in self.words):
            return False
        is_own = "/" in self.words[0] and not self.words[0].startswith(("/bin/", "/usr/"))
        return self.program in _INTERPRETERS or (is_own and self.program != "pip")


class ShellCommand:
    """A command line. `checks` are further command prefixes that count as checks."""

    def __init__(self, text: str, checks: Sequence[str] = ()) -> None:
        self._parts = _split(text)
        self._checks = checks

    @property
    def only_reads(self) -> bool:
        return bool(self._parts) and all(part.only_reads for part in self._parts)

    @property
    def is_check(self) -> bool:
        return self._last_check() is not None

    @property
    def removed(self) -> list[str]:
        """The code files that it deletes or moves by name, which leaves no newer file behind."""
        removing = [part for part in self._parts if {"rm", "mv"}.intersection(part.words[:2])]
        return [word for part in removing for word in part.words[1:] if is_code(word)]

    def passed(self, exit_code: int, output: str, *, changed_code: bool) -> bool | None:
        """How its check went. None if it holds no check, or may have changed the code after it."""
        place = self._last_check()
        if place is None:
            return None
        check, later = self._parts[place], self._parts[place + 1 :]
        if changed_code:
            if not all(part.only_reads for part in later):
                return None
            # A script that rewrites code is an edit, and doesn't vouch for itself.
            if not check.is_checker(self._checks) and all(part.only_reads for part in self._parts[:place]):
                return None
        if check.then == "&":
            return None
        if any(part.then != "&&" for part in self._parts[place:-1]):
            # As in `pytest | tail`, the status is another program's.
            return exit_code == 0 and _FAILURE.search(output) is None
        return exit_code == 0

    def _last_check(self) -> int | None:
        for place, part in reversed(list(enumerate(self._parts))):
            if part.is_checker(self._checks) or part.runs_code:
                return place
        return None


def _split(text: str) -> list[_Part]:
    parts = []
    for command in parse(text).commands:
        parts += _unwrapped(_Part(command.argv, command.then, bool(command.outputs)))
    return parts


def _unwrapped(part: _Part) -> list[_Part]:
    """The command itself, without what only starts it, such as `timeout 60`, `uv run` or `sh -c`."""
    words = part.words
    while wrapper := _WRAPPER.match(" ".join(word.replace(" ", "_") for word in words)):
        words = words[wrapper[0].count(" ") :]
    if len(words) > 2 and words[0] in ("sh", "bash", "zsh") and words[1] in ("-c", "-lc"):
        inner = _split(words[2])
        if inner:
            redirects = inner[-1].redirects_output or part.redirects_output
            inner[-1] = _Part(inner[-1].words, part.then, redirects)
        return inner
    return [replace(part, words=words)]


class WorkStep(TypedDict, total=False):
    """What one tool call did. Its check came after its changes."""

    changed: list[str]
    removed: list[str]
    passed: bool


def verification_of(messages: Sequence[AnyMessage]) -> Literal["passed", "unverified"] | None:
    """How the last turn in `messages` stands, if it ran with `VerificationMiddleware`.

    "passed" means that its last check passed, and no code changed after it. "unverified" means that it
    changed code, and didn't end that way. None means that it changed no code and ended on no passing check.
    """
    files, passed = replay(work_steps(last_turn(messages)))
    if passed:
        return "passed"
    return "unverified" if files else None


def last_turn(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return list(takewhile(lambda message: not is_user_turn(message), reversed(messages)))[::-1]


def work_steps(turn: Iterable[AnyMessage]) -> list[WorkStep]:
    return [step for message in turn for step in message.response_metadata.get(keys.WORK, ())]


def replay(steps: Iterable[WorkStep]) -> tuple[list[str], bool | None]:
    """The code files that changed, and how the last check since then went."""
    files: list[str] = []
    passed = None
    for step in steps:
        # Removing a file that this turn wrote is tidying up, as after a script for one test.
        written = {PurePosixPath(path).name for path in (*files, *step.get("changed", ()))}
        removed = [path for path in step.get("removed", ()) if PurePosixPath(path).name not in written]
        if changed := [*step.get("changed", ()), *removed]:
            files += changed
            passed = None
        passed = step.get("passed", passed)
    return list(dict.fromkeys(files)), passed
