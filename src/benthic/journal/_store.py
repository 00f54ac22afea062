"""The journal's storage: records by thread, and each distinct content once."""

import base64
import os
import shutil
import sqlite3
import tempfile
import threading
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from langgraph.store.base import BaseStore, PutOp, SearchItem

from benthic.journal._records import (
    UNKNOWN,
    Entry,
    Record,
    by_path,
    checked,
    digest_of,
    in_force,
    kind_of,
    latest,
)
from benthic.journal._snapshots import Limits, Snapshots

_CALLS = ("benthic-journal", "calls")
_CONTENT = ("benthic-journal", "content")
_CONTENT_FORMAT = 1
_ALL = 2**31 - 1  # in one read: pages would shift as other processes write
_BATCH_BYTES = 8 << 20
_BATCH_ITEMS = 500
_DROP_BYTES = 64 << 20
_SQLITE_ENDS = ("", "-wal", "-shm")

DAMAGED = (
    "{file} is damaged ({cause}). Move the folder {folder} away, and a new journal is made: threads stay, "
    "but their past changes to files can no longer be undone."
)


@dataclass(frozen=True)
class Change:
    """A file's bytes before and after the agent's work. None where there was no file.

    `note` tells, in words, of a change to a link or to the file's mode.
    """

    path: str
    before: bytes | None
    after: bytes | None
    note: str | None = field(default=None, compare=False)


