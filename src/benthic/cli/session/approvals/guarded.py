"""The files whose change could start a program or loosen approvals, and so is never just an edit."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from benthic.cli.common import home

USER_FILES = "/.benthic-user/"
GUARDED = ("benthic.toml", ".mcp.json", ".git", ".benthic", ".claude")

_UNSEARCHED = {"node_modules", "site-packages", "__pycache__"}


def is_guarded(path: str, folders: Sequence[Path], *, deletes: bool) -> bool:
    """Whether a change to this absolute path touches a guarded file, or leads out of the folders."""
    target = Path(os.path.realpath(path))
    names: list[str] = []
    for spelling in (Path(path), target):
        holders = [folder for folder in folders if spelling.is_relative_to(folder)]
        if not holders:
            return True
        names += re.split(r"[/\\]", str(spelling.relative_to(holders[0])))
    if any(map(_is_guarded_name, names)):
        return True
    for place in guarded_places(folders):
        if target.is_relative_to(place) or _is_same_file(target, place):
            return True
        if deletes and place.is_relative_to(target):
            return True
    return deletes and _holds_guarded_name(target)


def guarded_places(folders: Sequence[Path]) -> set[Path]:
    """Where the guarded files and folders really are, and what the links near their tops lead to."""
    tops = [home(), *(folder / name for folder in folders for name in GUARDED)]
    places = [*tops, home() / "config.toml", home() / "mcp.json", *(each / ".git/config" for each in folders)]
    for top in tops:
        for entry in _entries(top):
            places += [Path(each) for each in (entry, *_entries(entry)) if each.is_symlink()]
    return {Path(os.path.realpath(place)) for place in places}


def guarded_inside(folder: Path) -> Iterator[Path]:
    """What has a guarded name at any depth, such as a submodule's `.git`, except in installed packages."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in folders + files if name in GUARDED)
        folders[:] = [name for name in folders if name not in GUARDED and name not in _UNSEARCHED]


def _is_guarded_name(name: str) -> bool:
    return name.strip().lower() in (*GUARDED, USER_FILES.strip("/"))


def _holds_guarded_name(folder: Path) -> bool:
    return any(any(map(_is_guarded_name, folders + files)) for _, folders, files in os.walk(folder))


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _is_same_file(one: Path, other: Path) -> bool:
    """True of two hard links to one file."""
    try:
        return one.samefile(other)
    except OSError:
        return False
