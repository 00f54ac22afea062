"""What the sandboxes that run on this machine share: their base class, and shells that stay inside."""

import os
import posixpath
import re
import secrets
import selectors
import shlex
import subprocess
import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self
from weakref import WeakSet

from benthic._backend_core.jobs import Job, stop_jobs
from benthic._backend_core.output import Capture, output_limit
from benthic.backends._shell.process import MAX_JOB_INPUT, Finished, positive, run_command, shell_argv
from benthic.backends._shell.scripts import PRELUDE, failure
from benthic.backends._storage import Blob
from benthic.backends.protocol import ExecuteResponse
from benthic.backends.sandbox import BaseSandbox
from benthic.text import paths

MAX_OUTPUT_BYTES = 1_000_000
FIND_SHELL = "command -v bash || echo /bin/sh"


# A request is a line with a mark and a size, a line of command, and that much input. Nothing follows until
# both streams have the mark, so `head` can't read too far. The loop ends when this process closes its input.
_SERVE = r"""while read -r mark size && IFS= read -r line; do
head -c "$size" | { (eval "$(printf %b "$line")"); s=$?; cat >/dev/null
printf '%s%03d' "$mark" $s; printf '%s%03d' "$mark" $s >&2; }
done"""
_MOST_IDLE = 4
_SANDBOX_FAILED = 125


class ConfinedSandbox(BaseSandbox):
    """A sandbox entered through a local program, whose pipes carry the files' bytes as they are.

    File operations run inside too, so no link that a command makes can lead them out to the host.
    """

    workdir: str
    """Where commands start, and what relative paths are relative to."""

    _in_project = True
    _closed = False
    _shell_program = "/bin/sh"
    _max_job_input = MAX_JOB_INPUT

    def __init__(self, timeout: int, max_output_bytes: int, max_file_size_mb: float) -> None:
        positive("timeout", timeout)
        positive("max_output_bytes", max_output_bytes)
        super().__init__(max_file_size_mb=max_file_size_mb)
        self._default_timeout, self._max_output_bytes = timeout, max_output_bytes
        self._jobs: WeakSet[Job] = WeakSet()

    @abstractmethod
    def _enter(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        """Run `argv` inside: a model's command if `stdin` is None, else a file operation."""

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command` in bash, or else sh, with no input. A time-out ends all it started: exit code 124."""
        seconds = self._default_timeout if timeout is None else timeout
        limit = output_limit(self._max_output_bytes, MAX_OUTPUT_BYTES)
        start = partial(self._start, timeout=seconds, limit=limit, stdin=None)
        return run_command(command, self._shell_program, seconds, start, self._jobs)

    def close(self) -> None:
        """Release what this object made. It also happens when the object, or this process, goes."""
        self._closed = True
        stop_jobs(list(self._jobs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _start(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        if self._closed:
            raise OSError("the sandbox is closed")
        return self._enter(argv, timeout, limit, stdin)

    def _run_script(self, script: str, stdin: bytes = b"", /) -> bytes:
        seconds, limit = self.search_timeout + 120, self.max_file_size_bytes + (64 << 20)
        done = self._start(shell_argv(PRELUDE + script), seconds, limit, stdin)
        if done.timeout is not None:
            raise OSError(f"the sandbox didn't answer in {seconds:g} s")
        if done.exit_code:
            raise failure(done.exit_code, done.stderr.kept())
        if done.stdout.size > limit:
            raise OSError(f"the sandbox's answer is over {limit:,} bytes")
        return done.stdout.kept()

    def _normalize(self, path: str) -> str:
        normal = paths.normalize(path)
        if path.startswith(("/", "\\")) or self.shell_root != "/":
            return normal
        return paths.normalize(self.workdir + normal)

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        try:
            super().put_blob(path, data, old)
        except PermissionError as error:
            if paths.within(self._real(path), self.workdir):
                raise
            raise PermissionError(f"{error}. The workspace is {self.workdir}; write there") from None


def existing_folder(root_dir: str | Path) -> Path:
    folder = Path(root_dir).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(f"root_dir must be an existing folder, got {str(root_dir)!r}")
    return folder


def mount_point(workdir: str | Path) -> str:
    path = posixpath.normpath(workdir)
    if not path.startswith("/") or not path.strip("/"):
        raise ValueError(f"workdir must be an absolute path other than '/', got {str(workdir)!r}")
    return path


class ResidentShells:
    """Shells that stay in a container between file operations, since entering one is slow.

    They run programs as `process.run` does. `enter` is the command that starts one inside, with input.
    """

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
