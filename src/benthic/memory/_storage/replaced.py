"""Marking old messages and archived entries whose facts memory has since replaced or removed."""

from dataclasses import dataclass
from datetime import datetime

from benthic.memory._storage.records import ARCHIVE, Change, Entry, removed_by
from benthic.memory._storage.tables import Rows
from benthic.memory._storage.wording import overlap, same_topic, topic, words
from benthic.memory.index import IndexedMessage

_MAX_CHANGES = 1000


@dataclass(frozen=True)
class _Replacement:
    old: Entry
    new: Entry | None  # None if the entry was only removed
    project: str | None
    thread_id: str | None
    at: datetime

    def old_fact_in(self, text: str, *, is_source: bool = False) -> bool:
        """Whether a text has most of the old fact's words, or a third if the fact came from its thread."""
        about, said = topic(self.old.text), words(text)
        changed = about - topic(self.new.text) if self.new else about
        if not said & (changed or about):
            return False
        if is_source:
            return 3 * len(about & said) >= len(about)
        return 2 * len(about & said) > len(about)

    def new_fact_in(self, text: str) -> bool:
        """Whether a text tells the new fact."""
        if self.new is None:
            return False
        return bool((words(self.new.text) - words(self.old.text)) & words(text))


class Replacements:
    """What one user's memory no longer says, read from its history."""

    def __init__(self, rows: Rows) -> None:
        self._current: list[tuple[str | None, Entry]] = [(None, e) for e in rows.items("user", None).values()]
        for project in (None, *rows.projects()):
            self._current += [(project, entry) for entry in rows.items("memory", project).values()]
        self._current_texts = {(project, entry.text) for project, entry in self._current}

        self._replacements = []  # latest first
        where = "status = 'applied' AND subject IN ('user', 'memory') AND source != 'consolidation'"
        for change in rows.changes(where, limit=_MAX_CHANGES):
            for old in removed_by(change).values():
                if (change.project, old.text) not in self._current_texts:
                    new, at = _successor(old, change), change.as_of or change.at
                    self._replacements.append(_Replacement(old, new, change.project, change.thread_id, at))

    def note_on_message(self, message: IndexedMessage, shown: str) -> str | None:
        """What to say beside the part of a message that is `shown`, if it tells a fact that was replaced."""
        for replacement in self._replacements:
            if replacement.project not in (None, message.project) or message.at > replacement.at:
                continue
            may_be_correction = message.thread_id == replacement.thread_id and message.at > replacement.old.at
            if may_be_correction and replacement.new_fact_in(shown):
                continue
            if replacement.old_fact_in(shown, is_source=message.thread_id == replacement.old.thread_id):
                return self._note(replacement)
        if message.thread_id == ARCHIVE:
            return self._note_on_archived(message)
        return None

    def note_on_recalled(self, text: str, project: str | None) -> str | None:
        """The same for what an engine recalls, which has no date."""
        for replacement in self._replacements:
            if replacement.project not in (None, project):
                continue
            if replacement.old_fact_in(text) and not replacement.new_fact_in(text):
                return self._note(replacement)
        return None

    def _note_on_archived(self, message: IndexedMessage) -> str | None:
        """Look for a later entry on the topic. No model sees the archive, so none replaces what is there."""
        for project, entry in self._current:
            is_later = project == message.project and entry.at >= message.at and entry.text != message.text
            if is_later and same_topic(entry.text, message.text):
                # Shared words can't tell a new address from a second allergy.
                return f"Perhaps replaced by a later entry, of {entry.at:%Y-%m-%d}: {entry.text}"
        return None

    def _note(self, replacement: _Replacement) -> str:
        for later in reversed(self._replacements):  # the new entry may have been replaced in its turn
            if replacement.new and later.at >= replacement.at and later.old.text == replacement.new.text:
                replacement = later
        if replacement.new is None:
            return f"Removed from memory on {replacement.at:%Y-%m-%d}."
        return f"Replaced on {replacement.at:%Y-%m-%d} by: {replacement.new.text}"


def _successor(old: Entry, change: Change) -> Entry | None:
    """Which of the entries that a change added took the place of `old`."""
    added = [entry for key, entry in change.after.items() if key not in change.before]
    if len(added) == 1 and len(removed_by(change)) == 1:
        return added[0]
    candidates = [entry for entry in added if overlap(entry.text, old.text)]
    return max(candidates, key=lambda entry: overlap(entry.text, old.text), default=None)
