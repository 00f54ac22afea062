"""What the scripts share: quoting, exit statuses, and the way to run one."""

import shlex
from typing import Protocol

from benthic.backends._storage import Conflict

MISSING, IS_FOLDER, DENIED, CHANGED = 71, 72, 73, 74

PRELUDE = "export LC_ALL=C; set -f\n"


class Runner(Protocol):
    def __call__(self, script: str, stdin: bytes = b"", /) -> bytes:
        """Run a script and give its exact output. Raises `failure(...)` unless it exits with 0."""


def quote(text: str | bytes) -> str:
    """One shell word. Bytes that might not survive the journey are spelled in octal."""
    if isinstance(text, str):
        try:
            text.encode()
        except UnicodeEncodeError:
            text = text.encode(errors="surrogateescape")
        else:
            return shlex.quote(text)
    if text.isascii() and text.decode().isprintable():
        return shlex.quote(text.decode())
    return "\"$(printf '" + "".join(f"\\{byte:03o}" for byte in text) + "')\""


def name_of(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def failure(status: int, stderr: bytes) -> OSError:
    """The exception for a script that failed."""
    if status == MISSING:
        return FileNotFoundError()
    if status == IS_FOLDER:
        return IsADirectoryError()
    if status == CHANGED:
        return Conflict()
    line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause = line.rpartition(": ")[2]  # what comes before it names the program and temporary files
    if status == DENIED or cause == "Permission denied":
        return PermissionError("Permission denied")
    if cause == "Read-only file system":
        return PermissionError(cause)
    if cause.endswith("not found") or status == 125:
        return OSError(f"the sandbox failed: {line}")
    return OSError(cause or f"the sandbox failed with exit code {status}")


def readable(path: str) -> str:
    """Script lines that go on only for a regular file, as `$p`. `$1` is its mode and `$5` its size."""
    return f"""p={quote(path)}
[ -d "$p" ] && exit {IS_FOLDER}
[ -e "$p" ] || {{ ls -d "$p" 2>&1 | grep -q 'Permission denied$' && exit {DENIED}; exit {MISSING}; }}
[ -f "$p" ] || {{ echo 'it is not a regular file' >&2; exit 1; }}
set -- $(ls -Lldn "$p")
case $1 in ----------*) exit {DENIED};; esac
"""
