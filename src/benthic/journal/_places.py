"""Reaches a file by the exact name that the journal has for it, on whatever backend serves it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benthic._backend_core.native import NativeBackend, Saved
from benthic._backend_core.runtime import RuntimeUnavailable
from benthic._core.io import IO
from benthic._files.files import Files
from benthic.backends._shell.confined import ConfinedSandbox
from benthic.backends.base import BaseBackend, Conflict
from benthic.backends.filesystem import FilesystemBackend
from benthic.text import paths

T = TypeVar("T")


@dataclass(frozen=True)
class Workspace:
    """A folder of this machine, and what goes before a path in it to make the backend's name."""

    folder: Path
    prefix: str


def workspace_of(files: Files) -> Workspace | None:
    """The folder that the default backend works in, if it is on this machine."""
    try:
        return _workspace(files._default())
    except (RuntimeUnavailable, KeyError):  # a factory that needs a run
        return None


def added_workspaces(files: Files) -> list[Workspace]:
    """The other folders that count as part of the project."""
    names = files._paths()
    return [Workspace(Path(folder), names.resolve(folder)) for folder in names.added]


def _workspace(backend: Any) -> Workspace | None:
    if isinstance(backend, FilesystemBackend):
        return Workspace(backend.cwd, backend.cwd.as_posix().rstrip("/").removeprefix(backend._root))
    if isinstance(backend, ConfinedSandbox) and paths.within(backend.workdir, backend.shell_root):
        mounted = getattr(backend, "root_dir", None)
        if mounted is not None:
            return Workspace(mounted, backend.workdir.removeprefix(backend.shell_root.rstrip("/")))
    return None


@dataclass(frozen=True)
class Place:
    """`name` is the journal's, and `path` is the same file to `backend`, which serves it in the end."""

    files: Files
    name: str
    backend: Any
    path: str

    @classmethod
    async def of(cls, io: IO, files: Files, name: str) -> "Place":
        # Routing would take a backslash for a slash, and refuse a byte that isn't UTF-8.
        plain = name
        while not _is_plain(plain):
            plain = paths.parent(plain)
        backend, inner = (await files._at(io, plain)).owner(plain)
        rest = name.removeprefix(plain.rstrip("/"))
        return cls(files, name, backend, inner.rstrip("/") + rest or "/")

    @property
    def is_native(self) -> bool:
        return isinstance(self.backend, BaseBackend)

    def from_outside(self) -> "Place":
        """A file in a sandbox's mounted folder, reached directly: no program need start for it."""
        workspace = _workspace(self.backend)
        if workspace is None or isinstance(self.backend, FilesystemBackend):
            return self
        if not self.path.startswith(workspace.prefix + "/"):
            return self
        host = FilesystemBackend(workspace.folder, True, self.backend.max_file_size_bytes / 2**20)
        return Place(self.files, self.name, host, self.path.removeprefix(workspace.prefix))

    async def run(self, io: IO, work: Callable[..., T], *args: Any) -> T:
        """Call something that blocks on a native backend."""
        if io.sync:
            return work(*args)
        return await NativeBackend._in_thread(self.backend, work, *args)

    async def look(self, io: IO, *, maybe_folder: bool = False) -> Saved | None:
        """What is there, without what a folder holds. Raises OSError if it can't be read."""
        if self.is_native:
            found: Saved | None = await self.run(io, self.backend._look, self.path)
            return found
        if maybe_folder and (await self.files.ls(io, self.name)).error is None:
            return Saved(is_dir=True)
        return (await self.files.capture(io, self.name, follow=True)).get(self.name)

    async def swap(self, io: IO, old: Saved | None, new: Saved | None) -> None:
        """See `BaseBackend._swap`. Another's backend can't make it conditional."""
        if self.is_native:
            await self.run(io, self.backend._swap, self.path, old, new)
            return
        is_folder = old is not None and old.is_dir
        if is_folder and new is None and (await self.files.ls(io, self.name)).entries != []:
            raise Conflict
        error = await self.files.restore(io, self.name, new)
        if error is not None:
            raise OSError(error)


def _is_plain(path: str) -> bool:
    with suppress(paths.PathError):
        return paths.normalize(path) == path
    return False
