"""Files in a folder on disk."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from benthic._backend_core import results
from benthic._backend_core.native import Saved
from benthic._backend_core.results import digest, folder_info
from benthic.backends._disk import search, writing
from benthic.backends._storage import Blob, Conflict, Kind, Walk, hits_in
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import ASYNC_GREP_TIMEOUT as ASYNC_GREP_TIMEOUT
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT as DEFAULT_GREP_TIMEOUT
from benthic.backends.protocol import FileInfo, GlobResult, ReadResult
from benthic.backends.protocol import FileOperationError as FileOperationError
from benthic.text import encodings, lines, paths
from benthic.text.glob import MAX_ALTERNATIVES, Glob, Ignore
from benthic.text.grep import Hit, Query

MAX_VIDEO_INPUT_BYTES = 1024**3

_LARGE = 4 * 1024 * 1024  # above this a file is streamed, and its version comes from its status


class FilesystemBackend(BaseBackend):
    """Keeps files under `root_dir`.

    Args:
        root_dir: The folder; the current one by default.
        virtual_mode: Show `root_dir` as `/`, and refuse paths and links that lead out of it. If false, paths
            are the host's, relative ones start at `root_dir`, and nothing is confined.
    """

    _in_project = True

    def __init__(
        self,
        root_dir: str | Path | None = None,
        virtual_mode: bool = True,
        max_file_size_mb: float = 100,
        *,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        max_glob_alternatives: int = MAX_ALTERNATIVES,
    ) -> None:
        super().__init__(
            max_file_size_mb=max_file_size_mb,
            search_timeout=search_timeout,
            max_glob_alternatives=max_glob_alternatives,
        )
        self.cwd = Path(root_dir or ".").expanduser().resolve()
        self.virtual_mode = virtual_mode is not False
        self._made: set[str] = set()

    def glob(self, pattern: str, path: str | None = None, *, skip_ignored: bool = False) -> GlobResult:
        """Find files by name. `/` means `root_dir` in either mode."""
        return super().glob(pattern, None if path == "/" else path, skip_ignored=skip_ignored)

    @property
    def _root(self) -> str:
        """What goes before a normalized path to make the host's."""
        return self.cwd.as_posix().rstrip("/") if self.virtual_mode else ""

    def _normalize(self, path: str) -> str:
        if self.virtual_mode:
            return paths.normalize(path)
        paths.check(path)
        return _posix(os.path.normpath(self.cwd / path)).replace("//", "/")

    def _real(self, path: str) -> str:
        """The host's path, with every link followed."""
        real = _posix(writing.resolved(self._root + path))
        if self.virtual_mode and not paths.within(real, self._root):
            raise PermissionError("it is a link that leads outside the root directory")
        return real

    def _entry(self, path: str) -> str:
        """The host's path, with every link followed but the last name."""
        return paths.as_folder(self._real(paths.parent(path))) + path.rpartition("/")[2]

    def _open(self, path: str) -> FileIO | None:
        try:
            with writing.pinned(self._real(path)) as name:
                file = writing.open_file(name)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        if os.fstat(file.fileno()).st_nlink > 1:  # such a file is changed in place
            with suppress(Conflict):
                writing.lock(file, shared=True)
        return file

    def get_blob(self, path: str) -> Blob | None:
        if (file := self._open(path)) is None:
            return None
        with file:
            self._check_size(_size(file))
            return Blob(file.readall())

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        real = self._real(path)
        try:
            if old is None:
                self._make_folders(paths.parent(real))
            with writing.pinned(real) as name:
                if old is None:
                    writing.create(name, data)
                else:
                    writing.replace(name, data, old.data)
        except OSError as error:
            self._prune(paths.parent(real))
            if isinstance(error, FileNotFoundError) and not os.path.isdir(paths.parent(real)):
                raise Conflict from error  # the folder was removed meanwhile
            raise

    def _make_room(self, path: str) -> None:
        if os.path.isdir(self._real(path)):
            raise IsADirectoryError

    def _make_folders(self, real: str) -> None:
        if os.path.isdir(real):
            return
        for folder in [*paths.ancestors(real), real]:
            if not os.path.isdir(folder):
                try:
                    with writing.pinned(folder) as name:
                        os.mkdir(name)
                    self._made.add(folder)
                except FileExistsError:
                    if not os.path.isdir(folder):
                        raise NotADirectoryError from None
                except FileNotFoundError:
                    raise OSError("its folder can't be created") from None

    def _prune(self, real: str) -> None:
        """Folders that this object made go with their last file, as on every other backend."""
        with suppress(OSError):
            while real in self._made and not paths.within(self.cwd.as_posix(), real):
                os.rmdir(real)
                self._made.discard(real)
                real = paths.parent(real)

    def _check_not_root(self, path: str) -> None:
        if path == "/" or paths.within(self.cwd.as_posix(), self._entry(path)):
            raise PermissionError("the root directory can't be deleted")

    def _delete(self, path: str) -> None:
        self._check_not_root(path)
        self.remove_blobs(path, "file")

    def _delete_saved(self, path: str, is_saved: Callable[[str, Saved], bool]) -> bool:
        """Each file is checked just before it goes, so one that was saved meanwhile stays."""
        if type(self).remove_blobs is not FilesystemBackend.remove_blobs:  # a subclass has its own way
            return super()._delete_saved(path, is_saved)
        self._check_not_root(path)
        entry, root = self._entry(path), self._root
        os.lstat(entry)  # raises if there is nothing to delete

        def is_expected(real: str) -> bool:
            name = real.removeprefix(root)
            saved = self._look(name)
            return saved is None or is_saved(name, saved)  # a pipe or a socket holds nothing

        writing.remove_tree(entry, is_expected)
        self._prune(paths.parent(entry))
        return not os.path.lexists(entry)

    def remove_blobs(self, path: str, kind: Kind) -> None:
        entry = self._entry(path)
        if not os.path.lexists(entry):
            raise FileNotFoundError
        with writing.pinned(entry) as name:
            if stat.S_ISDIR(os.lstat(name).st_mode):
                shutil.rmtree(name)
            else:
                writing.remove(name)
        self._prune(paths.parent(entry))

    def _kind(self, path: str) -> Kind | None:
        try:
            return "folder" if stat.S_ISDIR(os.stat(self._real(path)).st_mode) else "file"
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _list(self, folder: str) -> Iterator[FileInfo]:
        try:
            entries = list(os.scandir(self._real(folder)))
        except FileNotFoundError:  # the root is made by the first write
            return
        for entry in entries:
            path = folder + entry.name
            with suppress(OSError):  # it has just gone, or is a link out of the root
                follow = entry.is_symlink() and os.path.exists(self._real(path))
                status = entry.stat(follow_symlinks=follow)
                if stat.S_ISDIR(status.st_mode):
                    yield folder_info(path + "/")
                else:
                    yield search.file_info(path, status)

    def scan_blobs(self, folder: str) -> Iterable[FileInfo]:
        return self._matching(folder, Glob("*", hidden=True), Walk(time.monotonic() + self.search_timeout))

    def _matching(self, folder: str, glob: Glob, walk: Walk) -> Iterable[FileInfo]:
        return search.matching(self._root, folder, glob, walk, lambda p: os.path.isfile(self._real(p)))

    def _searched(self, folder: str, query: Query, glob: Glob | None) -> Iterable[str]:
        rules = Ignore()
        if not query.include_ignored:
            rules = self._rules_at(folder)
        files = search.searched(self._root, folder, query, glob, rules, self._gitignore)
        return search.sift(self._root, folder, files, query, glob)

    def _candidates(self, files: Iterable[str], query: Query) -> Iterable[str]:
        return search.holding(self._root, files, query)

    def _hits(self, path: str, query: Query) -> Iterator[Hit]:
        if (file := self._open(path)) is None:
            return
        with file:
            if _size(file) <= _LARGE:
                yield from hits_in(file.readall(), query)
            elif _is_binary(file):
                query.met_binary = True
            else:
                yield from query.search(lines.blocks(file))

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        if (file := self._open(path)) is None:
            raise self._absence(path)
        with file:
            status = os.fstat(file.fileno())
            if status.st_size <= _LARGE or encodings.is_media(path) or _is_binary(file):
                if status.st_size > _LARGE or encodings.is_media(path):  # small text can always be paged
                    self._check_size(status.st_size)
                data = file.readall()
                result = results.read_bytes(path, data, offset, limit)
                result.version = self._version_of(path, data)
            else:
                result = results.read_stream(file, offset, limit)
                result.version = _status_version(status)
        return result

    def _version_of(self, path: str, data: bytes) -> str:
        return digest(data) if len(data) <= _LARGE else _status_version(os.stat(self._real(path)))

    def _version(self, path: str) -> str | None:
        if (file := self._open(path)) is None:
            return None
        with file:
            if _size(file) <= _LARGE:
                return digest(file.readall())
            return _status_version(os.fstat(file.fileno()))

    def _links(self, path: str) -> list[str]:
        found = [self._entry(path)] if path != "/" else []
        with suppress(PermissionError):
            found.append(self._real(path))
        return [real[len(self._root) :] or "/" for real in found]

    def _save(self, path: str, follow: bool) -> Iterator[tuple[str, Saved]]:
        try:
            host = self._real(path) if follow else self._entry(path)
            mode = os.lstat(host).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        if stat.S_ISLNK(mode):
            yield path, Saved(link=os.readlink(host))
        elif stat.S_ISDIR(mode) and not follow:
            yield path, Saved(mode=stat.S_IMODE(mode), is_dir=True)
            for name in sorted(os.listdir(host)):
                yield from self._save(paths.as_folder(path) + name, follow=False)
        elif stat.S_ISREG(mode):
            blob = self.get_blob(path)
            if blob is not None:
                yield path, Saved(blob.data, stat.S_IMODE(mode))

    def _look(self, path: str) -> Saved | None:
        if not writing.is_direct(self._root + path):
            return None
        return next((saved for _, saved in self._save(path, follow=False)), None)

    def _swap(self, path: str, old: Saved | None, new: Saved | None) -> None:
        real = self._root + path
        if not writing.is_direct(real):
            raise NotADirectoryError
        if new is None:
            writing.remove_if(real, lambda: self._look(path) == old)
        elif new.link is not None:
            self._make_folders(paths.parent(real))
            with writing.pinned(real) as name:
                os.symlink(new.link, name)
        elif new.is_dir:
            self._restore(path, new)
        elif old is not None and old.mode is not None and not old.mode & stat.S_IWUSR:
            self._set_mode(path, old.mode | stat.S_IWUSR)
            try:
                super()._swap(path, old, new)
            except OSError:
                self._set_mode(path, old.mode)
                raise
        else:
            super()._swap(path, old, new)

    def _set_mode(self, path: str, mode: int) -> None:
        os.chmod(self._real(path), mode)

    def _restore(self, path: str, saved: Saved | None) -> None:
        if saved is None or saved.link is not None:
            with suppress(FileNotFoundError):
                self._delete(path)
        if saved is None:
            return
        if saved.link is not None:
            self._make_folders(paths.parent(self._entry(path)))
            os.symlink(saved.link, self._entry(path))
        elif saved.is_dir:
            self._make_folders(self._real(path))
            self._made.discard(self._real(path))
        else:
            self._overwrite(path, saved.content)
        if saved.mode is not None:
            os.chmod(self._real(path), saved.mode)


def _posix(path: str) -> str:
    return path.replace(os.sep, "/")


def _size(file: FileIO) -> int:
    return os.fstat(file.fileno()).st_size


def _is_binary(file: FileIO) -> bool:
    head = file.read(encodings.SNIFF_BYTES)
    file.seek(0)
    return encodings.is_binary(head)


def _status_version(status: os.stat_result) -> str:
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ino:x}"
