"""The tool `execute`, which runs a command or starts it as a job."""

import math
import secrets
from contextlib import nullcontext
from typing import Any

from pydantic import Field

from benthic._backend_core.jobs import Caller, Job, Listener, listening
from benthic._backend_core.output import saving_output
from benthic._backend_core.signatures import accepted
from benthic._core.errors import Refusal
from benthic._core.metering import seconds_left
from benthic._core.scope import current_scope
from benthic._core.tools import Arguments
from benthic.backends.protocol import ExecuteArtifact, ExecuteResponse
from benthic.text.terminal import plain

from . import _results
from ._offload import TOO_LARGE_TOOL_MSG
from ._results import Reply
from ._toolbox import Toolbox

EXECUTE_TOOL_DESCRIPTION = (
    "Run a shell command, and get its output and exit code. Each command has a new shell and no input. "
    "Those of one reply run in order. To read, search or edit files, prefer the file tools."
)
BACKGROUND_DESCRIPTION = (
    "Start it as a job and get its id at once: for a server, a watcher, long work, or a program that needs "
    "input. Add no & or nohup. The default timeout doesn't apply, and you are told when it ends."
)
_JOB_START_SECONDS = 0.3  # so that a command that fails at once needs no second call


class Execute(Arguments):
    command: str = Field(description="The command line.")
    timeout: int | None = Field(None, description="Seconds to allow. Default: the backend's limit.")


class ExecuteTool(Toolbox):
    async def execute(self, call: Execute) -> Reply:
        timeout, most = call.timeout, self.settings.max_execute_timeout
        if timeout is not None and timeout < 0:
            raise Refusal(f"timeout must be non-negative, got {timeout}.")
        if timeout is not None and timeout > most:
            raise Refusal(f"timeout {timeout}s exceeds maximum allowed ({most}s).")
        if not self.files.can("execute"):
            raise Refusal(
                "Execution not available. This agent's backend does not support command execution "
                "(SandboxBackendProtocol)."
            )
        shell = getattr(self.files.backend, "default", self.files.backend)
        if timeout is not None and hasattr(shell, "execute") and not accepted(shell.execute, timeout=timeout):
            raise Refusal("This backend does not support per-command timeout overrides. Leave out timeout.")
        if getattr(call, "background", False):
            return await self._start_job(call)
        left = seconds_left()
        if left is not None and left < (timeout or getattr(shell, "_default_timeout", None) or most):
            timeout = max(1, math.ceil(left))
        try:
            done, saved = await self._run(shell, call.command, timeout)
        except NotImplementedError as error:
            raise Refusal(f"Execution not available. {error}") from None
        except ValueError as error:
            raise Refusal(f"Invalid parameter. {error}") from None
        lines = [plain(done.output)]
        artifact = ExecuteArtifact(truncated=done.truncated)
        if done.exit_code is not None:
            artifact["exit_code"] = done.exit_code
            lines.append(
                f"[Command {'failed' if done.exit_code else 'succeeded'} with exit code {done.exit_code}]"
            )
        if done.truncated:
            lines.append("[Output was truncated due to size limits]")
        if saved is None:
            return Reply("\n".join(lines), artifact=artifact)
        artifact["output_file"] = saved
        text = TOO_LARGE_TOOL_MSG.format(file_path=saved, content_sample="\n".join(lines))
        return Reply(text, artifact=artifact)

    async def _run(self, shell: Any, command: str, timeout: int | None) -> tuple[ExecuteResponse, str | None]:
        """A command's response and, if the sandbox kept its long output, that file's path."""
        # A wrapper or a route would be passed by, so the sandbox itself must serve the file.
        if self.settings.tokens and getattr(shell, "enable_capture_offload", False) is True:
            path = self.files.artifact("large_tool_results", secrets.token_hex(8))
            is_routed = path.startswith(tuple(getattr(self.files.backend, "routes", ())))
            if not is_routed and not await self.access.denies_reading(self.io, path):
                inline = self.settings.tokens * _results.NUM_CHARS_PER_TOKEN
                options = {"max_inline_bytes": inline, "timeout": timeout}
                result = await self.io.call(shell, "execute_with_offload", command, path, **options)
                return result.response, path if result.offloaded else None
        folder = self.files.artifacts_root + "large_tool_results/output"
        can_save = self.settings.tokens and not await self.access.denies_reading(self.io, folder)
        caller = current_scope().get(Caller)
        listener = None if caller is None else Listener(command, caller.call_id, caller.emit)
        with saving_output() if can_save else nullcontext(), listening(listener):
            return await self.files.execute(self.io, command, timeout), None

    async def _start_job(self, call: Execute) -> Reply:
        caller, max_input = current_scope().get(Caller), self.files.max_job_input
        if caller is None or max_input is None:
            raise Refusal("This backend can't run background commands. Leave out background.")
        seconds, left = call.timeout or caller.table.timeout, seconds_left()
        job = Job(call.command, caller, seconds if left is None else min(seconds, left), max_input)
        caller.table.add(job)
        try:
            with saving_output(), listening(job):
                done = await self.files.execute(self.io, call.command, None)
        finally:
            if not job.has_started:
                job.must_stop = True  # in case a thread that was left behind still starts it
                caller.table.remove(job)
        if not job.has_started:  # a policy or a subclass has answered in the shell's place
            answer = f"{plain(done.output)}\n[No job was started. Exit code: {done.exit_code}]"
            if done.exit_code:
                raise Refusal(answer)
            return Reply(answer)
        await job.wait(self.io, _JOB_START_SECONDS)
        text, metadata = job.report()
        if job.status == "running":
            text += f"\nYou will be told when it ends. {caller.lasts}{self.files.job_note}"
        return Reply(text, response_metadata=metadata)
