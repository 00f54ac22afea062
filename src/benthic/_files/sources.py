"""What memory, skills, subagent files and commands share: finding their files, and filling their prompts."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from benthic.text.paths import PathError, normalize

MAX_LEVELS = 5
"""How many folders deep such a file may lie."""

NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
"""What these folders hold is not the project's own."""

T = TypeVar("T")

_SLOT = re.compile(r"\{\{|\}\}|\{(\w+)\}")


def markdown_files(top: Path) -> list[Path]:
    """The `*.md` files in a folder and its subfolders, in order of their paths. Links are followed."""
    found, visited = [], set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(set(subfolders) - NOT_SEARCHED)
        if len(Path(folder).relative_to(top).parts) >= MAX_LEVELS:
            subfolders.clear()
        # What starts with a dot is an editor's lock, or macOS's `._` twin of a file.
        found += [Path(folder, name) for name in names if name.lower().endswith(".md") and name[0] != "."]
    return sorted(found)


def source_list(sources: Iterable[T]) -> list[T]:
    if isinstance(sources, str):
        raise TypeError(f"sources must be a list of paths, such as [{sources!r}]")
    return list(sources)


def mount_points(sources: Iterable[str]) -> list[str]:
    """The sources as the file tools name them. The root is left out: it would hide all other files."""
    points = []
    for source in sources:
        with suppress(PathError):
            points.append(normalize(source))
    return [point for point in points if point != "/"]


def check_template(template: object) -> None:
    if template is not None and not isinstance(template, str):
        raise TypeError(f"system_prompt must be str or None, got {type(template).__name__}")


def fill(template: str, **slots: str) -> str:
    """Like `str.format`, but other braces, such as those of a JSON example, stay as they are."""
    return _SLOT.sub(lambda found: slots.get(found[1], found[0]) if found[1] else found[0][0], template)
