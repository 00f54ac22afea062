"""Building the protocol's results, with the same words on every backend."""

import base64
import errno
import io
import re
from collections.abc import Callable
from typing import IO, Any

from benthic.backends.protocol import FileData, FileOperationError, ReadResult
from benthic.text import encodings, lines
from benthic.text.paths import PathError

_BASE64 = re.compile(rb"[A-Za-z0-9+/]+={0,2}")
_CAUSES: dict[type, str] = {
    IsADirectoryError: "it is a directory",
    NotADirectoryError: "a part of the path is a file, not a directory",
}


def explain(error: Exception, doing: str, path: object) -> str:
    """An error for the model. It names `path` as the agent gave it, never the host's."""
    if not isinstance(error, OSError):
        return str(error) if str(error).startswith("Error") else f"Error: {error}"
    if isinstance(error, FileNotFoundError):
        return f"{'' if doing == 'reading' else 'Error: '}File '{path}' not found"
    return f"Error {doing} '{path}': {_CAUSES.get(type(error)) or error.strerror or error}"


def code(error: Exception) -> FileOperationError | str:
    """The error of an upload or a download."""
    if isinstance(error, FileNotFoundError):
        return "file_not_found"
    if isinstance(error, IsADirectoryError):
        return "is_directory"
    if isinstance(error, PermissionError):
        return "permission_denied"
    if isinstance(error, PathError | NotADirectoryError) or getattr(error, "errno", 0) == errno.ELOOP:
        return "invalid_path"
    return getattr(error, "strerror", None) or str(error)


def no_folder(path: object) -> str:
    return f"Path '{path}': path_not_found (the directory was not found)"


def already_exists(path: str) -> str:
    return (
        f"Error: cannot write to '{path}' because it already exists. Read it and edit it, or use a new path."
    )


def changed_since_read(path: str) -> str:
    return f"Error: '{path}' has changed since it was read. Nothing was written; read it again first."


def read_bytes(path: str, data: bytes, offset: int, limit: int) -> ReadResult:
    """A window of a text file, or the whole of any other."""
    if data and (encodings.is_media(path) or encodings.is_binary(data)):
        # State and stores often hold an image as base64 without saying so.
        encoded = len(data) % 4 == 0 and len(data) > 16 and _BASE64.fullmatch(data)
        content = (data if encoded else base64.b64encode(data)).decode()
        return ReadResult(file_data={"content": content, "encoding": "base64"})
    decoded = encodings.decode(data)
    result = read_window(lines.window([lines.unify(decoded.text)], offset, max(limit, 1)), offset, limit)
    result.note = decoded.note
    return result


def read_stream(stream: IO[bytes], offset: int, limit: int) -> ReadResult:
    """A window of a text file that is too large to hold, read only as far as the window's end."""
    notes: list[str] = []
    result = read_window(lines.window(lines.blocks(stream, notes), offset, limit), offset, limit)
    result.note = " ".join(notes) or None
    return result


def read_window(window: lines.Window, offset: int, limit: int) -> ReadResult:
    empty: FileData = {"content": "", "encoding": "utf-8"}
    if window.total == 0:
        return ReadResult(file_data=empty)
    if limit <= 0:
        return ReadResult(file_data=empty, no_lines_requested=True)
    if not window.count:
        return ReadResult(error=f"Line offset {offset} exceeds file length ({window.total} lines)")
    end = offset + window.count
    return ReadResult(
        file_data={"content": window.text, "encoding": "utf-8"},
        total_lines=window.total,
        start_line=offset + 1,
        end_line=end,
        next_offset=None if end == window.total else end,
    )


# A remote file as a stream.


def ranged(fetch: Callable[[int, int], bytes]) -> IO[bytes]:
    """A stream over `fetch(start, count)`, which gives no bytes past the end."""
    return io.BufferedReader(_Ranges(fetch), 4 << 20)


class _Ranges(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch, self._at = fetch, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
