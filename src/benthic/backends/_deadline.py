"""Giving up on a call into someone else's code, which can't be told to stop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from benthic._core.io import IO

T = TypeVar("T")


async def within(io: IO, seconds: float, blocking: Callable[[], T]) -> T:
    """Raises TimeoutError and leaves the call behind, in a thread that no pool or exit waits for."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(blocking())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    if io.sync:
        return outcome.result(seconds)
    return await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)
