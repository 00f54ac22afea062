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
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from weakref import WeakSet

from benthic._backend_core.jobs import Job, Listener, current_listener, listening
from benthic._backend_core.output import Capture, respond
from benthic._core.cancellation import is_cancelled, on_cancel
from benthic.backends.protocol import ExecuteResponse

T = TypeVar("T")

_TICK = 0.05
_GRACE = 1.0  # between SIGTERM and SIGKILL, so that git and the like can remove their lock files
_AFTER_CANCEL = 1.0  # seconds left to a program that starts in a cancelled run, such as one that tidies up
_PIPE_BYTES = 1 << 20  # the most that a pipe holds
MAX_JOB_INPUT = 1_000_000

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
    command: str,
    shell: str,
    timeout: float,
    start: Callable[[list[str]], Finished],
    jobs: WeakSet[Job] | None = None,
) -> ExecuteResponse:
    """Check a model's command, and have `start` run a shell for it. A failure to start is a result.

    If the caller wants a job, this returns at once, and the job is added to `jobs`.
    """
    if not isinstance(command, str) or not command:
        return ExecuteResponse("Error: Command must be a non-empty string.", 1)
    positive("timeout", timeout)
    listener = current_listener()
    # A subclass may run commands of its own around the model's, or put words before it.
    if listener is not None and listener.command not in command:
        listener = None
    if isinstance(listener, Job) and not listener.has_started:
        # Python holds back what it prints to a pipe, so a server would seem silent.
        argv = shell_argv(f"export PYTHONUNBUFFERED=1; {command}", shell)
        if jobs is not None:
            jobs.add(listener)
        listener.start(partial(_run_job, start, argv))
        return ExecuteResponse("", 0)
    try:
        with listening(None if isinstance(listener, Job) else listener):
            return start(shell_argv(command, shell)).response()
    except (OSError, ValueError) as error:
        return ExecuteResponse(f"Error executing command ({type(error).__name__}): {error}", 1)


def _run_job(start: Callable[[list[str]], Finished], argv: list[str]) -> tuple[int, bool]:
    done = start(argv)
    return done.exit_code, done.timeout is not None


def current_job() -> Job | None:
    """The job whose thread this is."""
    listener = current_listener()
    if isinstance(listener, Job) and threading.current_thread().name == listener.id:
        return listener
    return None


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    limit: int,
    stdin: bytes | None = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> Finished:
    """Run `argv` until it exits or the run is cancelled, keeping `limit` bytes of each end of its output.

    With `stdin=None` its input is a lifeline, which stays open for as long as the call lasts. In a job's
    thread, the job gets the output, gives the input and sets the time limit.
    """
    launch = partial(_Process, argv, cwd=cwd, env=env, pass_fds=pass_fds, lifeline=stdin is None)
    job = current_job()
    if job is not None:
        job.keep_at_most(limit)
        with launch(0, None, job) as process:
            return _serve(process, job)

    listener = current_listener()
    if isinstance(listener, Job):  # this is some other program that the job's start needs
        listener = None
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
        with launch(limit, stdin, listener) as process:
            started = time.monotonic()
            spared_until = started + _AFTER_CANCEL if is_cancelled() else started
            while not (exited := process.wait()) and time.monotonic() < started + timeout:
                check()
                if is_cancelled() and time.monotonic() > spared_until:
                    break
            timed_out = not exited and not is_cancelled()
            if not exited:
                process.end()
            return process.finished(timeout if timed_out else None)
    finally:
        caller.running = False


def _serve(process: "_Process", job: Job) -> Finished:
    """Feed a job's program until it exits or must end. What it leaves behind ends with it."""
    deadline = time.monotonic() + job.seconds
    while not (exited := process.wait()) and time.monotonic() < deadline and not job.must_stop:
        process.feed(*job.take_input())
    process.end()
    return process.finished(None if exited else job.seconds)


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


class _Process:
    """A program in a session of its own, and a watchdog that kills it if this process dies."""

    def __init__(
        self,
        argv: Sequence[str],
        limit: int,
        stdin: bytes | None,
        listener: Listener | None,
        *,
        cwd: Path | None,
        env: Mapping[str, str] | None,
        pass_fds: Sequence[int],
        lifeline: bool,
    ) -> None:
        if os.name != "posix":
            raise OSError("running commands needs Linux, macOS or WSL")
        self.stdout, self.stderr = Capture(limit), Capture(limit)
        self._listener, self._lifeline = listener, lifeline
        self._unsent, self._input_ended = b"", False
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
                self.process = subprocess.Popen(
                    argv,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=cwd,
                    env=env,
                    pass_fds=pass_fds,
                    start_new_session=True,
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
            self._listener = None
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
            if self._listener is not None:
                self._listener.hear(int(key.data is self.stderr), data)

    def feed(self, data: bytes, is_last: bool) -> None:
        """Pass on a job's input without waiting. Over a lifeline, "+TEXT" is input and "-" is its end."""
        pipe = self.process.stdin
        if pipe is None or pipe.closed:
            return
        if not self._lifeline:
            self._unsent += data
        elif not self._input_ended:
            if data:  # in the form that `printf %b` reads
                escaped = data.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\0", b"\\0000")
                self._unsent += b"+%s\n" % escaped
            if is_last:
                self._unsent += b"-\n"
        self._input_ended = is_last
        if self._unsent:
            os.set_blocking(pipe.fileno(), False)
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent) :]
        if is_last and not self._unsent and not self._lifeline:
            pipe.close()

    def finished(self, timeout: float | None) -> Finished:
        """The outcome, once the program has exited."""
        self.read(_TICK)
        if self._listener is not None:
            self._listener.flush(final=True)
        return Finished(self.stdout, self.stderr, self.process.returncode, timeout)

    def wait(self) -> bool:
        """Wait a moment, and say if the program has exited. A background job may hold its pipes for ever."""
        if self.pipes.get_map():
            self.read(_TICK)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_TICK)
        if self._listener is not None:
            self._listener.flush()
        return self.process.poll() is not None

    def end(self) -> None:
        try:
            if self._lifeline and self.process.stdin:  # it takes the end of its input as the sign to stop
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
