"""What the sandboxes that run on this machine share."""

import posixpath
from abc import abstractmethod
from pathlib import Path
from typing import Self

from benthic.backends._output import output_limit
from benthic.backends._process import Finished, positive, run_command, shell_argv
from benthic.backends._shell.scripts import PRELUDE, failure
from benthic.backends._storage import Blob
from benthic.backends.protocol import ExecuteResponse
from benthic.backends.sandbox import BaseSandbox
from benthic.text import paths

MAX_OUTPUT_BYTES = 1_000_000
FIND_SHELL = "command -v bash || echo /bin/sh"


class ConfinedSandbox(BaseSandbox):
    """A sandbox entered through a local program, whose pipes carry the files' bytes as they are.

    File operations run inside too, so no link that a command makes can lead them out to the host.
    """

    workdir: str
    """Where commands start, and what relative paths are relative to."""

    _in_project = True
    _closed = False
    _shell_program = "/bin/sh"

    def __init__(self, timeout: int, max_output_bytes: int, max_file_size_mb: float) -> None:
        positive("timeout", timeout)
        positive("max_output_bytes", max_output_bytes)
        super().__init__(max_file_size_mb=max_file_size_mb)
        self._default_timeout, self._max_output_bytes = timeout, max_output_bytes

    @abstractmethod
    def _enter(self, argv: list[str], timeout: float, limit: int, stdin: bytes | None) -> Finished:
        """Run `argv` inside: a model's command if `stdin` is None, else a file operation."""

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command` in bash, or else sh, with no input. A time-out ends all it started: exit code 124."""
        seconds = self._default_timeout if timeout is None else timeout
        limit = output_limit(self._max_output_bytes, MAX_OUTPUT_BYTES)
        return run_command(
            command, self._shell_program, seconds, lambda argv: self._start(argv, seconds, limit, None)
        )

    def close(self) -> None:
        """Release what this object made. It also happens when the object, or this process, goes."""
        self._closed = True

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

    def _put(self, path: str, data: bytes, old: Blob | None) -> None:
        try:
            super()._put(path, data, old)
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
