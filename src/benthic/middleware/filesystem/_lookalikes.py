"""Names that differ only in their kind of space, such as those of macOS's screenshots."""

import json
import re

from benthic._core.io import IO
from benthic._files.files import Files
from benthic.text.paths import canonical

_SPACE = re.compile(r"\s")


async def lookalike(io: IO, workspace: Files, path: str) -> str | None:
    """The path that exists and looks like `path`, if there is just one."""
    if not _SPACE.search(path):
        return None
    found = ""
    for name in path.split("/")[1:]:
        if _SPACE.search(name):
            entries = (await workspace.ls(io, found or "/")).entries or []
            names = [entry["path"].rstrip("/").rpartition("/")[2] for entry in entries]
            alike = [other for other in names if _look(other) == _look(name)]
            if name not in alike:
                if len(alike) != 1:
                    return None
                name = alike[0]
        found += "/" + name
    return None if found == path else found


def naming(path: str) -> str:
    return f"The name has another kind of space: '{path}', or in JSON {json.dumps(path)}."


def _look(name: str) -> str:
    return _SPACE.sub(" ", canonical(name))
