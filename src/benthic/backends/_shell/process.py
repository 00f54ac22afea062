"""Running a program so that it never outlasts its time limit, its caller or this process."""

import asyncio
import contextlib
import contextvars
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from benthic._core.cancellation import is_cancelled, on_cancel
from benthic._files.output import Capture, respond
from benthic.backends.protocol import ExecuteResponse

T = TypeVar("T")

_TICK = 0.05
_GRACE = 1.0  # between SIGTERM and SIGKILL, so that git and the like can remove their lock files
_AFTER_CANCEL = 1.0  # seconds left to a program that starts in a cancelled run, such as one that tidies up
_PIPE_BYTES = 1 << 20  # the most that a pipe holds

NO_TERMINAL = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}
"""Variables that keep a command from waiting for a person."""


@dataclass
class Finished:
    stdout: Capture
    stderr: Capture
    exit_code: int
    timeout: float | None  # the time limit, if it was hit

    def response(self) -> ExecuteResponse:
        return respond(self.stdout, self.stderr, self.exit_code, timeout=self.timeout)


@dataclass
class _Caller:
    """An async caller, as the thread that works for it sees it."""

    cancelled: bool = False
    running: bool = False
    stop: Callable[[], object] | None = None


_CALLER = contextvars.ContextVar[_Caller]("benthic_process_caller")


def positive(name: str, value: float) -> None:
    if value <= 0:
        raise ValueError(f"{name} must be positive, got {value}")


def shell_argv(script: str, shell: str = "/bin/sh") -> list[str]:
    """The arguments that make `shell` run `script`. Linux refuses any one argument of 128 KiB."""
    parts = [script[at : at + 30_000] for at in range(0, len(script), 30_000)]
    # Under ssh, bash reads ~/.bashrc even for a script.
    start = [shell, "--norc", "-c"] if shell.endswith("bash") else [shell, "-c"]
    if len(parts) <= 1:
        return [*start, script]
    return [*start, 'IFS=; eval "unset IFS; set --; $*"', shell, *parts]


