"""What a file tool's call changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from benthic._core.errors import backend_error_code
from benthic._core.io import IO
from benthic._core.traits import CHANGES, Args, ToolTraits, paths_in
from benthic._files.files import Files, Saved
from benthic.journal._records import UNKNOWN, Entry, FileChange, same
from benthic.journal._store import digest_of
from benthic.text.paths import PathError, within

_FOLDER: Entry = {"digest": None, "mode": None, "link": None, "is_dir": True}


@dataclass
class Watch:
    """Looks at a call's paths before and after it. A call that changes no file has none."""

    files: Files
    deletes: bool
    paths: list[str] = field(default_factory=list)
    before: dict[str, Saved] = field(default_factory=dict)
    new_folders: list[str] = field(default_factory=list)

    @classmethod
    async def start(cls, io: IO, files: Files, traits: ToolTraits, args: Args) -> "Watch":
        """Raises OSError if what is there can't be read."""
        watch = cls(files, deletes=traits.effect == "delete")
        if traits.effect in CHANGES:
            for given in paths_in(traits, args):
                await watch._add(io, given)
        return watch

    async def _add(self, io: IO, given: str) -> None:
        try:
            path = PurePosixPath(await self.files.resolve(io, given))
        except PathError:  # the tool will refuse it
            return
        if not path.name:
            return
        # A write goes through a link; a delete removes the link itself.
        if self.deletes:
            path = await _target(io, self.files, path.parent) / path.name
        else:
            path = await _target(io, self.files, path)
        self.paths.append(str(path))
        found = await self.files.capture(io, str(path), follow=not self.deletes)
        self.before |= found
        if found or self.deletes:
            return
        for folder in map(str, path.parents[:-1]):
            if backend_error_code((await self.files.ls(io, folder)).error) != "not_found":
                break
            if folder not in self.new_folders:
                self.new_folders.append(folder)

    def unfinished(self) -> list[FileChange]:
        absent = [path for path in self.paths if not any(within(each, path) for each in self.before)]
        paths = [*self.before, *absent]
        return [FileChange(path, entry_of(self.before.get(path)), UNKNOWN) for path in paths]

    async def finish(self, io: IO, state_writes: Sequence[Any]) -> tuple[list[FileChange], list[bytes]]:
        """The changes, and the new contents."""
        after: dict[str, Saved] = {}
        try:
            for path in self.paths:
                after |= await self.files.capture(io, path, follow=not self.deletes)
        except OSError:
            return self.unfinished(), []
        # These lack a composite route's prefix.
        in_state = tuple(path for write in state_writes for path in write)
        changes = []
        for path in {**self.before, **after}:
            old, new = entry_of(self.before.get(path)), entry_of(after.get(path))
            if not same(old, new):
                changes.append(FileChange(path, old, new, in_state=path.endswith(in_state)))
        if not in_state:
            made = [folder for folder in self.new_folders if any(within(path, folder) for path in after)]
            changes += [FileChange(folder, None, _FOLDER) for folder in made]
        return changes, contents(after)


def entry_of(saved: Saved | None) -> Entry:
    if saved is None:
        return None
    digest = None if saved.is_dir or saved.link is not None else digest_of(saved.content)
    return {"digest": digest, "mode": saved.mode, "link": saved.link, "is_dir": saved.is_dir}


def contents(found: Mapping[str, Saved]) -> list[bytes]:
    return [saved.content for saved in found.values() if not saved.is_dir and saved.link is None]


async def _target(io: IO, files: Files, path: PurePosixPath) -> PurePosixPath:
    """The path with every link followed, so that one file has one name in the journal."""
    names = await (await files._at(io, str(path))).aliases(io, str(path))
    return PurePosixPath(names[-1]) if names else path
