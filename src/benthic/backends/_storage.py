"""The lower half of `BaseBackend`: its four primitives, and the listings and searches built on them.

Every method here blocks, takes normalized paths, and fails by raising `OSError`. The error's text is shown
to the model, so it must not hold a host path. Other exceptions pass through.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal
from weakref import WeakValueDictionary

from benthic._backend_core.native import Saved
from benthic._backend_core.results import as_match, digest, folder_info, grep_result, timed_out
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo, GlobResult, GrepMatch, GrepResult
from benthic.text import encodings, lines, paths
from benthic.text.glob import MAX_ALTERNATIVES, Glob, Ignore
from benthic.text.grep import BINARY_SUFFIXES, Hit, Query

Kind = Literal["file", "folder"]

_LOCKS: WeakValueDictionary[object, Any] = WeakValueDictionary()
_GUARD = threading.Lock()


@dataclass(frozen=True)
class Blob:
    """A file's bytes. `tag` is whatever `put_blob` needs to tell that it is unchanged: an ETag, a commit."""

    data: bytes
    tag: Any = None


class Conflict(OSError):
    """The file is no longer as it was read, or the place is busy. The change starts again."""


def lock_for(*key: object) -> AbstractContextManager[object]:
    """The one lock for `key`, which lives as long as someone holds or awaits it."""
    with _GUARD:
        lock: AbstractContextManager[object] = _LOCKS.setdefault(key, threading.RLock())
    return lock


class Storage(ABC):
    """Four primitives, and defaults that a backend may replace with faster ways to the same answers."""

    max_file_size_bytes: int = 100 * 1024 * 1024

    @abstractmethod
    def get_blob(self, path: str) -> Blob | None:
        """Return the file at `path`, or None if there is no file there, as when it is a folder."""

    @abstractmethod
    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        """Store `data` at `path`, whole or not at all, provided that nobody has changed the file.

        Args:
            old: What `get_blob` returned for this path, or None if the file must not exist yet.

        Raises:
            Conflict: The file is no longer `old`. The caller reads it again and retries.
        """

    @abstractmethod
    def remove_blobs(self, path: str, kind: Kind) -> None:
        """Remove the file at `path` or, if `kind` is "folder", every file under it."""

    @abstractmethod
    def scan_blobs(self, folder: str) -> Iterable[FileInfo]:
        """Return every file at any depth under `folder`, which ends with a slash, in any order.

        Each entry needs its full `path`, and may have `size` and `modified_at`. Callers may stop early, so
        a generator saves work.
        """

    def _kind(self, path: str) -> Kind | None:
        """What is at `path`, which is not the root."""
        if self.get_blob(path) is not None:
            return "file"
        return "folder" if any(True for _ in self.scan_blobs(path + "/")) else None

    def _list(self, folder: str) -> Iterable[FileInfo]:
        """The direct children of `folder`. A folder's path ends with a slash."""
        files, folders = [], set()
        for info in self.scan_blobs(folder):
            name, slash, _ = info["path"][len(folder) :].partition("/")
            if slash:
                folders.add(folder + name + slash)
            else:
                files.append(info)
        return [*self._describe(files), *map(folder_info, folders)]

    def _describe(self, files: list[FileInfo]) -> list[FileInfo]:
        """Add `size` and `modified_at`, where `scan_blobs` leaves them out because they are costly."""
        return files

    def _make_room(self, path: str) -> None:
        """Before creating a file: raise if it would share a name with a folder, or lie under a file."""
        if self._kind(path) == "folder":
            raise IsADirectoryError
        for folder in paths.ancestors(path):
            if self.get_blob(folder) is not None:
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
        blob = self.get_blob(path)
        return None if blob is None else self._version_of(path, blob.data)

    def _links(self, path: str) -> list[str]:
        """The other paths that `path` leads to through links."""
        return []

    def _save(self, path: str, follow: bool) -> Iterator[tuple[str, Saved]]:
        """The file, or all under the folder. With `follow`, a link at `path` stands for its target."""
        if (blob := self.get_blob(path)) is not None:
            yield path, Saved(blob.data)
        elif not follow:
            for info in list(self.scan_blobs(paths.as_folder(path))):
                if (blob := self.get_blob(info["path"])) is not None:
                    yield info["path"], Saved(blob.data)

    def _check_size(self, size: int) -> None:
        if size > self.max_file_size_bytes:
            raise OSError(
                f"its {size:,} bytes exceed the limit of {self.max_file_size_bytes:,} for a whole file "
                "(max_file_size_mb); large text files can still be paged and searched"
            )

    def _locate(self, spelling: str) -> str:
        """The stored spelling of a path: a name typed in NFC may be stored in NFD, or the reverse."""
        path = self._normalize(spelling)
        if not paths.has_lookalikes(path) or self._kind(path):
            return path
        found = ""
        for name in path[1:].split("/"):
            if paths.has_lookalikes(name) and not self._kind(f"{found}/{name}"):
                listed = self._list(found + "/") if not found or self._kind(found) == "folder" else []
                stored = sorted(info["path"][len(found) + 1 :].rstrip("/") for info in listed)
                name = next((one for one in stored if paths.canonical(one) == paths.canonical(name)), name)
            found += "/" + name
        return found


@dataclass
class Walk:
    """One `glob`: when it must end, what it leaves out, and what it has met.

    `is_ignored` is None if nothing is left out. It knows only the files in `gitignores`, so whoever walks
    adds a folder's `.gitignore` there before asking about anything in that folder.
    """

    deadline: float
    is_ignored: Callable[[str], bool] | None = None
    gitignores: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)
    has_skipped: bool = False

    def skips(self, path: str) -> bool:
        """Whether to leave out a file, or a folder, whose path ends with a slash."""
        if self.is_ignored is None or not self.is_ignored(path):
            return False
        self.has_skipped = True
        return True


