"""Replacing and removing files on disk, so that a failure leaves the old content whole, and no litter."""

import errno
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from io import FileIO
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from benthic._backend_core.results import digest
from benthic.backends._disk import in_place
from benthic.backends._storage import Conflict

_PROC = "/proc/self/fd/" if sys.platform == "linux" and os.path.isdir("/proc/self/fd") else None
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # a FIFO would hang an open


def resolved(path: str) -> str:
    """`os.path.realpath`, which is slow, unless Linux confirms at once that `path` has no links in it."""
    if _PROC is not None:
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            try:
                if os.readlink(f"{_PROC}{descriptor}") == path:
                    return path
            finally:
                os.close(descriptor)
    return os.path.realpath(path)


@contextmanager
def pinned(path: str) -> Iterator[str]:
    """A name for `path`, which has no links in it, that holds if a folder above is swapped for a link."""
    if _PROC is None:
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(f"{_PROC}{descriptor}").casefold() != folder.casefold():
            raise Conflict("its folder was moved meanwhile")
        yield f"{_PROC}{descriptor}/{name}"
    finally:
        os.close(descriptor)


def open_file(path: str, mode: str = "r") -> FileIO:
    file = FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | _CAREFULLY, 0o666))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("it is not a regular file")
    return file


def lock(file: FileIO, *, shared: bool = False) -> None:
    """Lock the file itself, until it is closed, so that no lock file is needed."""
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + 0.5
    while True:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Conflict("another program has it locked") from None
            time.sleep(0.002)
        except OSError:  # the file system has no locks
            return


def create(path: str, data: bytes) -> None:
    """Make a file appear whole, or raise Conflict if one is there."""
    with _draft(path, data) as (file, name):
        try:
            _link(file, name, path)
        except OSError as error:
            if os.path.lexists(path):
                raise Conflict from error
            if name is None:
                raise
            file.close()
            os.rename(name, path)  # the file system has no hard links


def replace(path: str, data: bytes, old: bytes) -> None:
    """Replace the content if it is still `old`. Mode, owner, extended attributes and hard links stay."""
    try:
        file = open_file(path, "r+")
    except FileNotFoundError:
        raise Conflict from None
    with file:
        lock(file)
        status = os.fstat(file.fileno())
        if file.readall() != old:
            raise Conflict
        _check_unchanged(path, status)
        if status.st_nlink == 1:
            try:
                with _replacement(file, path, data, status) as name:
                    os.replace(name, path)
                return
            except OSError as error:
                # The folder is read-only, the owner can't be kept, or the file is a mount point.
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS) or file.closed:
                    raise
        _overwrite(file, data)


def remove(path: str, unchanged_since: os.stat_result | None = None) -> None:
    """Remove a file or a link, but not in the middle of a replacement, which would bring it back."""
    with ExitStack() as stack:
        if sys.platform != "win32" and stat.S_ISREG(os.lstat(path).st_mode):
            with suppress(OSError):
                lock(stack.enter_context(open_file(path)))
        if unchanged_since is not None:
            _check_unchanged(path, unchanged_since)
        os.unlink(path)


@contextmanager
def _replacement(current: FileIO, path: str, data: bytes, status: os.stat_result) -> Iterator[str]:
    """The name of a file with `data` and the attributes of `current`, ready to be renamed over it."""
    with _draft(path, data, mode=0o600) as (file, name):
        _copy_attributes(current.fileno(), file.fileno(), status)
        os.fsync(file.fileno())
        _check_unchanged(path, status)  # an editor takes no lock
        if name is None:
            # The name is fixed, so the next change clears one that a kill left before the rename.
            name = _sibling(path, digest(os.fsencode(os.path.basename(path)))[:12])
            with suppress(FileNotFoundError):
                os.unlink(name)
            _link(file, None, name)
        if sys.platform == "win32":  # it renames no open file
            file.close()
            current.close()
        try:
            yield name
        except OSError:
            os.unlink(name)
            raise


