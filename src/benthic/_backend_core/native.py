"""What Benthic's own backends offer beyond the protocol, and the base of those that wrap others.

`Files` calls nothing but a `NativeBackend`. `foreign.as_native` makes one of any other backend.
"""

import asyncio
import contextvars
import os
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar, cast

from benthic._backend_core.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from benthic._backend_core.results import capped
from benthic._backend_core.signatures import Intent, accepted, intending, non_default, write_options
from benthic._core.io import ASYNC, IO, SYNC, drive

T = TypeVar("T")

CALLING_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "benthic_calling_loop", default=None
)
"""In a sync method that an async caller is waiting for: that caller's event loop."""


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Not the loop's own pool: these threads may wait for work on the loop that needs one of those."""
    return ThreadPoolExecutor(64, "benthic-files")


@dataclass(frozen=True)
class Saved:
    """All that it takes to put one file, link or folder back."""

    content: bytes = b""
    mode: int | None = None
    link: str | None = None
    is_dir: bool = False


class Extras(Protocol):
    """What features need of a backend that `BackendProtocol` has no method for."""

    def can(self, name: str) -> bool:
        """Whether the backend has an optional operation, such as `execute` or `delete`."""

    def in_project(self, path: str) -> bool:
        """Whether a file at `path` would land among the user's own."""

    def owner(self, path: str | None = None) -> tuple[Any, str]:
        """The backend that serves `path` in the end, and its name for it. With None, the default backend."""

    def shell_paths(self) -> dict[str, str | None]:
        """The agent's folders, each with the shell's path for it, or None if the shell can't reach it."""

    async def extend(self, io: IO, path: str, text: str) -> EditResult:
        """Add to the end of a file that exists."""

    async def version(self, io: IO, path: str) -> str | None:
        """The file's version, or None if it is missing or can't be read."""

    async def aliases(self, io: IO, path: str) -> list[str]:
        """The path as it is stored, and the paths that it leads to through links."""

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        """See `Files.capture`. Raises OSError if something is there but can't be saved."""

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        """See `Files.restore`."""


class Delegate(Extras, Protocol):
    """What a `Wrapper` hands its calls to: the extras, and each operation as a coroutine over an `IO`."""

    async def ls(self, io: IO, path: str) -> LsResult: ...
    async def read(self, io: IO, path: str, offset: int, limit: int) -> ReadResult: ...
    async def write(
        self, io: IO, path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult: ...
    async def edit(self, io: IO, path: str, old: str, new: str, replace_all: bool) -> EditResult: ...
    async def delete(self, io: IO, path: str) -> DeleteResult: ...
    async def glob(self, io: IO, pattern: str, path: str | None, **options: Any) -> GlobResult: ...
    async def grep(
        self, io: IO, pattern: str, path: str | None, glob: str | None, **options: Any
    ) -> GrepResult: ...
    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]: ...
    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]: ...
    async def execute(self, io: IO, command: str, timeout: int | None) -> ExecuteResponse: ...


class NativeBackend(BackendProtocol):
    """A backend with Benthic's full signatures. Each async method runs the sync one in a thread.

    So a subclass that overrides a sync method governs async callers too.
    """

    @property
    @abstractmethod
    def _extras(self) -> Extras: ...

    async def _in_thread(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        context.run(CALLING_LOOP.set, loop)
        return await loop.run_in_executor(
            _threads(os.getpid()), context.run, partial(method, *args, **options)
        )

    async def als(self, path: str) -> LsResult:
        return await self._in_thread(self.ls, path)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await self._in_thread(self.read, file_path, offset, limit)

    async def awrite(
        self, file_path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        options = write_options(file_path, overwrite, if_version)
        taken = accepted(self.write, rest=False, **options)
        is_intended = write_options(file_path, False, None) == options
        if taken == options or is_intended:
            return await self._in_thread(self.write, file_path, content, **taken)
        with intending(Intent(file_path, **options)):
            return await self._in_thread(self.write, file_path, content, **taken)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return await self._in_thread(self.edit, file_path, old_string, new_string, replace_all)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await self._in_thread(self.delete, file_path)

    async def aglob(self, pattern: str, path: str | None = None, *, skip_ignored: bool = False) -> GlobResult:
        options = accepted(self.glob, **non_default(skip_ignored=skip_ignored))
        return await self._in_thread(self.glob, pattern, path, **options)

    async def agrep(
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
        options = non_default(
            context_lines=context_lines, regex=regex, ignore_case=ignore_case, include_ignored=include_ignored
        )
        options |= accepted(self.grep, **non_default(max_count=max_count))
        return capped(await self._in_thread(self.grep, pattern, path, glob, **options), max_count)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await self._in_thread(self.upload_files, files)

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await self._in_thread(self.download_files, paths)


class Wrapper(NativeBackend):
    """A backend that hands every call to a delegate, in which one coroutine serves sync and async callers."""

    @property
    @abstractmethod
    def _delegate(self) -> Delegate:
        """What serves the files, for this call."""

    @property
    def _extras(self) -> Extras:
        return self._delegate

    def _shell(self) -> Delegate:
        """The delegate that runs commands. A subclass raises NotImplementedError here if nothing does."""
        return self._delegate

    def ls(self, path: str) -> LsResult:
        return drive(self._delegate.ls(SYNC, path))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return drive(self._delegate.read(SYNC, file_path, offset, limit))

    def write(
        self, file_path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        options = write_options(file_path, overwrite, if_version)
        return drive(self._delegate.write(SYNC, file_path, content, **options))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        return drive(self._delegate.edit(SYNC, file_path, old_string, new_string, replace_all))

    def delete(self, file_path: str) -> DeleteResult:
        return drive(self._delegate.delete(SYNC, file_path))

    def glob(self, pattern: str, path: str | None = None, *, skip_ignored: bool = False) -> GlobResult:
        return drive(self._delegate.glob(SYNC, pattern, path, **non_default(skip_ignored=skip_ignored)))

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
        options = non_default(
            context_lines=context_lines, regex=regex, ignore_case=ignore_case, include_ignored=include_ignored
        )
        return drive(self._delegate.grep(SYNC, pattern, path, glob, max_count=max_count, **options))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return drive(self._delegate.upload_files(SYNC, files))

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return drive(self._delegate.download_files(SYNC, paths))

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a command on the default backend."""
        return drive(self._shell().execute(SYNC, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        if self._is_own(self.execute):
            return await self._shell().execute(ASYNC, command, timeout)
        return await super()._in_thread(
            self.execute, command, **accepted(self.execute, **non_default(timeout=timeout))
        )

    async def _in_thread(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        """Await the delegate, with no thread, unless a subclass has overridden the sync one."""
        if self._is_own(method):
            return cast(T, await getattr(self._delegate, method.__name__)(ASYNC, *args, **options))
        return await super()._in_thread(method, *args, **options)

    def _is_own(self, method: Callable[..., Any]) -> bool:
        name = getattr(method, "__name__", "")
        return name in vars(Wrapper) and getattr(method, "__func__", None) is vars(Wrapper)[name]
