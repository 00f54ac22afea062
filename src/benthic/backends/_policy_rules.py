"""The settings of a `PolicyBackend`, and the state that they need."""

import inspect
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benthic.text import paths


class RateLimit:
    """At most `calls` in any `seconds`."""

    def __init__(self, calls: int, seconds: float) -> None:
        if calls <= 0 or seconds <= 0:
            raise ValueError(f"rate_limit must be a positive (calls, seconds), got {(calls, seconds)}.")
        self._calls, self._seconds = calls, seconds
        self._times: deque[float] = deque(maxlen=calls)
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Count a call, or say why it must wait."""
        with self._lock:
            now = time.monotonic()
            if len(self._times) == self._calls and (wait := self._times[0] + self._seconds - now) > 0:
                return (
                    f"the rate limit is {self._calls} calls in {self._seconds:g} s; try again in {wait:.1f} s"
                )
            self._times.append(now)
            return None


class AuditFile:
    """Appends each record as one line in one write, so that processes can share the file."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._append(b"")  # a log that can't be written should fail now

    def __call__(self, record: dict[str, Any]) -> None:
        self._append(json.dumps(record, default=repr).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with open(
            self._path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as log:
            log.write(line)


@dataclass(frozen=True)
class Rules:
    check: Callable[[str, str], str | None] | None
    audit: Callable[[dict[str, Any]], object] | None
    rate: RateLimit | None
    max_bytes: int | None
    read_only: tuple[str, ...]
    locks: "list[threading.Lock]" = field(default_factory=lambda: [threading.Lock() for _ in range(61)])

    def __post_init__(self) -> None:
        if inspect.iscoroutinefunction(self.check) or inspect.iscoroutinefunction(self.audit):
            raise TypeError("check and audit must be plain functions; async calls run them in a thread.")


def protected_path(given: str) -> str:
    path = given.removesuffix("/**")
    if "*" in path:
        raise ValueError(
            f"read_only takes files and folders, not the pattern {given!r}. Use permissions= for that."
        )
    return paths.normalize(path)
