"""Finding the Markdown files that people keep in folders of subagents, commands and skills."""

import os
from pathlib import Path

MAX_LEVELS = 5
"""How many folders deep such a file may lie."""

NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
"""What these folders hold is not the project's own."""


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
