"""The journal's storage: records by thread, and each distinct content once."""

import base64
import hashlib
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from langgraph.store.base import BaseStore, SearchItem

from benthic.journal._records import FORMAT, UNKNOWN, Entry, FileChange, Record, checked, in_force

_CALLS = ("benthic-journal", "calls")
_CONTENT = ("benthic-journal", "content")
_ALL = 2**31 - 1  # in one read: pages would shift as other processes write


@dataclass(frozen=True)
class Change:
    """A file's bytes before and after the agent's work. None where there was no file."""

    path: str
    before: bytes | None
    after: bytes | None


class Journal:
    """A journal in a directory, or in a LangGraph store. Its methods block."""

    def __init__(self, where: str | os.PathLike[str] | BaseStore) -> None:
        if not isinstance(where, str | os.PathLike | BaseStore):
            raise TypeError(f"A journal needs a directory or a LangGraph store, not {type(where).__name__}.")
        if isinstance(where, str) and "://" in where:
            raise ValueError("A journal takes no URL: pass a directory, or a store such as PostgresStore.")
        self._where = where if isinstance(where, BaseStore) else Path(where).expanduser().absolute()
        self._opening = threading.Lock()

    def changes(self, thread_id: str, turn: str | None = None) -> list[Change]:
        """The net effect of a thread's file tools, or of the turn that a user message's id names."""
        net: dict[str, FileChange] = {}
        for record in in_force(self._records(thread_id)):
            for change in record.changes if turn in (None, record.turn) else ():
                if change.after != UNKNOWN:
                    net.setdefault(change.path, change).after = change.after
        found = [Change(c.path, self._bytes(c.before), self._bytes(c.after)) for c in net.values()]
        return sorted((change for change in found if change.before != change.after), key=lambda c: c.path)

    def forget(self, thread_id: str) -> int:
        """Delete a thread's records, and the content that only they used. Returns how many records."""
        return self._drop(self._store.search(_namespace(thread_id), limit=_ALL))

    def prune(self, older_than: timedelta) -> int:
        """Delete old records, and the content that only they used. Their turns can no longer be rewound.

        Records of calls in flight are kept, so that a crashed thread still resumes safely.
        """
        cutoff = time.time() - older_than.total_seconds()
        old: list[SearchItem] = []
        marks: dict[tuple[str, ...], str] = {}
        for item in self._store.search(_CALLS, limit=_ALL):
            record = Record.load(item.value)
            if record.time <= cutoff and record.status not in ("started", "pruned"):
                old.append(item)
                if any(not change.in_state for change in record.changes):
                    marks[item.namespace] = max(marks.get(item.namespace, ""), record.checkpoint)
        for namespace, checkpoint in marks.items():
            self._store.put(
                namespace, "pruned", Record("pruned", "pruned", checkpoint, cutoff).dump(), index=False
            )
        return self._drop(old)

    def _drop(self, items: list[SearchItem]) -> int:
        for item in items:
            self._store.delete(item.namespace, item.key)
        removed = {}
        for digest in _digests(items) - _digests(self._store.search(_CALLS, limit=_ALL)):
            if (found := self._store.get(_CONTENT, digest)) is not None:
                removed[digest] = found.value
                self._store.delete(_CONTENT, digest)
        # A call that began meanwhile may have counted on content that was still there.
        for digest in removed.keys() & _digests(self._store.search(_CALLS, limit=_ALL) if removed else ()):
            self._store.put(_CONTENT, digest, removed[digest], index=False)
        return len(items)

    @property
    def _store(self) -> BaseStore:
        with self._opening:
            if not isinstance(self._where, BaseStore):
                self._where = _open(self._where)
            return self._where

    def _get(self, thread_id: str, key: str) -> Record | None:
        item = self._store.get(_namespace(thread_id), key)
        return None if item is None else Record.load(item.value)

    def _put(self, thread_id: str, record: Record, contents: Iterable[bytes] = ()) -> None:
        self._store.put(_namespace(thread_id), record.key, record.dump(), index=False)
        for content in contents:
            if self._store.get(_CONTENT, key := digest_of(content)) is None:
                self._store.put(_CONTENT, key, {"format": FORMAT, "zlib": pack(content)}, index=False)

    def _records(self, thread_id: str) -> list[Record]:
        records = (Record.load(item.value) for item in self._store.search(_namespace(thread_id), limit=_ALL))
        return sorted(records, key=lambda record: (record.checkpoint, record.time))

    def _bytes(self, entry: Entry) -> bytes | None:
        if entry is None or entry["is_dir"] or entry["link"] is not None:
            return None
        if (item := self._store.get(_CONTENT, entry["digest"])) is None:
            raise FileNotFoundError("its earlier content is no longer in the journal")
        return unpack(checked(item.value)["zlib"])


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def pack(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _namespace(thread_id: str) -> tuple[str, ...]:
    # Hashed, since stores refuse some characters and match namespaces by prefix.
    return (*_CALLS, digest_of(str(thread_id).encode(errors="surrogatepass"))[:32])


def _digests(items: Iterable[SearchItem]) -> set[str]:
    return {digest for item in items for digest in Record.load(item.value).digests()}


def _open(folder: Path) -> BaseStore:
    from filelock import FileLock
    from langgraph.store.sqlite import SqliteStore

    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(folder / "journal.lock"):
        connection = sqlite3.connect(
            folder / "journal.sqlite", timeout=60, check_same_thread=False, isolation_level=None
        )
        for setting in ("auto_vacuum = FULL", "journal_mode = WAL", "secure_delete = ON"):
            connection.execute(f"PRAGMA {setting}")
        store = SqliteStore(connection)
        store.setup()
    weakref.finalize(store, connection.close)
    return store
