"""Sending each path to the backend of its prefix."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from benthic._io import ASYNC, SYNC, drive
from benthic.backends._adapter import Adapter
from benthic.backends._base import BaseBackend
from benthic.backends._intent import accepted, given, intent_for
from benthic.backends._router import Route, Router
from benthic.backends._runtime import resolve
from benthic.backends._twins import AsyncTwins
from benthic.backends.protocol import (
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
from benthic.text.paths import normalize

T = TypeVar("T")
_Backend = BackendProtocol | Callable[[Any], BackendProtocol]


class CompositeBackend(AsyncTwins):
    """Routes paths by their longest prefix. A route's backend sees them without it.

    Args:
        default: Serves every other path, and runs commands.
        routes: A backend, or a factory for one, for each prefix such as `"/memories/"`.
        artifacts_root: The folder for offloaded results and history.
    """

    def __init__(self, default: _Backend, routes: dict[str, _Backend], *, artifacts_root: str = "/") -> None:
        if len({normalize(prefix) for prefix in routes}) < len(routes):
            raise ValueError(f"Two routes name the same folder: {sorted(routes)}.")
        self.default = default
        self.routes = routes
        self.artifacts_root = artifacts_root

    @property
    def sorted_routes(self) -> list[tuple[str, _Backend]]:
        """The routes, longest prefix first."""
        return sorted(self.routes.items(), key=lambda route: -len(route[0]))

    @property
    def _delegate(self) -> Router:
        backends = {"": resolve(self.default)} | {
            normalize(at): resolve(one) for at, one in self.routes.items()
        }
        # With their prefixes stripped, two routes to one place would show the same files.
        sharing: dict[object, list[str]] = {}
        for at, backend in backends.items():
            if isinstance(backend, BaseBackend) and backend._shared_place:
                sharing.setdefault(backend._shared_place, []).append(at)
        for group in sharing.values():
            if len(group) > 1:
                backends |= {at: backends[at]._apart(at, first=at == group[0]) for at in group}
        return Router(Adapter(backends.pop("")), [Route(at, Adapter(one)) for at, one in backends.items()])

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

    def _shell(self) -> Adapter:
        default = Adapter(self.default)
        if not default.can("execute"):
            raise NotImplementedError(
                "Default backend doesn't support command execution. Give a default that has `execute`, "
                "such as LocalShellBackend or a sandbox (SandboxBackendProtocol)."
            )
        return default

    async def _twin(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        """Use the routes' own async methods, unless a subclass has overridden the sync one."""
        if self._is_own(method):
            return cast(T, await getattr(self._delegate, method.__name__)(ASYNC, *args, **options))
        return await super()._twin(method, *args, **options)

    def _is_own(self, method: Callable[..., Any]) -> bool:
        return getattr(method, "__func__", None) in vars(CompositeBackend).values() and hasattr(
            method, "__func__"
        )
