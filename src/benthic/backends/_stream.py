"""A remote file as a stream."""

import io
from collections.abc import Callable
from typing import IO, Any


def ranged(fetch: Callable[[int, int], bytes]) -> IO[bytes]:
    """A stream over `fetch(start, count)`, which gives no bytes past the end."""
    return io.BufferedReader(_Ranges(fetch), 4 << 20)


class _Ranges(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch, self._at = fetch, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