class Journal:
    """A journal in a directory, or in a LangGraph store. Its methods block.

    Args:
        where: The directory or the store.
        commands: Also record what each shell command changes in the workspace, so that it can be undone.
        max_file_mb: With `commands`, the largest file that is covered.
        max_files: With `commands`, the most files in a workspace that is covered.
        max_store_mb: The most that one `delete` copies. With `commands` it is also the journal's size,
            past which the oldest turns are dropped.
        exclude: With `commands`, files and folders to leave out, such as a checkpointer's database.
    """

    def __init__(
        self,
        where: str | os.PathLike[str] | BaseStore,
        *,
        commands: bool = False,
        max_file_mb: float = 10,
        max_files: int = 50_000,
        max_store_mb: float = 1024,
        exclude: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        if not isinstance(where, str | os.PathLike | BaseStore):
            raise TypeError(f"A journal needs a directory or a LangGraph store, not {type(where).__name__}.")
        if isinstance(where, str) and "://" in where:
            raise ValueError("A journal takes no URL: pass a directory, or a store such as PostgresStore.")
        if min(max_file_mb, max_files, max_store_mb) <= 0:
            raise ValueError("max_file_mb, max_files and max_store_mb must be positive.")
        if isinstance(exclude, str | os.PathLike):
            raise TypeError(f"exclude must be a list of paths, such as [{exclude!r}].")
        self.commands = commands
        self._where = where if isinstance(where, BaseStore) else Path(where).expanduser().absolute()
        self._folder = self._where if isinstance(self._where, Path) else None
        self._limits = Limits(int(max_file_mb * 2**20), max_files, int(max_store_mb * 2**20))
        self._excluded = [Path(path).expanduser().resolve() for path in exclude]
        self._opening = threading.Lock()
        self._snapshot_folder = self._folder / "snapshots" if self._folder else None
        self._snapshots: weakref.WeakValueDictionary[Path, Snapshots] = weakref.WeakValueDictionary()
        self._recent: list[Snapshots] = []  # kept in memory between commands
        self._stored_bytes: int | None = None  # in a store, once counted
        self._running: set[str] = set()  # the keys of this process's commands
        self._too_large: dict[Path, tuple[float, str]] = {}  # workspaces: since when, and why
        self._warned: set[str] = set()

    def changes(self, thread_id: str, turn: str | None = None) -> list[Change]:
        """The net effect on files of a thread, or of the turn that a user message's id names."""
        calls = [call for call in in_force(self._records(thread_id)) if turn in (None, call.turn)]
        for call in calls:
            call.changes = [each for each in call.changes if each.after != UNKNOWN and not each.pending]
        found = []
        for path, chain in sorted(by_path(calls).items()):
            before, after = chain[0][1].before, latest(chain).after
            change = Change(path, self._bytes(before), self._bytes(after), _note(before, after))
            if change.before != change.after or change.note:
                found.append(change)
        return found

    def forget(self, thread_id: str) -> int:
        """Delete a thread's records, and the content that only they used. Returns how many records."""
        with self._using() as store:
            return self._drop(store, store.search(_namespace(thread_id), limit=_ALL))

    def prune(self, older_than: timedelta) -> int:
        """Delete old records, and the content that only they used. Their turns can no longer be rewound.

        Records of calls in flight are kept, so that a crashed thread still resumes safely.
        """
        cutoff = time.time() - older_than.total_seconds()
        for snapshots in self._all_snapshots():
            with suppress(OSError):
                is_unused = snapshots.file.stat().st_mtime <= cutoff
                snapshots.end(begun_before=min(cutoff, time.time() - 86400))
                if is_unused:
                    snapshots.discard()
        with self._using() as store:
            old = [item for item, record in _prunable(store) if record.time <= cutoff]
            return self._prune(store, old)

    def _prune(self, store: BaseStore, old: list[SearchItem]) -> int:
        marks: dict[tuple[str, ...], str] = {}
        for item in old:
            record = Record.load(item.value)
            on_disk = any(not change.in_state for change in record.changes)
            marks[item.namespace] = max(marks.get(item.namespace, ""), record.checkpoint if on_disk else "")
        for namespace, checkpoint in marks.items():
            earlier = store.get(namespace, "pruned")
            if earlier is not None:
                checkpoint = max(checkpoint, Record.load(earlier.value).checkpoint)
            store.put(namespace, "pruned", Record("pruned", "pruned", checkpoint, time.time()).dump(), False)
        return self._drop(store, old)

    def _drop(self, store: BaseStore, items: list[SearchItem]) -> int:
        for item in items:
            store.delete(item.namespace, item.key)
        unused = list(_digests(items) - _digests(store.search(_CALLS, limit=_ALL)))
        while unused:
            removed: dict[str, dict[str, Any]] = {}
            size = 0
            while unused and size < _DROP_BYTES:
                found = store.get(_CONTENT, unused.pop())
                if found is not None:
                    removed[found.key] = found.value
                    size += len(found.value["zlib"])
                    store.delete(_CONTENT, found.key)
            # A call that began meanwhile may have counted on content that was still there.
            used = _digests(store.search(_CALLS, limit=_ALL))
            for digest in removed.keys() & used:
                store.put(_CONTENT, digest, removed[digest], index=False)
            unused = [digest for digest in unused if digest not in used]
        self._stored_bytes = None
        return len(items)

    def _make_room(self, needed: int, thread_id: str, running: Record, in_use: Snapshots) -> bool:
        """Drop idle snapshots, then the oldest turns but the running one, until `needed` more bytes fit."""
        limit = self._limits.store_bytes
        if self._size() + needed <= limit:
            return True
        if _size_of([in_use.file]) + needed > limit:
            return False
        for snapshots in self._all_snapshots():
            if snapshots.file != in_use.file and self._size() + needed > limit:
                with suppress(OSError):
                    snapshots.discard()
        with self._using() as store:
            own = (_namespace(thread_id), running.turn)
            old = [pair for pair in _prunable(store) if (tuple(pair[0].namespace), pair[1].turn) != own]
            old.sort(key=lambda pair: pair[1].time, reverse=True)
            while old and self._size() + needed > limit:
                excess, batch = self._size() + needed - limit * 0.9, []  # a tenth more, to do this seldom
                while old and excess > 0:
                    item, record = old.pop()
                    batch.append(item)
                    excess -= record.size + len(item.value["record"])
                self._prune(store, batch)
        return self._size() + needed <= limit

    def _size(self) -> int:
        size = _size_of(each.file for each in self._all_snapshots())
        with self._using() as store:
            if self._folder is not None:
                # Not the file's size, which lags behind the write-ahead log.
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                with store.lock:  # type: ignore[attr-defined]
                    return size + int(store.conn.execute(query).fetchall()[0][0])  # type: ignore[attr-defined]
            if self._stored_bytes is None:
                items = store.search(_CALLS, limit=_ALL)
                self._stored_bytes = sum(Record.load(item.value).size for item in items)
            return size + self._stored_bytes

    def _snapshots_of(self, workspace: Path) -> Snapshots:
        """Beside a directory's journal. A store's are kept in a temporary folder, until the process ends."""
        with self._opening:
            if self._snapshot_folder is None:
                self._snapshot_folder = Path(tempfile.mkdtemp(prefix="benthic-snapshots-"))
                weakref.finalize(self, shutil.rmtree, self._snapshot_folder, ignore_errors=True)
            found = self._snapshots.get(workspace)
            if found is None:
                file = self._snapshot_folder / f"{digest_of(bytes(workspace))[:32]}.sqlite"
                own = [self._snapshot_folder]
                if self._folder is not None:
                    own += [self._folder, *(self._folder / f"journal.sqlite{end}" for end in _SQLITE_ENDS)]
                excluded = [path.resolve().as_posix() for path in (*own, *self._excluded)]
                found = self._snapshots[workspace] = Snapshots(workspace, file, self._limits, excluded)
            self._recent = [found, *(each for each in self._recent if each is not found)][:4]
            return found

    def _all_snapshots(self) -> list[Snapshots]:
        """For their files only, the least lately used first."""
        dated = []
        for file in self._snapshot_folder.glob("*.sqlite") if self._snapshot_folder else ():
            with suppress(FileNotFoundError):
                dated.append((file.stat().st_mtime, file))
        return [Snapshots(file.parent, file, self._limits, ()) for _, file in sorted(dated)]

    @contextmanager
    def _using(self) -> Iterator[BaseStore]:
        try:
            with self._opening:
                if not isinstance(self._where, BaseStore):
                    self._where = _open(self._where)
            yield self._where
        except sqlite3.DatabaseError as error:
            is_damage = type(error) is sqlite3.DatabaseError and hasattr(error, "sqlite_errorcode")
            if self._folder is None or not is_damage:
                raise
            text = DAMAGED.format(file=self._folder / "journal.sqlite", cause=error, folder=self._folder)
            raise sqlite3.DatabaseError(text) from error

    def _get(self, thread_id: str, key: str) -> Record | None:
        with self._using() as store:
            item = store.get(_namespace(thread_id), key)
        return None if item is None else Record.load(item.value)

    def _put(self, thread_id: str, record: Record, contents: Iterable[bytes] = ()) -> None:
        """The record goes first, so that no pruning takes content that it counts on."""
        with self._using() as store:
            store.put(_namespace(thread_id), record.key, record.dump(), index=False)
        self._keep(record, contents)

    def _keep(self, record: Record, contents: Iterable[bytes]) -> None:
        """Store the contents that a stored record names."""
        batch: dict[str, PutOp] = {}
        held = 0
        with self._using() as store:
            for content in contents:
                key = digest_of(content)
                if key in batch or store.get(_CONTENT, key) is not None:
                    continue
                packed = pack(content)
                batch[key] = PutOp(_CONTENT, key, {"format": _CONTENT_FORMAT, "zlib": packed}, index=False)
                held += len(packed)
                record.size += len(packed)
                if self._stored_bytes is not None:
                    self._stored_bytes += len(packed)
                if held > _BATCH_BYTES or len(batch) >= _BATCH_ITEMS:
                    _put_all(store, batch.values())
                    batch, held = {}, 0
            _put_all(store, batch.values())

    def _records(self, thread_id: str) -> list[Record]:
        with self._using() as store:
            records = [Record.load(item.value) for item in store.search(_namespace(thread_id), limit=_ALL)]
        return sorted(records, key=lambda record: (record.checkpoint, record.time))

    def _bytes(self, entry: Entry) -> bytes | None:
        if entry is None or kind_of(entry) != "file":
            return None
        with self._using() as store:
            item = store.get(_CONTENT, entry["digest"])
        if item is None:
            raise FileNotFoundError("its earlier content is no longer in the journal")
        return unpack(checked(item.value)["zlib"])


def pack(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _put_all(store: BaseStore, puts: Iterable[PutOp]) -> None:
    """`put` would give each the store's default time to live, as it does the records."""
    ttl = (store.ttl_config or {}).get("default_ttl")
    batch = [put._replace(ttl=ttl) for put in puts]
    if batch:
        store.batch(batch)


def _note(before: Entry, after: Entry) -> str | None:
    old, new = before or {}, after or {}
    if old.get("link") != new.get("link"):
        if new.get("link") is None:
            return f"was a link to {old['link']}"
        return f"is now a link to {new['link']}"
    if old.get("mode") is not None and new.get("mode") not in (None, old["mode"]):
        return f"mode {old['mode']:o} is now {new['mode']:o}"
    return None


def _namespace(thread_id: str) -> tuple[str, ...]:
    # Hashed, since stores refuse some characters and match namespaces by prefix.
    return (*_CALLS, digest_of(str(thread_id).encode(errors="surrogatepass"))[:32])


def _prunable(store: BaseStore) -> list[tuple[SearchItem, Record]]:
    pairs = ((item, Record.load(item.value)) for item in store.search(_CALLS, limit=_ALL))
    return [(item, record) for item, record in pairs if record.status not in ("started", "pruned")]


def _digests(items: Iterable[SearchItem]) -> set[str]:
    return {digest for item in items for digest in Record.load(item.value).digests()}


def _size_of(files: Iterable[Path]) -> int:
    size = 0
    for file in files:
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def _open(folder: Path) -> BaseStore:
    from filelock import FileLock
    from langgraph.store.sqlite import SqliteStore

    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(folder / "journal.lock"):
        connection = sqlite3.connect(
            folder / "journal.sqlite", timeout=60, check_same_thread=False, isolation_level=None
        )
        try:
            for setting in ("auto_vacuum = FULL", "journal_mode = WAL", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}")
            connection.execute(f"PRAGMA journal_size_limit = {_BATCH_BYTES}")
            store = SqliteStore(connection)
            store.setup()
        except BaseException:
            connection.close()
            raise
    weakref.finalize(store, connection.close)
    return store
