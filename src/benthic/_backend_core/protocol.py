"""The methods of a backend, and their results. Users import them from `benthic.backends.protocol`."""

import asyncio
from abc import ABC
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NotRequired

from typing_extensions import TypedDict

from benthic._backend_core.signatures import accepted, non_default, timeout_option

DEFAULT_GREP_TIMEOUT = 15
ASYNC_GREP_TIMEOUT = 35
ASYNC_GLOB_TIMEOUT = 30

FileOperationError = Literal["file_not_found", "permission_denied", "is_directory", "invalid_path"]
GlobTruncationReason = Literal["budget", "unreadable", "transport"]
FILE_NOT_FOUND: Final = "file_not_found"
PERMISSION_DENIED: Final = "permission_denied"
IS_DIRECTORY: Final = "is_directory"
INVALID_PATH: Final = "invalid_path"


class FileInfo(TypedDict):
    """One entry of a listing. A folder's path ends with `/`."""

    path: str
    is_dir: NotRequired[bool]
    size: NotRequired[int]
    modified_at: NotRequired[str]


class ContextLine(TypedDict):
    line: int
    text: str


class GrepMatch(TypedDict):
    """A matching line, numbered from 1."""

    path: str
    line: int
    text: str
    context_before: NotRequired[list[ContextLine]]
    context_after: NotRequired[list[ContextLine]]


class FileData(TypedDict):
    """A file as state and stores hold it. `encoding` is `"utf-8"`, or `"base64"` for other bytes."""

    content: str
    encoding: str
    created_at: NotRequired[str]
    modified_at: NotRequired[str]


def _extra() -> Any:
    """A field that deepagents' results lack: by keyword only, and no part of equality."""
    return field(default=None, compare=False, repr=False, kw_only=True)


@dataclass
class FileDownloadResponse:
    path: str
    content: bytes | None = None
    error: FileOperationError | str | None = None


@dataclass
class FileUploadResponse:
    path: str
    error: FileOperationError | str | None = None


@dataclass
class ReadResult:
    """A window of lines, or a whole binary file. `version` changes whenever the file's content does."""

    error: str | None = None
    file_data: FileData | None = None
    total_lines: int | None = None
    start_line: int | None = None
    end_line: int | None = None
    next_offset: int | None = None
    no_lines_requested: bool = False
    version: str | None = _extra()
    note: str | None = _extra()

    def __post_init__(self) -> None:
        """A window that contradicts itself would make the model skip lines without knowing."""
        start, end = self.start_line, self.end_line
        paging = {"next_offset": self.next_offset, "total_lines": self.total_lines}
        if (start is None) != (end is None):
            raise ValueError("ReadResult.start_line and end_line must be set together.")
        if self.no_lines_requested and {self.error, start, *paging.values()} != {None}:
            raise ValueError(
                "ReadResult.no_lines_requested cannot be combined with error or pagination fields."
            )
        if start is None or end is None:
            for name, value in paging.items():
                if value is not None:
                    raise ValueError(f"ReadResult.{name} requires start_line and end_line.")
        elif not 1 <= start <= end:
            raise ValueError(f"ReadResult must satisfy 1 <= start_line <= end_line, got {start} and {end}.")
        elif self.total_lines is not None and self.total_lines < end:
            raise ValueError(
                f"ReadResult.total_lines ({self.total_lines}) cannot be less than end_line ({end})."
            )
        elif self.next_offset not in (None, end):
            raise ValueError(f"ReadResult.next_offset ({self.next_offset}) must equal end_line ({end}).")


@dataclass
class WriteResult:
    error: str | None = None
    path: str | None = None
    version: str | None = _extra()


@dataclass
class EditResult:
    error: str | None = None
    path: str | None = None
    occurrences: int | None = None
    version: str | None = _extra()
    previous_version: str | None = _extra()


@dataclass
class DeleteResult:
    error: str | None = None
    path: str | None = None


@dataclass
class LsResult:
    error: str | None = None
    entries: list[FileInfo] | None = None


@dataclass
class GrepResult:
    """Matches in path order. `note` says what was cut or skipped."""

    error: str | None = None
    matches: list[GrepMatch] | None = None
    truncated: bool = False
    note: str | None = _extra()


@dataclass
class GlobResult:
    """Files in path order. `note` says that ignored paths were skipped."""

    error: str | None = None
    matches: list[FileInfo] | None = None
    truncated: bool = False
    truncation_reason: GlobTruncationReason | None = None
    note: str | None = _extra()


@dataclass
class ExecuteResponse:
    """A command's stdout and stderr together, and how it ended."""

    output: str
    exit_code: int | None = None
    truncated: bool = False


class ExecuteArtifact(TypedDict):
    exit_code: NotRequired[int]
    truncated: NotRequired[bool]
    output_file: NotRequired[str]


@dataclass
class ExecuteOffloadResult:
    offloaded: bool
    response: ExecuteResponse
    preview_has_truncation_marker: bool = False


class BackendProtocol(ABC):  # noqa: B024 - a backend may leave out what it can't do
    """A place where files live.

    Implement `ls`, `read`, `write`, `edit`, `glob` and `grep`; the rest is optional. Each async method
    runs its sync twin in a thread unless overridden.
    """

    def ls(self, path: str) -> LsResult:
        """List a folder's direct children, sorted by path."""
        raise NotImplementedError

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        """Read `limit` lines after skipping `offset`."""
        raise NotImplementedError

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        """Find the lines that hold `pattern` literally."""
        raise NotImplementedError

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        """Find the files under `path` whose names match."""
        raise NotImplementedError

    def write(self, file_path: str, content: str) -> WriteResult:
        """Create a file, and its folders. An existing file is an error."""
        raise NotImplementedError

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        """Replace `old_string`, which must occur exactly once unless `replace_all`."""
        raise NotImplementedError

    def delete(self, file_path: str) -> DeleteResult:
        """Remove a file, or a folder with all that it holds."""
        raise NotImplementedError

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Store exact bytes, replacing what is there. One response for each file, in order."""
        raise NotImplementedError

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Fetch exact bytes. One response for each path, in order."""
        raise NotImplementedError

    async def als(self, path: str) -> LsResult:
        return await asyncio.to_thread(self.ls, path)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await asyncio.to_thread(self.read, file_path, offset, limit)

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        options = accepted(self.grep, **non_default(max_count=max_count))
        result = await asyncio.to_thread(self.grep, pattern, path, glob, **options)
        if max_count is not None and result.matches and len(result.matches) > max_count:
            return GrepResult(result.error, result.matches[:max_count], truncated=True)
        return result

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await asyncio.to_thread(self.glob, pattern, path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return await asyncio.to_thread(self.edit, file_path, old_string, new_string, replace_all)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await asyncio.to_thread(self.delete, file_path)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await asyncio.to_thread(self.upload_files, files)

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await asyncio.to_thread(self.download_files, paths)


class SandboxBackendProtocol(BackendProtocol):
    """A backend that also runs shell commands."""

    @property
    def id(self) -> str:
        raise NotImplementedError

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a shell command, for at most `timeout` seconds."""
        raise NotImplementedError

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await asyncio.to_thread(self.execute, command, **timeout_option(self.execute, timeout))


def execute_accepts_timeout(cls: type[SandboxBackendProtocol]) -> bool:
    """Whether a backend's `execute` names a `timeout` parameter. Older ones don't."""
    return bool(accepted(cls.execute, rest=False, timeout=None))
