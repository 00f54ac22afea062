"""The output of `--stream-json`: one JSON object a line, with the result last whatever happens.

It is a public format, which docs/scripting.md describes. This module imports nothing heavy.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from benthic.cli.common import Failure, Interrupted, warning_listeners

VERSION = 1

# Each type of line, and the fields that follow its `type`. Within a version, this only grows.
FIELDS = {
    "start": ("version", "thread_id", "model", "mode", "folder"),
    "attachment": ("name", "kind", "detail"),
    "text": ("text",),
    "reasoning": ("text",),
    "reply": ("agent", "text"),
    "tool_call": ("agent", "id", "name", "args"),
    "command_output": ("agent", "id", "job_id", "text"),
    "tool_result": ("agent", "id", "name", "is_error", "text"),
    "subagent": ("agent", "id", "name", "description", "status"),
    "todos": ("items",),
    "steer": ("text",),
    "usage": ("usage",),
    "notice": ("text", "discards_text"),
    "warning": ("text",),
    "approval_needed": ("name", "args", "subagent", "diff"),
}


class JsonLines:
    """Writes the lines to stdout, each flushed at once. Any thread may write."""

    def __init__(self) -> None:
        self.thread_id: str | None = None
        self.has_reader = True
        """False once the reader has closed the pipe."""
        self._stream, self._lock = sys.stdout, threading.RLock()
        self._early: list[dict[str, Any]] | None = []  # warnings, which wait so that `start` comes first
        self._ended = False

    def start(self, thread_id: str, model: str | None, mode: str, folder: str) -> None:
        self.thread_id = thread_id
        self.write("start", VERSION, thread_id, model, mode, folder)

    def write(self, kind: str, *values: object) -> None:
        """Write a line whose fields, in the order of `FIELDS`, have these values."""
        line = {"type": kind, **dict(zip(FIELDS[kind], values, strict=True))}
        with self._lock:
            if kind == "warning" and self._early is not None:
                self._early.append(line)
                return
            self._put(line)
            self._put_early()

    def end(self, result: dict[str, Any]) -> None:
        """Write the last line, unless it has been written."""
        with self._lock:
            self._put_early()
            self._put({"type": "result", "version": VERSION, "thread_id": self.thread_id, **result})
            self._ended = True

    @contextmanager
    def owning_stdout(self) -> Iterator[None]:
        """Send other output to stderr, write warnings as lines, and write any error as the result."""
        warning_listeners.append(self._warn)
        try:
            with redirect_stdout(sys.stderr):
                yield
        except typer.Exit:
            raise
        except BaseException as error:
            self.end(error_result(error))
            raise
        finally:
            warning_listeners.remove(self._warn)

    def _warn(self, message: str) -> None:
        self.write("warning", message)

    def _put_early(self) -> None:
        early, self._early = self._early or [], None
        for line in early:
            self._put(line)

    def _put(self, line: dict[str, Any]) -> None:
        if self._ended:
            return
        # A model may write NaN in its arguments, which is not JSON.
        strict = json.loads(json.dumps(line, default=str), parse_constant=str)
        try:
            print(json.dumps(strict), file=self._stream, flush=True)
        except BrokenPipeError:
            self.has_reader = False
            with open(os.devnull, "wb") as nowhere:  # or Python's own last flush would fail too
                os.dup2(nowhere.fileno(), self._stream.fileno())


def error_result(error: BaseException) -> dict[str, Any]:
    """The `status` and `error` that a script is given."""
    if isinstance(error, Failure):
        return {"status": "interrupted" if error.status == 130 else "error", "error": str(error)}
    if isinstance(error, KeyboardInterrupt | Interrupted | SystemExit):
        return {"status": "interrupted", "error": "Interrupted."}
    if hasattr(error, "format_message"):  # a command line that Typer can't parse
        return {"status": "error", "error": error.format_message()}
    return {"status": "error", "error": f"{type(error).__name__}: {error}"}
