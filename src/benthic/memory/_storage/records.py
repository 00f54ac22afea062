"""The values that learning stores and hands out."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Target = Literal["user", "memory"]
Source = Literal["agent", "review", "consolidation", "person"]
Status = Literal["applied", "undone", "pending", "rejected", "stale"]
SkillStatus = Literal["active", "stale", "archived", "pinned"]

TARGETS: tuple[Target, ...] = ("user", "memory")
SKILLS = "skills/"  # a skill's subject is this and its name
SKILL_FILE = "SKILL.md"
ARCHIVE = "memory-archive"  # the thread under which the index holds the entries that made room for others


class Refused(ValueError):
    """A change that was not made. The message says why."""


@dataclass(frozen=True)
class Entry:
    """A remembered text, when it was said or written, and in which thread.

    A pinned entry is never archived or merged to make room, and a review changes it only with approval.
    """

    text: str
    at: datetime
    thread_id: str | None = None
    pinned: bool = False


# All that one subject holds: a memory's entries by their fingerprint, or a skill's files by their path.
Items = Mapping[str, Entry]


@dataclass(frozen=True)
class Change:
    """One write, made or proposed. `before` and `after` hold only the entries or files that it touches."""

    id: int
    user_id: str
    subject: str
    """`"user"`, `"memory"` or `"skills/NAME"`."""
    before: Items
    after: Items
    source: Source
    status: Status
    at: datetime
    thread_id: str | None = None
    undoes: int | None = None
    archived: tuple[str, ...] = ()
    """The keys of the entries that went to the archive to make room."""
    project: str | None = None
    """The project whose notes or skill it changes. None stands for the user's own."""
    as_of: datetime | None = None
    """When the words behind it were said. For a review's change, that is before `at`."""

    @property
    def summary(self) -> str:
        """The change in one line."""
        if self.undoes is not None:
            return f"undo change {self.undoes}"
        if not self.before and not self.after:
            return "archive an entry that is too long to keep in view"
        if self.subject in TARGETS:
            return _summary_of_entries(self)
        return _summary_of_skill(self)

    @property
    def diff(self) -> str:
        if self.subject in TARGETS:
            old = "\n".join(entry.text for entry in self.before.values())
            new = "\n".join(entry.text for entry in self.after.values())
            return _diff(f"{self.subject.upper()}.md", old, new)
        return "\n".join(
            _diff(f"{self.subject}/{path}", _text_of(self.before, path), _text_of(self.after, path))
            for path in sorted({*self.before, *self.after})
        )


@dataclass(frozen=True)
class Skill:
    """A learned skill. `files` maps the paths in its folder, `SKILL.md` among them, to their text.

    `uses` counts the finished turns in which the agent read it, and `passed` those of them that ended with
    a passing check.
    """

    name: str
    description: str
    status: SkillStatus
    used_at: datetime
    files: Mapping[str, str]
    project: str | None = None
    uses: int = 0
    passed: int = 0


def texts_of(items: Items) -> dict[str, str]:
    return {key: entry.text for key, entry in items.items()}


def removed_by(change: Change) -> dict[str, Entry]:
    """The entries that a change took out on purpose, as against those that it archived or only pinned."""
    return {
        key: entry
        for key, entry in change.before.items()
        if key not in change.archived and key not in change.after
    }


def _summary_of_skill(change: Change) -> str:
    verb = "change"
    if SKILL_FILE in change.after and SKILL_FILE not in change.before:
        verb = "create"
    elif SKILL_FILE in change.before and SKILL_FILE not in change.after:
        verb = "delete"
    summary = f"{verb} skill {change.subject.removeprefix(SKILLS)}"
    if change.project:
        summary += f" of {change.project}"
    return summary


def _summary_of_entries(change: Change) -> str:
    removed = removed_by(change)
    if not change.after:
        verb = "remove from"
    elif removed:
        verb = "change"
    elif change.after.keys() <= change.before.keys():
        verb = "pin in" if any(entry.pinned for entry in change.after.values()) else "unpin in"
    else:
        verb = "add to"
    place = "profile" if change.subject == "user" else "notes"
    if change.project:
        place += f" of {change.project}"
    texts = "; ".join(entry.text for entry in (change.after or removed).values())
    texts = " ".join(texts.split())
    if len(texts) > 80:
        texts = texts[:79] + "…"
    return f"{verb} {place}: {texts}"


def _text_of(items: Items, key: str) -> str:
    return items[key].text if key in items else ""


def _diff(name: str, old: str, new: str) -> str:
    return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm=""))
