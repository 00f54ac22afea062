"""The one way that memory and skills change: with a history, within bounds, and if need be after approval."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from langchain_core.messages import AIMessage

from benthic.memory._storage.database import Database
from benthic.memory._storage.entries import joined, overflow
from benthic.memory._storage.records import SKILLS, TARGETS, Change, Entry, Items, Refused, Source
from benthic.memory._storage.screen import screen
from benthic.memory._storage.tables import Rows, writing
from benthic.memory.index import SessionIndex
from benthic.text.merge import merge

ARCHIVE = "memory-archive"  # the thread under which the index holds the entries that left


class Draft(NamedTuple):
    """All that a subject should hold."""

    subject: str
    items: Items
    undoes: int | None = None


Plan = Callable[[Rows], Draft]


@dataclass(frozen=True)
class Writer:
    """Writes for one user on behalf of `source`."""

    database: Database
    index: SessionIndex
    limits: Mapping[str, int]
    user: str
    source: Source = "person"
    thread_id: str | None = None
    hold: bool = False
    """Queue each change for approval."""
    check: Callable[[Rows, Change], None] | None = None
    """Runs in the write's transaction, and may raise to stop it."""

    def write(self, plan: Plan, call: str | None = None) -> Change | None:
        """Make or queue the change, unless there is nothing to change. `call` names it for a rerun."""
        with writing(self.database, self.user) as rows:
            if call and (earlier := rows.changes("call = ?", call)):
                return earlier[0]
            subject, new, undoes = plan(rows)
            old = rows.items(subject)
            before, after = _lacking(old, new), _lacking(new, old)
            if not before and not after and undoes is None:
                return None
            now = datetime.now(UTC)
            change = Change(
                0, self.user, subject, before, after, self.source, "pending", now, self.thread_id, undoes
            )
            if self.check:
                self.check(rows, change)
            if not self.hold:
                return self._apply(rows, change)
            waiting = [] if call else rows.changes("status = 'pending' AND subject = ?", subject)
            return next((other for other in waiting if other.diff == change.diff), None) or rows.save(
                change, call
            )

    def approve(self, number: int) -> Change:
        """Apply a queued change, if it still fits what is stored."""
        with writing(self.database, self.user) as rows:
            change = _pending(rows, number)
            old = rows.items(change.subject)
            try:
                new = rebased(old, change.subject, change.before, change.after)
                for entry in _lacking(new, old).values():
                    screen(entry.text)
            except Refused as refusal:
                reason = str(refusal)
                rows.mark(number, "stale")
            else:
                return self._apply(rows, replace(change, before=_lacking(old, new), after=_lacking(new, old)))
        raise Refused(f"Change {number} is stale and was not applied: {reason}")

    def reject(self, number: int) -> Change:
        with writing(self.database, self.user) as rows:
            return rows.save(replace(_pending(rows, number), status="rejected"))

    def _apply(self, rows: Rows, change: Change) -> Change:
        change = replace(change, status="applied", at=datetime.now(UTC))
        if change.subject in TARGETS:
            change = self._bounded(rows, change)
        else:
            rows.use_skill(change.subject.removeprefix(SKILLS))
        rows.put(change.subject, change.before, change.after)
        if change.undoes is not None:
            rows.mark(change.undoes, "undone")
            if (redone := rows.change(change.undoes).undoes) is not None:
                rows.mark(redone, "applied")
        return rows.save(change)

    def _bounded(self, rows: Rows, change: Change) -> Change:
        """The change, taking out what no longer fits. That is archived in the same transaction."""
        current, limit = rows.items(change.subject), self.limits[change.subject]
        if self.source == "person":  # whose command may not know that the application allows more
            limit = max(limit, len(joined(current.values())))
        kept = {key: entry for key, entry in current.items() if key not in change.before}
        leaving = overflow({**kept, **change.after}, limit, change.after)
        merged = change.before if change.source == "consolidation" else {}
        for key, entry in {**leaving, **merged}.items():
            self.index.add(self.user, ARCHIVE, [AIMessage(entry.text, id=key)], at=entry.at)
        return replace(
            change,
            before={**change.before, **{key: e for key, e in leaving.items() if key not in change.after}},
            after={key: entry for key, entry in change.after.items() if key not in leaving},
            archived=tuple(leaving),
        )


def undoing(number: int | None, subject: str | None = None) -> Plan:
    """The plan that takes back a change: by default the latest one that isn't itself an undo."""

    def plan(rows: Rows) -> Draft:
        if number is not None:
            change = rows.change(number)
        else:
            where = "status = 'applied' AND undoes IS NULL AND subject = COALESCE(?, subject)"
            if not (latest := rows.changes(where, subject, limit=1)):
                raise Refused("There is nothing to undo.")
            change = latest[0]
        if change.status != "applied":
            raise Refused(f"Change {change.id} can't be undone: it is {change.status}.")
        try:
            items = rebased(rows.items(change.subject), change.subject, change.after, change.before)
        except Refused as conflict:
            raise Refused(f"Change {change.id} can't be undone: {conflict} Undo later ones first.") from None
        return Draft(change.subject, items, change.id)

    return plan


def rebased(current: Items, subject: str, before: Items, after: Items) -> dict[str, Entry]:
    """`current` with the step from `before` to `after` made in it, or `Refused` if they conflict."""
    result = dict(current)
    for key in {**before, **after}:
        found, old, new = (side[key].text if key in side else None for side in (current, before, after))
        if found is not None and (found == new or (subject in TARGETS and old is None)):
            continue  # it is there already
        if found == old:
            result.pop(key, None)
            result |= {key: after[key]} if key in after else {}
        elif subject not in TARGETS and found and old and new and (both := merge(old, found, new)):
            result[key] = replace(after[key], text=both)
        else:
            raise Refused(f"{repr(old) if subject in TARGETS else f'{subject}/{key}'} has changed since.")
    if subject not in TARGETS and result and "SKILL.md" not in result:
        raise Refused(f"{subject} would be left with files but no SKILL.md.")
    return result


def _pending(rows: Rows, number: int) -> Change:
    change = rows.change(number)
    if change.status != "pending":
        raise Refused(f"Change {number} isn't waiting for approval: it is {change.status}.")
    return change


def _lacking(these: Items, those: Items) -> dict[str, Entry]:
    return {key: entry for key, entry in these.items() if key not in those or those[key].text != entry.text}
