"""Async methods that run their sync twins, so that a subclass which overrides one governs both."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

from benthic._files.signatures import Intent, accepted, given, intending, intent_for
from benthic.backends.protocol import (
    BackendProtocol,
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

T = TypeVar("T")

CALLING_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "benthic_calling_loop", default=None
)
"""In a sync method that an async caller is waiting for: that caller's event loop."""


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Not the loop's own pool: these threads may wait for work on the loop that needs one of those."""
    return ThreadPoolExecutor(64, "benthic-files")


class AsyncTwins(BackendProtocol):
    async def _twin(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        context.run(CALLING_LOOP.set, loop)
        return await loop.run_in_executor(
            _threads(os.getpid()), context.run, partial(method, *args, **options)
        )

    async def als(self, path: str) -> LsResult:
        return await self._twin(self.ls, path)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await self._twin(self.read, file_path, offset, limit)

    async def awrite(
        self, file_path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        outer = intent_for(file_path, content)
        options = given(overwrite=overwrite or outer.overwrite, if_version=if_version or outer.if_version)
        with intending(Intent(file_path, content, **options)):
            return await self._twin(
                self.write, file_path, content, **accepted(self.write, rest=False, **options)
            )

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return await self._twin(self.edit, file_path, old_string, new_string, replace_all)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await self._twin(self.delete, file_path)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await self._twin(self.glob, pattern, path)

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
        options = given(
            context_lines=context_lines, regex=regex, ignore_case=ignore_case, include_ignored=include_ignored
        )
        options |= accepted(self.grep, **given(max_count=max_count))
        return capped(await self._twin(self.grep, pattern, path, glob, **options), max_count)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await self._twin(self.upload_files, files)

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await self._twin(self.download_files, paths)


def capped(result: GrepResult, max_count: int | None) -> GrepResult:
    if max_count is None or len(result.matches or ()) <= max_count:
        return result
    kept = (result.matches or [])[: max(0, max_count)]
    return GrepResult(result.error, kept, truncated=True, note=getattr(result, "note", None))
