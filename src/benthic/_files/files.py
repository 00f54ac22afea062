"""How middleware reaches files, whatever kind of backend the user gave."""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from benthic._backend_core.foreign import as_native
from benthic._backend_core.native import NativeBackend
from benthic._backend_core.native import Saved as Saved
from benthic._backend_core.router import Route, Router, execute, renamed
from benthic._backend_core.runtime import RuntimeUnavailable, is_factory, resolve
from benthic._core.io import IO
from benthic._core.scope import current_scope, step_local
from benthic._files.paths import HOST, PathMap, ProjectPaths, path_map
from benthic._langgraph.step import current_step
from benthic.backends.filesystem import FilesystemBackend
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
from benthic.backends.state import StateBackend
from benthic.text import encodings, paths

_ARTIFACT_FOLDERS = ("large_tool_results", "conversation_history", "blobs")

PRIVATE_ARTIFACTS = "__benthic_private_artifacts"
"""True in a run's `configurable` if other users may share its backend. The underscores keep it unstored."""


@dataclass
class _Issued:
    """The paths that `artifact` has given out in this step."""

    paths: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class OtherShell:
    """While this is in scope, commands go to `backend`, which must see the same files. None ends that."""

    backend: Any


def _other_shell() -> Any:
    other = current_scope().get(OtherShell)
    return None if other is None else other.backend


