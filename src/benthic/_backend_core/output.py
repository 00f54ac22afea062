"""A command's output: kept in bounded memory, and shown by its start and its end."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from benthic._backend_core.protocol import ExecuteResponse
from benthic.text.terminal import plain

TIMED_OUT = 124
MAX_SAVED_BYTES = 10 * 1024 * 1024

_SAVING = ContextVar("benthic_saving_output", default=False)


@contextmanager
def saving_output() -> Iterator[None]:
    """Around a command whose long output will go to a file, and not into a prompt."""
    token = _SAVING.set(True)
    try:
        yield
    finally:
        _SAVING.reset(token)


def output_limit(configured: int, default: int) -> int:
    """How many bytes of a command's output to keep. A limit that the user chose always holds."""
    if _SAVING.get() and configured == default:
        return MAX_SAVED_BYTES
    return configured


class Capture:
    """The first and the last `limit` bytes of a stream."""

    def __init__(self, limit: int, data: bytes = b"") -> None:
        self.limit = limit
        self.size = 0
        self.head = bytearray()
        self.tail = bytearray()
        self.add(data)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self.limit - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: max(0, len(self.tail) - self.limit)]

    def kept(self) -> bytes:
        return bytes(self.head + self.tail)


def respond(
    stdout: Capture, stderr: Capture, exit_code: int, *, timeout: float | None = None
) -> ExecuteResponse:
    """Both streams as one text of about their limit. `timeout` is the time limit that was hit, if one was."""
    # Redrawn lines go first: once each had its label, they could no longer be told from others.
    errors = plain(stderr.kept().decode(errors="surrogateescape")).encode(errors="surrogateescape")
    out, err = stdout.kept(), b"\n".join(b"[stderr] " + line for line in errors.splitlines())
    limit = stdout.limit
    # Each stream may use half, and whatever the other leaves: a flood on one never hides the other.
    out_room = max(limit // 2, limit - len(err))
    err_room = limit - min(len(out), out_room)
    parts = [_ends(out, out_room, stdout), _ends(err, err_room, stderr)]
    text = "\n".join(filter(None, parts))
    truncated = stdout.size > out_room or len(err) > err_room or stderr.size > 2 * limit
    if timeout is not None:
        notice = f"Error: Command timed out after {timeout:g} seconds. Raise the timeout parameter for more."
        return ExecuteResponse(f"{text.rstrip()}\n\n{notice}" if text else notice, TIMED_OUT, truncated)
    text = text or "<no output>"
    return ExecuteResponse(
        f"{text.rstrip()}\n\nExit code: {exit_code}" if exit_code else text, exit_code, truncated
    )


def _ends(data: bytes, room: int, source: Capture) -> str:
    omitted = source.size - len(source.head) - len(source.tail) + len(data) - room
    if omitted <= 0:
        return data.decode(errors="replace")
    head, tail = data[: room // 2], data[len(data) - (room - room // 2) :]
    marker = f"\n... Output truncated: {omitted} bytes cut ...\n"
    return head.decode(errors="replace") + marker + tail.decode(errors="replace")
