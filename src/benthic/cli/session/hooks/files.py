"""The files that declare hooks, and what identifies a project's hook for trust."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benthic.cli.common import Failure, did_you_mean, home, read_text, short_path, warn
from benthic.cli.session import git

EVENTS = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "SessionStart", "Stop", "PreCompact")
PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json", ".benthic/hooks.json")

_SECONDS, _PROMPT_SECONDS = 600, 30
_KEYS = {"type", "command", "args", "if", "timeout", "statusMessage", "shell"}
_SHAPE = '{"hooks": {"EVENT": [{"matcher": "...", "hooks": [{"type": "command", "command": "..."}]}]}}'
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_NAMES = re.compile(r"[\w|, -]*")  # a matcher that is a list of names, and no regular expression
_COMMON_TOOLS = {name.lower(): name for name in ("Bash", "Read", "Write", "Edit", "WebFetch")}
_RULE = re.compile(r"([\w-]+)(?:\((.*)\))?", re.DOTALL)
_PROJECT_VARIABLE = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(?::-[^}]*)?\}")
_STARTS_SCRIPTS = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|bun|deno|tsx|ts-node|ruby|perl|php|source|\.|exec|env|run|then|else|do"
)
_MAX_SCRIPT_BYTES = 1 << 20


@dataclass(frozen=True)
class Hook:
    """One command, with when it runs.

    Attributes:
        args: If given, `command` is a program that gets these arguments, with no shell.
        condition: A tool's name and a pattern for its command or path, from the key `if`.
        source: The file that declares it, as a person is shown it.
        label: What messages call it.
        folder: Where it runs: the folder that declares it, or for one of the user's, the project.
        needs_trust: Whether it is the project's or the repository's, and not the user's.
    """

    event: str
    matcher: str
    command: str
    args: tuple[str, ...] | None
    condition: tuple[str, str] | None
    seconds: float
    source: str
    label: str
    folder: Path
    needs_trust: bool

    def __str__(self) -> str:
        when = " ".join(filter(None, [self.event, self.matcher]))
        if self.condition:
            when += " if {}({})".format(*self.condition)
        return f"{self.source}: {when}: {self.command} {shlex.join(self.args or ())}".rstrip()

    def matches(self, names: Sequence[str]) -> bool:
        """Whether the matcher takes one of these names. An event that has none ignores the matcher."""
        if not names or self.matcher in ("", "*"):
            return True
        if _NAMES.fullmatch(self.matcher):
            return any(name in names for name in re.split(r"[|, ]+", self.matcher))
        return any(re.search(self.matcher, name) for name in names)

    def argv(self) -> list[str]:
        if self.args is None:
            bash = shutil.which("bash")
            return [bash, "--norc", "-c", self.command] if bash else ["/bin/sh", "-c", self.command]
        return [self._expanded(word) for word in (self.command, *self.args)]

    def digest(self) -> str:
        """Changes when the hook does, or a script of the project that it starts. Digests are stored."""
        declared = [self.event, self.matcher, self.command, self.args, self.condition]
        digest = hashlib.sha256(json.dumps(declared).encode())
        for script in self._scripts():
            with suppress(OSError, ValueError):
                if script.is_file() and script.stat().st_size <= _MAX_SCRIPT_BYTES:
                    digest.update(hashlib.sha256(script.read_bytes()).digest())
        return digest.hexdigest()

    def _expanded(self, word: str) -> str:
        return _PROJECT_VARIABLE.sub(lambda _: str(self.folder), word)

    def _scripts(self) -> Iterator[Path]:
        """The project's paths that stand where a program or an interpreter's script would."""
        words = [self.command, *(self.args or ())]
        if self.args is None:
            words = _shell_words(self.command)
        is_started = True
        for word in words:
            if is_started and (word.startswith("-") or re.match(r"\w+=", word)):
                continue
            path = self.folder / self._expanded(word)
            if is_started and path.is_relative_to(self.folder):
                yield path
            is_started = not word.strip(";&|(\n") or bool(_STARTS_SCRIPTS.fullmatch(word.rpartition("/")[2]))


def _shell_words(command: str) -> list[str]:
    """The words and operators of a command line, as far as its quotes are balanced."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    words = []
    with suppress(ValueError):
        for word in lexer:
            words.append(word)
    return words


def user_file() -> Path:
    return home() / "hooks.json"


def read_hooks(folder: Path, *, trusted: bool) -> list[Hook]:
    """The user's hooks, then the project's. A malformed file is a `Failure`, unless it isn't trusted."""
    users = _File(user_file(), short_path(user_file()), folder, needs_trust=False)
    hooks = users.read()
    if users.disables_all:
        return []
    return [*hooks, *project_hooks(folder, strict=trusted)]


def project_hooks(folder: Path, *, strict: bool) -> list[Hook]:
    """The hooks of each folder from the repository's top down to the project, trusted or not.

    A malformed file is a `Failure` if `strict`, or else a warning.
    """
    hooks = []
    for level in [*git.folders_from_top(folder)[:-1], folder]:
        way_up = Path(os.path.relpath(level.resolve(), folder.resolve()))
        files = [_File(level / name, (way_up / name).as_posix(), level) for name in PROJECT_FILES]
        hooks += _hooks_of_folder(files, strict=strict)
    return hooks


def _hooks_of_folder(files: Sequence["_File"], *, strict: bool) -> list[Hook]:
    hooks = []
    for file in files:
        try:
            hooks += file.read()
        except Failure as error:
            if strict:
                raise
            warn(str(error))
    return [] if any(file.disables_all for file in files) else hooks


