"""What a review may not write, whatever its model thinks.

A review can run long after its conversation. So each of its changes is dated by the message that it rests on,
and gives way to whatever was said or done after that.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benthic.memory._storage.jobs import Job, Record
from benthic.memory._storage.records import SKILL_FILE, SKILLS, TARGETS, Change, Entry, Refused, removed_by
from benthic.memory._storage.tables import Rows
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
    """A `Writer.vet` for one review. `records` are all the messages that its model reads."""

    def __init__(self, job: Job, records: Sequence[Record]) -> None:
        self._job = job
        self._records = records
        self._ended = _time(max(record["at"] for record in records)) + timedelta(milliseconds=1)
        self._added: set[str] = set()

    def __call__(self, rows: Rows, change: Change) -> Change:
        self._job.fence(rows.tx)
        if change.undoes is not None:
            raise Refused("A review can't undo changes.")
        said_at = self._said_at(change)
        later = rows.changes(
            "as_of > ? AND status = 'applied' AND source != 'consolidation' AND project IN ('', ?)",
            *(said_at.timestamp(), self._job.project or ""),
        )
        later = [each for each in later if not (each.source == "review" and self._is_ours(each))]
        if change.subject in TARGETS:
            change = self._vet_entries(rows, change, said_at, [c for c in later if c.subject in TARGETS])
        else:
            self._vet_skill(rows, change, [each for each in later if each.subject == change.subject])
        return replace(change, as_of=said_at)

    def _said_at(self, change: Change) -> datetime:
        """When the user said what a change rests on: the message that shares most words with it."""
        texts = [entry.text for entry in (change.after or change.before).values()]
        wanted = words(" ".join(texts))
        asked = [record for record in self._records if record["role"] == "user"]
        shared, at = max(((len(wanted & words(r["text"])), r["at"]) for r in asked), default=(0, 0))
        return _time(at if shared else self._records[0]["at"])

    def _is_ours(self, change: Change) -> bool:
        """Whether a change was made in the stretch of conversation that is under review."""
        return change.thread_id == self._job.thread_id and (change.as_of or change.at) <= self._ended

    def _vet_entries(self, rows: Rows, change: Change, said_at: datetime, later: list[Change]) -> Change:
        new = {key: entry for key, entry in change.after.items() if key not in change.before}
        if any(_JUNK.search(entry.text) for entry in new.values()):
            raise Refused("Not saved: that tells of one conversation. Save only what stays true.")
        if _turned_down(rows, change, new):
            raise Refused("Not saved: the user has turned down this entry before.")
        if len(self._added | new.keys()) > MAX_ENTRIES:
            raise Refused(f"Not saved: a review adds at most {MAX_ENTRIES} entries.")

        written_later = [e for each in later if not self._is_ours(each) for e in each.after.values()]
        removed_later = [entry for each in later for entry in removed_by(each).values()]
        for entry in change.before.values():
            is_ours = entry.thread_id == self._job.thread_id and entry.at <= self._ended
            if entry in written_later or (entry.at > said_at and not is_ours):
                raise Refused(f"Not changed: {entry.text!r} is newer than this conversation, so it stands.")
        for entry in new.values():
            _refuse_if_overtaken(entry, written_later, removed_later)

        # Shared words can't settle whether these clash, so the user decides.
        in_doubt = any(
            related(e.text, other.text) for e in new.values() for other in written_later + removed_later
        )
        if in_doubt or any(entry.pinned for entry in change.before.values()):
            change = replace(change, status="pending")

        after = dict(change.after)
        for key, entry in new.items():
            self._added.add(key)
            after[key] = replace(entry, at=said_at + timedelta(microseconds=len(self._added)))
        return replace(change, after=after)

    def _vet_skill(self, rows: Rows, change: Change, later: list[Change]) -> None:
        for skill in rows.skills(change.project):
            if skill.pinned and SKILLS + skill.name == change.subject:
                raise Refused(f"{change.subject} is pinned, so a review can't change it.")
        added, removed = _lines_changed(change)
        for each in later:
            if SKILL_FILE in each.before and SKILL_FILE not in each.after and not change.before:
                raise Refused(f"Not saved: {change.subject} was deleted after this conversation.")
            added_later, removed_later = _lines_changed(each)
            if not self._is_ours(each) and (removed & added_later or added & removed_later):
                raise Refused(f"Not saved: that takes back an edit to {change.subject} that is newer.")


def _refuse_if_overtaken(entry: Entry, written_later: list[Entry], removed_later: list[Entry]) -> None:
    for other in written_later:
        # An allergy to peanuts isn't overtaken by one to penicillin, so the user decides on what is pinned.
        if same_topic(entry.text, other.text) and not entry.pinned:
            raise Refused(f"Not saved: {other.text!r} is newer than this conversation, so it stands.")
    for other in removed_later:
        if same_topic(entry.text, other.text):
            raise Refused("Not saved: that was taken out of memory after it was said.")


def _turned_down(rows: Rows, change: Change, keys: Collection[str]) -> bool:
    where = "subject = ? AND project = ? AND status IN ('rejected', 'undone') AND undoes IS NULL"
    declined = rows.changes(where, change.subject, change.project or "", limit=200)
    return any(key in each.after and key not in each.before for each in declined for key in keys)


def _lines_changed(change: Change) -> tuple[set[str], set[str]]:
    """The lines that a change to a skill adds, and those that it removes."""
    old, new = (
        {line.strip() for entry in side.values() for line in entry.text.splitlines() if words(line)}
        for side in (change.before, change.after)
    )
    return new - old, old - new


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