class Searchable(Storage):
    """`glob` and `grep`, in steps that a backend may speed up. Each may raise TimeoutError."""

    search_timeout: float = DEFAULT_GREP_TIMEOUT
    max_glob_alternatives: int = MAX_ALTERNATIVES

    def _matching(self, folder: str, glob: Glob, walk: Walk) -> Iterable[FileInfo]:
        """The files under `folder` that match. The caller drops the ignored ones."""
        for info in self.scan_blobs(folder):
            if time.monotonic() > walk.deadline:
                raise TimeoutError
            if info["path"].endswith("/.gitignore"):
                walk.gitignores.add(info["path"])
            if glob.matches(info["path"][len(folder) :]):
                yield info

    def _searched(self, folder: str, query: Query, glob: Glob | None) -> Iterable[str]:
        """The files under `folder` that a grep covers, in path order."""
        return self._unignored(folder, [info["path"] for info in self.scan_blobs(folder)], query, glob)

    def _candidates(self, files: Iterable[str], query: Query) -> Iterable[str]:
        """Drop, if it is cheap to, the files that hold none of `query.needles`. Keeps their order."""
        return files

    def _hits(self, path: str, query: Query) -> Iterable[Hit]:
        """The matching lines of one file."""
        blob = self.get_blob(path)
        return [] if blob is None else hits_in(blob.data, query)

    def _unignored(self, folder: str, files: list[str], query: Query, glob: Glob | None) -> Iterator[str]:
        """Those of `files` that a grep covers. `files` must include the `.gitignore` files under `folder`."""
        is_ignored = self._ignore_test(folder, set(files))
        for path in sorted(files):
            name = path.rpartition("/")[2]
            if encodings.suffix(name) in BINARY_SUFFIXES or (glob and not glob.matches(path[len(folder) :])):
                continue
            if query.include_ignored or not is_ignored(path):
                yield path

    def _ignore_test(self, folder: str, present: Container[str]) -> Callable[[str], bool]:
        """A test for the files and folders under `folder`. `present` holds the `.gitignore` files there."""

        @cache
        def rules(here: str) -> Ignore | None:
            """None if the folder `here` is itself left out."""
            if here == folder:
                return self._rules_at(folder)
            outer = rules(paths.as_folder(paths.parent(here)))
            if outer is None or is_ignored(here):
                return None
            return outer.extended(here, self._gitignore(here)) if here + ".gitignore" in present else outer

        def is_ignored(path: str) -> bool:
            above = path[: path.rindex("/", 0, -1) + 1]
            found, name = rules(above), path[len(above) :]
            return found is None or name == ".git/" or found.skips(above, name)

        return is_ignored

    def _rules_at(self, folder: str) -> Ignore:
        """The rules in force in `folder`. Asking for an ignored folder by name lifts the rules above it."""
        rules, above, top = Ignore(), "", paths.as_folder(self._normalize(""))
        for here in ["/", *(name + "/" for name in paths.ancestors(folder))]:
            if above and rules.skips(above, here[len(above) :]):
                rules = Ignore()
            if here == folder or here.startswith(top):
                rules = rules.extended(here, self._gitignore(here))
            above = here
        return rules

    def _gitignore(self, folder: str) -> bytes | None:
        with suppress(OSError):
            if blob := self.get_blob(folder + ".gitignore"):
                return blob.data
        return None

    def _glob(self, folder: str, glob: Glob, skip_ignored: bool) -> GlobResult:
        walk = Walk(time.monotonic() + self.search_timeout)
        if skip_ignored:
            walk.is_ignored = self._ignore_test(folder, walk.gitignores)
        found: list[FileInfo] = []
        result = GlobResult()
        try:
            found.extend(self._matching(folder, glob, walk))
            result.truncation_reason = "unreadable" if walk.unreadable else None
        except TimeoutError:
            result.truncation_reason = "budget"
        kept = [info for info in found if not walk.skips(info["path"])]
        result.matches, result.truncated = listing(self._describe(kept)), bool(result.truncation_reason)
        if walk.has_skipped:
            result.note = "Ignored files and folders were skipped."
        return result

    def _grep(
        self, path: str, is_file: bool, query: Query, glob: Glob | None, limit: int | None
    ) -> GrepResult:
        matches: list[GrepMatch] = []
        try:
            if is_file:
                files: Iterable[str] = [path] if not glob or glob.matches(path.rpartition("/")[2]) else []
            else:
                files = self._candidates(self._searched(paths.as_folder(path), query, glob), query)
            for file in files:
                query.seconds_left()
                try:
                    for hit in self._hits(file, query):
                        if limit is not None and len(matches) >= limit:
                            return grep_result(matches, query, truncated=True)
                        matches.append(as_match(file, hit, query))
                except TimeoutError:
                    raise
                except OSError:
                    if is_file:
                        raise
                    query.unreadable.append(file)
        except TimeoutError:
            return timed_out(matches, query, self.search_timeout)
        if is_file and query.met_binary:
            return GrepResult(matches=[], note="This is a binary file, which is not searched.")
        return grep_result(matches, query)


def hits_in(data: bytes, query: Query) -> Iterable[Hit]:
    if not query.may_match(data):
        return ()
    if encodings.is_binary(data):
        query.met_binary = True
        return ()
    return query.search([lines.unify(encodings.decode(data).text)])


def listing(infos: Iterable[FileInfo]) -> list[FileInfo]:
    found = sorted(infos, key=lambda info: info["path"])
    for info in found:
        if not info["path"].isascii():
            info["path"] = paths.printable(info["path"])
    return found
