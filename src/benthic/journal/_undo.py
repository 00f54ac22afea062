"""Puts back the files that live outside the graph's state."""

import time
import uuid
from collections.abc import Sequence
from itertools import pairwise

from benthic._core.io import IO
from benthic._files.files import Files, Saved
from benthic.journal._middleware import JournalMiddleware, journal_middleware_of
from benthic.journal._records import Entry, FileChange, Record, same
from benthic.journal._store import Journal
from benthic.journal._watch import entry_of

CHANGED = "changed since the agent's edit"


async def undo_files(
    io: IO,
    root: JournalMiddleware,
    journal: Journal,
    thread_id: str,
    calls: Sequence[Record],
    mark: Record,
    force: bool,
) -> tuple[list[str], dict[str, str]]:
    """Returns the paths restored, and why each other was left alone. `mark` records the rewind itself."""
    chains: dict[str, list[FileChange]] = {}
    owners: dict[str, Sequence[str]] = {}
    for call in calls:
        for change in call.changes:
            if not change.in_state:
                chains.setdefault(change.path, []).append(change)
                owners.setdefault(change.path, call.agents)

    # Everything is looked at before anything is changed, so a backend that can't be reached changes nothing.
    left: dict[str, str] = {}
    todo: dict[str, tuple[Files, Entry]] = {}
    replaced: list[bytes] = []
    for path, chain in chains.items():
        files, original = await io.run(_files_of, root, owners[path]), chain[0].before
        found = (await _look(io, files, path, chain)).get(path)
        current = entry_of(found)
        is_ours = same(current, chain[-1].after) and all(
            same(one.after, two.before) for one, two in pairwise(chain)
        )
        if not same(current, original):
            if not is_ours and not (force and not (found and found.is_dir)):
                left[path] = CHANGED
                continue
            todo[path] = files, original
            replaced += [found.content] if found and not found.is_dir else []
        mark.changes.append(FileChange(path, current, original))
    # What a forced rewind overwrites is somebody's work too.
    await io.run(journal._put, thread_id, Record(mark.key, "paused", mark.checkpoint, mark.time), replaced)

    restored = []
    removals = sorted((path for path, (_, original) in todo.items() if original is None), reverse=True)
    for path in [*removals, *sorted(todo.keys() - set(removals))]:
        files, original = todo[path]
        is_folder = bool((original or chains[path][-1].after or {}).get("is_dir"))
        if is_folder and original is None and (await files.ls(io, path)).entries != []:
            continue  # it holds other files, or can't be listed and so may
        try:
            error = await files.restore(io, path, await io.run(_saved, journal, original))
        except FileNotFoundError as gone:
            error = str(gone)
        if error is not None and not is_folder:
            left[path] = error
        elif not is_folder:
            restored.append(path)
    mark.changes = [change for change in mark.changes if change.path not in left]
    await io.run(journal._put, thread_id, mark)
    return restored, left


def new_mark(head: str, back_to: str) -> Record:
    return Record(uuid.uuid4().hex, "rewound", head, time.time(), back_to=back_to)


async def _look(io: IO, files: Files, path: str, chain: Sequence[FileChange]) -> dict[str, Saved]:
    was_folder = any(
        (entry or {}).get("is_dir") for change in chain for entry in (change.before, change.after)
    )
    if was_folder and (await files.ls(io, path)).error is None:  # capturing would read all that it holds
        return {path: Saved(b"", None, None, True)}
    return await files.capture(io, path, follow=False)


def _saved(journal: Journal, entry: Entry) -> Saved | None:
    return entry and Saved(journal._bytes(entry) or b"", entry["mode"], entry["link"], entry["is_dir"])  # type: ignore[return-value]


def _files_of(root: JournalMiddleware, agents: Sequence[str]) -> Files:
    """A subagent may have a backend of its own."""
    for name in agents:
        for feature in root.features:
            agent = feature._subagent(name)
            if agent is not None:
                root = journal_middleware_of(agent) or root
                break
    return root.files
