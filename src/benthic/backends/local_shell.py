"""A folder on this machine, and this machine's shell."""

import os
import shutil
import uuid
from functools import partial
from pathlib import Path

from benthic._backend_core.output import output_limit
from benthic.backends._shell.process import (
    MAX_JOB_INPUT,
    NO_TERMINAL,
    cancellable,
    positive,
    run,
    run_command,
)
from benthic.backends.filesystem import FilesystemBackend
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, ExecuteResponse, SandboxBackendProtocol
from benthic.text.glob import MAX_ALTERNATIVES

DEFAULT_EXECUTE_TIMEOUT = 120

_MAX_OUTPUT_BYTES = 100_000


class LocalShellBackend(FilesystemBackend, SandboxBackendProtocol):
    """Files under `root_dir`, and commands that start there with all of your user's rights.

    Nothing confines a command: for code that you don't trust, use a sandbox. Commands get only the
    variables in `env`, on top of this process's own if `inherit_env`, and a few that turn off editors and
    pagers.
    """

    _max_job_input = MAX_JOB_INPUT

    def __init__(
        self,
        root_dir: str | Path | None = None,
        *,
        virtual_mode: bool = True,
        timeout: int = DEFAULT_EXECUTE_TIMEOUT,
        max_output_bytes: int = _MAX_OUTPUT_BYTES,
        env: dict[str, str] | None = None,
        inherit_env: bool = False,
        max_file_size_mb: float = 100,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        max_glob_alternatives: int = MAX_ALTERNATIVES,
    ) -> None:
        positive("timeout", timeout)
        super().__init__(
            root_dir,
            virtual_mode,
            max_file_size_mb,
            search_timeout=search_timeout,
            max_glob_alternatives=max_glob_alternatives,
        )
        self.shell_root = str(self.cwd) if virtual_mode else "/"
        self._default_timeout = timeout
        self._max_output_bytes = max(0, max_output_bytes)
        self._env = {**(os.environ if inherit_env else {}), **NO_TERMINAL, **(env or {})}
        self._shell_program = shutil.which("bash") or "/bin/sh"
        self._id = f"local-{uuid.uuid4().hex[:8]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command` in bash, or else sh, with no input. A time-out ends all it started: exit code 124."""
        seconds = self._default_timeout if timeout is None else timeout
        limit = output_limit(self._max_output_bytes, _MAX_OUTPUT_BYTES)
        start = partial(run, timeout=seconds, limit=limit, cwd=self.cwd, env=self._env)
        return run_command(command, self._shell_program, seconds, start)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        options = {} if timeout is None else {"timeout": timeout}
        return await cancellable(partial(self.execute, command, **options))
