"""The terminal itself: consoles, echo and signals."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console

from benthic.cli._common import Interrupted

T = TypeVar("T")


def console(*, stderr: bool = False) -> Console:
    """A console on which a string is only ever text."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


async def interruptible(work: Awaitable[T]) -> T:
    """Await `work`, which a signal cancels so that its commands end too.

    Ctrl-C then raises `Interrupted`; a request to terminate, or a closed terminal, leaves the program.
    """
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    received: list[int] = []

    def cancel(number: int, _: object) -> None:
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # What `nohup` or a shell's `&` has turned off stays off.
    before = {n: signal.signal(n, cancel) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        if received[-1] != signal.SIGINT:
            raise SystemExit(128 + received[-1]) from None
        raise Interrupted from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def no_echo() -> Iterator[None]:
    """Keep typed keys from tearing the display. They wait for the next prompt, Ctrl-D too."""
    if sys.platform == "win32" or not _in_foreground():
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    modes = before[3] & ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], modes, *before[4:]])
    try:
        yield
    finally:
        if sys.stdin.isatty():
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def drop_typed_keys() -> None:
    """Call this before a question appears: what was typed until then is no answer to it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    clear_typeahead(create_input())  # what the last prompt read beyond its own line
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _in_foreground() -> bool:
    try:
        return can_ask() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False
