"""Puts back the files that live outside the graph's state, for a rewind or for a redo.

Nothing is overwritten or removed before the journal has a copy of it, nor if it changed after being read.
"""

import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from benthic._backend_core.native import Saved
from benthic._core.io import IO
from benthic._files.files import Files
from benthic.backends.base import Conflict
from benthic.journal._middleware import JournalMiddleware, journal_middleware_of
from benthic.journal._places import Place
from benthic.journal._records import (
    Entry,
    FileChange,
    Record,
    Step,
    by_path,
    entry_of,
    kind_of,
    latest,
    same,
)
from benthic.journal._store import Journal

CHANGED = "changed since the agent's edit"
DOUBTFUL = "changed by a command that a crash cut short, or by someone since"
MOVED_IN = "it may be the only copy of a file that isn't covered, which a command moved or removed"
STEPPED_BACK = "put back only to the version that someone else saved during those turns"
CHANGED_SINCE_REWIND = "changed since the rewind"
FORCEABLE = (CHANGED, DOUBTFUL, MOVED_IN, STEPPED_BACK, CHANGED_SINCE_REWIND)

_OWNER = 0o700
_CAUSES: dict[type, str] = {
    NotADirectoryError: "a file or a link stands where its folder was",
    IsADirectoryError: "a folder stands in its place",
}


@dataclass
class Outcome:
    """The paths that were put back, and why each other was left."""

    restored: set[str] = field(default_factory=set)
    left: dict[str, str] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)  # those of `restored` that now don't exist

    @property
    def has_failures(self) -> bool:
        return any(reason not in FORCEABLE for reason in self.left.values())


@dataclass
class _Move:
    """A change to make. It is pending until it has been made."""

    place: Place
    change: FileChange


