"""One file, link or folder at a time, by its real path and through no link: what undoing needs."""

import errno
import os
import stat
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from benthic.backends._disk import writing
from benthic.backends._storage import Conflict

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def is_direct(path: str) -> bool:
    """Whether no folder above `path` is a link."""
    folder = os.path.dirname(path)
    return writing.resolved(folder).replace(os.sep, "/") == folder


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
    with writing.pinned(path) as name:
        status = os.lstat(name)
        if stat.S_ISDIR(status.st_mode):
            try:
                os.rmdir(name)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise Conflict from None
                raise
        elif is_expected():
            writing.remove(name, unchanged_since=status)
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
