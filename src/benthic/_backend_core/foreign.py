"""Backends that aren't ours: other people's classes, and subclasses that override our public methods.

Every operation goes through such a backend's own public methods, so that its policy holds. What it lacks is
built from the methods that it has. A check and the change that follows it are then two calls, so another
writer can come between them.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

from benthic._backend_core import emulate, results
from benthic._backend_core.native import Extras, NativeBackend, Saved, Wrapper
from benthic._backend_core.protocol import (
    DEFAULT_GREP_TIMEOUT,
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
from benthic._backend_core.runtime import RuntimeUnavailable, resolve
from benthic._backend_core.signatures import (
    Intent,
    accepted,
    implements,
    intending,
    is_append,
    is_implemented,
    non_default,
    timeout_option,
)
from benthic._core.io import IO
from benthic.text import paths

R = TypeVar("R")

_OPERATIONS = (
    "ls",
    "read",
    "write",
    "edit",
    "delete",
    "glob",
    "grep",
    "upload_files",
    "download_files",
    "execute",
)
_METHODS = (*_OPERATIONS, *("a" + name for name in _OPERATIONS))


def as_native(backend: Any) -> NativeBackend:
    """A backend, or what its factory gives, ready for `Files`: itself if it is ours, else wrapped."""
    backend = resolve(backend)
    if isinstance(backend, NativeBackend) and not any(_is_overridden(backend, name) for name in _METHODS):
        return backend
    return ForeignBackend(backend)


def _is_overridden(backend: NativeBackend, name: str) -> bool:
    method = getattr(backend, name, None)
    return method is not None and not str(getattr(method, "__module__", "")).startswith("benthic.")


class ForeignBackend(Wrapper):
    """Gives Benthic's full signatures to a backend that may have older ones, or only some of the methods."""

    def __init__(self, backend: Any) -> None:
        self._calls = _Calls(backend)

    @property
    def _delegate(self) -> "_Calls":
        return self._calls