@dataclass
class FileUndo:
    io: IO
    root: JournalMiddleware
    journal: Journal
    thread_id: str
    force: bool
    outcome: Outcome = field(default_factory=Outcome)

    async def rewind(self, calls: Sequence[Record], mark: Record) -> None:
        """Undo the calls. `mark` gets the changes that were made, and the paths that needed none."""
        moves = []
        for path, steps in by_path(calls).items():
            chain = [step for step in steps if not step[1].in_state]
            if not chain:
                continue
            # Everything is looked at first, so a backend that can't be reached changes nothing.
            async with self._reporting(path):
                place = await self._place(path, chain[0][0].agents)
                current = entry_of(await place.look(self.io, maybe_folder=_had_folder(chain)))
                goal, reason = _goal(chain, current, self.force)
                if reason is not None:
                    self.outcome.left[path] = reason
                if reason is None or goal != current:
                    change = _change(path, current, goal)
                    change.partial = reason is not None
                    moves.append(_Move(place, change))
        await self._make(moves, mark)

    async def redo(self, mark: Record, calls: Sequence[Record], forced: Record) -> None:
        """Take back a rewind's changes, and leave in `mark` those that it doesn't simply reverse.

        `forced` gets the changes that overwrite someone's work, for the next rewind to take back.
        """
        owners = {path: chain[0][0].agents for path, chain in by_path(calls).items()}
        moves, reversed_paths = [], set()
        for undone in mark.changes:
            path = undone.path
            if undone.before == undone.after:
                reversed_paths.add(path)
                continue
            async with self._reporting(path):
                place = await self._place(path, owners.get(path, ()))
                current = entry_of(await place.look(self.io, maybe_folder=_had_folder([(mark, undone)])))
                is_ours = same(current, undone.after) or same(current, undone.before)
                if is_ours or _is_half_replaced(current, undone.after, undone.before):
                    reversed_paths.add(path)
                elif not self.force:
                    self.outcome.left[path] = CHANGED_SINCE_REWIND
                    continue
                goal = undone.before
                if goal is not None:
                    goal = {**goal, "mode": _mode_before([undone], current, self.force)}
                moves.append(_Move(place, _change(path, current, goal)))
        plain = [move for move in moves if move.change.path in reversed_paths]
        earlier = forced.changes
        await self._make(moves, forced, unrecorded=plain)
        forced.changes = [*earlier, *forced.changes]
        reversed_paths -= {move.change.path for move in plain if move.change.pending}
        mark.spare += [digest for change in mark.changes for digest in change.digests()]
        mark.changes = [change for change in mark.changes if change.path not in reversed_paths]

    async def _make(self, moves: list[_Move], record: Record, unrecorded: Sequence[_Move] = ()) -> None:
        """Remove from the leaves up, make from the top down, and last of all give folders their modes."""
        hidden = {id(move) for move in unrecorded}
        record.changes = [move.change for move in moves if id(move) not in hidden]
        record.spare += [digest for move in moves for digest in move.change.digests()]
        todo = sorted((move for move in moves if move.change.pending), key=lambda move: move.change.path)
        if todo:
            await self.io.run(self.journal._put, self.thread_id, record)
        folders = [move for move in todo if kind_of(move.change.before) == "folder"]
        for move in folders:
            await self._open_folder(move)
        failed: set[str] = set()
        for move in reversed(todo):
            if _must_go(move.change) and not await self._try(move, record, move.change.before, None):
                failed.add(move.change.path)
        for move in todo:
            change = move.change
            if change.after is not None and change.path not in failed:
                before = None if _must_go(change) else change.before
                if not await self._try(move, record, before, _opened(change.after)):
                    failed.add(change.path)
        for move in reversed(todo):
            change = move.change
            last = change.before if change.path in failed else change.after
            if last != _opened(last):
                await self._try(move, record, last, last)
            if change.path not in failed:
                change.pending = False
                if {kind_of(change.before), kind_of(change.after)} - {None, "folder"}:
                    self.outcome.restored.add(change.path)
                    if change.after is None:
                        self.outcome.removed.add(change.path)
        record.changes = [change for change in record.changes if not change.pending]
        record.spare = list(set(record.spare).difference(*(change.digests() for change in record.changes)))

    async def _open_folder(self, move: _Move) -> None:
        """Nothing could be put in a read-only folder, or taken out."""
        before = move.change.before
        if before != _opened(before):
            async with self._reporting(move.change.path):
                await move.place.swap(self.io, await move.place.look(self.io), self._saved(_opened(before)))

    async def _try(self, move: _Move, record: Record, before: Entry, after: Entry) -> bool:
        """Replace what is there with `after`, if it is still `before`."""
        change, is_folder = move.change, kind_of(before) == "folder"
        async with self._reporting(change.path):
            # Fetched before anything goes, in case the journal has lost it.
            new = await self.io.run(self._saved, after or change.after)
            found = await move.place.look(self.io, maybe_folder=is_folder)
            if not same(entry_of(found), before):
                if kind_of(after) in (None, "folder") and same(entry_of(found), after):
                    return True  # some backends' folders come and go with their files
                raise Conflict
            if found is not None and kind_of(before) == "file":
                await self.io.run(self.journal._keep, record, [found.content])
            try:
                await move.place.swap(self.io, found, new if after else None)
            except Conflict:
                if not is_folder:
                    raise
                if change.after is not None:
                    raise IsADirectoryError from None
                return False  # the folder holds other files, and stays for them
            return True
        return False

    @asynccontextmanager
    async def _reporting(self, path: str) -> AsyncIterator[None]:
        """One file's failure stops no other."""
        try:
            yield
        except Conflict:
            self.outcome.left[path] = CHANGED
        except OSError as error:
            self.outcome.left[path] = _CAUSES.get(type(error)) or error.strerror or str(error)

    async def _place(self, path: str, agents: Sequence[str]) -> Place:
        files = await self.io.run(files_of, self.root, agents) if agents else self.root.files
        return (await Place.of(self.io, files, path)).from_outside()

    def _saved(self, entry: Entry) -> Saved | None:
        if entry is None:
            return None
        return Saved(self.journal._bytes(entry) or b"", entry["mode"], entry["link"], entry["is_dir"])


