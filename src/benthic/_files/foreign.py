"""One way to call any backend: ours, a subclass with older signatures, or someone else's."""

import asyncio
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from benthic._core.io import IO
from benthic._files import emulate as _emulate
from benthic._files import results
from benthic._files.native import AsyncTwins, capped
from benthic._files.runtime import RuntimeUnavailable, resolve
from benthic._files.signatures import Intent, accepted, given, intending, intent_for, timeout_option
from benthic.backends import _deadline
from benthic.backends._storage import Saved
from benthic.backends.base import FAILURES, BaseBackend
from benthic.backends.protocol import (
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
from benthic.text import paths

if TYPE_CHECKING:
    from benthic._files.router import Router

R = TypeVar("R")

_STUBS = ("BackendProtocol.", "SandboxBackendProtocol.", "AsyncTwins.")


class Adapter:
    """A backend's operations as coroutines over an `IO`.

    Each goes through the backend's public methods, so that its policy holds. Those that the protocol lacks
    (versions, links, capture) use a `BaseBackend`'s internals, follow a `_delegate`, or are emulated.
    """

    def __init__(self, backend: Any) -> None:
        self.backend = backend = resolve(backend)
        self.ours = isinstance(backend, AsyncTwins)
        self._core = backend if isinstance(backend, BaseBackend) else None
        inner = getattr(backend, "_delegate", None) if self.ours else None
        self._inner: Adapter | Router | None = (
            inner if inner is None or hasattr(inner, "shell_paths") else Adapter(inner)
        )

    def implements(self, name: str) -> bool:
        """By shape: the protocol's stubs don't count, whichever package they come from."""
        return any(_is_real(getattr(self.backend, one, None)) for one in (name, "a" + name))

    def can(self, name: str) -> bool:
        if self._inner is not None and not self._inner.can(name):
            return False
        if name == "execute" and not self.ours and hasattr(self.backend, "sorted_routes"):
            return Adapter(self.backend.default).can(name)  # deepagents' composite always has the method
        return self.implements(name)

    def in_project(self, path: str) -> bool:
        if self._inner is not None:
            return self._inner.in_project(path)
        if self._core is not None:
            return self._core._in_project
        return hasattr(self.backend, "cwd") and hasattr(self.backend, "virtual_mode")

    @property
    def workdir(self) -> str | None:
        found = getattr(self._inner or self.backend, "workdir", None)
        return found if isinstance(found, str) else None

    def owner(self, path: str | None = None) -> tuple[Any, str]:
        """The backend that serves `path` in the end, and its name for it. With None, the default one."""
        if self._inner is not None:
            return self._inner.owner(path)
        if not self.ours and hasattr(self.backend, "sorted_routes"):  # deepagents' composite
            for prefix, backend in self.backend.sorted_routes:
                if path is not None and paths.within(path, prefix):
                    return backend, path.removeprefix(prefix.rstrip("/")) or "/"
            return Adapter(self.backend.default).owner(path)
        return self.backend, path or "/"

    def shell_paths(self) -> dict[str, str | None]:
        """Folders of the agent's, each with the shell's path for it, or None if the shell can't reach it."""
        if self._inner is not None:
            return self._inner.shell_paths()
        root = getattr(self.backend, "shell_root", None)
        if root is None and not self.ours and self.in_project("/") and self.backend.virtual_mode:
            root = self.backend.cwd
        return {"/": str(root)} if root else {}

    async def ls(self, io: IO, path: str) -> LsResult:
        return await self._call(io, LsResult, "ls", path)

    async def read(self, io: IO, path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        # Taken first: if the file changes in between, a later write is refused, which is the safe side.
        version = None if self.ours else await self.version(io, path)
        result = await self._call(io, ReadResult, "read", path, offset=offset, limit=limit)
        if not result.error:
            result.version = version or result.version or await self.version(io, path)
        return result

    async def write(
        self, io: IO, path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        if not self.ours:
            return await _emulate.write(self, io, path, content, overwrite, if_version)
        result = await self.plain_write(
            io, path, content, **given(overwrite=overwrite, if_version=if_version)
        )
        if not result.error and result.version is None:
            result.version = await self.version(io, path)
        return result

    async def plain_write(self, io: IO, path: str, content: str, **options: Any) -> WriteResult:
        with intending(Intent(path, content, **options)):
            options = accepted(self._method(io, "write"), rest=False, **options)
            return await self._call(io, WriteResult, "write", path, content, **options)

    async def edit(self, io: IO, path: str, old: str, new: str, replace_all: bool = False) -> EditResult:
        if self.ours:
            return await self.plain_edit(io, path, old, new, replace_all)
        before = await self.version(io, path)
        if not old and intent_for(path, new).append:
            result = await _emulate.append(self, io, path, new)
        else:
            result = await self.plain_edit(io, path, old, new, replace_all)
        if not result.error:
            result.previous_version, result.version = before, await self.version(io, path)
        return result

    async def plain_edit(
        self, io: IO, path: str, old: str, new: str, replace_all: bool = False
    ) -> EditResult:
        return await self._call(io, EditResult, "edit", path, old, new, replace_all=replace_all)

    async def append(self, io: IO, path: str, text: str) -> EditResult:
        """Add to the end of a file, or create it. To the backend's policy this is an edit, or a write."""
        with intending(Intent(path, text, append=True)):
            result = await self.edit(io, path, "", text)
            if result.error and await self.version(io, path) is None:
                made = await self.write(io, path, text)
                if not made.error or await self.version(io, path) is None:
                    return EditResult(made.error, made.path, None if made.error else 1, version=made.version)
            if result.error and "not found" in result.error:  # someone else created it meanwhile
                result = await self.edit(io, path, "", text)
        return result

    async def delete(self, io: IO, path: str) -> DeleteResult:
        if not self.ours and not path.strip("/."):
            return DeleteResult(error=f"Error deleting '{path}': the root directory can't be deleted")
        return await self._call(io, DeleteResult, "delete", path)

    async def glob(self, io: IO, pattern: str, path: str | None = None) -> GlobResult:
        return await self._call(io, GlobResult, "glob", pattern, path=path if self.ours else path or "/")

    async def grep(
        self, io: IO, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> GrepResult:
        options = given(**options)
        taken = accepted(self._method(io, "grep"), rest=self.ours, **options)
        if self.ours:  # the async twin takes every option, but an overridden sync method may not
            taken = accepted(self.backend.grep, **taken)
        if options.keys() - taken.keys() - {"max_count", "include_ignored"}:
            result = await _emulate.grep(self, io, pattern, path, glob, options)
        else:
            result = await self._call(io, GrepResult, "grep", pattern, path=path, glob=glob, **taken)
        return capped(result, options.get("max_count"))

    async def execute(self, io: IO, command: str, timeout: int | None = None) -> ExecuteResponse:
        options = timeout_option(self._method(io, "execute"), timeout)
        if options and _is_real(getattr(self.backend, "execute", None)) and not self._has_twin(io, "execute"):
            options = accepted(self.backend.execute, **options)
        response: ExecuteResponse = await self._invoke(io, "execute", command, **options)
        return response

    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        if self.implements("upload_files"):
            return list(await self._invoke(io, "upload_files", files))
        return [await _emulate.upload(self, io, path, data) for path, data in files]

    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]:
        if self.implements("download_files"):
            return list(await self._invoke(io, "download_files", paths))
        return [await _emulate.download(self, io, path) for path in paths]

    async def version(self, io: IO, path: str) -> str | None:
        """None if there is no such file, or it can't be read."""
        if self._inner is not None:
            return await self._inner.version(io, path)
        try:
            if core := self._core:
                return await self._inside(io, lambda: core._version(core._locate(path)))
            return await _emulate.version(self, io, path)
        except (*FAILURES, RuntimeUnavailable):
            return None

    async def aliases(self, io: IO, path: str) -> list[str]:
        if self._inner is not None:
            return await self._inner.aliases(io, path)
        try:
            if core := self._core:
                return await self._inside(io, lambda: [found := core._locate(path), *core._links(found)])
            if self.in_project(path):
                return await io.run(_emulate.links, self.backend, path)
        except FAILURES:
            pass
        return []

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        """Raises OSError if something is there but can't be saved."""
        if self._inner is not None:
            return await self._inner.capture(io, path, follow=follow)
        if core := self._core:
            try:
                return await self._inside(io, lambda: dict(core._save(core._locate(path), follow)))
            except FAILURES as error:
                raise OSError(results.explain(error, "saving", path)) from error
        return await _emulate.capture(self, io, path, follow)

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        if self._inner is not None:
            return await self._inner.restore(io, path, saved)
        if core := self._core:
            try:
                await self._inside(io, lambda: core._restore(core._locate(path), saved))
                return None
            except FAILURES as error:
                return results.explain(error, "restoring", path)
        return await _emulate.restore(self, io, path, saved)

    async def _inside(self, io: IO, work: Callable[[], R]) -> R:
        return work() if io.sync or self._core is None else await self._core._twin(work)

    def _has_twin(self, io: IO, name: str) -> bool:
        twin = None if io.sync else getattr(self.backend, "a" + name, None)
        return _is_real(twin) or getattr(twin, "__qualname__", "").startswith("AsyncTwins.")

    def _method(self, io: IO, name: str) -> Callable[..., Any]:
        """A stub's async method is passed over: it would drop options that the sync one takes."""
        found: Callable[..., Any] = getattr(
            self.backend, "a" + name if self._has_twin(io, name) else name, _missing
        )
        return found

    async def _invoke(self, io: IO, name: str, *args: Any, **options: Any) -> Any:
        method = self._method(io, name)
        if name in ("glob", "grep") and not self.ours:
            return await self._search(io, name, partial(method, *args, **options))
        return await (
            method(*args, **options) if self._has_twin(io, name) else io.run(method, *args, **options)
        )

    async def _search(self, io: IO, name: str, search: Callable[[], Any]) -> Any:
        """Someone else's search may have no time limit. If it has, it gets a second more to answer."""
        seconds = getattr(self.backend, "search_timeout", None)
        seconds = seconds if isinstance(seconds, int | float) else DEFAULT_GREP_TIMEOUT
        try:
            if self._has_twin(io, name):
                return await asyncio.wait_for(search(), seconds + 1)
            return await _deadline.within(io, seconds + 1, search)
        except TimeoutError:
            error = f"Error: {name} timed out after {seconds:g} s. Narrow the path or simplify the pattern."
            return (GlobResult if name == "glob" else GrepResult)(error=error)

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


def _is_real(method: object) -> bool:
    return callable(method) and not getattr(method, "__qualname__", "").startswith(_STUBS)


def _missing(*args: Any, **options: Any) -> Any:
    raise NotImplementedError
