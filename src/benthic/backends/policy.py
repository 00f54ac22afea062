"""Rules around any backend."""

import inspect
import json
import logging
import os
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from langgraph.errors import GraphBubbleUp

from benthic._backend_core.foreign import as_native
from benthic._backend_core.native import Delegate, Wrapper
from benthic._backend_core.router import Router
from benthic._backend_core.runtime import resolve
from benthic._backend_core.signatures import is_append
from benthic._core.io import IO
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
from benthic.text import encodings, paths, replace

__all__ = ["PolicyBackend"]

R = TypeVar("R")
logger = logging.getLogger(__name__)


class PolicyBackend(Wrapper):
    """Wraps `backend`, and refuses with an error result whatever breaks a rule.

    Commands are rate-limited and audited, but what they do to files is beyond these rules.

    Args:
        check: Gets a path and all the text that the file would hold. Gives the reason to refuse, or None.
        audit: A JSON Lines file to append to, or a function; either gets one record for each operation.
        rate_limit: `(calls, seconds)`: the most operations in any such period.
        max_bytes: The largest that a file may become.
        read_only: Files and folders that nothing may change or delete.
    """

    def __init__(
        self,
        backend: BackendProtocol | Callable[[Any], BackendProtocol],
        *,
        check: Callable[[str, str], str | None] | None = None,
        audit: str | Path | Callable[[dict[str, Any]], object] | None = None,
        rate_limit: tuple[int, float] | None = None,
        max_bytes: int | None = None,
        read_only: Sequence[str] = (),
    ) -> None:
        if max_bytes is not None and max_bytes < 0:
            raise ValueError(f"max_bytes can't be negative, got {max_bytes}.")
        self.backend = backend
        self.artifacts_root = getattr(backend, "artifacts_root", "/")
        self._rules = Rules(
            check=check,
            audit=AuditFile(audit) if isinstance(audit, str | Path) else audit,
            rate=rate_limit and RateLimit(*rate_limit),
            max_bytes=max_bytes,
            read_only=tuple(map(protected_path, [read_only] if isinstance(read_only, str) else read_only)),
        )

    @property
    def id(self) -> str:
        """The wrapped sandbox's."""
        return cast(str, resolve(self.backend).id)

    @property
    def _delegate(self) -> Delegate:
        return cast(Delegate, Enforcer(Router(as_native(self.backend)), self._rules))

    def _shell(self) -> Delegate:
        if not self._delegate.can("execute"):
            raise NotImplementedError("The wrapped backend doesn't support command execution.")
        return self._delegate


