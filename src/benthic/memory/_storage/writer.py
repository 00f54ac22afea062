"""The one way that memory and skills change: with a history, within bounds, and if need be after approval."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from langchain_core.messages import AIMessage

from benthic.memory._storage.database import Database
from benthic.memory._storage.entries import entries_over_limit, fingerprint, join_entries
from benthic.memory._storage.records import (
    ARCHIVE,
    SKILL_FILE,
    SKILLS,
    TARGETS,
    Change,
    Entry,
    Items,
    Refused,
    Source,
    texts_of,
)
from benthic.memory._storage.screen import screen
from benthic.memory._storage.tables import Rows, writing
from benthic.memory.index import SessionIndex
from benthic.text.lines import merge


class Draft(NamedTuple):
    """All that a subject should hold after a write."""

    subject: str
    project: str | None
    items: Items
    undoes: int | None = None


# A plan runs inside the write's transaction, so what it reads is still true when its draft is stored.
Plan = Callable[[Rows], Draft]


@dataclass(frozen=True)
class Writer:
    """Writes for one user on behalf of `source`, who is at work in `project`."""

    database: Database
    index: SessionIndex
    limits: Mapping[str, int]
    user: str
    project: str | None = None
    source: Source = "person"
    thread_id: str | None = None
    needs_approval: bool = False
    guard: Callable[[Rows, Change], Change] | None = None
    """Sees each change before it is stored. It may raise to stop it, or return it with the status pending."""

    def write(self, plan: Plan, call: str | None = None) -> Change | None:
        """Make or queue the change, unless there is nothing to change.

        `call` names a tool call. If that call has written before, its change is returned as it now stands.
        """
        with writing(self.database, self.user) as rows:
            if call:
                earlier = rows.changes("call = ?", call)
                if earlier:
                    return earlier[0]
            change = self._change(rows, plan(rows))
            if not change.before and not change.after and change.undoes is None:
                return None
            if self.guard:
                change = self.guard(rows, change)
            self._check_pins(rows, change)
            if change.status == "applied":
                return self._apply(rows, change)
            if not call:
                for other in rows.changes("status = 'pending' AND subject = ?", change.subject):
                    if (other.summary, other.diff) == (change.summary, change.diff):
                        return other
            return rows.save(change, call)

    def approve(self, number: int) -> Change:
        """Apply a queued change. If it no longer fits what is stored, mark it stale and raise `Refused`."""
        with writing(self.database, self.user) as rows:
            change = _pending(rows, number)
            old = rows.items(change.subject, change.project)
            try:
                new = rebase(old, change.subject, change.before, change.after)
                for entry in _changed_items(new, old).values():
                    screen(entry.text)
            except Refused as refusal:
                reason = str(refusal)
                rows.set_status(number, "stale")
            else:
                change = replace(change, before=_changed_items(old, new), after=_changed_items(new, old))
                return self._apply(rows, change)
        raise Refused(f"Change {number} is stale and was not applied: {reason}")

    def reject(self, number: int) -> Change:
        with writing(self.database, self.user) as rows:
            return rows.save(replace(_pending(rows, number), status="rejected"))

    def rename_project(self, old: str, new: str) -> None:
        """Move all that `old` has to `new`, which keeps what it has too. It is one transaction."""
        with writing(self.database, self.user) as rows:
            known = rows.projects()
            moved_messages = self.index.rename_project(self.user, old, new)
            if old not in known and not moved_messages:
                raise Refused(f"Nothing is kept for {old!r}. The projects are: {', '.join(known) or 'none'}.")
            if old == new:
                return
            _drop_shared_skills(rows, old, new)
            self._move_notes(rows, old, new)
            rows.rename_project(old, new)

    def _move_notes(self, rows: Rows, old: str, new: str) -> None:
        notes, present = rows.items("memory", old), rows.items("memory", new)
        # Of an entry that both have, the pinned one counts.
        moving = {key: entry for key, entry in notes.items() if entry.pinned or key not in present}
        rows.put("memory", old, notes, {})
        rows.put("memory", new, {}, moving)
        if notes and present:
            leaving = entries_over_limit(rows.items("memory", new), self.limits["memory"])
            self._archive(leaving, new)
            rows.put("memory", new, leaving, {})

    def _archive(self, entries: Items, project: str | None) -> None:
        """Put entries that leave memory where search finds them."""
        for key, entry in entries.items():
            message = AIMessage(entry.text, id=archive_id(key, project))
            self.index.add(self.user, ARCHIVE, [message], at=entry.at, project=project)

    def _change(self, rows: Rows, draft: Draft) -> Change:
        old = rows.items(draft.subject, draft.project)
        now = datetime.now(UTC)
        return Change(
            id=0,
            user_id=self.user,
            subject=draft.subject,
            before=_changed_items(old, draft.items),
            after=_changed_items(draft.items, old),
            source=self.source,
            status="pending" if self.needs_approval else "applied",
            at=now,
            thread_id=self.thread_id,
            undoes=draft.undoes,
            project=draft.project,
            as_of=now,
        )

    def _check_pins(self, rows: Rows, change: Change) -> None:
        """Limit a model's pins to half of the room, or there would be none for anything new."""
        pins = _pinned(change.after)
        if self.source == "person" or change.undoes is not None or len(pins) <= len(_pinned(change.before)):
            return
        pinned = _pinned(rows.items(change.subject, change.project))
        if len(join_entries([*pinned, *pins])) > self.limits[change.subject] // 2:
            raise Refused("Not saved: pinned entries may fill only half of the room. Save it without a pin.")

    def _apply(self, rows: Rows, change: Change) -> Change:
        change = replace(change, status="applied", at=datetime.now(UTC))
        if change.subject in TARGETS:
            change = self._make_room(rows, change)
        else:
            name = change.subject.removeprefix(SKILLS)
            rows.touch_skill(name, change.project)
            is_new = SKILL_FILE in change.after and SKILL_FILE not in change.before
            if is_new and change.undoes is None:  # a deleted skill of this name may have left its record
                rows.update_skill(name, change.project, pinned=0, uses=0, passed=0)
        rows.put(change.subject, change.project, change.before, change.after)
        if change.undoes is not None:
            rows.set_status(change.undoes, "undone")
            redone = rows.change(change.undoes).undoes
            if redone is not None:
                rows.set_status(redone, "applied")
        return rows.save(change)

    def _make_room(self, rows: Rows, change: Change) -> Change:
        """The change, also taking out what no longer fits. That is archived in the same transaction."""
        current = rows.items(change.subject, change.project)
        limit = self.limits[change.subject]
        if self.source == "person":  # `benthic memory` doesn't know an application's higher limit
            limit = max(limit, len(join_entries(current.values())))
        kept = {key: entry for key, entry in current.items() if key not in change.before}
        leaving = entries_over_limit({**kept, **change.after}, limit, change.after)

        to_archive = dict(leaving)
        if change.source == "consolidation":  # a merge may lose detail
            to_archive.update(change.before)
        self._archive(to_archive, change.project)

        displaced = {key: entry for key, entry in leaving.items() if key not in change.after}
        return replace(
            change,
            before={**change.before, **displaced},
            after={key: entry for key, entry in change.after.items() if key not in leaving},
            archived=tuple(leaving),
        )


