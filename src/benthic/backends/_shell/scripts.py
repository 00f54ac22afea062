"""What the scripts share (quoting and exit statuses), and the one that keeps long output in the sandbox."""

import re
import secrets
import shlex
from typing import Protocol

from benthic.backends._storage import Conflict
from benthic.backends.protocol import ExecuteOffloadResult, ExecuteResponse

MISSING, IS_FOLDER, DENIED, CHANGED = 71, 72, 73, 74

PRELUDE = "export LC_ALL=C; set -f\n"


_LINES, _BYTES = 5, 2000  # of each end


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


class Offload:
    """`script` runs the command; `result` reads what the sandbox made of that."""

    def __init__(self, command: str, path: str, max_inline_bytes: int, max_capture_bytes: int) -> None:
        self._mark, self._most = secrets.token_hex(8), max_capture_bytes
        # The second reader keeps the command from dying of a closed pipe once the file is full.
        self.script = f"""( p={quote(path)}; c={quote(command)}
mkdir -p "${{p%/*}}/" 2>/dev/null && (: >"$p") 2>/dev/null || {{ eval "$c"; exit; }}
s=$({{ {{ (eval "$c") 2>&1 3>&-; echo $? >&3; }} |
{{ head -c {max_capture_bytes} >"$p"; cat >/dev/null; }}; }} 3>&1)
n=$(wc -c <"$p")
if [ $n -le {max_inline_bytes} ] && [ $n -lt {max_capture_bytes} ]
then echo {self._mark} $s; cat "$p"; rm -f "$p"
else echo {self._mark} $s $n $(wc -l <"$p")
head -n {_LINES} "$p" | head -c {_BYTES}; echo {self._mark}; tail -c {_BYTES} "$p" | tail -n {_LINES}; fi )"""

    def result(self, response: ExecuteResponse) -> ExecuteOffloadResult:
        found = re.search(self._mark + r" (\d+)(?: (\d+) (\d+))?\r?\n", response.output)
        if not found:
            return ExecuteOffloadResult(False, response)
        status, body = int(found[1]), response.output[found.end() :]
        if not found[2]:
            return ExecuteOffloadResult(False, ExecuteResponse(body, status, response.truncated))
        size, ends = int(found[2]), int(found[3])
        head, _, tail = body.partition(self._mark + "\n")
        overlap = len(head.encode()) + len(tail.encode()) - size
        if overlap >= 0:
            preview = head + tail.encode()[overlap:].decode(errors="replace")
        else:
            omitted = max(0, ends - head.count("\n") - tail.count("\n"))
            cut = f"{omitted} lines" if omitted else f"{-overlap} bytes"
            preview = head.removesuffix("\n") + f"\n... [{cut} truncated] ...\n" + tail
        return ExecuteOffloadResult(True, ExecuteResponse(preview, status, size >= self._most), overlap < 0)
