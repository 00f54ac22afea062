"""What a rewind or a redo did, and its report for people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from benthic.journal._snapshots import GIT
from benthic.journal._undo import FORCEABLE, STEPPED_BACK

_MOST_LINES = 40  # of one kind


@dataclass(frozen=True)
class RewindResult:
    """What a rewind did. `str()` of it is a report for people.

    Attributes:
        message: The user's message that began the earliest turn undone.
        restored: The files put back or removed.
        conflicts: The files that are not as they were before, with the cause of each in `reasons`.
        commands: The shell commands of those turns. Unless the journal records commands, nothing that
            they did is undone.
        tools: The other tools called whose effects, if they had any, are not undone.
        uncovered: If the journal records commands, the paths that it saw them change but can't undo, and
            the commands that it couldn't follow, each with the reason. None if it recorded no command.
        finished: False if a file couldn't be put back, so that the conversation keeps its turns.
        removed: Those of `restored` that didn't exist before, and so were removed.
    """

    message: AnyMessage
    restored: list[str]
    conflicts: list[str]
    reasons: Mapping[str, str]
    commands: list[str]
    tools: list[str]
    uncovered: Mapping[str, str] | None = field(default=None, kw_only=True)
    finished: bool = field(default=True, kw_only=True)
    removed: list[str] = field(default_factory=list, kw_only=True)

    def __str__(self) -> str:
        start = "Rewound to before" if self.finished else "Not yet rewound to before"
        lines = [f"{start}: {_short(self.message.text)}", *_files(self.restored, self.removed, self.reasons)]
        if not self.finished:
            lines.append("The turn is kept. Clear the cause and rewind again, or use force to go on anyway.")
        elif self.reasons:
            lines.append("To put those back too, rewind again now, with force.")
        if self.uncovered is not None:
            lines.append("Not undone: what commands did to ignored files, to .git, or outside the folder.")
            lines += _some([f"  {_short(name, 200)}: {why}" for name, why in self.uncovered.items()])
            if GIT in self.uncovered.values():
                lines.append("What they staged or committed stays so: see `git status` and `git log`.")
        elif self.commands:
            lines += ["Shell commands are not undone:", *(f"  {command}" for command in self.commands)]
        if self.tools:
            lines.append(f"Not undone: the effects of {', '.join(self.tools)}.")
        return _printable(lines)


@dataclass(frozen=True)
class RedoResult:
    """What a redo did. `str()` of it is a report for people.

    Attributes:
        message: The user's message that began the earliest turn brought back.
        restored: The files that are again as they were before the rewind.
        conflicts: The files left alone, with the cause of each in `reasons`.
        removed: Those of `restored` that were removed again.
    """

    message: AnyMessage
    restored: list[str]
    conflicts: list[str]
    reasons: Mapping[str, str]
    removed: list[str] = field(default_factory=list, kw_only=True)

    def __str__(self) -> str:
        lines = [
            f"Brought back: {_short(self.message.text)}",
            *_files(self.restored, self.removed, self.reasons),
        ]
        if self.reasons:
            lines.append("To bring those back too, redo again now, with force.")
        return _printable(lines)


def _files(restored: Sequence[str], removed: Sequence[str], reasons: Mapping[str, str]) -> list[str]:
    left = []
    for path, reason in sorted(reasons.items()):
        if reason == STEPPED_BACK:
            left.append(f"Partly restored {path}: {reason}")
        elif reason in FORCEABLE:
            left.append(f"Left alone {path}: {reason}")
        else:
            left.append(f"Couldn't restore {path}: {reason}")
    gone = set(removed)
    done = [f"{'Removed' if path in gone else 'Restored'} {path}" for path in restored]
    return [*_some(done), *_some(left)]


def _some(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[:_MOST_LINES], f"  and {len(lines) - _MOST_LINES:,} more"]


def _short(text: str, most: int = 70) -> str:
    said = " ".join(text.split())
    return said if len(said) <= most else said[: most - 1] + "…"


def _printable(lines: list[str]) -> str:
    """A name's bytes that aren't UTF-8 are spelt out, since they couldn't be printed."""
    return "\n".join(lines).encode(errors="backslashreplace").decode()
