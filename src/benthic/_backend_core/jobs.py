"""Commands that are heard while they run, and jobs, which go on after the call that started them.

A job starts through the backend's ordinary `execute`, so that every wrapper and subclass has its say. The
shell at the bottom finds the `Listener` in its context, and for a `Job` it returns without waiting.
"""

import codecs
import contextvars
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from benthic._backend_core.output import Capture
from benthic._core import keys
from benthic._core.errors import Refusal
from benthic._core.io import IO
from benthic.text.terminal import plain

Emit = Callable[[dict[str, Any]], None]
JobStatus = Literal["running", "exited", "stopped", "timed_out"]

MAX_UNREAD_BYTES = 1 << 20
_MAX_ENDED_JOBS = 256
_EVENT_SECONDS = 0.1
_EVENT_CHARS = 4000
_POLL_SECONDS = 0.02
_STOP_SECONDS = 10


class Listener:
    """Sends a command's output to the custom stream, in a few small events a second."""

    id: str | None = None

    def __init__(self, command: str, call_id: str | None, emit: Emit) -> None:
        self.command, self.call_id = command, call_id
        self._emit = emit
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]
        self._unsent, self._skipped, self._sent_at = "", 0, 0.0

    def hear(self, stream: int, data: bytes) -> None:
        """Take the next bytes of stdout (0) or stderr (1). No bytes mean that the stream has ended."""
        self._add(self._decoders[stream].decode(data, final=not data))

    def flush(self, *, final: bool = False) -> None:
        """Send what was heard, unless an event has only just gone out."""
        now = time.monotonic()
        if not self._unsent or (not final and now - self._sent_at < _EVENT_SECONDS):
            return
        names = {"call_id": self.call_id, "job_id": self.id}
        self._emit({"type": "command_output", **names, "text": self._unsent, "skipped": self._skipped})
        self._unsent, self._skipped, self._sent_at = "", 0, now

    def _add(self, text: str) -> None:
        text = self._unsent + text
        self._unsent = text[-_EVENT_CHARS:]
        self._skipped += len(text) - len(self._unsent)