class Files:
    """A backend, a factory for one, or None for state; with `mounts`, files or folders that others serve."""

    def __init__(self, backend: Any = None, mounts: Mapping[str, Any] | None = None) -> None:
        self.backend = StateBackend() if backend is None else backend
        self.mounts = dict(mounts or {})
        self._fixed = None if is_factory(self.backend) else as_native(self.backend)

    def artifact(self, folder: str, name: str) -> str:
        """The path for something that the agent offloads. It stays out of a project on disk."""
        path = f"{self.artifacts_root}{folder.strip('/')}/{name}"
        step_local(_Issued).paths.add(path)
        return path

    def can(self, name: str) -> bool:
        """Whether there is `execute` or `delete`. A factory may be able to tell only during a run."""
        try:
            return self._main()._extras.can(name)
        except (RuntimeUnavailable, KeyError):
            return name != "execute"

    @property
    def max_job_input(self) -> int | None:
        """The most bytes that a background command can be sent. None if the backend can't run one."""
        return getattr(_other_shell() or self._default(), "_max_job_input", None)

    @property
    def job_note(self) -> str:
        """What the model must know about background commands on this backend."""
        return getattr(_other_shell() or self._default(), "_job_note", "")

    async def resolve(self, io: IO, spelling: str) -> str:
        """The name, for every other method here, of a path as the model spelled it. Raises PathError."""
        paths.check(spelling)
        with suppress(paths.PathError):
            path = paths.normalize(spelling)
            if self._is_routed(path) or (spelling.startswith("/") and self._is_artifact(path)):
                return path
        names = self._paths()
        if type(names) is PathMap:  # it asks nothing of the disk
            return names.resolve(spelling)
        return await io.run(names.resolve, spelling)

    @property
    def real_root(self) -> str | None:
        """The project's path on this machine, if the default backend is a folder there."""
        return getattr(self._paths(), "root", None)

    def shown(self, found: list[str]) -> list[str]:
        """How to spell these names for the model."""
        names = self._paths()
        if not names.reaches_host:
            return found
        tree = self._tree()
        default = tree.owner()[0]
        return [
            path if self._is_artifact(path) or tree.owner(path)[0] is not default else names.shown(path)
            for path in found
        ]

    def shell_note(self) -> str | None:
        """Which shell runs commands, and how the file tools' paths map to its own where they differ."""
        found, names = self._tree().shell_paths(), self._paths()
        notes = []
        if program := getattr(self._default(), "_shell_program", None):
            notes.append(f"Commands run in {program.rpartition('/')[2]}.")
        if isinstance(names, ProjectPaths):
            del found["/"]
            notes.append(f"The file tools take the shell's paths. Relative ones start at `{names.root}/`.")
        for ours, theirs in found.items():
            if theirs and paths.as_folder(theirs) != paths.as_folder(ours):
                if ours == "/":
                    theirs = paths.as_folder(theirs)
                notes.append(f"The file tools' `{ours}` is `{theirs}` in the shell.")
        if hidden := [f"`{ours}`" for ours, theirs in found.items() if theirs is None]:
            notes.append(f"The shell can't reach {', '.join(hidden)}.")
        workdir = getattr(self._default(), "workdir", None)
        if workdir and isinstance(workdir, str):
            notes.append(f"Commands start in `{workdir}`; keep your files there.")
        return " ".join(notes) or None

    def unenforced(self, rules: Any) -> dict[str, str] | None:
        """The `Rules` that the shell can't be held to, with the reasons. None if it is held to none."""
        ask = getattr(self._default(), "_unenforced", None)
        return None if ask is None else dict(ask(rules))

    async def ls(self, io: IO, path: str) -> LsResult:
        router = await self._at(io, path)
        return await router.ls(io, path)

    async def read(self, io: IO, path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        router = await self._at(io, path)
        return await router.read(io, path, offset, limit)

    async def write(
        self, io: IO, path: str, content: str, *, overwrite: bool = False, if_version: str | None = None
    ) -> WriteResult:
        router = await self._at(io, path)
        return await router.write(io, path, content, overwrite=overwrite, if_version=if_version)

    async def edit(
        self, io: IO, path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        route, inner = (await self._at(io, path)).find(path)
        if io.sync:
            result = route.backend.edit(inner, old_string, new_string, replace_all)
        else:
            result = await route.backend.aedit(inner, old_string, new_string, replace_all)
        return renamed(result, inner, path)

    async def append(self, io: IO, path: str, text: str) -> EditResult:
        """Add to the end of a file, or create it. To the backend's policy this is an edit, or a write."""
        router = await self._at(io, path)
        result = await router.extend(io, path, text)
        if result.error and await router.version(io, path) is None:
            made = await router.write(io, path, text)
            if not made.error:
                return EditResult(path=made.path, occurrences=1, version=made.version)
            if await router.version(io, path) is None:
                return EditResult(error=made.error)
        if result.error and "not found" in result.error:  # someone else created it meanwhile
            result = await router.extend(io, path, text)
        return result

    async def delete(self, io: IO, path: str) -> DeleteResult:
        router = await self._at(io, path)
        return await router.delete(io, path)

    async def glob(self, io: IO, pattern: str, path: str | None = None, **options: Any) -> GlobResult:
        """`options` are those of `BaseBackend.glob`."""
        router = await self._at(io, path or "/")
        return await router.glob(io, pattern, path, **options)

    async def grep(
        self, io: IO, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> GrepResult:
        """`options` are those of `BaseBackend.grep`."""
        router = await self._at(io, path or "/")
        return await router.grep(io, pattern, path, glob, **options)

    async def execute(self, io: IO, command: str, timeout: int | None = None) -> ExecuteResponse:
        return await execute(io, _other_shell() or self._main(), command, timeout)

    async def upload(self, io: IO, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        if not any(self._is_artifact(path) or self._is_outside(path) for path, _ in files):
            return await self._tree().upload_files(io, files)
        return [(await (await self._at(io, file[0])).upload_files(io, [file]))[0] for file in files]

    async def download(self, io: IO, paths: list[str]) -> list[FileDownloadResponse]:
        if not any(self._is_artifact(path) or self._is_outside(path) for path in paths):
            return await self._tree().download_files(io, paths)
        return [(await (await self._at(io, path)).download_files(io, [path]))[0] for path in paths]

    async def version(self, io: IO, path: str) -> str | None:
        router = await self._at(io, path)
        return await router.version(io, path)

    async def read_text(self, io: IO, path: str) -> str | None:
        """The whole file without its BOM, or None if it is missing. Any other failure is an OSError."""
        (response,) = await self.download(io, [path])
        return text_of(response)

    async def aliases(self, io: IO, path: str) -> list[str]:
        """Every spelling of a path and of what it links to, the normalized one first."""
        found = await (await self._at(io, path)).aliases(io, path)
        with suppress(paths.PathError):
            found.insert(0, paths.normalize(path))
        forms = [unicodedata.normalize(form, one) for one in found for form in ("NFC", "NFD")]
        return list(dict.fromkeys(found + forms)) or [path]

    async def capture(self, io: IO, path: str, *, follow: bool) -> dict[str, Saved]:
        """With `follow`, what a write to `path` would replace; without, all that a delete would remove."""
        router = await self._at(io, path)
        return await router.capture(io, path, follow=follow)

    async def restore(self, io: IO, path: str, saved: Saved | None) -> str | None:
        """Put back one captured entry, or with None remove the path. Gives an error, if any."""
        router = await self._at(io, path)
        return await router.restore(io, path, saved)

    def _paths(self) -> PathMap:
        return path_map(self._default())

    def _is_routed(self, path: str) -> bool:
        """Whether another backend than the default one serves `path`."""
        tree = self._tree()
        backend, inner = tree.owner(path)
        return inner != path or backend is not tree.owner()[0]

    def _is_outside(self, path: str) -> bool:
        return paths.within(path, HOST) and self._paths().reaches_host

    def _is_artifact(self, path: str) -> bool:
        return self._artifact_folder(path) is not None

    def _main(self) -> NativeBackend:
        """The user's backend. A factory is called anew for each operation."""
        if self._fixed is None:
            return as_native(self.backend)
        return self._fixed

    def _default(self) -> Any:
        """The innermost backend that serves the paths outside every route."""
        return self._main()._extras.owner()[0]

    def _tree(self) -> Router:
        routes = [Route(paths.normalize(at), as_native(one), mount=True) for at, one in self.mounts.items()]
        return Router(self._main(), routes)

    @property
    def artifacts_root(self) -> str:
        backend = resolve(self.backend)
        root = getattr(backend, "artifacts_root", "/")
        return paths.as_folder(paths.normalize(root)) if isinstance(root, str) else "/"

    def _artifact_folder(self, path: str) -> str | None:
        top = path.lstrip("/").partition("/")[0]
        return "/" + top if top in _ARTIFACT_FOLDERS else None

    def _state_keeps(self, tree: Router, path: str) -> bool:
        """Whether an artifact goes to state, since it would litter a project or show to other users."""
        step = current_step()
        if not step.has("files"):
            return False
        if step.configured(PRIVATE_ARTIFACTS):
            return not self._is_routed(path)
        return tree.in_project(path)

    async def _at(self, io: IO, path: str) -> Router:
        """What serves `path`. State may keep artifacts, but hides no real folder of that name."""
        if self._is_outside(path):
            # As in the project, no link may lead out of a folder that was added to it.
            for added in self._paths().added:
                if paths.within(path, HOST + added):
                    return Router(self._main(), [Route(HOST + added, FilesystemBackend(added))])
            return Router(self._main(), [Route(HOST, FilesystemBackend("/"))])
        tree, folder = self._tree(), self._artifact_folder(path)
        if folder is None or not self._state_keeps(tree, path):
            return tree
        state = Router(StateBackend())
        if await state.version(io, path):
            return state
        if path in step_local(_Issued).paths and not await tree.version(io, path):
            return state
        is_ours = folder != "/blobs" or not (await state.ls(io, folder)).error  # a common name in projects
        return state if is_ours and (await tree.ls(io, folder)).error else tree


def text_of(response: FileDownloadResponse) -> str | None:
    """A download as `Files.read_text` gives it."""
    if response.error == "file_not_found":
        return None
    if response.error or response.content is None:
        raise OSError(f"Can't read '{response.path}': {response.error}")
    if encodings.is_binary(response.content):
        raise OSError(f"Can't read '{response.path}': it is a binary file")
    return encodings.decode(response.content).text
