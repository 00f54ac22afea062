"""What a file tool's call changes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from benthic._core.call_order import WRITERS
from benthic._core.io import IO
from benthic._files.files import Files, Saved
from benthic.journal._records import UNKNOWN, Entry, FileChange, same
from benthic.journal._store import digest_of
from benthic.text.paths import PathError

_FOLDER: Entry = {"digest": None, "mode": None, "link": None, "is_dir": True}


@dataclass
class Watch:
    """Looks at a call's path before and after it. `path` is None for a call that changes no file."""

    workspace: Files
    path: str | None = None
    deletes: bool = False
    before: dict[str, Saved] = field(default_factory=dict)
    new_folders: list[str] = field(default_factory=list)

    @classmethod
    async def start(cls, io: IO, workspace: Files, call: Mapping[str, Any]) -> "Watch":
        """Raises OSError if what is there can't be read."""
        given = call["args"].get("file_path") if call["name"] in WRITERS else None
        try:
            path = PurePosixPath(await workspace.resolve(io, given) if isinstance(given, str) else "/")
        except PathError:  # the tool will refuse it
            return cls(workspace)
        if not path.name:
            return cls(workspace)
        # A write goes through a link; a delete removes the link itself.
        if deletes := call["name"] == "delete":
            path = await _target(io, workspace, path.parent) / path.name
        else:
            path = await _target(io, workspace, path)
        watch = cls(workspace, str(path), deletes)
        watch.before = await watch._look(io)
        for folder in () if watch.before or deletes else map(str, path.parents[:-1]):
            if not re.search(
                "not.found|no such|not exist", (await workspace.ls(io, folder)).error or "", re.I
            ):
                break
            watch.new_folders.append(folder)
        return watch

    def unfinished(self) -> list[FileChange]:
        paths = self.before or filter(None, [self.path])
        return [FileChange(path, entry_of(self.before.get(path)), UNKNOWN) for path in paths]

    async def finish(self, io: IO, state_writes: Sequence[Any]) -> tuple[list[FileChange], list[bytes]]:
        """The changes, and the new contents."""
        try:
            after = await self._look(io)
        except OSError:
            return self.unfinished(), []
        keys = tuple(key for write in state_writes for key in write)  # these lack a composite route's prefix
        changes = [
            FileChange(path, entry_of(self.before.get(path)), entry_of(after.get(path)), path.endswith(keys))
            for path in {**self.before, **after}
        ]
        folders = [FileChange(folder, None, _FOLDER) for folder in self.new_folders if after and not keys]
        return [change for change in changes if not same(change.before, change.after)] + folders, contents(
            after
        )

    async def _look(self, io: IO) -> dict[str, Saved]:
        return (
            {} if self.path is None else await self.workspace.capture(io, self.path, follow=not self.deletes)
        )


def entry_of(saved: Saved | None) -> Entry:
    if saved is None:
        return None
    digest = None if saved.is_dir or saved.link is not None else digest_of(saved.content)
    return {"digest": digest, "mode": saved.mode, "link": saved.link, "is_dir": saved.is_dir}


def contents(found: Mapping[str, Saved]) -> list[bytes]:
    return [saved.content for saved in found.values() if not saved.is_dir and saved.link is None]


async def _target(io: IO, workspace: Files, path: PurePosixPath) -> PurePosixPath:
    """The path with every link followed, so that one file has one name in the journal."""
    names = await (await workspace._at(io, str(path))).aliases(io, str(path))
    return PurePosixPath(names[-1]) if names else path
