"""Running scripts through someone's `execute`, which carries only text, and only so much of it.

How long a command and its output may be is found out with harmless commands, so that no script ever runs
twice. What doesn't fit travels in pieces through a temporary file, and each answer's length is checked.
"""

import base64
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from langgraph.errors import GraphBubbleUp

from benthic.backends._shell.scripts import PRELUDE, failure, quote

_SMALLEST = 128


class _Limit:
    """A size limit that is learned only as far as it is needed."""

    def __init__(self, most: int, attempt: Callable[[int], object]) -> None:
        self._most, self._attempt, self._proven = most, attempt, 0

    def room(self, wanted: int) -> int:
        size = min(self._most, 1 << max(wanted, 4096).bit_length())
        if self._proven >= min(wanted, self._most):
            return self._proven
        first = size
        while size > self._proven:
            try:
                self._attempt(size)
                self._proven = size
            except OSError:
                size //= 2
                if size < _SMALLEST:
                    raise
        if self._proven < first:
            self._most = self._proven
        return self._proven


class Relay:
    """A `Runner` over `execute`. `send` and `fetch` may move a large file natively, or decline to."""

    def __init__(
        self,
        execute: Callable[[str], str],
        send: Callable[[str, bytes], bool],
        fetch: Callable[[str], bytes | None],
    ) -> None:
        self._execute, self._send, self._fetch = execute, send, fetch
        self._mark = secrets.token_hex(6)
        self._command = _Limit(65_536, lambda size: self._ask(f": {'x' * (size - 64)}"))
        self._output = _Limit(4 << 20, lambda size: self._bytes(f"yes 2>/dev/null | head -c {size}", size))

    def __call__(self, script: str, stdin: bytes = b"", /) -> bytes:
        base = quote(self._temporary(name := secrets.token_hex(8)))
        page = self._output.room(30_000)
        # The output stays in a file only if there is more of it than one answer holds.
        finish = f"""(umask 77; : >{base}.out); e=$(g 2>&1 >{base}.out); s=$?; n=0
[ $s = 0 ] && n=$(wc -c <{base}.out); echo $s $n
{{ [ $s = 0 ] && head -c {page} {base}.out || printf %s "$e" | tail -c {min(page, 500)}; }} | base64
[ $n -gt {page} ] || rm -f {base}.out; rm -f {base}.in {base}.sh"""
        define = f"f() (\n{PRELUDE}{script}\n)\n"
        feed = (
            f"printf %s '{base64.b64encode(stdin).decode()}' | base64 -d | f" if len(stdin) < 50_000 else ""
        )
        try:
            if not feed or not self._fits(f"{define}g() {{ {feed}; }}\n{finish}"):
                self._stage(f"{name}.in", stdin)
                feed = f"f <{base}.in"
            command = f"{define}g() {{ {feed}; }}\n{finish}"
            if not self._fits(command):
                self._stage(f"{name}.sh", command.encode())
                command = f". {base}.sh"
            answer = re.fullmatch(r"\s*(\d+) +(\d+)\s+([A-Za-z0-9+/=\s]*)", self._ask(command))
            if not answer:
                raise OSError("the sandbox's answer was garbled")
            status, size, first = int(answer[1]), int(answer[2]), _decode(answer[3])
            if status == 0:
                return self._collect(f"{name}.out", _checked(first, min(size, page)), size)
        except OSError:
            with suppress(OSError):
                self._ask(f"rm -f {base}.in {base}.sh {base}.out")
            raise
        raise failure(status, first)

    def _fits(self, command: str) -> bool:
        size = len(command.encode()) + 64
        return size <= self._command.room(size)

    def _temporary(self, name: str) -> str:
        return f"{self._folder}/.benthic-{name}"

    @cached_property
    def _folder(self) -> str:
        script = 'for d in "${TMPDIR:-/tmp}" /dev/shm .; do [ -w "$d" ] && cd "$d" && pwd && break; done'
        if folder := self._ask(script).strip():
            return folder.rstrip("/")
        raise OSError("the sandbox has no writable /tmp")

    def _stage(self, name: str, data: bytes) -> None:
        path = self._temporary(name)
        room = (self._command.room(len(data) * 4 // 3 + 300) - 120 - len(quote(path))) // 4 * 3
        if room <= 0:
            raise OSError("the sandbox's limit on a command's length is too low")
        if len(data) > 4 * room and self._send(path, data):
            return
        for at in range(0, len(data) or 1, room):
            piece = base64.b64encode(data[at : at + room]).decode()
            said = self._ask(
                f"umask 77; printf %s '{piece}' | base64 -d 2>&1 {'>>' if at else '>'}{quote(path)}"
            )
            if said.strip():
                raise failure(1, said.encode())

    def _collect(self, name: str, first: bytes, size: int) -> bytes:
        if len(first) == size:
            return first
        path = self._temporary(name)
        data = bytearray((size > 1 << 20 and self._fetch(path)) or first)
        while len(data) < size:
            count = min(size - len(data), self._output.room(size - len(data)))
            data += self._bytes(
                f"tail -c +{len(data) + 1} {quote(path)} 2>/dev/null | head -c {count}", count
            )
        self._ask(f"rm -f {quote(path)}")
        return _checked(bytes(data), size)

    def _bytes(self, command: str, count: int) -> bytes:
        return _checked(_decode(self._ask(f"{command} | base64")), count)

    def _ask(self, command: str) -> str:
        """A command's output, without what the sandbox adds. Cut short, the command is a syntax error."""
        # The quotes keep a sandbox that echoes its commands from printing the mark.
        say = f"echo {self._mark[0]}''{self._mark[1:]}"
        try:
            output = self._execute(f"({say};({command}\n);{say})")
        except GraphBubbleUp:
            raise
        except Exception as error:
            raise OSError(f"the sandbox failed: {type(error).__name__}: {error}") from error
        parts = output.split(self._mark)
        if len(parts) != 3:
            raise OSError(
                f"the sandbox gave no whole answer: {output.replace(self._mark, '')[-300:].strip()}"
            )
        return parts[1]


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise OSError(f"the sandbox's answer was garbled: {text[-100:].strip()}") from None


def _checked(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise OSError(f"the sandbox gave {len(data)} bytes instead of {size}")
    return data