@dataclass
class _File:
    """Reads one file. A `place` is the way to a value, as in `hooks.Stop[0].hooks[1]`."""

    path: Path
    source: str
    folder: Path
    needs_trust: bool = True
    disables_all: bool = False

    def read(self) -> list[Hook]:
        top = self._checked(self._load(), dict, "the file")
        self.disables_all = self._checked(top.get("disableAllHooks", False), bool, "disableAllHooks")
        holds_only_hooks = self.path.name == "hooks.json" and not self.disables_all
        if top.keys() & EVENTS or (holds_only_hooks and top and "hooks" not in top):
            raise self._error("the file", f"must have this shape: {_SHAPE}")
        rules = top.get("permissions")
        if isinstance(rules, dict) and (rules.get("deny") or rules.get("ask")):
            warn(
                f"{self.path}: its deny and ask permissions have no effect here. A PreToolUse hook can block."
            )
        hooks: list[Hook] = []
        for event, groups in self._checked(top.get("hooks", {}), dict, "hooks").items():
            if event in EVENTS:
                for index, group in enumerate(self._checked(groups, list, f"hooks.{event}")):
                    hooks += self._group(event, group, f"hooks.{event}[{index}]")
            elif groups:
                warn(f"{self.path}: the hooks for {event!r} won't run. The events are {', '.join(EVENTS)}.")
        return hooks

    def _load(self) -> Any:
        text = read_text(self.path) or ""
        try:
            return json.loads(text if text.strip() else "{}", object_pairs_hook=self._without_repeats)
        except json.JSONDecodeError as error:
            raise self._error(
                f"line {error.lineno}, column {error.colno}", f"isn't valid JSON: {error.msg}"
            ) from None
        except (RecursionError, ValueError) as error:
            raise self._error("the file", f"isn't valid JSON: {error}") from None

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON keeps only the last of two equal keys, which would drop hooks unseen."""
        found = {}
        for key, value in pairs:
            if key in found and key in {"hooks", "matcher", "command", *EVENTS}:
                raise self._error(repr(key), "is in one object twice. Join the two")
            found[key] = value
        return found

    def _group(self, event: str, group: Any, place: str) -> Iterator[Hook]:
        self._checked(group, dict, place)
        entries = self._checked(group.get("hooks"), list, f"{place}.hooks")
        self._warn_of_keys(group, {"matcher", "hooks", "description"}, place)
        matcher = self._text(group, "matcher", place)
        if matcher != "*":
            try:
                re.compile(matcher)
            except (re.error, OverflowError, RecursionError) as error:
                raise self._error(f"{place}.matcher", f"isn't a regular expression: {error}") from None
        for name in re.split(r"[|, ]+", matcher):
            meant = _COMMON_TOOLS.get(name.lower(), name)
            if meant != name and event.endswith("ToolUse"):
                warn(f"{self.path}: {place}.matcher: no tool is called {name!r}. Did you mean {meant!r}?")
        for index, entry in enumerate(entries):
            hook = self._hook(event, matcher, entry, f"{place}.hooks[{index}]")
            if hook is not None:
                yield hook

    def _hook(self, event: str, matcher: str, entry: Any, place: str) -> Hook | None:
        self._checked(entry, dict, place)
        for key, supported in (("type", "command"), ("shell", "bash")):
            if entry.get(key, supported) != supported:
                warn(f"{self.path}: {place} won't run: its {key} is {entry[key]!r}, and not {supported!r}.")
                return None
        self._warn_of_keys(entry, {*_KEYS, "description"}, place)
        command = self._text(entry, "command", place)
        if not command:
            raise self._error(place, 'needs a "command"')
        args = None
        if "args" in entry:
            words = self._checked(entry["args"], list, f"{place}.args")
            args = tuple(self._checked(word, str, f"each of {place}.args") for word in words)
        seconds = entry.get("timeout", _PROMPT_SECONDS if event == "UserPromptSubmit" else _SECONDS)
        if type(seconds) not in (int, float) or not 0 < seconds < 1e9:
            raise self._error(f"{place}.timeout", f"must be a number of seconds above 0, not {seconds!r:.40}")
        label = self._text(entry, "statusMessage", place) or " ".join([*command.split(), *(args or ())])
        if len(label) > 60:
            label = f"{label[:25]}…{label[-34:]}"
        condition = self._condition(event, entry, place)
        return Hook(
            event,
            matcher,
            command,
            args,
            condition,
            seconds,
            self.source,
            label,
            self.folder,
            self.needs_trust,
        )

    def _condition(self, event: str, entry: dict[str, Any], place: str) -> tuple[str, str] | None:
        text = self._text(entry, "if", place)
        if not text:
            return None
        rule = _RULE.fullmatch(text)
        if rule is None or not event.endswith("ToolUse"):
            raise self._error(f"{place}.if", "must look like Bash(git *), on PreToolUse or PostToolUse")
        return rule[1], rule[2] or "*"

    def _text(self, entry: dict[str, Any], key: str, place: str) -> str:
        if entry.get(key) is None:
            return ""
        return str(self._checked(entry[key], str, f"{place}.{key}")).strip()

    def _checked(self, value: Any, kind: type, place: str) -> Any:
        if not isinstance(value, kind):
            raise self._error(place, f"must be {_KINDS[kind]}")
        return value

    def _warn_of_keys(self, entry: dict[str, Any], known: set[str], place: str) -> None:
        for key in sorted(entry.keys() - known):
            warn(f"{self.path}: {place}: the key {key!r} is ignored. {did_you_mean(key, known)}".rstrip())

    def _error(self, place: str, problem: str) -> Failure:
        return Failure(f"{self.path}: {place} {problem}.", 2)
