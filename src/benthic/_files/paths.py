"""From a path as the model spells it to the backend's name for that file, and back.

Permissions, the journal and the record of what was read all hold the backend's name, so they mean the same
file however the model spelled it.
"""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from benthic.text import paths

HOST = "/.benthic-host"
"""What goes before a real path outside the project to make its name. Journals store such names."""


class PathMap:
    """Paths are the backend's own, and a relative one starts at `start`."""

    reaches_host = False
    added: Sequence[str] = ()

    def __init__(self, start: str = "/") -> None:
        self.start = start

    def resolve(self, given: str) -> str:
        """The backend's name for a path. Raises PathError if it names no file, or two."""
        if self.start == "/" or given.startswith(("/", "\\")):
            return paths.normalize(given)
        if not given.startswith(".."):
            paths.normalize(given)  # `~/x` and `C:/x` are not relative paths
        return paths.normalize(f"{self.start}/{given}")

    def shown(self, path: str) -> str:
        """How the model is told of the file that the backend calls `path`."""
        return path


class RootedPaths(PathMap):
    """For a folder on disk that the backend calls `/`. Its real path, as in a traceback, works too."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = root

    def resolve(self, given: str) -> str:
        path = paths.normalize(given)
        inside = _under(self.root, path) if given.startswith("/") else None
        if inside is None:
            return path
        # In a project at /app that has a folder `app`, listings call that folder /app.
        if os.path.isdir(self.root + path.removesuffix(inside)):
            is_real = os.path.isfile(self.root + inside) and not os.path.lexists(self.root + path)
            return inside if is_real else path
        return inside


@dataclass
class ProjectPaths(PathMap):
    """The shell's paths: real ones, and relative ones that start at the project.

    `/src/a.py` is the project's file if more of that path exists in the project than on the machine.

    Args:
        root: The project's real path.
        exists_in_sandbox: For a sandbox that has the project at `root`. Its names are real paths; those of
            the local backend start at the project.
        added: The real paths of other folders that count as part of the project.
    """

    root: str
    exists_in_sandbox: Callable[[str], bool] | None = None
    added: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.root = self.root.rstrip("/")
        self.reaches_host = self.exists_in_sandbox is None

    def real(self, given: str) -> str:
        """The path that the shell would use. Raises PathError if it could be either of two files."""
        real = self._real(given)
        # The backend's name for such a file would be that of one outside the project.
        if self.reaches_host and paths.within(real, self.root + HOST):
            raise paths.PathError(f"Invalid path '{given}': the name {HOST[1:]} is reserved.")
        return real

    def _real(self, given: str) -> str:
        paths.check(given)
        given = given.replace("\\", "/")
        if self.reaches_host and given.partition("/")[0] == "~":
            given = os.path.expanduser(given)
        if not given.startswith("/"):
            return self._direct(PathMap(self.root or "/").resolve(given))
        path = paths.normalize(given)
        if path == "/":
            return self.root or "/"
        if paths.within(path, HOST):
            return self._direct(path.removeprefix(HOST) or "/")
        if given.startswith("//") or any(paths.within(path, each) for each in (self.root, *self.added)):
            return self._direct(path)
        in_project = _depth(path, lambda part: os.path.lexists(self.root + part))
        on_machine = _depth(path, self.exists_in_sandbox or os.path.lexists)
        if on_machine > in_project:
            return self._direct(path)
        if on_machine == in_project and in_project > 0:
            raise paths.PathError(
                f"'{path}' could be in the project or outside it. "
                f"Write '{path[1:]}' for the project's, or '/{path}' for the other."
            )
        return self.root + path

    def is_inside(self, real: str) -> bool:
        return paths.within(real, self.root)

    def resolve(self, given: str) -> str:
        real = self.real(given)
        if not self.reaches_host:
            return real
        if self.is_inside(real):
            return real.removeprefix(self.root) or "/"
        return posixpath.normpath(HOST + real)

    def shown(self, path: str) -> str:
        if not self.reaches_host:
            return path
        if paths.within(path, HOST):
            return path.removeprefix(HOST) or "/"
        return self.root + path

    def _direct(self, path: str) -> str:
        """The path without any link that leads from elsewhere into the project."""
        inside = _under(self.root, path) if self.reaches_host else None
        if inside is None:
            return path
        return (self.root + inside).rstrip("/") or "/"


def path_map(backend: Any) -> PathMap:
    """The map that a backend was given, or the one that its shape calls for."""
    given = getattr(backend, "_path_map", None)
    if isinstance(given, PathMap):
        return given
    if hasattr(backend, "cwd") and hasattr(backend, "virtual_mode") and os.name == "posix":
        if not backend.virtual_mode:
            return PathMap(str(backend.cwd))
        return PathMap() if str(backend.cwd) == "/" else RootedPaths(str(backend.cwd))
    workdir = getattr(backend, "workdir", None)
    if isinstance(workdir, str) and workdir.startswith("/") and getattr(backend, "shell_root", "/") == "/":
        return PathMap(workdir)
    return PathMap()


def _under(root: str, path: str) -> str | None:
    """What follows the folder `root` in a real path, which may reach it through a link. Else None."""
    if paths.within(path, root):
        return path.removeprefix(root) or "/"
    for folder in [*paths.ancestors(path), path]:
        if not os.path.isdir(folder):
            break
        real = os.path.realpath(folder)
        if real == root or (folder != path and paths.within(real, root)):
            return real.removeprefix(root) + path.removeprefix(folder) or "/"
    return None


def _depth(path: str, exists: Callable[[str], bool]) -> int:
    """How many of the path's names exist, counting from the first."""
    parts = [*paths.ancestors(path), path]
    return next((count for count, part in enumerate(parts) if not exists(part)), len(parts))