def run_command(
    command: str, shell: str, timeout: float, start: Callable[[list[str]], Finished]
) -> ExecuteResponse:
    """Check a model's command, and have `start` run a shell for it. A failure to start is a result."""
    if not isinstance(command, str) or not command:
        return ExecuteResponse("Error: Command must be a non-empty string.", 1)
    positive("timeout", timeout)
    try:
        return start(shell_argv(command, shell)).response()
    except (OSError, ValueError) as error:
        return ExecuteResponse(f"Error executing command ({type(error).__name__}): {error}", 1)


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    limit: int,
    stdin: bytes | None = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run `argv` until it exits or the run is cancelled, keeping `limit` bytes of each end of its output.

    With `stdin=None` its input stays open and silent for as long as the call lasts.
    """
    caller = _CALLER.get(None) or _Caller()
    earlier = _main_thread_interrupt()

    def check() -> None:
        if caller.cancelled:
            raise asyncio.CancelledError
        # Ctrl-C reaches only the main thread, which then waits for the threads that run the tools.
        interrupt = _main_thread_interrupt()
        if interrupt and (interrupt is not earlier or _inside_graph(interrupt)):
            raise KeyboardInterrupt

    caller.running = True
    try:
        check()
        with _Job(argv, limit, stdin, cwd, env) as job:
            started = time.monotonic()
            spared_until = started + _AFTER_CANCEL if is_cancelled() else started
            while not (exited := job.wait()) and time.monotonic() < started + timeout:
                check()
                if is_cancelled() and time.monotonic() > spared_until:
                    break
            timed_out = not exited and not is_cancelled()
            if not exited:
                job.end()
            job.read(_TICK)
            return Finished(job.stdout, job.stderr, job.process.returncode, timeout if timed_out else None)
    finally:
        caller.running = False


async def cancellable(blocking: Callable[[], T]) -> T:
    """Call `blocking` in a thread. Cancelling this ends the program that it runs through `run`."""
    caller, context = _Caller(), contextvars.copy_context()
    context.run(_CALLER.set, caller)
    # A thread of its own: a few long commands would use up the event loop's small pool.
    pool = ThreadPoolExecutor(1, "benthic-command")
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, context.run, blocking)
    except asyncio.CancelledError:
        caller.cancelled = True
        if caller.stop:
            await asyncio.to_thread(caller.stop)
        while caller.running:
            await asyncio.sleep(0.01)
        raise
    finally:
        pool.shutdown(wait=False)


@contextlib.contextmanager
def stopping(stop: Callable[[], object]) -> Iterator[None]:
    """For a command that runs elsewhere: call `stop` if the caller is cancelled or interrupted meanwhile."""
    caller = _CALLER.get(None) or _Caller()
    caller.stop = stop
    withdraw = on_cancel(stop)
    try:
        if caller.cancelled:
            stop()
        yield
    except KeyboardInterrupt:
        stop()
        raise
    finally:
        withdraw()
        caller.stop = None


def _main_thread_interrupt() -> KeyboardInterrupt | None:
    """The KeyboardInterrupt that the main thread is handling, seen from another thread."""
    main = threading.main_thread()
    if threading.current_thread() is main:
        return None
    handled: object = sys._current_exceptions().get(main.ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    return error if isinstance(error, KeyboardInterrupt) else None


def _inside_graph(error: BaseException) -> bool:
    """Whether `error` is still on its way out of a graph run, rather than caught by the application."""
    trace = error.__traceback__
    return trace is not None and trace.tb_frame.f_globals.get("__name__", "").startswith("langgraph.")


@contextlib.contextmanager
def _input(data: bytes | None) -> Iterator[int]:
    if not data:
        yield subprocess.PIPE if data is None else subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


class _Job:
    """A program in a session of its own, and a watchdog that kills it if this process dies."""

    def __init__(
        self,
        argv: Sequence[str],
        limit: int,
        stdin: bytes | None,
        cwd: Path | None,
        env: Mapping[str, str] | None,
    ) -> None:
        if os.name != "posix":
            raise OSError("running commands needs Linux, macOS or WSL")
        self.stdout, self.stderr = Capture(limit), Capture(limit)
        with contextlib.ExitStack() as undo:
            self.watchdog = undo.enter_context(
                subprocess.Popen(
                    ["/bin/sh", "-c", 'read group && ! read _ && kill -s KILL -- "-$group"'],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
            )
            with _input(stdin) as source:
                pipe = subprocess.PIPE
                self.process = subprocess.Popen(
                    argv, stdin=source, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
                )
            undo.pop_all()
        assert self.watchdog.stdin and self.process.stdout and self.process.stderr
        self.watchdog.stdin.write(b"%d\n" % self.process.pid)
        self.pipes = selectors.PollSelector()
        self.pipes.register(self.process.stdout, selectors.EVENT_READ, self.stdout)
        self.pipes.register(self.process.stderr, selectors.EVENT_READ, self.stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is not None:
                self.end()
        finally:
            if self.pipes.get_map():
                threading.Thread(target=self._release, name="benthic-background", daemon=True).start()
            else:
                self._release()

    def read(self, seconds: float | None) -> None:
        """Take what the pipes hold, waiting at most `seconds` for it."""
        for key, _ in self.pipes.select(seconds) if self.pipes.get_map() else ():
            if data := os.read(key.fd, _PIPE_BYTES):
                key.data.add(data)
            else:
                self.pipes.unregister(key.fileobj)

    def wait(self) -> bool:
        """Wait a moment, and say if the program has exited. A background job may hold its pipes for ever."""
        if self.pipes.get_map():
            self.read(_TICK)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_TICK)
        return self.process.poll() is not None

    def end(self) -> None:
        try:
            if self.process.stdin:  # it takes the end of its input as the sign to stop
                self.process.stdin.close()
            else:
                self._signal(signal.SIGTERM)
            deadline = time.monotonic() + _GRACE
            while (not self.wait() or self.pipes.get_map()) and time.monotonic() < deadline:
                pass
        finally:
            self._signal(signal.SIGKILL)
            self.process.wait()

    def _signal(self, number: int) -> None:
        """Signal each group of the session: `timeout` and job control start groups of their own."""
        groups = {self.process.pid}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.getsid(int(entry.name)) == self.process.pid:
                    groups.add(os.getpgid(int(entry.name)))
        for group in groups:
            with contextlib.suppress(OSError):
                os.killpg(group, number)

    def _release(self) -> None:
        """Discard what background jobs still print, which would block or kill them, then stand down."""
        for key in list(self.pipes.get_map().values()):
            self.pipes.modify(key.fileobj, selectors.EVENT_READ, Capture(0))
        while self.pipes.get_map():
            self.read(None)
        with contextlib.suppress(OSError):
            self.watchdog.communicate(b"\n")
        with self.process:  # closes the pipes
            pass
