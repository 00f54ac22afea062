"""Several backends as one tree: a composite's routes, and the mounts that middleware adds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from benthic._backend_core import results
from benthic._backend_core.native import Extras, NativeBackend, Saved
from benthic._backend_core.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from benthic._backend_core.results import capped, folder_info
from benthic._backend_core.signatures import non_default
from benthic._core.io import IO
from benthic.text import paths
from benthic.text.glob import MAX_ALTERNATIVES, Glob, InvalidGlobPatternError

R = TypeVar("R", LsResult, ReadResult, WriteResult, EditResult, DeleteResult, GlobResult, GrepResult)
E = TypeVar("E", FileInfo, GrepMatch)


@dataclass(frozen=True, eq=False)
class Route:
    """`backend` serves `path` and all under it, and sees paths without that prefix.

    A mount sees whole paths instead, and shows in listings only once it has files.
    """

    path: str
    backend: NativeBackend
    mount: bool = False

    @property
    def extras(self) -> Extras:
        return self.backend._extras

    @property
    def top(self) -> str:
        """The backend's name for the route's own folder."""
        return self.inner(self.path)

    def inner(self, path: str) -> str:
        """The backend's name for one of the agent's paths."""
        if self.mount:
            return path
        depth = self.path.rstrip("/").count("/")
        return "/" + "/".join(path.split("/")[depth + 1 :])

    def outer(self, path: str) -> str:
        """The agent's name for one of the backend's paths."""
        if self.mount or self.path == "/":
            return path
        return f"{self.path}/{path.lstrip('/')}"


class Router:
    """Sends each operation to the longest route that holds its path, and merges listings and searches."""

    def __init__(self, default: NativeBackend, routes: Iterable[Route] = ()) -> None:
        self._default = Route("/", default, mount=True)
        self._routes = sorted(routes, key=lambda route: -len(route.path))

    def can(self, name: str) -> bool:
        others = [] if name == "execute" else [route for route in self._routes if not route.mount]
        return any(route.extras.can(name) for route in (self._default, *others))

    def in_project(self, path: str) -> bool:
        return self.find(path)[0] is self._default and self._default.extras.in_project(path)

    def owner(self, path: str | None = None) -> tuple[Any, str]:
        if path is None:
            return self._default.extras.owner()
        route, inner = self.find(path)
        return route.extras.owner(inner)

    def shell_paths(self) -> dict[str, str | None]:
        found = self._default.extras.shell_paths()
        shell = self.owner()[0]
        on_host = hasattr(shell, "cwd") and hasattr(shell, "virtual_mode")
        for route in self._routes:
            backend, inner = self.owner(route.path)
            if backend is shell and inner == route.path:
                continue  # a mount that leads back to the same files
            found[route.path] = None
            if on_host and hasattr(backend, "cwd") and hasattr(backend, "virtual_mode"):
                root = backend.cwd if backend.virtual_mode else ""
                found[route.path] = paths.normalize(f"{root}{inner}")
        return found

    async def ls(self, io: IO, path: str) -> LsResult:
        route, inner = self.find(path)
        result: LsResult = await io.call(route.backend, "ls", inner)
        if not self._routes:
            return result
        result = renamed(result, inner, path)
        if result.error and not _is_absent(result.error, path):
            return result
        entries = {info["path"].rstrip("/"): info for info in self._own(route, result.entries)}
        for below, relative in self._below(path):
            child = below.path.removesuffix(relative) + relative.partition("/")[0]
            info = await self._mounted(io, below) if below.mount else folder_info(child + "/")
            if info is not None:
                entries[child] = info if child == below.path else folder_info(child + "/")
                result.error = None
        return result if result.error else LsResult(entries=sorted(entries.values(), key=_order))

    async def read(self, io: IO, path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        if self._is_above_route(path):
            return ReadResult(error=results.explain(IsADirectoryError(), "reading", path))
        route, inner = self.find(path)
        result: ReadResult = await io.call(route.backend, "read", inner, offset, limit)
        return renamed(result, inner, path)

    async def write(self, io: IO, path: str, content: str, **options: Any) -> WriteResult:
        if self._is_above_route(path):
            return WriteResult(error=results.explain(IsADirectoryError(), "writing", path))
        route, inner = self.find(path)
        result: WriteResult = await io.call(route.backend, "write", inner, content, **options)
        return renamed(result, inner, path)

    async def edit(self, io: IO, path: str, old: str, new: str, replace_all: bool = False) -> EditResult:
        route, inner = self.find(path)
        result: EditResult = await io.call(route.backend, "edit", inner, old, new, replace_all)
        return renamed(result, inner, path)

    async def extend(self, io: IO, path: str, text: str) -> EditResult:
        route, inner = self.find(path)
        return renamed(await route.extras.extend(io, inner, text), inner, path)

    async def delete(self, io: IO, path: str) -> DeleteResult:
        route, inner = self.find(path)
        if inner.strip("/.") and self._is_above_route(path):
            return DeleteResult(error=f"Error deleting '{path}': another backend is routed under it")
        result: DeleteResult = await io.call(route.backend, "delete", inner)
        return renamed(result, inner, path)

    async def glob(self, io: IO, pattern: str, path: str | None = None, **options: Any) -> GlobResult:
        route, inner = self.find(path or "")
        result: GlobResult = await io.call(route.backend, "glob", pattern, inner or None, **options)
        if not self._routes:
            return result
        parts = [(route, renamed(result, inner, path or "/"))]
        for below, patterns, file in await self._reached(io, path, pattern, hidden=False):
            for one in patterns:
                found_below = (
                    GlobResult(matches=[file])
                    if file
                    else await io.call(below.backend, "glob", one, below.top, **options)
                )
                parts.append((below, found_below))
        if error := self._first_error(parts, path):
            return GlobResult(error=error, matches=result.matches if result.error else None)
        found = {info["path"]: info for owner, part in parts for info in self._own(owner, part.matches)}
        reasons = [part.truncation_reason for _, part in parts if part.truncated]
        return GlobResult(
            matches=sorted(found.values(), key=_order),
            truncated=bool(reasons),
            truncation_reason=min(filter(None, reasons), default=None),
            note=next((part.note for _, part in parts if part.note), None),
        )

    async def grep(
        self, io: IO, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> GrepResult:
        route, inner = self.find(path or "")
        options = non_default(**options)
        result: GrepResult = await io.call(route.backend, "grep", pattern, inner or None, glob, **options)
        if not self._routes:
            return result
        parts = [(route, renamed(result, inner, path or "/"))]
        found = {_order(match): match for match in self._own(route, result.matches)}
        limit, is_cut = options.get("max_count"), False
        for below, patterns, _ in await self._reached(io, path, glob or "*", hidden=True):
            if limit is not None and patterns:
                if len(found) >= limit:  # a route may be slow or paid for, so it isn't asked for nothing
                    is_cut = True
                    break
                options["max_count"] = limit - len(found)
            for one in patterns:
                only = None if one == "*" else one
                part = await io.call(below.backend, "grep", pattern, below.top, only, **options)
                parts.append((below, part))
                found |= {_order(match): match for match in self._own(below, part.matches)}
        if error := self._first_error(parts, path):
            return GrepResult(error=error, matches=[])
        note = " ".join(dict.fromkeys(part.note for _, part in parts if part.note))
        truncated = is_cut or any(part.truncated for _, part in parts)
        merged = GrepResult(None, [found[key] for key in sorted(found)], truncated, note=note or None)
        return capped(merged, limit)

    async def execute(self, io: IO, command: str, timeout: int | None = None) -> ExecuteResponse:
        return await execute(io, self._default.backend, command, timeout)

    async def upload_files(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        if not self._routes:
            return list(await io.call(self._default.backend, "upload_files", files))
        responses = [FileUploadResponse(path, "is_directory") for path, _ in files]
        for route, batch in self._batches(path for path, _ in files).items():
            answers = await io.call(
                route.backend, "upload_files", [(inner, files[at][1]) for at, inner in batch.items()]
            )
            for at, answer in zip(batch, answers, strict=True):
                responses[at].error = answer.error
        return responses

    async def download_files(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]:
        if not self._routes:
            return list(await io.call(self._default.backend, "download_files", paths))
        responses = [FileDownloadResponse(path, error="is_directory") for path in paths]
        for route, batch in self._batches(paths).items():
            for at, answer in zip(
                batch, await io.call(route.backend, "download_files", [*batch.values()]), strict=True
            ):
                responses[at].content, responses[at].error = answer.content, answer.error
        return responses

    async def version(self, io: IO, path: str) -> str | None:
        route, inner = self.find(path)
        return await route.extras.version(io, inner)

    async def aliases(self, io: IO, path: str) -> list[str]:
        route, inner = self.find(path)
        return [route.outer(one).rstrip("/") or "/" for one in await route.extras.aliases(io, inner)]

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        route, inner = self.find(path)
        found = await route.extras.capture(io, inner, follow=follow)
        return {route.outer(name): saved for name, saved in found.items()}

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        route, inner = self.find(path)
        return renamed(WriteResult(await route.extras.restore(io, inner, saved)), inner, path).error

    def find(self, path: str) -> tuple[Route, str]:
        """The route for a path, and the path as its backend knows it."""
        clean = self._routes and _clean(path)
        if clean:
            for route in self._routes:
                if paths.within(paths.canonical(clean), paths.canonical(route.path)):
                    return route, route.inner(clean)
        return self._default, path

    def _below(self, path: str | None) -> list[tuple[Route, str]]:
        """The routes under a folder, each with its path relative to it."""
        clean = self._routes and _clean(path or "/")
        if not clean:
            return []
        folder = paths.as_folder(clean)
        return [
            (r, r.path[len(folder) :]) for r in self._routes if r.path.startswith(folder) and r.path != clean
        ]

    def _is_above_route(self, path: str) -> bool:
        """Whether `path` is a folder above a route, which can be neither a file nor deleted."""
        return any(not route.mount for route, _ in self._below(path))

    async def _reached(
        self, io: IO, path: str | None, pattern: str, hidden: bool
    ) -> list[tuple[Route, list[str], FileInfo | None]]:
        """The routes under `path`, each with what remains of the pattern there, and its entry if a file."""
        limit = getattr(self.owner()[0], "max_glob_alternatives", MAX_ALTERNATIVES)
        try:
            glob = Glob(pattern, hidden=hidden, limit=limit)
        except InvalidGlobPatternError:  # the first backend asked has said so
            return []
        reached: list[tuple[Route, list[str], FileInfo | None]] = []
        for route, relative in sorted(self._below(path), key=lambda below: below[1]):
            info = await self._mounted(io, route) if route.mount else folder_info(route.path)
            if info is not None and info.get("is_dir"):
                reached.append((route, glob.remainders(relative), None))
            elif info is not None and glob.matches(relative):
                reached.append((route, ["*"], info))
        return reached

    async def _mounted(self, io: IO, route: Route) -> FileInfo | None:
        """The entry for a mount, if anything is there."""
        listed: LsResult = await io.call(route.backend, "ls", paths.parent(route.path))
        return next((info for info in listed.entries or () if info["path"].rstrip("/") == route.path), None)

    def _own(self, route: Route, entries: list[E] | None) -> list[E]:
        """A backend's entries with the agent's paths, less those that a longer route hides."""
        hiding = tuple(
            r.path + "/" for r in self._routes if r is not route and paths.within(r.path, route.path)
        )
        outer: list[Any] = [{**entry, "path": route.outer(entry["path"])} for entry in entries or ()]
        return [entry for entry in outer if not (entry["path"] + "/").startswith(hiding)]

    def _first_error(self, parts: list[tuple[Route, R]], path: str | None) -> str | None:
        """A folder that exists only because routes lie under it is not missing."""
        first, *others = (part.error for _, part in parts)
        if first and "path_not_found" in first and (others or self._is_above_route(path or "/")):
            first = None
        return next(filter(None, (first, *others)), None)

    def _batches(self, wanted: Iterable[str]) -> dict[Route, dict[int, str]]:
        batches: dict[Route, dict[int, str]] = {}
        for at, path in enumerate(wanted):
            if not self._is_above_route(path):
                route, inner = self.find(path)
                batches.setdefault(route, {})[at] = inner
        return batches


async def execute(io: IO, backend: NativeBackend, command: str, timeout: int | None) -> ExecuteResponse:
    """Run a command. Raises NotImplementedError if the backend has no shell."""
    if not hasattr(backend, "execute"):
        raise NotImplementedError
    response: ExecuteResponse = await io.call(backend, "execute", command, timeout=timeout)
    return response


def _clean(path: str) -> str | None:
    """None for a bad path, which then goes to the default backend to be refused."""
    try:
        return paths.normalize(path)
    except paths.PathError:
        return None


def _is_absent(error: str, path: str) -> bool:
    """Whether a listing failed because no folder is there, and not because the backend is down."""
    if "path_not_found" in error or "not_a_directory" in error:
        return True
    # A root can't be missing, so there "not found" is about a host or a bucket.
    return _clean(path) != "/" and results.MISSING.search(error) is not None


def _order(entry: FileInfo | GrepMatch) -> tuple[str, object]:
    return entry["path"], entry.get("line", 0)


def renamed(result: R, inner: str, path: str) -> R:
    """A result that names the agent's `path` where the backend named its own `inner`."""
    if inner == path:
        return result
    changes: dict[str, Any] = {"path": path} if getattr(result, "path", None) else {}
    return replace(
        result, error=result.error and result.error.replace(f"'{inner}'", f"'{path}'", 1), **changes
    )
