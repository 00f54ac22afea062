"""The agent's paths: absolute, `/`-separated, and never above the root."""

import re
import unicodedata

_HOME = re.compile(r"~[\w.-]*(/|$)")
_DRIVE = re.compile(r"[A-Za-z]:/")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4096
_MAX_DEPTH = 200  # deleting or saving a tree recurses


class PathError(ValueError):
    """A path that can name no file."""


def normalize(path: str) -> str:
    """The one spelling of `path`: `/a/b`, with no `.`, `..`, or doubled or trailing slash."""
    check(path)
    slashed = path.replace("\\", "/")
    if _HOME.match(slashed):
        raise PathError(f"Path traversal not allowed: '{path}'. There is no home folder; start from '/'.")
    if _DRIVE.match(slashed):
        raise PathError(f"Windows absolute paths are not supported: '{path}'. Start from '/'.")
    names: list[str] = []
    for name in slashed.split("/"):
        if name == "..":
            if not names:
                raise PathError(f"Path traversal not allowed: '{path}' leads outside the root.")
            names.pop()
        elif len(name.encode()) > _MAX_NAME_BYTES:
            raise PathError(f"Invalid path: the name '{name[:40]}...' is over {_MAX_NAME_BYTES} bytes.")
        elif name not in ("", "."):
            names.append(name)
    if len(names) > _MAX_DEPTH:
        raise PathError(f"Invalid path: '{path[:40]}...' is over {_MAX_DEPTH} folders deep.")
    return "/" + "/".join(names)


def check(path: object) -> None:
    """Refuse what no file system takes as a path."""
    if not isinstance(path, str):
        raise PathError(f"Invalid path: expected a string, got {type(path).__name__}.")
    if "\0" in path or _SURROGATE.search(path):
        raise PathError(f"Invalid path {path!r}: it holds a NUL or a lone surrogate.")
    if len(path.encode()) > _MAX_PATH_BYTES:
        raise PathError(f"Invalid path: '{path[:40]}...' is over {_MAX_PATH_BYTES} bytes.")


def as_folder(path: str) -> str:
    """`path` with one trailing slash: the prefix of everything under it."""
    return path.rstrip("/") + "/"


def parent(path: str) -> str:
    return path.rstrip("/").rpartition("/")[0] or "/"


def ancestors(path: str) -> list[str]:
    """The folders above `path`, outermost first, without the root."""
    return [path[:at] for at in range(1, len(path)) if path[at] == "/"]


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it."""
    return as_folder(path).startswith(as_folder(folder))


def canonical(name: str) -> str:
    """What two names that look the same have in common."""
    return name if name.isascii() else unicodedata.normalize("NFC", printable(name))


def printable(name: str) -> str:
    """`name` with U+FFFD for each byte that the disk held and that wasn't UTF-8."""
    return name if name.isascii() else _SURROGATE.sub("\ufffd", name)


def has_lookalikes(name: str) -> bool:
    """Whether a name that looks the same could be stored with other bytes."""
    if name.isascii():
        return False
    return "\ufffd" in name or unicodedata.normalize("NFC", name) != unicodedata.normalize("NFD", name)
