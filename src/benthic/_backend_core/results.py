"""Building the protocol's results, with the same words on every backend."""

import base64
import errno
import hashlib
import io
import re
from collections.abc import Callable
from typing import IO, Any

from benthic._backend_core.protocol import (
    FileData,
    FileInfo,
    FileOperationError,
    GrepMatch,
    GrepResult,
    ReadResult,
)
from benthic.text import encodings, lines, paths
from benthic.text.glob import InvalidGlobPatternError
from benthic.text.grep import Hit, PatternError, Query
from benthic.text.paths import PathError
from benthic.text.replace import EditError

FAILURES = (OSError, PathError, EditError, InvalidGlobPatternError, PatternError)
"""The exceptions that become error results."""

MISSING = re.compile(r"not.?found|no such|not exist|n't exist|missing|不存在|找不到", re.IGNORECASE)
"""How backends, ours and others', say that a path is not there."""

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
        if doing == "reading":
            return f"File '{path}' not found"
        return f"Error: File '{path}' not found"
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


def digest(data: bytes) -> str:
    """A file's version: the first 32 digits of what `sha256sum` prints."""
    return hashlib.sha256(data).hexdigest()[:32]


def folder_info(path: str) -> FileInfo:
    return {"path": path, "is_dir": True, "size": 0, "modified_at": ""}


def as_match(path: str, hit: Hit, query: Query) -> GrepMatch:
    match: GrepMatch = {"path": paths.printable(path), "line": hit.line, "text": hit.text}
    if query.context_lines:
        match["context_before"] = [{"line": line, "text": text} for line, text in hit.before]
        match["context_after"] = [{"line": line, "text": text} for line, text in hit.after]
    return match


def grep_result(matches: list[GrepMatch], query: Query, *, truncated: bool = False) -> GrepResult:
    notes = ["Long lines are cut to the part around the match."] if query.shortened else []
    if query.unreadable:
        notes.append(
            f"{len(query.unreadable)} files or folders were unreadable or too large, and not searched."
        )
    return GrepResult(matches=matches, truncated=truncated, note=" ".join(notes) or None)


def timed_out(matches: list[GrepMatch], query: Query, seconds: float) -> GrepResult:
    """What was found so far; with nothing, an error, so that it isn't taken for "no matches"."""
    result = grep_result(matches, query, truncated=True)
    said = f"The search timed out after {seconds:g} s. Narrow the path or simplify the pattern."
    result.note = f"{said} {result.note or ''}".strip()
    result.error = None if matches else f"Error: {said}"
    return result


def capped(result: GrepResult, max_count: int | None) -> GrepResult:
    """The result with at most `max_count` matches, marked as truncated if any were dropped."""
    matches = result.matches or []
    if max_count is None or len(matches) <= max_count:
        return result
    kept = matches[: max(0, max_count)]
    return GrepResult(result.error, kept, truncated=True, note=getattr(result, "note", None))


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
