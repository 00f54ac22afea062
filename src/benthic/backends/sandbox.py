"""The base of sandboxes: every file operation, given only a way to run commands."""

import asyncio
from abc import abstractmethod
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

from benthic._backend_core.native import CALLING_LOOP
from benthic._backend_core.signatures import timeout_option
from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic.backends._shell.files import MAX_BINARY_BYTES as MAX_BINARY_BYTES
from benthic.backends._shell.files import ShellFiles
from benthic.backends._shell.process import cancellable
from benthic.backends._shell.relay import Relay
from benthic.backends._shell.scripts import Offload
from benthic.backends._shell.search import RemoteSearch
from benthic.backends.protocol import ASYNC_GLOB_TIMEOUT as ASYNC_GLOB_TIMEOUT
from benthic.backends.protocol import ASYNC_GREP_TIMEOUT as ASYNC_GREP_TIMEOUT
from benthic.backends.protocol import (
    ExecuteOffloadResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
)
from benthic.text.glob import Glob
from benthic.text.grep import Query

MAX_OUTPUT_BYTES = 512_000

_ASYNC_ONLY = "this sandbox has no `execute`, only `aexecute`: use ainvoke or astream, and the async methods"
_TRANSFERRING = ContextVar("benthic_sandbox_transferring", default=False)


class BaseSandbox(ShellFiles, SandboxBackendProtocol):
    """Subclass this and supply `execute` and `id`; the files follow from them.

    The sandbox needs a POSIX shell and the usual small tools (busybox will do). `execute` may cut its output
    short or refuse long commands. If you override `upload_files` and `download_files` with a provider's own
    transfer, large files travel through them. If you supply `aexecute`, async callers' file operations use
    it, and you may leave out `execute`.
    """

    grep_exclude_dirs: tuple[str, ...] = (".git",)
    """The names of folders that `grep` enters only when asked."""

    enable_capture_offload = False
    """Whether `execute_with_offload` may keep long output in the sandbox."""

    _unsearched: tuple[str, ...] = ("/proc", "/sys", "/dev")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.execute is BaseSandbox.execute and cls.aexecute is not BaseSandbox.aexecute:
            cls.execute = _no_sync_execute  # type: ignore[method-assign]

    @property
    @abstractmethod
    def id(self) -> str: ...

    @abstractmethod
    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a shell command. `timeout` may be left out of the signature."""

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await cancellable(partial(self.execute, command, **timeout_option(self.execute, timeout)))

    def execute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: int | None = None,
    ) -> ExecuteOffloadResult:
        """Run a command. Output over `max_inline_bytes` stays in `capture_path`, and only its ends come back.

        The file holds at most `max_capture_bytes` (10 MiB), past which the response is `truncated`.
        """
        return drive(self._offload(SYNC, command, capture_path, max_inline_bytes, max_capture_bytes, timeout))

    async def aexecute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: int | None = None,
    ) -> ExecuteOffloadResult:
        return await self._offload(ASYNC, command, capture_path, max_inline_bytes, max_capture_bytes, timeout)

    def ls(self, path: str) -> LsResult:
        # LangChain's standard tests want a sandbox's folders without the slash.
        result = super().ls(path)
        for entry in result.entries or ():
            entry["path"] = entry["path"].rstrip("/")
        return result

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        # They also want pages that give the file when joined with newlines.
        result = super().read(file_path, offset, limit)
        if result.file_data and result.next_offset is not None:
            result.file_data["content"] = result.file_data["content"].removesuffix("\n")
        return result

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        upload = super().upload_files
        return [
            upload([(path, data)])[0] if _absolute(path) else FileUploadResponse(path, "invalid_path")
            for path, data in files
        ]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        download = super().download_files
        return [
            download([path])[0] if _absolute(path) else FileDownloadResponse(path, error="invalid_path")
            for path in paths
        ]

    async def _offload(
        self, io: IO, command: str, path: str, inline: int, most: int | None, timeout: int | None
    ) -> ExecuteOffloadResult:
        options = timeout_option(self.execute if io.sync else self.aexecute, timeout)
        if not self.enable_capture_offload:
            return ExecuteOffloadResult(False, await io.call(self, "execute", command, **options))
        offload = Offload(
            command, self._real(self._normalize(path)), inline, 10 << 20 if most is None else most
        )
        return offload.result(await io.call(self, "execute", offload.script, **options))

    def _glob(self, folder: str, glob: Glob, skip_ignored: bool) -> GlobResult:
        return RemoteSearch(self, self._unsearched, ())._glob(folder, glob, skip_ignored)

    def _grep(
        self, path: str, is_file: bool, query: Query, glob: Glob | None, limit: int | None
    ) -> GrepResult:
        return RemoteSearch(self, self._unsearched, self.grep_exclude_dirs)._grep(
            path, is_file, query, glob, limit
        )

    def _run_script(self, script: str, stdin: bytes = b"", /) -> bytes:
        return self._script_relay(script, stdin)

    @cached_property
    def _script_relay(self) -> Relay:
        def send(path: str, data: bytes) -> bool:
            response = self._transfer("upload_files", (path, data))
            return response is not None

        def fetch(path: str) -> bytes | None:
            response = self._transfer("download_files", path)
            return response and response.content  # type: ignore[no-any-return]

        return Relay(self._output_of, send, fetch)

    def _output_of(self, command: str) -> str:
        """Run one command of a file operation, the way that the caller's mode and the subclass allow."""
        loop = _waiting_loop()
        if loop is not None and type(self).aexecute is not BaseSandbox.aexecute:
            return asyncio.run_coroutine_threadsafe(self.aexecute(command), loop).result().output
        try:
            return self.execute(command).output
        except NotImplementedError:
            raise OSError(_ASYNC_ONLY) from None

    def _transfer(self, method: str, item: object) -> Any:
        """The response of a subclass's own transfer, or None if it has none that works."""
        inherited = getattr(type(self), method) is getattr(BaseSandbox, method)
        if inherited or self.shell_root != "/" or _TRANSFERRING.get():
            return None
        # An override may well call the inherited method, which leads back here.
        token = _TRANSFERRING.set(True)
        try:
            responses = getattr(self, method)([item])
        except NotImplementedError:
            return None
        finally:
            _TRANSFERRING.reset(token)
        return responses[0] if responses and not responses[0].error else None


def _no_sync_execute(self: BaseSandbox, command: str, *, timeout: int | None = None) -> ExecuteResponse:
    raise NotImplementedError(_ASYNC_ONLY)


def _waiting_loop() -> asyncio.AbstractEventLoop | None:
    """The loop of the async caller that waits for this thread, if there is one."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        return None  # on the loop's own thread, waiting for it would never end
    return CALLING_LOOP.get()


def _absolute(path: object) -> bool:
    return isinstance(path, str) and path.startswith("/")