class RateLimit:
    """At most `calls` in any `seconds`."""

    def __init__(self, calls: int, seconds: float) -> None:
        if calls <= 0 or seconds <= 0:
            raise ValueError(f"rate_limit must be a positive (calls, seconds), got {(calls, seconds)}.")
        self._calls, self._seconds = calls, seconds
        self._times: deque[float] = deque(maxlen=calls)
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Count a call, or say why it must wait."""
        with self._lock:
            now = time.monotonic()
            if len(self._times) == self._calls and (wait := self._times[0] + self._seconds - now) > 0:
                return (
                    f"the rate limit is {self._calls} calls in {self._seconds:g} s; try again in {wait:.1f} s"
                )
            self._times.append(now)
            return None


class AuditFile:
    """Appends each record as one line in one write, so that processes can share the file."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._append(b"")  # a log that can't be written should fail now

    def __call__(self, record: dict[str, Any]) -> None:
        self._append(json.dumps(record, default=repr).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with open(
            self._path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as log:
            log.write(line)


@dataclass(frozen=True)
class Rules:
    check: Callable[[str, str], str | None] | None
    audit: Callable[[dict[str, Any]], object] | None
    rate: RateLimit | None
    max_bytes: int | None
    read_only: tuple[str, ...]
    locks: "list[threading.Lock]" = field(default_factory=lambda: [threading.Lock() for _ in range(61)])

    def __post_init__(self) -> None:
        if inspect.iscoroutinefunction(self.check) or inspect.iscoroutinefunction(self.audit):
            raise TypeError("check and audit must be plain functions; async calls run them in a thread.")


def protected_path(given: str) -> str:
    path = given.removesuffix("/**")
    if "*" in path:
        raise ValueError(
            f"read_only takes files and folders, not the pattern {given!r}. Use permissions= for that."
        )
    return paths.normalize(path)


class _Refusal(Exception):
    """Its text is the reason."""


class Enforcer:
    """Applies the rules to each operation. Versions, links, capture and restore pass through."""

    def __init__(self, inner: Router, rules: Rules) -> None:
        self._inner, self._rules = inner, rules

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def ls(self, io: IO, path: str) -> LsResult:
        return await self._govern(io, "ls", path, LsResult, partial(self._inner.ls, io, path))

    async def read(self, io: IO, path: str, *window: int) -> ReadResult:
        return await self._govern(io, "read", path, ReadResult, partial(self._inner.read, io, path, *window))

    async def glob(self, io: IO, pattern: str, path: str | None = None, **options: Any) -> GlobResult:
        search = partial(self._inner.glob, io, pattern, path, **options)
        return await self._govern(io, "glob", path, GlobResult, search)

    async def grep(
        self, io: IO, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> GrepResult:
        search = partial(self._inner.grep, io, pattern, path, glob, **options)
        return await self._govern(io, "grep", path, GrepResult, search)

    async def write(self, io: IO, path: str, content: str, **options: Any) -> WriteResult:
        async def write() -> WriteResult:
            await self._writable(io, path)
            await self._acceptable(io, path, content.encode(errors="replace"))
            return await self._inner.write(io, path, content, **options)

        return await self._govern(io, "write", path, WriteResult, write)

    async def edit(self, io: IO, path: str, old: str, new: str, replace_all: bool = False) -> EditResult:
        if is_append(old):
            return await self.extend(io, path, new)
        apply = partial(self._inner.edit, io, path, old, new, replace_all)
        return await self._change(io, path, apply, old, new, replace_all)

    async def extend(self, io: IO, path: str, text: str) -> EditResult:
        return await self._change(io, path, partial(self._inner.extend, io, path, text), None, text, False)

    async def _change(
        self,
        io: IO,
        path: str,
        apply: Callable[[], Awaitable[EditResult]],
        old: str | None,
        new: str,
        replace_all: bool,
    ) -> EditResult:
        """Govern an edit or, if `old` is None, an append."""

        async def edit() -> EditResult:
            await self._writable(io, path)
            if self._rules.check is None and self._rules.max_bytes is None:
                return await apply()
            # The rules judge the outcome: two harmless edits can add up to one that isn't.
            async with self._alone(io, path):
                (found,) = await self._inner.download_files(io, [path])
                if found.error not in (None, "file_not_found", "is_directory", "invalid_path"):
                    raise _Refusal(f"the file can't be fetched to check the edit ({found.error})")
                before = found.content or b""
                after = await io.run(_outcome, before, old, new, replace_all)
                await self._acceptable(io, path, after, len(before))
                return await apply()

        return await self._govern(io, "append" if old is None else "edit", path, EditResult, edit)

    async def delete(self, io: IO, path: str) -> DeleteResult:
        async def delete() -> DeleteResult:
            if not path.strip("/."):
                raise _Refusal("the root directory can't be deleted")
            await self._writable(io, path, recursive=True)
            return await self._inner.delete(io, path)

        return await self._govern(io, "delete", path, DeleteResult, delete)

    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        async def upload(path: str, data: bytes) -> FileUploadResponse:
            await self._writable(io, path)
            await self._acceptable(io, path, data)
            return (await self._inner.upload_files(io, [(path, data)]))[0]

        return [
            await self._govern(
                io, "upload", path, partial(FileUploadResponse, path), partial(upload, path, data)
            )
            for path, data in files
        ]

    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]:
        async def download(path: str) -> FileDownloadResponse:
            return (await self._inner.download_files(io, [path]))[0]

        return [
            await self._govern(
                io, "download", path, partial(FileDownloadResponse, path), partial(download, path)
            )
            for path in paths
        ]

    async def execute(self, io: IO, command: str, timeout: int | None = None) -> ExecuteResponse:
        run = partial(self._inner.execute, io, command, timeout)
        return await self._govern(io, "execute", command, lambda error: ExecuteResponse(error, 1), run)

    async def _govern(
        self,
        io: IO,
        operation: str,
        target: str | None,
        refused: Callable[..., R],
        work: Callable[[], Awaitable[R]],
    ) -> R:
        record: dict[str, Any] = {"version": 1, "time": datetime.now(UTC).isoformat(), "operation": operation}
        record |= {"target": target, "outcome": "interrupted", "reason": None}
        try:
            if self._rules.rate and (reason := self._rules.rate.refusal()):
                raise _Refusal(reason)
            result = await work()
            # Not the error itself, which may quote the file.
            record["outcome"] = (
                "error" if getattr(result, "error", None) or getattr(result, "exit_code", 0) else "ok"
            )
            return result
        except _Refusal as refusal:
            record |= {"outcome": "refused", "reason": str(refusal)}
            return refused(error=f"Error: refused by policy: {refusal}.")
        finally:
            if self._rules.audit:
                await io.run(_report, self._rules.audit, record)

    async def _writable(self, io: IO, path: str, *, recursive: bool = False) -> None:
        if not self._rules.read_only:
            return
        spellings = await self._spellings(io, path)
        for protected in self._rules.read_only:
            for theirs in await self._spellings(io, protected):
                if any(
                    paths.within(one, theirs) or (recursive and paths.within(theirs, one))
                    for one in spellings
                ):
                    raise _Refusal(f"'{protected}' is read-only")

    async def _spellings(self, io: IO, path: str) -> set[str]:
        """A path and where its links lead. Case is ignored, since some disks ignore it."""
        try:
            found = [paths.normalize(path), *await self._inner.aliases(io, path)]
        except paths.PathError as error:
            raise _Refusal(str(error).rstrip(".")) from None
        return {paths.canonical(one).casefold() for one in found}

    async def _acceptable(self, io: IO, path: str, data: bytes, size_before: int = 0) -> None:
        check, most = self._rules.check, self._rules.max_bytes
        if most is not None and len(data) > max(most, size_before):
            raise _Refusal(f"the file would have {len(data):,} bytes, and the size limit is {most:,}")
        if check is None:
            return
        try:
            reason = await io.run(lambda: check(paths.normalize(path), encodings.decode(data).text))
        except GraphBubbleUp:
            raise
        except Exception as error:
            raise _Refusal(f"its content check failed ({type(error).__name__}: {error})") from error
        if reason is not None and not isinstance(reason, str):  # True might mean either answer
            raise _Refusal(f"its content check must give a reason or None, not {reason!r}")
        if reason:
            raise _Refusal(reason.rstrip("."))

    @asynccontextmanager
    async def _alone(self, io: IO, path: str) -> AsyncIterator[None]:
        lock = self._rules.locks[hash(paths.canonical(path.rpartition("/")[2])) % len(self._rules.locks)]
        while not lock.acquire(blocking=False):  # waiting on it would block an event loop
            await io.sleep(0.002)
        try:
            yield
        finally:
            lock.release()


def _report(audit: Callable[[dict[str, Any]], object], record: dict[str, Any]) -> None:
    try:
        audit(record)
    except Exception:  # the operation has happened, and its result must say so
        logger.exception("An audit record was lost: %r", record)


def _outcome(before: bytes, old: str | None, new: str, replace_all: bool) -> bytes:
    """The file after an edit, or an append. For one that should fail, its new text, in case it doesn't."""
    try:
        return (
            replace.append(before, new) if old is None else replace.replace(before, old, new, replace_all)[0]
        )
    except replace.EditError:
        return new.encode(errors="replace")
