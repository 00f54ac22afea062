"""How a user's tool reaches the agent's files."""

from collections.abc import Sequence

from benthic._core.errors import Refusal, raise_if_failed
from benthic._core.io import ASYNC, IO, SYNC, drive
from benthic._core.scope import current_scope
from benthic._core.traits import Effect, ToolTraits
from benthic._files.files import Files
from benthic._files.paths import HOST
from benthic._files.permissions import Access
from benthic.text.paths import parent, within


class ToolFiles:
    """The files that the running tool call names, on the agent's backend and under its permissions.

    A method that fails raises an exception that ends the call with an error result for the model. Each
    has an async twin, whose name starts with `a`.
    """

    def __init__(self, access: Access, traits: ToolTraits, paths: Sequence[str], approved: bool) -> None:
        self._access, self._files = access, access.files
        self._traits, self._paths, self._approved = traits, paths, approved
        self._texts: dict[str, str] = {}  # what this call last read or wrote, by path

    def read_text(self, path: str) -> str:
        """The whole text of a file."""
        return drive(self._read(SYNC, path))

    def write_text(self, path: str, text: str) -> None:
        """Create a file, or replace the text that this call read from it. Anyone else's change is kept."""
        drive(self._write(SYNC, path, text))

    def delete(self, path: str) -> None:
        """Delete a file, or a folder with all that it holds. The tool's effect must be "delete"."""
        drive(self._delete(SYNC, path))

    async def aread_text(self, path: str) -> str:
        return await self._read(ASYNC, path)

    async def awrite_text(self, path: str, text: str) -> None:
        await self._write(ASYNC, path, text)

    async def adelete(self, path: str) -> None:
        await self._delete(ASYNC, path)

    async def _read(self, io: IO, given: str) -> str:
        path = await self._declared(io, given)
        mode = await self._access.read_mode(io, path)
        if mode == "deny" or (mode == "interrupt" and not self._approved):
            raise Refusal(f"permission denied for read on {given}", "denied")
        try:
            # A backend's own policy on reading is in `read`, which a download would pass by.
            raise_if_failed((await self._files.read(io, path, 0, 1)).error)
            text = await self._files.read_text(io, path)
        except OSError as error:
            raise Refusal(error) from None
        if text is None:
            raise Refusal(f"File '{given}' not found", "not_found")
        self._texts[path] = text
        return text

    async def _write(self, io: IO, given: str, text: str) -> None:
        path = await self._declared(io, given, "write")
        old = self._texts.get(path)
        if old == text:
            return
        version = None if old is None else await self._files.version(io, path)
        if old is not None and await self._files.read_text(io, path) != old:
            raise Refusal(f"'{given}' changed while the tool ran, so nothing was written. Call it again.")
        if old:  # as an edit, so that the file keeps its encoding
            raise_if_failed((await self._files.edit(io, path, old, text)).error)
        else:
            written = await self._files.write(io, path, text, overwrite=old is not None, if_version=version)
            raise_if_failed(written.error)
        self._texts[path] = text

    async def _delete(self, io: IO, given: str) -> None:
        path = await self._declared(io, given, "delete")
        await refuse_to_delete_top(io, self._files, path)
        raise_if_failed((await self._files.delete(io, path)).error)

    async def _declared(self, io: IO, given: str, effect: Effect | None = None) -> str:
        """The resolved path. Permissions and the journal have seen only what the traits declare."""
        if effect not in (None, self._traits.effect):
            raise ValueError(f"To {effect} a file, the tool must declare the effect {effect!r}.")
        path = await self._access.resolve(io, given)
        if path not in self._paths:
            raise ValueError(f"{given!r} is not among the paths that the tool's traits declare.")
        return path


def tool_files() -> ToolFiles:
    """The files of the running tool call. The tool must have traits that declare its paths."""
    files = current_scope().get(ToolFiles)
    if files is None:
        raise RuntimeError(
            "tool_files() works only inside a tool whose traits declare its paths, in an agent that has a "
            "FilesystemMiddleware."
        )
    return files


async def refuse_to_delete_top(io: IO, files: Files, path: str) -> None:
    """Raise Refusal for the root, a top folder of the machine, or a folder that holds the project."""
    if path in ("/", await files.resolve(io, ".")):
        raise Refusal("The root folder can't be deleted. Name a file or folder in it.")
    if within(path, HOST):
        # A model that takes `/` for the project would say `/lib`, and mean no harm.
        real = files.shown([path])[0]
        if parent(real) == "/" or within(files.real_root or "/", real):
            raise Refusal(f"{real} is at the top of the machine or holds the project, so it stays.")
