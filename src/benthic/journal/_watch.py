"""Records what a file tool's call changes.

Benthic's backends tell of each write just before they make it, so the record holds the very bytes that it
replaces. Where a tool or a backend might write some other way, its paths are compared before and after.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from benthic._backend_core.foreign import as_native
from benthic._backend_core.native import Saved
from benthic._core.errors import backend_error_code
from benthic._core.io import IO
from benthic._core.traits import DEFAULT_TRAITS, Args, ToolTraits, paths_in
from benthic._files.files import Files
from benthic.backends.base import BaseBackend, _Recorder
from benthic.backends.filesystem import FilesystemBackend
from benthic.backends.state import StateBackend
from benthic.journal._places import Place
from benthic.journal._records import UNKNOWN, Entry, FileChange, Record, entry_of, kind_of, same
from benthic.text import paths

_FOLDER = entry_of(Saved(is_dir=True))
_BATCH_BYTES = 16 << 20  # of a folder's files, in memory at once
_DELETE_TRIES = 5


@dataclass
class _Target:
    """One path of the call. `place` has every link followed, so that one file has one name."""

    place: Place
    spellings: set[str]  # by which its backend may be asked for it
    new_folders: list[str]
    compared: list[FileChange] | None = None  # what was there at the start, if it will be compared
    reported: dict[str, FileChange] = field(default_factory=dict)  # what its backend last told of, by name


class Watch:
    """Keeps `record.changes` true while the call runs. `save` stores the record and contents, and blocks."""

    def __init__(
        self, files: Files, record: Record, save: Callable[[Iterable[bytes]], None], max_bytes: int
    ) -> None:
        self._files, self._record, self._save, self._max_bytes = files, record, save, max_bytes
        self._targets: list[_Target] = []
        self._deletes = False
        self._is_over = False
        self._lock = threading.RLock()  # a cancelled call's thread goes on
        self.recorder = _Recorder(self._replacing, self._replaced, self._delete)

    async def start(self, io: IO, traits: ToolTraits, args: Args) -> None:
        """Raises OSError if what is there can't be copied."""
        self._deletes = traits.effect == "delete"
        is_built_in = any(traits is each for each in DEFAULT_TRAITS.values())
        for given in paths_in(traits, args):
            target = await self._target(io, given)
            if target is None:
                continue
            self._targets.append(target)
            backend = target.place.backend
            if not (is_built_in and _reports(backend) and as_native(backend) is backend):
                await self._copy_ahead(io, target)

    async def finish(self, io: IO, state_writes: Sequence[Any], *, cut_short: bool) -> None:
        """Settle what is pending. After a call that was `cut_short`, a write may yet land."""
        self._is_over = True
        in_state = tuple(path for write in state_writes for path in write)  # these lack a route's prefix
        contents: list[bytes] = []
        for target in self._targets:
            with suppress(OSError):  # what can't be read stays pending
                if target.compared is not None:
                    contents += await self._compare(io, target, in_state, cut_short)
                if not cut_short:
                    await self._settle(io, target)
        await io.run(self._store, contents)

    async def _target(self, io: IO, given: str) -> _Target | None:
        try:
            name = await self._files.resolve(io, given)
        except paths.PathError:  # the tool will refuse it
            return None
        if name == "/":
            return None
        names = await self._aliases(io, name)
        # A write goes through a link; a delete removes the link itself.
        real = names[-1]
        if self._deletes:
            last = names[0].rpartition("/")[2]
            real = paths.as_folder((await self._aliases(io, paths.parent(name)))[-1]) + last
        place = await Place.of(io, self._files, real)
        spellings = {place.path, (await Place.of(io, self._files, names[0])).path}
        return _Target(place, spellings, [] if self._deletes else await self._missing_folders(io, place))

    async def _aliases(self, io: IO, name: str) -> list[str]:
        return await (await self._files._at(io, name)).aliases(io, name) or [name]

    async def _missing_folders(self, io: IO, place: Place) -> list[str]:
        if place.is_native and not place.backend._in_project and not hasattr(place.backend, "shell_root"):
            return []  # its folders are only implied
        missing = []
        route = place.name.removesuffix(place.path)
        for folder in reversed(paths.ancestors(place.path)):
            if place.is_native:
                exists = await place.run(io, place.backend._kind, folder) is not None
            else:
                exists = backend_error_code((await self._files.ls(io, route + folder)).error) != "not_found"
            if exists:
                break
            missing.append(route + folder)
        return missing

    # Where the backend tells. These run in its thread.

    def _find(self, backend: BaseBackend, path: str) -> _Target | None:
        """A factory makes a new backend for each operation, so one of the same kind will do."""
        found = [each for each in self._targets if path in each.spellings and _reports(each.place.backend)]
        found.sort(key=lambda each: each.place.backend is not backend)
        for target in found:
            owner = target.place.backend
            if type(owner) is type(backend) and getattr(owner, "cwd", None) == getattr(backend, "cwd", None):
                return target
        return None

    def _replacing(self, backend: BaseBackend, path: str, old: bytes | None, new: bytes) -> None:
        target = self._find(backend, path)
        if target is None:
            return
        with self._lock:
            self._take_over(target)
            before = None if old is None else entry_of(Saved(old))
            self._expect(target, target.place.name, before, entry_of(Saved(new)))
            if old is None:
                for folder in target.new_folders:
                    self._expect(target, folder, None, _FOLDER)
            self._save([new] if old is None else [old, new])

    def _replaced(self, backend: BaseBackend, path: str) -> None:
        target = self._find(backend, path)
        if target is not None:
            _confirm(target.reported.values())

    def _delete(self, backend: BaseBackend, path: str) -> None:
        target = self._find(backend, path)
        # A tool that writes may delete too. Its target lies behind any link, which a delete leaves alone.
        if target is None or (not self._deletes and _is_link(backend, path)):
            backend._delete(path)
            return
        place = target.place

        def is_saved(inner: str, saved: Saved) -> bool:
            self._check_running()
            change = target.reported.get(place.name + inner.removeprefix(place.path))
            return change is not None and same(change.before, entry_of(saved))

        with self._lock:
            self._take_over(target)
        for _ in range(_DELETE_TRIES):
            self._copy(place, lambda name, entry: self._expect(target, name, entry, None))
            if backend._delete_saved(place.path, is_saved):
                _confirm(target.reported.values())
                return
        raise OSError("files in it kept changing while they were copied for undo, so those were kept")

    def _take_over(self, target: _Target) -> None:
        """What the backend tells replaces what was seen ahead of the call."""
        self._check_running()
        self._drop(target.compared or [])
        target.compared = None

    def _check_running(self) -> None:
        if self._is_over:
            raise OSError("the call was cancelled")

    def _expect(self, target: _Target, name: str, before: Entry, after: Entry) -> None:
        """Note a change that is about to be tried, in place of a try that failed."""
        now, change = time.time(), target.reported.get(name)
        if change is not None and change.pending:
            self._record.spare += change.digests()
            change.before, change.after, change.began, change.ended = before, after, now, now
            return
        target.reported[name] = FileChange(name, before, after, began=now, ended=now, pending=True)
        self._record.changes.append(target.reported[name])

    def _copy(self, place: Place, note: Callable[[str, Entry], None]) -> None:
        """Store all that a delete would remove, a batch at a time."""
        if isinstance(place.backend, FilesystemBackend):
            _check_size(place.backend, place.path, self._max_bytes)
        batch: list[bytes] = []
        size = 0
        for inner, saved in place.backend._save(place.path, False):
            entry = entry_of(saved)
            with self._lock:
                self._check_running()
                note(place.name + inner.removeprefix(place.path), entry)
            if kind_of(entry) == "file":
                batch.append(saved.content)
                size += len(saved.content)
            if size > _BATCH_BYTES:
                self._store(batch)
                batch, size = [], 0
        self._store(batch)

    async def _settle(self, io: IO, target: _Target) -> None:
        """After a write or a delete that failed, keep only what it did do."""
        failed = []
        for change in target.reported.values():
            if change.pending:
                found = await (await Place.of(io, self._files, change.path)).look(io)
                if same(entry_of(found), change.after):
                    _confirm([change])
                else:
                    failed.append(change)
        self._drop(failed)

    # Where it may not.

    async def _copy_ahead(self, io: IO, target: _Target) -> None:
        place, compared = target.place, list[FileChange]()
        target.compared = compared

        def note(name: str, entry: Entry) -> None:
            now = time.time()
            compared.append(FileChange(name, entry, UNKNOWN, began=now, ended=now))
            self._record.changes.append(compared[-1])

        if self._deletes and place.is_native:
            await place.run(io, self._copy, place, note)
        else:
            found = await self._files.capture(io, place.name, follow=not self._deletes)
            for name, saved in found.items():
                note(name, entry_of(saved))
            if found:
                await io.run(self._store, list(_contents(found.values())))
        if not compared:
            note(place.name, None)

    async def _compare(
        self, io: IO, target: _Target, in_state: tuple[str, ...], cut_short: bool
    ) -> list[bytes]:
        """Fill in what came after. Returns the new contents."""
        contents: list[bytes] = []
        unchanged = []
        for change in target.compared or ():
            place = await Place.of(io, self._files, change.path)
            found = await place.look(io)
            after = entry_of(found)
            if same(change.before, after):
                unchanged.append(change)
                continue
            change.after, change.ended, change.in_state = after, time.time(), change.path.endswith(in_state)
            if found is not None:
                contents += _contents([found])
            if change.before is None and not in_state:
                for folder in target.new_folders:
                    self._expect(target, folder, None, _FOLDER)
                _confirm(target.reported.values())
        if not cut_short:
            self._drop(unchanged)
        return contents

    def _drop(self, changes: Sequence[FileChange]) -> None:
        if not changes:
            return
        dropped = {id(change) for change in changes}
        self._record.spare += [digest for change in changes for digest in change.digests()]
        self._record.changes = [change for change in self._record.changes if id(change) not in dropped]

    def _store(self, contents: Iterable[bytes]) -> None:
        with self._lock:
            self._save(contents)


def _reports(backend: Any) -> bool:
    """State is left out: nobody else writes there, and its writes run on the event loop."""
    return isinstance(backend, BaseBackend) and not isinstance(backend, StateBackend)


def _is_link(backend: BaseBackend, path: str) -> bool:
    for inner, saved in backend._save(path, False):
        return inner == path and saved.link is not None
    return False


def _confirm(changes: Iterable[FileChange]) -> None:
    for change in changes:
        if change.pending:
            change.pending, change.ended = False, time.time()


def _contents(found: Iterable[Saved]) -> Iterator[bytes]:
    return (saved.content for saved in found if not saved.is_dir and saved.link is None)


def _check_size(disk: FilesystemBackend, path: str, max_bytes: int) -> None:
    """Refuse at once a folder that couldn't be copied whole."""
    disk._check_not_root(path)
    top, total = disk._entry(path), 0
    if os.path.islink(top):
        return
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):
                size = os.lstat(os.path.join(folder, name)).st_size
                disk._check_size(size)
                total += size
        if total > max_bytes:
            raise OSError(
                f"it holds over {max_bytes / 2**20:,g} MB, which is the most that the journal copies for "
                "undo (max_store_mb), so nothing was deleted"
            )
