"""Shells that stay in a container between file operations, since entering one is slow."""

import os
import re
import secrets
import selectors
import shlex
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from benthic.backends._output import Capture
from benthic.backends._process import Finished

# A request is a line with a mark and a size, a line of command, and that much input. Nothing follows until
# both streams have the mark, so `head` can't read too far. The loop ends when this process closes its input.
_SERVE = r"""while read -r mark size && IFS= read -r line; do
head -c "$size" | { (eval "$(printf %b "$line")"); s=$?; cat >/dev/null
printf '%s%03d' "$mark" $s; printf '%s%03d' "$mark" $s >&2; }
done"""
_MOST_IDLE = 4
_SANDBOX_FAILED = 125


class ResidentShells:
    """Runs programs as `_process.run` does. `enter` is the command that starts one inside, with input."""

    def __init__(self, enter: Sequence[str]) -> None:
        self._argv = [*enter, "/bin/sh", "-c", _SERVE]
        self._idle: dict[int, list[subprocess.Popen[bytes]]] = {}  # by process: a fork shares no pipe

    def run(self, argv: Sequence[str], timeout: float, limit: int, stdin: bytes) -> Finished:
        idle = self._idle.setdefault(os.getpid(), [])
        shell, reusable = self._take(idle), False
        try:
            done, reusable = _exchange(shell, argv, timeout, limit, stdin)
            return done
        finally:
            if reusable and len(idle) < _MOST_IDLE:
                idle.append(shell)
            else:
                _end(shell)

    def close(self) -> None:
        for shell in self._idle.pop(os.getpid(), ()):
            _end(shell)

    def _take(self, idle: list[subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (shell := idle.pop()).poll() is not None:  # the container was restarted
                _end(shell)
            return shell
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self._argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )


def _exchange(
    shell: subprocess.Popen[bytes], argv: Sequence[str], timeout: float, limit: int, stdin: bytes
) -> tuple[Finished, bool]:
    """The outcome of one request, and whether the shell is ready for another."""
    assert shell.stdin and shell.stdout and shell.stderr
    mark = secrets.token_hex(12).encode()
    line = os.fsencode(shlex.join(argv)).replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    unsent = memoryview(b"%s %d\n%s\n%s" % (mark, len(stdin), line, stdin))
    done, statuses = Finished(Capture(limit), Capture(limit), _SANDBOX_FAILED, None), []
    deadline = time.monotonic() + timeout
    os.set_blocking(shell.stdin.fileno(), False)
    with selectors.PollSelector() as pipes:
        pipes.register(shell.stdin, selectors.EVENT_WRITE)
        pipes.register(shell.stdout, selectors.EVENT_READ, (done.stdout, bytearray()))
        pipes.register(shell.stderr, selectors.EVENT_READ, (done.stderr, bytearray()))
        while pipes.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                done.timeout = timeout
                break
            for key, _ in pipes.select(left):
                if key.fileobj is shell.stdin:
                    try:
                        unsent = unsent[os.write(key.fd, unsent) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        pipes.unregister(key.fileobj)
                    continue
                capture, held = key.data  # the last bytes are held back: they may be part of the mark
                held += (data := os.read(key.fd, 1 << 20))
                if end := re.fullmatch(mark + rb"(\d{3})", bytes(held[-len(mark) - 3 :])):
                    statuses.append(int(end[1]))
                ready = max(0, len(held) - len(mark) - 3) if data else len(held)
                capture.add(bytes(held[:ready]))
                del held[:ready]
                if end or not data:
                    pipes.unregister(key.fileobj)
    if answered := len(statuses) == 2:
        done.exit_code = statuses[0]
    return done, answered


def _end(shell: subprocess.Popen[bytes]) -> None:
    assert shell.stdin
    with shell:
        shell.stdin.close()
        try:
            shell.wait(5)
        except subprocess.TimeoutExpired:
            shell.kill()
