"""What a review may not write, whatever its model thinks.

A review can run long after its conversation. So each of its changes is dated by the message that it rests on,
and gives way to whatever was said or done after that.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from benthic.memory._storage.jobs import Job, Record
from benthic.memory._storage.records import (
    SKILL_FILE,
    SKILLS,
    TARGETS,
    Change,
    Entry,
    Items,
    Refused,
    removed_by,
)
from benthic.memory._storage.tables import Rows, utc_time
from benthic.memory._storage.wording import related, same_topic, words

MAX_ENTRIES = 8  # new entries in one review

_JUNK = re.compile(
    r"(?i)^\W*(?:none|n/a|null|ok|done)?\W*$|\bnothing (?:\w+ )?(?:to save|to remember|worth)\b"
    r"|^no (?:\w+ ){0,2}(?:preferences?|information|facts?|updates?) (?:\w+ )?(?:found|stated|given|to save)"
    r"|\b(?:this|the current) (?:conversation|session|chat)\b"
    r"|^(?:the )?user (?:greeted|thanked|said (?:hi|hello|thanks)|asked (?:about|what|how|why|whether))\b"
    r"|^the (?:assistant|agent) (?:replied|answered|said|explained|helped)\b"
    r"|无需保存|本次(?:对话|会话)"
)


class Guard:
    """A `Writer.guard` for one review. `records` are all the messages that its model reads."""

    def __init__(self, job: Job, records: Sequence[Record]) -> None:
        self._job = job
        self._records = records
        self._ended = utc_time(max(record["at"] for record in records)) + timedelta(milliseconds=1)
        self._added: set[str] = set()

    def __call__(self, rows: Rows, change: Change) -> Change:
        self._job.check_lease(rows.tx)
        if change.undoes is not None:
            raise Refused("A review can't undo changes.")
        said_at = self._said_at(change)
        later = self._changes_since(rows, said_at)
        if change.subject in TARGETS:
            later = [other for other in later if other.subject in TARGETS]
            change = self._check_entries(rows, change, said_at, later)
        else:
            self._check_skill(rows, change, [other for other in later if other.subject == change.subject])
        return replace(change, as_of=said_at)

    def _changes_since(self, rows: Rows, at: datetime) -> list[Change]:
        """The changes that rest on later words than `at`, apart from merges and this review's own."""
        where = "as_of > ? AND status = 'applied' AND source != 'consolidation' AND project IN ('', ?)"
        changes = rows.changes(where, at.timestamp(), self._job.project or "")
        return [change for change in changes if not (change.source == "review" and self._is_ours(change))]

    def _said_at(self, change: Change) -> datetime:
        """When the user said what a change rests on: the message that shares most words with it."""
        texts = [entry.text for entry in (change.after or change.before).values()]
        wanted = words(" ".join(texts))
        matches = []
        for record in self._records:
            if record["role"] == "user":
                matches.append((len(wanted & words(record["text"])), record["at"]))
        shared, at = max(matches, default=(0, 0))
        return utc_time(at if shared else self._records[0]["at"])

    def _is_ours(self, change: Change) -> bool:
        """Whether a change was made in the stretch of conversation that is under review."""
        return change.thread_id == self._job.thread_id and (change.as_of or change.at) <= self._ended

    def _check_entries(self, rows: Rows, change: Change, said_at: datetime, later: list[Change]) -> Change:
        new = {key: entry for key, entry in change.after.items() if key not in change.before}
        if any(_JUNK.search(entry.text) for entry in new.values()):
            raise Refused("Not saved: that tells of one conversation. Save only what stays true.")
        if _was_declined(rows, change, new):
            raise Refused("Not saved: the user has turned down this entry before.")
        if len(self._added | new.keys()) > MAX_ENTRIES:
            raise Refused(f"Not saved: a review adds at most {MAX_ENTRIES} entries.")

        written_later: list[Entry] = []
        removed_later: list[Entry] = []
        for other in later:
            removed_later += removed_by(other).values()
            if not self._is_ours(other):
                written_later += other.after.values()
        for entry in change.before.values():
            is_ours = entry.thread_id == self._job.thread_id and entry.at <= self._ended
            if entry in written_later or (entry.at > said_at and not is_ours):
                raise Refused(f"Not changed: {entry.text!r} is newer than this conversation, so it stands.")
        for entry in new.values():
            _refuse_if_overtaken(entry, written_later, removed_later)

        # Shared words can't settle whether these clash, so the user decides.
        newer = written_later + removed_later
        in_doubt = any(related(entry.text, other.text) for entry in new.values() for other in newer)
        if in_doubt or any(entry.pinned for entry in change.before.values()):
            change = replace(change, status="pending")

        after = dict(change.after)
        for key, entry in new.items():
            self._added.add(key)
            after[key] = replace(entry, at=said_at + timedelta(microseconds=len(self._added)))
        return replace(change, after=after)

    def _check_skill(self, rows: Rows, change: Change, later: list[Change]) -> None:
        for skill in rows.skills(change.project):
            if skill.pinned and SKILLS + skill.name == change.subject:
                raise Refused(f"{change.subject} is pinned, so a review can't change it.")
        added, removed = _lines_changed(change)
        for other in later:
            if SKILL_FILE in other.before and SKILL_FILE not in other.after and not change.before:
                raise Refused(f"Not saved: {change.subject} was deleted after this conversation.")
            added_later, removed_later = _lines_changed(other)
            if not self._is_ours(other) and (removed & added_later or added & removed_later):
                raise Refused(f"Not saved: that takes back an edit to {change.subject} that is newer.")


def _refuse_if_overtaken(entry: Entry, written_later: list[Entry], removed_later: list[Entry]) -> None:
    for other in written_later:
        # An allergy to peanuts isn't overtaken by one to penicillin, so the user decides on what is pinned.
        if same_topic(entry.text, other.text) and not entry.pinned:
            raise Refused(f"Not saved: {other.text!r} is newer than this conversation, so it stands.")
    for other in removed_later:
        if same_topic(entry.text, other.text):
            raise Refused("Not saved: that was taken out of memory after it was said.")


def _was_declined(rows: Rows, change: Change, keys: Collection[str]) -> bool:
    """Whether the user has rejected or undone the addition of one of these entries."""
    where = "subject = ? AND project = ? AND status IN ('rejected', 'undone') AND undoes IS NULL"
    declined = rows.changes(where, change.subject, change.project or "", limit=200)
    return any(key in other.after and key not in other.before for other in declined for key in keys)


def _lines_changed(change: Change) -> tuple[set[str], set[str]]:
    """The lines that a change to a skill adds, and those that it removes."""
    old, new = _lines(change.before), _lines(change.after)
    return new - old, old - new


def _lines(files: Items) -> set[str]:
    return {line.strip() for file in files.values() for line in file.text.splitlines() if words(line)}
