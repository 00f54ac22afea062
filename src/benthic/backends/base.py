"""The one implementation of file semantics, for any place that can get, put, remove and scan bytes."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from benthic._backend_core import results
from benthic._backend_core.native import Extras, NativeBackend, Saved
from benthic._backend_core.results import FAILURES
from benthic._backend_core.runtime import RuntimeUnavailable
from benthic._backend_core.signatures import implements, is_append, write_options
from benthic._core.io import IO
from benthic._core.scope import current_scope
from benthic.backends._storage import Blob, Conflict, Kind, Searchable, listing
from benthic.backends.protocol import (
    DEFAULT_GREP_TIMEOUT,
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from benthic.text import lines, replace
from benthic.text.encodings import decode
from benthic.text.glob import MAX_ALTERNATIVES, Glob
from benthic.text.grep import Query
from benthic.text.paths import as_folder
from benthic.text.replace import EditError

__all__ = ["BaseBackend", "Blob", "Conflict", "Kind"]

T = TypeVar("T")


@dataclass(frozen=True)
class _Recorder:
    """How the journal, which puts one in a tool call's scope, learns exactly what the call replaces.

    Attributes:
        replacing: Gets the path, the old bytes and the new, before each try at a conditional put.
        replaced: Gets the path once that put has succeeded.
        delete: Deletes the path in place of `_delete`, having copied what is there.
    """

    replacing: Callable[["BaseBackend", str, bytes | None, bytes], None]
    replaced: Callable[["BaseBackend", str], None]
    delete: Callable[["BaseBackend", str], None]


class BaseBackend(NativeBackend, Searchable):
    """The base of a backend. Supply `get_blob`, `put_blob`, `remove_blobs` and `scan_blobs`.

    Paging, edits that keep encodings and line ends, searches, limits, retries and the async methods are built
    on those four. They are given absolute, normalized paths, and may be called from several threads at once.
    An `OSError` that they raise becomes an error result, whose text the model sees.

    Args:
        max_file_size_mb: The largest file to write, edit, transfer or read whole.
        search_timeout: The seconds after which `glob` and `grep` return what they have.
        max_glob_alternatives: The most alternatives that a glob's braces may give.
    """

    _retry_seconds: float = 60
    _in_project = False
    """Whether files land among the user's own, so that the agent's artifacts belong elsewhere."""
    _path_map: Any = None
    """The `PathMap` by which the file tools read paths, if not the one that `path_map` would choose."""

    def __init__(
        self,
        *,
        max_file_size_mb: float = 100,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        max_glob_alternatives: int = MAX_ALTERNATIVES,
    ) -> None:
        if min(max_file_size_mb, search_timeout, max_glob_alternatives) <= 0:
            raise ValueError("max_file_size_mb, search_timeout and max_glob_alternatives must be positive.")
        self.max_file_size_bytes = int(max_file_size_mb * 1024 * 1024)
        self.search_timeout = search_timeout
        self.max_glob_alternatives = max_glob_alternatives

    def ls(self, path: str) -> LsResult:
        try:
            folder = self._locate(path)
            kind = self._kind_at(folder)
            if kind == "folder":
                return LsResult(entries=listing(self._list(as_folder(folder))))
        except FAILURES as error:
            return LsResult(error=results.explain(error, "listing", path))
        return LsResult(error=_not_a_folder(path, kind))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        try:
            return self._read(self._locate(file_path), max(0, int(offset)), max(0, int(limit)))
        except FAILURES as error:
            return ReadResult(error=results.explain(error, "reading", file_path))

    def write(
        self, file_path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        """Create a file and its folders, in UTF-8.

        Args:
            overwrite: Replace the file if it exists.
            if_version: Replace the file only if it still has this version, which a read or a change
                returned. The new text is saved with the file's encoding and line ends.
        """
        options = write_options(file_path, overwrite, if_version)
        overwrite, if_version = options.get("overwrite", False), options.get("if_version")

        def change(path: str, old: Blob | None) -> bytes:
            if if_version is not None:
                if old is None or self._version_of(path, old.data) != if_version:
                    raise EditError(results.changed_since_read(file_path))
                return replace.rewrite(old.data, content)
            if old is not None and not overwrite:
                raise EditError(results.already_exists(file_path))
            return replace.encode(content)

        try:
            return WriteResult(path=file_path, version=self._change(file_path, change))
        except FAILURES as error:
            return WriteResult(error=results.explain(error, "writing", file_path))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        """Replace `old_string`, which must occur exactly once unless `replace_all`. All other bytes stay."""
        if is_append(old_string):
            return self._extend(file_path, new_string)
        result = EditResult(path=file_path)

        def change(path: str, old: Blob | None) -> bytes:
            if old is None:
                raise self._absence(path)
            result.previous_version = self._version_of(path, old.data)
            growth = len(new_string) - len(old_string)
            if replace_all and old_string and growth > 0:
                # Checked before the result is built, since it might not fit in memory.
                occurrences = lines.unify(decode(old.data).text).count(lines.unify(old_string))
                self._check_size(growth * occurrences)
            data, result.occurrences = replace.replace(old.data, old_string, new_string, replace_all)
            return data

        try:
            result.version = self._change(file_path, change)
        except FAILURES as error:
            return EditResult(error=results.explain(error, "editing", file_path))
        return result

    def delete(self, file_path: str) -> DeleteResult:
        recorder = current_scope().get(_Recorder)
        try:
            if recorder is None:
                self._delete(self._locate(file_path))
            else:
                recorder.delete(self, self._locate(file_path))
        except FAILURES as error:
            return DeleteResult(error=results.explain(error, "deleting", file_path))
        return DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None, *, skip_ignored: bool = False) -> GlobResult:
        """Find the files under a folder whose names match.

        Args:
            skip_ignored: Leave out `.git` and what `.gitignore` files name, as `grep` does.
        """
        try:
            compiled = Glob(pattern, limit=self.max_glob_alternatives)
            folder = self._locate(path or "")
            kind = self._kind_at(folder)
            if kind == "folder":
                return self._glob(as_folder(folder), compiled, skip_ignored)
        except FAILURES as error:
            return GlobResult(error=results.explain(error, "searching", path or "/"))
        return GlobResult(error=_not_a_folder(path, kind), matches=[])

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        context_lines: int = 0,
        regex: bool = False,
        ignore_case: bool = False,
        include_ignored: bool = False,
    ) -> GrepResult:
        """Find the lines that hold `pattern`, in a file or in the text files under a folder.

        Args:
            glob: Search only the files that match this.
            max_count: Stop after this many lines in all.
            context_lines: Also give this many lines before and after each.
            regex: Take `pattern` as a regular expression.
            include_ignored: Also search `.git` and what `.gitignore` files name.
        """
        if context_lines < 0:
            raise ValueError("context_lines must be non-negative")
        try:
            query = Query(
                pattern,
                regex=regex,
                ignore_case=ignore_case,
                context_lines=context_lines,
                include_ignored=include_ignored,
                seconds=self.search_timeout,
            )
            only = Glob(glob, hidden=True, limit=self.max_glob_alternatives) if glob else None
            start = self._locate(path or "")
            if kind := self._kind_at(start):
                return self._grep(start, kind == "file", query, only, max_count)
        except FAILURES as error:
            return GrepResult(error=results.explain(error, "searching", path or "/"), matches=[])
        return GrepResult(error=results.no_folder(path), matches=[])

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, data) in zip(responses, files, strict=True):
            try:
                self._overwrite(path, data)
            except FAILURES as error:
                response.error = results.code(error)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                data = self._fetch(self._locate(response.path)).data
                self._check_size(len(data))
                response.content = data
            except FAILURES as error:
                response.error = results.code(error)
        return responses

    @property
    def _extras(self) -> Extras:
        return _BaseExtras(self)

    def _extend(self, file_path: str, text: str) -> EditResult:
        """Add to the end of a file that exists, in its encoding and with its line ends."""
        result = EditResult(path=file_path, occurrences=1)

        def change(path: str, old: Blob | None) -> bytes:
            if old is None:
                raise self._absence(path)
            result.previous_version = self._version_of(path, old.data)
            return replace.append(old.data, text)

        try:
            result.version = self._change(file_path, change)
        except FAILURES as error:
            return EditResult(error=results.explain(error, "editing", file_path))
        return result

    @property
    def _shared_place(self) -> object:
        """Equal for backends that would hold the same files. A composite calls `_apart` on them."""
        return None

    def _apart(self, route: str, first: bool) -> "BaseBackend":
        return self

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        """A window of the file, with its version. A place that can page overrides this for large files."""
        data = self._fetch(path).data
        result = results.read_bytes(path, data, offset, limit)
        result.version = self._version_of(path, data)
        return result

    def _restore(self, path: str, saved: Saved | None) -> None:
        """Put back what `_save` gave, or remove what wasn't there."""
        if saved is None:
            if self._kind_at(path):
                self._delete(path)
        elif not saved.is_dir:
            self._overwrite(path, saved.content)

    def _look(self, path: str) -> Saved | None:
        """The one file, link or folder of exactly this name. Where folders are implied, there are none."""
        return dict(self._save(path, follow=True)).get(path)

    def _swap(self, path: str, old: Saved | None, new: Saved | None) -> None:
        """Replace `old`, which `_look` gave, with its like, or make or remove one entry.

        Raises Conflict if `old` has changed, or is a folder that isn't empty.
        """
        if new is not None and not new.is_dir and new.link is None:
            with self._exclusive(path):
                blob = self.get_blob(path)
                if (blob and blob.data) != (old and old.content):
                    raise Conflict
                if blob is None:
                    self._make_room(path)
                if blob is None or blob.data != new.content:
                    self.put_blob(path, new.content, blob)
            if new.mode is not None:
                self._set_mode(path, new.mode)
            return
        if self._look(path) != old:
            raise Conflict
        if new is None and old is not None and old.is_dir and list(self._list(as_folder(path))):
            raise Conflict
        self._restore(path, new)

    def _set_mode(self, path: str, mode: int) -> None:
        """For a place whose files have modes."""

    def _delete_saved(self, path: str, is_saved: Callable[[str, Saved], bool]) -> bool:
        """Delete `path`, but nothing of which there is no copy. Whether it is all gone."""
        if not all(is_saved(name, saved) for name, saved in self._save(path, follow=False)):
            return False
        self._delete(path)
        return True

    def _delete(self, path: str) -> None:
        if path == self._normalize(""):
            raise PermissionError("the root directory can't be deleted")
        with self._exclusive(path):
            if (kind := self._kind(path)) is None:
                raise FileNotFoundError
            self.remove_blobs(path, kind)

    def _overwrite(self, path: str, data: bytes) -> None:
        self._change(path, lambda _path, _old: bytes(data))

    def _change(self, file_path: str, change: Callable[[str, Blob | None], bytes]) -> str:
        """Get, change, and put if unchanged; start again if someone else was quicker. Gives the version.

        Every write, edit, append and upload goes through here, and `old` is exactly what the put replaces.
        """
        path = self._locate(file_path)
        recorder = current_scope().get(_Recorder)
        if path == "/":
            raise IsADirectoryError
        deadline, pause = time.monotonic() + self._retry_seconds, 0.002
        while True:
            try:
                with self._exclusive(path):
                    old = self.get_blob(path)
                    self._check_size(len(old.data) if old else 0)
                    data = change(path, old)
                    self._check_size(len(data))
                    if old is None:
                        self._make_room(path)
                    if old is None or data != old.data:
                        if recorder is not None:
                            recorder.replacing(self, path, None if old is None else old.data, data)
                        self.put_blob(path, data, old)
                        if recorder is not None:
                            recorder.replaced(self, path)
                    return self._version_of(path, data)
            except Conflict:
                if time.monotonic() > deadline:
                    raise OSError("others kept changing or locking it, so nothing was changed") from None
                time.sleep(random.uniform(0, pause))
                pause = min(pause * 2, 0.25)

    def _fetch(self, path: str) -> Blob:
        blob = None if path == "/" else self.get_blob(path)
        if blob is None:
            raise self._absence(path)
        return blob

    def _absence(self, path: str) -> OSError:
        """The error for a path at which there is no file."""
        if self._kind_at(path) == "folder":
            return IsADirectoryError()
        return FileNotFoundError()

    def _kind_at(self, path: str) -> Kind | None:
        if path == "/":
            return "folder"
        return self._kind(path)


