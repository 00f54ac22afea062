"""Records what a shell command changes in the workspace, by comparing snapshots from before and after it."""

import logging
import time
from contextlib import closing, suppress
from itertools import islice

from benthic._files.files import Files
from benthic.journal._places import Workspace, added_workspaces
from benthic.journal._records import Record, digest_of
from benthic.journal._snapshots import TOO_LARGE, OverLimit, Snapshots
from benthic.journal._store import Journal

logger = logging.getLogger(__name__)

BACKGROUND = "it went on in the background, and what it changed then isn't recorded"
ELSEWHERE = "its files aren't in a folder on this machine"
_ROUTED = "another backend has that path"
_MOST_SKIPPED = 50
_RETRY_SECONDS = 600  # before a folder that was too large is walked again


class CommandWatch:
    """The commands of one thread in one workspace, and in the folders that were added to it.

    Its methods block, and no snapshot's failure is raised.
    """

    def __init__(self, journal: Journal, thread_id: str, files: Files, workspace: Workspace) -> None:
        self._journal, self._thread_id, self._files, self._workspace = journal, thread_id, files, workspace
        self._snapshots = journal._snapshots_of(workspace.folder)
        self._added = {each: journal._snapshots_of(each.folder) for each in added_workspaces(files)}
        self._thread = digest_of(str(thread_id).encode(errors="surrogatepass"))

    def begin(self, record: Record) -> None:
        if self._begin(record, self._snapshots):
            record.snapshot = "open"
            self._added = {each: one for each, one in self._added.items() if self._begin(record, one)}

    def _begin(self, record: Record, snapshots: Snapshots) -> bool:
        since, reason = self._journal._too_large.get(snapshots.folder, (0.0, ""))
        if reason and time.monotonic() < since + _RETRY_SECONDS:
            record.uncovered = reason
            return False
        try:
            snapshots.begin(record.key, self._thread)
        except OSError as error:
            self._give_up(record, error, snapshots)
            return False
        return True

    def end(self, record: Record, *, after_crash: bool = False) -> None:
        """Store the record, with what has changed since `begin`."""
        watched = {self._workspace: self._snapshots, **self._added}
        if record.snapshot == "open":
            record.skipped, earlier = {}, list[Workspace]()
            for workspace, snapshots in watched.items():
                try:
                    self._add_changes(record, after_crash, workspace, snapshots, earlier)
                except OSError as error:
                    self._give_up(record, error, snapshots)
                earlier.append(workspace)
            record.snapshot = "closed"
        self._journal._put(self._thread_id, record)
        if record.snapshot is not None:
            for snapshots in watched.values():
                with suppress(OSError):
                    snapshots.end(record.key)

    def end_abandoned(self) -> None:
        """End the commands that a dead process began, before anything else changes the folder."""
        try:
            running = set(self._journal._running)
            keys = set(self._snapshots.unended(self._thread)) - running - self._journal._running
        except OSError:
            return
        for key in keys:
            record = self._journal._get(self._thread_id, key)
            if record is not None and record.snapshot == "open":
                self.end(record, after_crash=True)
            else:
                with suppress(OSError):
                    self._snapshots.end(key)

    def _add_changes(
        self,
        record: Record,
        after_crash: bool,
        workspace: Workspace,
        snapshots: Snapshots,
        earlier: list[Workspace],
    ) -> None:
        """Record one folder's changes, except in the `earlier` ones, which it may hold."""
        found, prefix = snapshots.difference(record.key), workspace.prefix
        skipped = {prefix + path: reason for path, reason in found.skipped.items()}
        changes = []
        for change in found.changes:
            if any((workspace.folder / change.path[1:]).is_relative_to(each.folder) for each in earlier):
                continue
            change.path, change.doubtful = prefix + change.path, after_crash or change.moved_in
            if self._is_routed(change.path):
                skipped[change.path] = _ROUTED
            else:
                changes.append(change)
        record.skipped = dict(islice({**record.skipped, **skipped}.items(), _MOST_SKIPPED))
        if TOO_LARGE in skipped.values():
            limit = self._journal._limits.file_bytes / 2**20
            self._say_once(f"What commands do to files over {limit:g} MB can't be undone (max_file_mb).")
        digests = {digest for change in changes for digest in change.digests()}
        # A third more, since the journal keeps contents as base64.
        needed = snapshots.size_of(digests) * 4 // 3 if digests else 0
        if not self._journal._make_room(needed, self._thread_id, record, snapshots):
            limit = self._journal._limits.store_bytes / 2**20
            raise OSError(f"the journal is full at {limit:,g} MB (max_store_mb)")
        if changes:
            # The record names the changes only once their contents are safe.
            record.spare += digests
            with closing(snapshots.contents(digests)) as contents:
                self._journal._put(self._thread_id, record, contents)
            record.spare = [digest for digest in record.spare if digest not in digests]
            record.changes += changes

    def _is_routed(self, path: str) -> bool:
        return self._files._is_routed(path.encode(errors="replace").decode().replace("\\", "?"))

    def _give_up(self, record: Record, error: OSError, snapshots: Snapshots) -> None:
        record.uncovered = str(error)
        if isinstance(error, OverLimit):
            self._journal._too_large[snapshots.folder] = time.monotonic(), str(error)
        self._say_once(f"What commands change can't be undone: {error}.")

    def _say_once(self, warning: str) -> None:
        if warning not in self._journal._warned:
            self._journal._warned.add(warning)
            logger.warning("%s", warning)