_LISTENER = contextvars.ContextVar[Listener | None]("benthic_command_listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Around the call of a backend's `execute` for the listener's command."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def current_listener() -> Listener | None:
    return _LISTENER.get()


@dataclass(frozen=True)
class Owner:
    """The agent that a job belongs to. The main agent's namespace is empty; a subagent's names its run."""

    thread_id: str
    namespace: str


class Job(Listener):
    """A command in a thread of its own. That thread calls `hear`, `flush` and `take_input`."""

    id: str

    def __init__(self, command: str, caller: "Caller", seconds: float, max_input: int) -> None:
        super().__init__(command, caller.call_id, caller.emit)
        self.id = f"job-{secrets.token_hex(3)}"
        self.owner, self.reply_id, self.seconds = caller.owner, caller.reply_id, seconds
        self.status: JobStatus = "running"
        self.exit_code: int | None = None
        self.started_at = time.time()
        self.has_started = self.must_stop = False
        self.ended = threading.Event()
        self._lock = threading.Lock()
        self._unread = Capture(MAX_UNREAD_BYTES // 2)
        self._last_text = ""
        self._input, self._input_closed = b"", False
        self._max_input = self._input_room = max_input

    def start(self, work: Callable[[], tuple[int, bool]]) -> None:
        """Run `work` in the background. It gives the exit code, and whether time ran out."""
        self.has_started = True
        self._announce()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run, work), name=self.id, daemon=True).start()

    def _run(self, work: Callable[[], tuple[int, bool]]) -> None:
        try:
            exit_code, timed_out = work()
        except Exception as error:  # nobody else would hear of it
            self._add(f"Error executing command ({type(error).__name__}): {error}")
            exit_code, timed_out = 1, False
        try:
            if self.must_stop:
                self.status = "stopped"
            elif timed_out:
                self.status = "timed_out"
            else:
                self.exit_code, self.status = exit_code, "exited"
            self.flush(final=True)
            self._announce()
        finally:
            self.ended.set()

    def _announce(self) -> None:
        names = {"call_id": self.call_id, "job_id": self.id, "command": self.command}
        self._emit({"type": "job", **names, "status": self.status, "exit_code": self.exit_code})

    def keep_at_most(self, size: int) -> None:
        """Apply the backend's own limit on output, before there is any."""
        with self._lock:
            self._unread = Capture(min(size, MAX_UNREAD_BYTES) // 2)

    def _add(self, text: str) -> None:
        super()._add(text)
        with self._lock:
            self._unread.add(text.encode(errors="replace"))
            self._last_text = (self._last_text + text)[-_EVENT_CHARS:]

    def write(self, text: str, close: bool) -> None:
        """Queue text for the command's input. Raises Refusal if it can take no more."""
        data = text.encode(errors="replace")
        with self._lock:
            if self._input_closed:
                raise Refusal(f"The input of {self.id} is closed.")
            if len(data) > self._input_room:
                raise Refusal(
                    f"Nothing was sent: a job takes {self._max_input:,} bytes of input in all, and "
                    f"{self._input_room:,} are left. Put long input in a file."
                )
            self._input += data
            self._input_room -= len(data)
            self._input_closed = close

    def take_input(self) -> tuple[bytes, bool]:
        """The input that is queued, and whether it is the last."""
        with self._lock:
            data, self._input = self._input, b""
            return data, self._input_closed

    async def wait(self, io: IO, seconds: float, until: str | None = None) -> bool:
        """Wait for the job to end, or for its unread output to hold `until`. False if time is up first."""
        deadline = time.monotonic() + seconds
        wanted = (until or "").encode(errors="replace")
        while not self.ended.is_set():
            with self._lock:
                if wanted and wanted in self._unread.kept():
                    return True
            if time.monotonic() >= deadline:
                return False
            await io.sleep(_POLL_SECONDS)
        return True

    @property
    def unread_bytes(self) -> int:
        return self._unread.size

    @property
    def last_output(self) -> str:
        return plain(self._last_text)

    def read(self) -> str:
        """The output since the last read: all of it, or its start and its end."""
        with self._lock:
            unread, self._unread = self._unread, Capture(self._unread.limit)
        cut = unread.size - len(unread.head) - len(unread.tail)
        marker = f"\n... Output truncated: {cut} bytes cut ...\n" if cut else ""
        return plain((unread.head + marker.encode() + unread.tail).decode(errors="replace"))

    def state(self) -> str:
        """How the job stands, as the rest of a sentence about it."""
        if self.status == "running":
            return "is running"
        if self.status == "stopped":
            return "was stopped"
        if self.status == "timed_out":
            return f"was ended at its time limit of {self.seconds:.0f} seconds"
        return f"exited with code {self.exit_code}"

    def record(self) -> dict[str, Any]:
        """What a message keeps about a job that it reports on. Take it before `state`, which may be newer."""
        running = self.status == "running"
        return {"id": self.id, "owner": self.owner.namespace, "command": self.command, "running": running}

    def report(self) -> tuple[str, dict[str, Any]]:
        """A result's text, with the new output, and its metadata."""
        record, state = self.record(), self.state()  # first, so that an ended job's output is whole
        output = self.read().rstrip("\n") or "<no new output>"
        return f"{output}\n[{self.id} {state}]", {keys.JOBS: [record]}


def stop_jobs(jobs: Collection[Job]) -> None:
    """End these jobs with all that they started, and wait for that."""
    for job in jobs:
        job.must_stop = True
    for job in jobs:
        if job.has_started:
            job.ended.wait(_STOP_SECONDS)


class JobTable:
    """The jobs of all the threads that one middleware serves, and where each owner's events go."""

    def __init__(self, max_jobs: int, timeout: float) -> None:
        self.max_jobs, self.timeout = max_jobs, timeout
        self.streams: dict[Owner, Emit] = {}  # of the runs that are under way
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def all(self) -> list[Job]:
        with self._lock:
            return list(self._jobs)

    def of_thread(self, thread_id: str) -> list[Job]:
        return [job for job in self.all() if job.owner.thread_id == thread_id]

    def of_owner(self, owner: Owner) -> dict[str, Job]:
        return {job.id: job for job in self.all() if job.owner == owner}

    def add(self, job: Job) -> None:
        """Raises Refusal if the job's thread has too many."""
        with self._lock:
            running = [each for each in self._jobs if each.status == "running"]
            if sum(each.owner.thread_id == job.owner.thread_id for each in running) >= self.max_jobs:
                raise Refusal(f"Nothing was started: the limit is {self.max_jobs} running jobs. Stop one.")
            ended = [each for each in self._jobs if each.status != "running"]
            for oldest in ended[:-_MAX_ENDED_JOBS]:
                self._jobs.remove(oldest)
            self._jobs.append(job)

    def remove(self, job: Job) -> None:
        with self._lock:
            self._jobs.remove(job)


@dataclass(frozen=True)
class Caller:
    """One tool call of an agent that has jobs. The `execute` tool finds it in the scope."""

    table: JobTable
    owner: Owner
    call_id: str | None
    reply_id: str | None
    lasts: str
    """How long this agent's jobs last, in words for the model."""

    def emit(self, event: dict[str, Any]) -> None:
        """Send an event to the owner's run. Between runs nobody listens."""
        stream = self.table.streams.get(self.owner)
        if stream is not None:
            stream(event)
