"""A backend that hands every call to another."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar, cast

from benthic._core.io import ASYNC, SYNC, drive
from benthic._files.foreign import Adapter
from benthic._files.native import AsyncTwins
from benthic._files.router import Router
from benthic._files.signatures import accepted, given, intent_for
from benthic.backends.protocol import (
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

T = TypeVar("T")


class Wrapper(AsyncTwins):
    @property
    @abstractmethod
    def _delegate(self) -> Router:
        """What serves the files, for this call."""

    @abstractmethod
    def _shell(self) -> Adapter:
        """What runs commands. Raises NotImplementedError if nothing does."""

    def ls(self, path: str) -> LsResult:
        return drive(self._delegate.ls(SYNC, path))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return drive(self._delegate.read(SYNC, file_path, offset, limit))

    def write(
        self, file_path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        intent = intent_for(file_path, content)
        options = given(overwrite=overwrite or intent.overwrite, if_version=if_version or intent.if_version)
        return drive(self._delegate.write(SYNC, file_path, content, **options))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        return drive(self._delegate.edit(SYNC, file_path, old_string, new_string, replace_all))

    def delete(self, file_path: str) -> DeleteResult:
        return drive(self._delegate.delete(SYNC, file_path))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return drive(self._delegate.glob(SYNC, pattern, path))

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
        options = given(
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
        return await super()._twin(self.execute, command, **accepted(self.execute, **given(timeout=timeout)))

    async def _twin(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        """Use the routes' own async methods, unless a subclass has overridden the sync one."""
        if self._is_own(method):
            return cast(T, await getattr(self._delegate, method.__name__)(ASYNC, *args, **options))
        return await super()._twin(method, *args, **options)

    def _is_own(self, method: Callable[..., Any]) -> bool:
        name = getattr(method, "__name__", "")
        return name in vars(Wrapper) and getattr(method, "__func__", None) is vars(Wrapper)[name]
