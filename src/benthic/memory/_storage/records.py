"""The values that learning stores and hands out."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Target = Literal["user", "memory"]
Source = Literal["agent", "review", "consolidation", "person"]
Status = Literal["applied", "undone", "pending", "rejected", "stale"]

TARGETS: tuple[Target, ...] = ("user", "memory")
SKILLS = "skills/"  # a skill's subject is this and its name


class Refused(ValueError):
    """A change that was not made. The message says why."""


@dataclass(frozen=True)
class Entry:
    """A remembered text, when it was written, and in which thread."""

    text: str
    at: datetime
    thread_id: str | None = None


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

    @property
    def summary(self) -> str:
        """The change in one line."""
        if self.undoes is not None:
            return f"undo change {self.undoes}"
        if not self.before and not self.after:
            return "archive an entry that is too long to keep in view"
        if self.subject not in TARGETS:
            was, now = "SKILL.md" in self.before, "SKILL.md" in self.after
            verb = "change" if was == now else "create" if now else "delete"
            return f"{verb} skill {self.subject.removeprefix(SKILLS)}"
        removed = [entry for key, entry in self.before.items() if key not in self.archived]
        verb = "remove from" if not self.after else "change" if removed else "add to"
        texts = " ".join("; ".join(entry.text for entry in self.after.values() or removed).split())
        place = "profile" if self.subject == "user" else "notes"
        return f"{verb} {place}: {texts[:79] + '…' if len(texts) > 80 else texts}"

    @property
    def diff(self) -> str:
        if self.subject in TARGETS:
            old, new = ("\n".join(e.text for e in side.values()) for side in (self.before, self.after))
            return _diff(f"{self.subject.upper()}.md", old, new)
        return "\n".join(
            _diff(f"{self.subject}/{path}", text_of(self.before, path), text_of(self.after, path))
            for path in sorted({*self.before, *self.after})
        )


@dataclass(frozen=True)
class Skill:
    """A learned skill. `files` maps the paths in its folder, `SKILL.md` among them, to their text."""

    name: str
    description: str
    status: Literal["active", "stale", "archived", "pinned"]
    used_at: datetime
    files: Mapping[str, str]


def text_of(items: Items, key: str) -> str:
    return items[key].text if key in items else ""


def _diff(name: str, old: str, new: str) -> str:
    return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm=""))
