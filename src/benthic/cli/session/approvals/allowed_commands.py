"""Which command lines run without a question: each part must only read, or be one that the user allowed."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benthic.cli.session.approvals.read_only import Reading
from benthic.text.shell import SimpleCommand, Word, parse

_MAX_LENGTH = 10_000
_MAX_FOLDERS = 16
# These run the project's own checks, so allowing one is trusting the project, whatever the arguments.
_CHECKS = re.compile(
    r"((uv|poetry) run )?(\S*/)?(pytest|mypy|tsc|python[\d.]* -m (pytest|unittest|mypy)"
    r"|cargo (build|check|test)|go (build|test|vet)|dotnet (build|test)|(bun|npm|pnpm|yarn) test)"
)
# After one of these, the shell may be in another folder or give another meaning to a program's name.
_CHANGES_SHELL = re.compile(
    r"\.|alias|builtin|cd|command|declare|enable|eval|exec|export|getopts|hash|let|mapfile|popd|printf|pushd"
    r"|read|readarray|set|shopt|source|time|trap|typeset|unset|wait"
)
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")


@dataclass(frozen=True)
class _Part:
    """A simple command, with those earlier in its line that decide where and how it runs."""

    command: SimpleCommand
    after: tuple[SimpleCommand, ...]


@dataclass
class AllowedCommands:
    """The user's `prefixes`, and the commands that they have allowed word for word."""

    prefixes: list[str] = field(default_factory=list)
    _exact: list[_Part] = field(default_factory=list)

    def allows(self, line: object, folders: Sequence[Path]) -> bool:
        """Whether a line that starts in the first of `folders`, and may read them all, can run unasked."""
        parts = _acting_parts(line, folders)
        return parts is not None and all(map(self._is_allowed, parts))

    def offer(self, line: object, folders: Sequence[Path]) -> str | None:
        """What `allow` would add, in words. None if it would add nothing."""
        rules = [_described(part) for part in self._new_parts(line, folders)]
        return ", ".join(dict.fromkeys(rules)) or None

    def allow(self, line: object, folders: Sequence[Path]) -> None:
        """Allow the line's parts from now on: a check with any arguments, and anything else as it stands."""
        for part in self._new_parts(line, folders):
            prefix = _check_prefix(part.command)
            if prefix is None:
                self._exact.append(part)
            elif prefix not in self.prefixes:
                self.prefixes.append(prefix)

    def listed(self) -> list[str]:
        return [*(f"{prefix} …" for prefix in self.prefixes), *map(_described, self._exact)]

    def _new_parts(self, line: object, folders: Sequence[Path]) -> list[_Part]:
        return [part for part in _acting_parts(line, folders) or () if not self._is_allowed(part)]

    def _is_allowed(self, part: _Part) -> bool:
        if part in self._exact:
            return True
        command = part.command
        if command.inputs or command.outputs:
            return False
        prefixes = filter(None, map(prefix_words, self.prefixes))
        return any(command.words[: len(prefix)] == prefix for prefix in prefixes)


def prefix_words(prefix: str) -> list[Word] | None:
    """The words of a prefix. None unless it is one simple command, with no redirection."""
    commands = _plain_commands(prefix)
    if commands is None or len(commands) > 1 or commands[0].inputs or commands[0].outputs:
        return None
    return commands[0].words


def why_not_read_only(line: object, folders: Sequence[Path]) -> str | None:
    """Why a line can't be said to only read inside the folders, or None if it can."""
    parts = _acting_parts(line, folders)
    if parts is None:
        return (
            "this command can't be checked. Use plain words, pipes and lists, with no variable, "
            "substitution, loop or here-document"
        )
    if parts:
        return f"`{parts[0].command.source}` is not known to only read inside the project"
    return None


def _plain_commands(line: object) -> list[SimpleCommand] | None:
    if not isinstance(line, str) or len(line) > _MAX_LENGTH:
        return None
    if os.name == "nt" and re.search(r"[&|<>^%\n]", line):  # cmd.exe knows no single quotes
        return None
    parsed = parse(line)
    return parsed.commands if parsed.is_plain else None


def _acting_parts(line: object, folders: Sequence[Path]) -> list[_Part] | None:
    """The parts that may do more than read inside the folders. None if the line isn't fully understood."""
    commands = _plain_commands(line)
    if commands is None:
        return None
    parts: list[_Part] = []
    after: tuple[SimpleCommand, ...] = ()
    # Each folder that the shell may be in, since a `cd` can fail or be skipped. Empty once that is unknown.
    possible_cwds = {folders[0]}
    for command in commands:
        readings = [Reading(cwd, folders) for cwd in possible_cwds]
        if command.argv[0] == "cd" and not command.inputs and not command.outputs:
            entered = {reading.folder_entered(command.words[1:]) for reading in readings}
            if entered and None not in entered and len(possible_cwds) < _MAX_FOLDERS:
                if entered != {folders[0]} or after:
                    after += (command,)
                possible_cwds |= set(filter(None, entered))
                continue
        if readings and all(reading.only_reads(command) for reading in readings):
            continue
        parts.append(_Part(command, after))
        if _changes_shell(command):
            after, possible_cwds = (*after, command), set()
    return parts


def _changes_shell(command: SimpleCommand) -> bool:
    program = next((word for word in command.argv if not _ASSIGNMENT.match(word)), None)
    return program is None or _CHANGES_SHELL.fullmatch(program) is not None


def _check_prefix(command: SimpleCommand) -> str | None:
    """The words that name a check, such as `uv run pytest`, if the command is one."""
    if command.inputs or command.outputs:
        return None
    for length in range(1, 6):
        prefix = shlex.join(command.argv[:length])
        if _CHECKS.fullmatch(prefix) and prefix_words(prefix) == command.words[:length]:
            return prefix
    return None


def _described(part: _Part) -> str:
    prefix = _check_prefix(part.command)
    if prefix is not None:
        return f"{prefix} …"
    return part.command.source