def new_record(checkpoint: str, back_to: str | None = None) -> Record:
    """A rewind's own record, or with no `back_to` a redo's."""
    status = "rewinding" if back_to else "done"
    return Record(uuid.uuid4().hex, status, checkpoint, time.time(), back_to=back_to)  # type: ignore[arg-type]


def files_of(root: JournalMiddleware, agents: Sequence[str]) -> Files:
    """A subagent may have a backend of its own."""
    for name in agents:
        for feature in root.features:
            agent = feature._subagent(name)
            if agent is not None:
                root = journal_middleware_of(agent) or root
                break
    return root.files


def _goal(chain: list[Step], current: Entry, force: bool) -> tuple[Entry, str | None]:
    """What a path should go back to, and the reason if that isn't how it began."""
    changes = [change for _, change in chain]
    theirs = 0  # the last change that found a version which the agent had not made
    known = {_content(changes[0].before)}
    for number, change in enumerate(changes):
        if _content(change.before) not in known:
            theirs = number
        if not change.doubtful:
            known.add(_content(change.after))
    last = latest(chain)
    is_ours = not last.doubtful and same(current, last.after)
    is_ours |= last.pending and same(current, last.before)
    is_ours |= not last.doubtful and _is_half_replaced(current, last.after, changes[0].before)

    def back_to(number: int) -> Entry:
        entry = changes[number].before
        if entry is None:
            return None
        return {**entry, "mode": _mode_before(changes[number:], current, force)}

    if force or (is_ours and not theirs):
        return back_to(0), None
    # An edit keeps their work in the file. A command or a delete may have wiped it out.
    if is_ours and any(call.command is not None or change.after is None for call, change in chain[theirs:]):
        return back_to(theirs), STEPPED_BACK
    if same(current, changes[0].before) and not (last.doubtful and same(last.before, last.after)):
        return back_to(0), None
    if any(change.moved_in for change in changes):
        return current, MOVED_IN
    return current, DOUBTFUL if any(change.doubtful for change in changes) else CHANGED


def _mode_before(changes: Sequence[FileChange], current: Entry, force: bool) -> int | None:
    """The mode from before these changes, unless someone else has set one since."""
    kind = kind_of(changes[0].before)
    mode: int | None = current["mode"] if current and kind_of(current) == kind else None
    for change in reversed(changes):
        before, after = change.before, change.after
        if before is None or before["mode"] is None or kind_of(before) != kind:
            continue
        if force or mode is None or after is None or kind_of(after) != kind or after["mode"] == mode:
            mode = before["mode"]
    return mode


def _content(entry: Entry) -> object:
    return entry and (entry["digest"], entry["link"], entry["is_dir"])


def _change(path: str, current: Entry, goal: Entry) -> FileChange:
    now = time.time()
    if goal is not None and goal["mode"] is None and same(current, goal):
        goal = current
    return FileChange(path, current, goal, began=now, ended=now, pending=current != goal)


def _had_folder(chain: Sequence[Step]) -> bool:
    return any(kind_of(entry) == "folder" for _, change in chain for entry in (change.before, change.after))


def _must_go(change: FileChange) -> bool:
    """Whether what is there can't be changed in place."""
    kind = kind_of(change.before)
    return kind == "link" or kind not in (None, kind_of(change.after))


def _is_half_replaced(current: Entry, old: Entry, new: Entry) -> bool:
    """Whether a crash may have come between the two steps of a change that can't be made in place."""
    return current is None and old is not None and new is not None and _must_go(FileChange("", old, new))


def _opened(entry: Entry) -> Entry:
    """A folder with a mode that lets its owner work in it. Anything else as it is."""
    if entry is None or not entry["is_dir"] or entry["mode"] is None:
        return entry
    return {**entry, "mode": entry["mode"] | _OWNER}