def archive_id(key: str, project: str | None) -> str:
    """The message id of an archived entry. Two projects may archive the same text."""
    return f"{key}-{fingerprint(project)}" if project else key


def draft_undo(change: Change, rows: Rows) -> Draft:
    """The draft that takes back a change, or `Refused` if later ones are in the way."""
    if change.status != "applied":
        raise Refused(f"Change {change.id} can't be undone: it is {change.status}.")
    current = rows.items(change.subject, change.project)
    try:
        items = rebase(current, change.subject, change.after, change.before)
    except Refused as conflict:
        raise Refused(f"Change {change.id} can't be undone: {conflict} Undo later ones first.") from None
    return Draft(change.subject, change.project, items, change.id)


def latest_change(rows: Rows, where: str = "TRUE", *params: object) -> Change:
    """The latest applied change that meets an SQL condition and isn't itself an undo."""
    found = rows.changes(f"status = 'applied' AND undoes IS NULL AND {where}", *params, limit=1)
    if not found:
        raise Refused("There is nothing to undo.")
    return found[0]


def rebase(current: Items, subject: str, before: Items, after: Items) -> dict[str, Entry]:
    """Apply the difference between `before` and `after` to `current`, or raise `Refused` if they conflict."""
    if subject in TARGETS:
        return _rebase_entries(current, before, after)
    return _rebase_files(current, subject, before, after)


def _rebase_entries(current: Items, before: Items, after: Items) -> dict[str, Entry]:
    result = dict(current)
    for key, old in before.items():
        found = result.pop(key, None)
        if found is None or found.text not in (old.text, after.get(key, old).text):
            raise Refused(f"{old.text!r} has changed since.")
    for key, new in after.items():
        result.setdefault(key, new)
    return result


def _rebase_files(current: Items, subject: str, before: Items, after: Items) -> dict[str, Entry]:
    result = dict(current)
    current_texts, old_texts, new_texts = texts_of(current), texts_of(before), texts_of(after)
    for path in {**before, **after}:
        found, old, new = current_texts.get(path), old_texts.get(path), new_texts.get(path)
        if found is not None and found == new:
            continue
        if found == old:
            result.pop(path, None)
            if path in after:
                result[path] = after[path]
            continue
        merged = merge(old, found, new) if found and old and new else None
        if not merged:
            raise Refused(f"{subject}/{path} has changed since.")
        result[path] = replace(after[path], text=merged)
    if result and SKILL_FILE not in result:
        raise Refused(f"{subject} would be left with files but no SKILL.md.")
    return result


def _drop_shared_skills(rows: Rows, old: str, new: str) -> None:
    """Leave each skill's name, and its counts of use, in only one of the two projects."""
    for name in rows.tracked_skills(old):
        old_files, new_files = rows.items(SKILLS + name, old), rows.items(SKILLS + name, new)
        if not new_files:
            rows.untrack_skill(name, new)
            continue
        if old_files and texts_of(old_files) != texts_of(new_files):
            raise Refused(f"Both projects have a skill {name}, and they differ. Delete one first.")
        rows.put(SKILLS + name, old, old_files, {})
        rows.untrack_skill(name, old)


def _pending(rows: Rows, number: int) -> Change:
    change = rows.change(number)
    if change.status != "pending":
        raise Refused(f"Change {number} isn't waiting for approval: it is {change.status}.")
    return change


def _pinned(items: Items) -> list[Entry]:
    return [entry for entry in items.values() if entry.pinned]


def _changed_items(these: Items, those: Items) -> dict[str, Entry]:
    """The items of `these` that `those` lacks, or has with another text or pin."""
    return {
        key: entry
        for key, entry in these.items()
        if key not in those or (those[key].text, those[key].pinned) != (entry.text, entry.pinned)
    }