class _Calls:
    """The operations of a `ForeignBackend`. A subclass of one of ours keeps the extras that it inherits."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.is_subclass = isinstance(backend, NativeBackend)

    @property
    def _inherited(self) -> Extras:
        extras: Extras = self.backend._extras
        return extras

    @property
    def _is_composite(self) -> bool:
        """Whether this is deepagents' composite."""
        return hasattr(self.backend, "sorted_routes")

    def implements(self, name: str) -> bool:
        return implements(self.backend, name)

    def can(self, name: str) -> bool:
        if self.is_subclass:
            return self._inherited.can(name)
        if name == "execute" and self._is_composite:  # it has the method, whatever its default is
            return as_native(self.backend.default)._extras.can(name)
        return self.implements(name)

    def in_project(self, path: str) -> bool:
        if self.is_subclass:
            return self._inherited.in_project(path)
        return hasattr(self.backend, "cwd") and hasattr(self.backend, "virtual_mode")

    def owner(self, path: str | None = None) -> tuple[Any, str]:
        if self.is_subclass:
            return self._inherited.owner(path)
        if not self._is_composite:
            return self.backend, path or "/"
        for prefix, backend in self.backend.sorted_routes:
            if path is not None and paths.within(path, prefix):
                return backend, path.removeprefix(prefix.rstrip("/")) or "/"
        return as_native(self.backend.default)._extras.owner(path)

    def shell_paths(self) -> dict[str, str | None]:
        if self.is_subclass:
            return self._inherited.shell_paths()
        root = getattr(self.backend, "shell_root", None)
        if root is None and self.in_project("/") and self.backend.virtual_mode:
            root = self.backend.cwd
        if not root:
            return {}
        return {"/": str(root)}

    async def ls(self, io: IO, path: str) -> LsResult:
        return await self._call(io, LsResult, "ls", path)

    async def read(self, io: IO, path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        # Taken first: if the file changes in between, a later write is refused, which is the safe side.
        version = None if self.is_subclass else await self.version(io, path)
        result = await self.plain_read(io, path, offset, limit)
        if not result.error:
            result.version = version or result.version or await self.version(io, path)
        return result

    async def write(
        self, io: IO, path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        if not self.is_subclass:
            return await emulate.write(self, io, path, content, overwrite, if_version)
        result = await self.plain_write(
            io, path, content, **non_default(overwrite=overwrite, if_version=if_version)
        )
        if not result.error and result.version is None:
            result.version = await self.version(io, path)
        return result

    async def plain_write(self, io: IO, path: str, content: str, **options: Any) -> WriteResult:
        """One call of the backend's `write`. Options that it doesn't take go as an intent."""
        taken = accepted(self._method(io, "write"), rest=False, **options)
        if (
            taken == options
            and accepted(getattr(self.backend, "write", _missing), rest=False, **options) == options
        ):
            return await self._call(io, WriteResult, "write", path, content, **taken)
        target = None if await self._renames(io, path) else path
        with intending(Intent(target, **options)):
            return await self._call(io, WriteResult, "write", path, content, **taken)

    async def _renames(self, io: IO, path: str) -> bool:
        """Whether a subclass stores this file under another name: it can read it, and its base has none."""
        if not self.is_subclass or await self.version(io, path) is not None:
            return False
        return not (await self.plain_read(io, path, 0, 1)).error

    async def plain_read(self, io: IO, path: str, offset: int, limit: int) -> ReadResult:
        if not self.implements("read") and self.implements("download_files"):
            return await emulate.read(self, io, path, offset, limit)
        return await self._call(io, ReadResult, "read", path, offset=offset, limit=limit)

    async def edit(self, io: IO, path: str, old: str, new: str, replace_all: bool = False) -> EditResult:
        if self.is_subclass:
            return await self.plain_edit(io, path, old, new, replace_all)
        before = await self.version(io, path)
        if is_append(old):
            result = await emulate.append(self, io, path, new)
        else:
            result = await self.plain_edit(io, path, old, new, replace_all)
        if not result.error:
            result.previous_version, result.version = before, await self.version(io, path)
        return result

    async def plain_edit(
        self, io: IO, path: str, old: str, new: str, replace_all: bool = False
    ) -> EditResult:
        return await self._call(io, EditResult, "edit", path, old, new, replace_all=replace_all)

    async def extend(self, io: IO, path: str, text: str) -> EditResult:
        """To the backend's policy, this is an edit."""
        with intending(Intent(path, append=True)):
            return await self.edit(io, path, "", text)

    async def delete(self, io: IO, path: str) -> DeleteResult:
        if not self.is_subclass and not path.strip("/."):
            return DeleteResult(error=f"Error deleting '{path}': the root directory can't be deleted")
        return await self._call(io, DeleteResult, "delete", path)

    async def glob(self, io: IO, pattern: str, path: str | None = None, **options: Any) -> GlobResult:
        taken = accepted(self._method(io, "glob"), rest=self.is_subclass, **options)
        return await self._call(
            io, GlobResult, "glob", pattern, path=path if self.is_subclass else path or "/", **taken
        )

    async def grep(
        self, io: IO, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> GrepResult:
        options = non_default(**options)
        taken = accepted(self._method(io, "grep"), rest=self.is_subclass, **options)
        if self.is_subclass:  # the async method takes every option, but an overridden sync method may not
            taken = accepted(self.backend.grep, **taken)
        if options.keys() - taken.keys() - {"max_count", "include_ignored"}:
            result = await emulate.grep(self, io, pattern, path, glob, options)
        else:
            result = await self._call(io, GrepResult, "grep", pattern, path=path, glob=glob, **taken)
        return results.capped(result, options.get("max_count"))

    async def execute(self, io: IO, command: str, timeout: int | None = None) -> ExecuteResponse:
        options = timeout_option(self._method(io, "execute"), timeout)
        if (
            options
            and is_implemented(getattr(self.backend, "execute", None))
            and not self._is_awaited(io, "execute")
        ):
            options = accepted(self.backend.execute, **options)
        response: ExecuteResponse = await self._invoke(io, "execute", command, **options)
        return response

    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        if self.implements("upload_files"):
            return list(await self._invoke(io, "upload_files", files))
        return [await emulate.upload(self, io, path, data) for path, data in files]

    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]:
        if self.implements("download_files"):
            return list(await self._invoke(io, "download_files", paths))
        return [await emulate.download(self, io, path) for path in paths]

    async def version(self, io: IO, path: str) -> str | None:
        if self.is_subclass:
            return await self._inherited.version(io, path)
        try:
            return await emulate.version(self, io, path)
        except (*results.FAILURES, RuntimeUnavailable):
            return None

    async def aliases(self, io: IO, path: str) -> list[str]:
        if self.is_subclass:
            return await self._inherited.aliases(io, path)
        if not self.in_project(path):
            return []
        try:
            return await io.run(emulate.links, self.backend, path)
        except results.FAILURES:
            return []

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        if self.is_subclass:
            return await self._inherited.capture(io, path, follow=follow)
        return await emulate.capture(self, io, path, follow)

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        if self.is_subclass:
            return await self._inherited.restore(io, path, saved)
        return await emulate.restore(self, io, path, saved)

    def _is_awaited(self, io: IO, name: str) -> bool:
        """Whether to call the async method. A stub's would drop options that the sync method takes."""
        if io.sync:
            return False
        method = getattr(self.backend, "a" + name, None)
        return is_implemented(method) or getattr(method, "__qualname__", "").startswith("NativeBackend.")

    def _method(self, io: IO, name: str) -> Callable[..., Any]:
        if self._is_awaited(io, name):
            name = "a" + name
        method: Callable[..., Any] = getattr(self.backend, name, _missing)
        return method

    async def _invoke(self, io: IO, name: str, *args: Any, **options: Any) -> Any:
        call = partial(self._method(io, name), *args, **options)
        if name in ("glob", "grep") and not self.is_subclass:
            return await self._search(io, name, call)
        if self._is_awaited(io, name):
            return await call()
        return await io.run(call)

    async def _search(self, io: IO, name: str, search: Callable[[], Any]) -> Any:
        """Someone else's search may have no time limit. If it has, it gets a second more to answer."""
        seconds = getattr(self.backend, "search_timeout", None)
        if not isinstance(seconds, int | float):
            seconds = DEFAULT_GREP_TIMEOUT
        try:
            if self._is_awaited(io, name):
                return await asyncio.wait_for(search(), seconds + 1)
            return await _within(io, seconds + 1, search)
        except TimeoutError:
            error = f"Error: {name} timed out after {seconds:g} s. Narrow the path or simplify the pattern."
            if name == "glob":
                return GlobResult(error=error)
            return GrepResult(error=error)

    async def _call(self, io: IO, kind: type[R], name: str, *args: Any, **options: Any) -> R:
        # Optional arguments go by name, as deepagents passes them, unless the method has other names.
        if len(accepted(self._method(io, name), **options)) < len(options):
            args, options = (*args, *options.values()), {}
        try:
            result = await self._invoke(io, name, *args, **options)
        except NotImplementedError:
            return kind(error=f"Error: {name} is not supported by this backend.")  # type: ignore[call-arg]
        if isinstance(result, kind):
            return result
        if not hasattr(result, "error"):
            owner = type(self.backend).__name__
            raise TypeError(f"{owner}.{name} must return a {kind.__name__}, not {type(result).__name__}.")
        return kind(**{f.name: getattr(result, f.name) for f in fields(kind) if hasattr(result, f.name)})  # type: ignore[arg-type]


async def _within(io: IO, seconds: float, blocking: Callable[[], R]) -> R:
    """Raises TimeoutError and leaves the call behind, in a thread that no pool or exit waits for."""
    outcome: Future[R] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(blocking())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    if io.sync:
        return outcome.result(seconds)
    return await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)


def _missing(*args: Any, **options: Any) -> Any:
    raise NotImplementedError