def _overwrite(file: FileIO, data: bytes) -> None:
    """Write in place, from a process that finishes, and keeps the lock, even if this one is killed."""
    if getattr(sys, "frozen", False):  # there is no Python to start
        in_place.overwrite(file, data)
        return
    command = [sys.executable, "-I", "-S", in_place.__file__, str(len(data))]
    with Popen(command, stdin=PIPE, stdout=file, stderr=DEVNULL, start_new_session=True) as writer:
        writer.communicate(data)
    if code := writer.returncode:
        raise OSError(code, os.strerror(code) if code > 0 else "the process that wrote it was killed")


@contextmanager
def _draft(path: str, data: bytes, mode: int = 0o666) -> Iterator[tuple[FileIO, str | None]]:
    """A file beside `path` that holds `data`. On Linux it has no name, so a kill leaves nothing."""
    name = descriptor = None
    if _PROC is not None:
        with suppress(OSError):
            descriptor = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, mode)
    if descriptor is None:
        name = _sibling(path, os.urandom(6).hex())
        descriptor = os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0), mode)
    try:
        with FileIO(descriptor, "w") as file:
            in_place.write_at(file, 0, data)
            yield file, name
    finally:
        if name is not None:
            with suppress(FileNotFoundError):
                os.unlink(name)


def _link(file: FileIO, name: str | None, path: str) -> None:
    if name is None:  # a descriptor makes Python call linkat, which can follow the entry in /proc
        os.link(f"{_PROC}{file.fileno()}", path, src_dir_fd=file.fileno(), follow_symlinks=True)
    else:
        os.link(name, path)


def _sibling(path: str, tag: str) -> str:
    return os.path.join(os.path.dirname(path), f".benthic-{tag}.tmp")


def _check_unchanged(path: str, status: os.stat_result) -> None:
    with suppress(FileNotFoundError):
        now = os.lstat(path)
        if (now.st_ino, now.st_size, now.st_mtime_ns) == (status.st_ino, status.st_size, status.st_mtime_ns):
            return
    raise Conflict


def _copy_attributes(source: int, target: int, status: os.stat_result) -> None:
    if sys.platform == "win32":
        return
    made = os.fstat(target)
    if (made.st_uid, made.st_gid) != (status.st_uid, status.st_gid):
        os.fchown(target, status.st_uid, status.st_gid)
    os.fchmod(target, stat.S_IMODE(status.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(source):
                os.setxattr(target, name, os.getxattr(source, name))


# One file, link or folder at a time, by its real path and through no link: what undoing needs.


_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def is_direct(path: str) -> bool:
    """Whether no folder above `path` is a link."""
    folder = os.path.dirname(path)
    return resolved(folder).replace(os.sep, "/") == folder


def birth_time(path: str) -> float | None:
    """When a file was made, which a rename keeps. None where the system doesn't tell."""
    statx = _statx()
    if statx is None:
        return getattr(os.lstat(path), "st_birthtime", None)
    import ctypes

    status = ctypes.create_string_buffer(256)
    if statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status) != 0:
        return None
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", status.raw)  # stx_mask and stx_btime
    return float(seconds + nanoseconds / 1e9) if known & _STATX_BTIME else None


@cache
def _statx() -> Any:
    """On Linux only statx(2) has the birth time, and `os` doesn't offer it."""
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def remove_if(path: str, is_expected: Callable[[], bool]) -> None:
    """Remove a file or link that passes the test, or an empty folder. Raises Conflict otherwise."""
    with pinned(path) as name:
        status = os.lstat(name)
        if stat.S_ISDIR(status.st_mode):
            try:
                os.rmdir(name)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise Conflict from None
                raise
        elif is_expected():
            remove(name, unchanged_since=status)
        else:
            raise Conflict


def remove_tree(path: str, is_expected: Callable[[str], bool]) -> None:
    """Remove all at and under `path` that passes the test. The rest stays, with the folders that hold it."""
    with suppress(FileNotFoundError, Conflict):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            if not is_expected(path):
                return
            for name in os.listdir(path):
                remove_tree(f"{path}/{name}", is_expected)
        remove_if(path, lambda: is_expected(path))