class _BaseExtras:
    """The `Extras` of a `BaseBackend`, straight from its primitives."""

    def __init__(self, backend: BaseBackend) -> None:
        self._backend = backend

    def can(self, name: str) -> bool:
        return implements(self._backend, name)

    def in_project(self, path: str) -> bool:
        return self._backend._in_project

    def owner(self, path: str | None = None) -> tuple[Any, str]:
        return self._backend, path or "/"

    def shell_paths(self) -> dict[str, str | None]:
        root = getattr(self._backend, "shell_root", None)
        if not root:
            return {}
        return {"/": str(root)}

    async def extend(self, io: IO, path: str, text: str) -> EditResult:
        if io.sync:
            return self._backend._extend(path, text)
        return await self._backend._in_thread(self._backend._extend, path, text)

    async def version(self, io: IO, path: str) -> str | None:
        try:
            return await self._at(io, path, self._backend._version)
        except (*FAILURES, RuntimeUnavailable):
            return None

    async def aliases(self, io: IO, path: str) -> list[str]:
        try:
            return await self._at(io, path, lambda stored: [stored, *self._backend._links(stored)])
        except FAILURES:
            return []

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        try:
            return await self._at(io, path, lambda stored: dict(self._backend._save(stored, follow)))
        except FAILURES as error:
            raise OSError(results.explain(error, "saving", path)) from error

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        try:
            await self._at(io, path, lambda stored: self._backend._restore(stored, saved))
        except FAILURES as error:
            return results.explain(error, "restoring", path)
        return None

    async def _at(self, io: IO, path: str, work: Callable[[str], T]) -> T:
        """Call `work` with the stored spelling of `path`, off the event loop."""

        def run() -> T:
            return work(self._backend._locate(path))

        if io.sync:
            return run()
        return await self._backend._in_thread(run)


def _not_a_folder(path: str | None, kind: Kind | None) -> str:
    if kind == "file":
        return f"Path '{path}': not_a_directory"
    return results.no_folder(path)
