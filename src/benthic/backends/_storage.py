"""What a place must supply for `BaseBackend` to keep files there.

Everything here blocks, takes normalized paths, and fails by raising `OSError`: its `strerror` (or its only
argument) is shown to the model, so it must not hold a host path. Other exceptions pass through.
"""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

from benthic.backends.protocol import FileInfo
from benthic.text import paths

Kind = Literal["file", "folder"]

_LOCKS: WeakValueDictionary[object, Any] = WeakValueDictionary()
_GUARD = threading.Lock()


@dataclass(frozen=True)
class Blob:
    """A file's bytes. `tag` is whatever `_put` needs to tell that it is unchanged: an ETag, a commit."""

    data: bytes
    tag: Any = None


@dataclass(frozen=True)
class Saved:
    """All that it takes to put one file, link or folder back."""

    content: bytes = b""
    mode: int | None = None
    link: str | None = None
    is_dir: bool = False


class Conflict(OSError):
    """The file is no longer as it was read, or the place is busy. The change starts again."""


def digest(data: bytes) -> str:
    """A file's version: the first 32 digits of what `sha256sum` prints."""
    return hashlib.sha256(data).hexdigest()[:32]


def lock_for(*key: object) -> AbstractContextManager[object]:
    """The one lock for `key`, which lives as long as someone holds or awaits it."""
    with _GUARD:
        lock: AbstractContextManager[object] = _LOCKS.setdefault(key, threading.RLock())
    return lock


class Storage(ABC):
    """Four primitives, and shortcuts that a place may override so long as the answers stay the same."""

    max_file_size_bytes: int = 100 * 1024 * 1024

    @abstractmethod
    def _get(self, path: str) -> Blob | None:
        """The file, or None if there is no file by that name. Call `_check_size` before fetching."""

    @abstractmethod
    def _put(self, path: str, data: bytes, old: Blob | None) -> None:
        """Store `data` at once if the file is still `old` (None: still absent), else raise `Conflict`."""

    @abstractmethod
    def _remove(self, path: str, kind: Kind) -> None:
        """Remove a file, or a folder and all under it."""

    @abstractmethod
    def _scan(self, folder: str) -> Iterable[FileInfo]:
        """Every file at any depth under `folder`, which ends with a slash, in any order. Best lazy."""

    def _kind(self, path: str) -> Kind | None:
        """What is at `path`, which is not the root."""
        if self._get(path) is not None:
            return "file"
        return "folder" if any(True for _ in self._scan(path + "/")) else None

    def _list(self, folder: str) -> Iterable[FileInfo]:
        """The direct children of `folder`. A folder's path ends with a slash."""
        files, folders = [], set()
        for info in self._scan(folder):
            name, slash, _ = info["path"][len(folder) :].partition("/")
            if slash:
                folders.add(folder + name + slash)
            else:
                files.append(info)
        return [*self._describe(files), *map(folder_info, folders)]

    def _describe(self, files: list[FileInfo]) -> list[FileInfo]:
        """Add `size` and `modified_at`, where `_scan` leaves them out because they are costly."""
        return files

    def _make_room(self, path: str) -> None:
        """Before creating a file: raise if it would share a name with a folder, or lie under a file."""
        if self._kind(path) == "folder":
            raise IsADirectoryError
        for folder in paths.ancestors(path):
            if self._get(folder) is not None:
                raise NotADirectoryError

    def _exclusive(self, path: str) -> AbstractContextManager[object]:
        """Held around each change, so that threads take turns and don't have to retry."""
        return lock_for(id(self), path)

    def _normalize(self, path: str) -> str:
        return paths.normalize(path)

    def _version_of(self, path: str, data: bytes) -> str:
        """The version of the file at `path`, which holds `data`."""
        return digest(data)

    def _version(self, path: str) -> str | None:
        blob = self._get(path)
        return None if blob is None else self._version_of(path, blob.data)

    def _links(self, path: str) -> list[str]:
        """The other paths that `path` leads to through links."""
        return []

    def _save(self, path: str, follow: bool) -> Iterator[tuple[str, Saved]]:
        """The file, or all under the folder. With `follow`, a link at `path` stands for its target."""
        if (blob := self._get(path)) is not None:
            yield path, Saved(blob.data)
        elif not follow:
            for info in list(self._scan(paths.as_folder(path))):
                if (blob := self._get(info["path"])) is not None:
                    yield info["path"], Saved(blob.data)

    def _check_size(self, size: int) -> None:
        if size > self.max_file_size_bytes:
            raise OSError(
                f"its {size:,} bytes exceed the limit of {self.max_file_size_bytes:,} for a whole file "
                "(max_file_size_mb); large text files can still be paged and searched"
            )

    def _locate(self, given: str) -> str:
        """The stored spelling of a path: a name typed in NFC may be stored in NFD, or the reverse."""
        path = self._normalize(given)
        if not paths.has_twins(path) or self._kind(path):
            return path
        found = ""
        for name in path[1:].split("/"):
            if paths.has_twins(name) and not self._kind(f"{found}/{name}"):
                listed = self._list(found + "/") if not found or self._kind(found) == "folder" else []
                stored = sorted(info["path"][len(found) + 1 :].rstrip("/") for info in listed)
                name = next((one for one in stored if paths.canonical(one) == paths.canonical(name)), name)
            found += "/" + name
        return found


def folder_info(path: str) -> FileInfo:
    return {"path": path, "is_dir": True, "size": 0, "modified_at": ""}
