"""Reading what is piped to a task, without waiting for ever on a pipe that nobody will close."""

import os
import queue
import sys
import threading
import time

from benthic.cli.common import warn
from benthic.cli.session.attachments import MAX_BYTES, Attachment, from_pipe

_FIRST_BYTE_SECONDS, _SILENT_SECONDS, _TOTAL_SECONDS = 3.0, 10.0, 120.0


def piped_input(*, wait: bool = False) -> list[Attachment]:
    """What stdin holds, unless it is a terminal or empty. With `wait`, there is no limit on the time."""
    try:
        descriptor = sys.stdin.fileno()
    except (AttributeError, OSError, ValueError):  # it is closed
        return []
    if os.isatty(descriptor) and not wait:
        return []
    data = _read(descriptor, wait)
    return [from_pipe(data)] if data.strip() else []


def _read(descriptor: int, wait: bool) -> bytes:
    chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_pump, args=(descriptor, chunks), daemon=True).start()
    data, deadline = bytearray(), time.monotonic() + _TOTAL_SECONDS
    while len(data) <= MAX_BYTES:
        seconds = min(_SILENT_SECONDS if data else _FIRST_BYTE_SECONDS, deadline - time.monotonic())
        try:
            chunk = chunks.get(timeout=None if wait else max(seconds, 0))
        except queue.Empty:
            outcome = (
                "what has come so far is attached" if data else "nothing has come, so the task goes alone"
            )
            warn(f"stdin is still open, and {outcome}. --stdin waits for its end, and --no-stdin ignores it.")
            return bytes(data)
        if not chunk:
            return bytes(data)
        data += chunk
    warn(
        f"stdin is over {MAX_BYTES // 10**6} MB, and the rest isn't read. For its end, pipe it through tail."
    )
    return bytes(data)


def _pump(descriptor: int, chunks: "queue.SimpleQueue[bytes]") -> None:
    """Pass on what is read, and then b"". It runs in a thread, since a read can't be given a time limit."""
    total = 0
    try:
        while total <= MAX_BYTES:
            chunk = os.read(descriptor, 1 << 16)
            if not chunk:
                break
            chunks.put(chunk)
            total += len(chunk)
    except OSError as error:
        warn(f"Can't read stdin: {error.strerror}.")
    chunks.put(b"")
