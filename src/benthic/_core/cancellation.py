"""How a feature hears that its run is cancelled. Outside a run, nothing ever is."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from benthic._core.io import IO
from benthic._core.metering import RunCancelledError
from benthic._core.runs import current_run


def on_cancel(listener: Callable[[], object]) -> Callable[[], None]:
    """Call `listener` once if the current run is cancelled, or now if it has been.

    It is called in the thread that cancels, so it should only signal. It is dropped when the run ends, or
    when you call the function that this returns.
    """
    run = current_run()
    if run is None:
        return lambda: None
    return run.on_cancel(listener)


def is_cancelled() -> bool:
    """Whether `benthic.cancel` was called on the run that this code is part of."""
    run = current_run()
    return run is not None and run.cancelled


def raise_if_cancelled() -> None:
    if is_cancelled():
        raise RunCancelledError


async def sleep_unless_cancelled(io: IO, seconds: float) -> None:
    """Raises `RunCancelledError` as soon as the run is cancelled."""
    if not io.sync or current_run() is None:
        async with ended_by_cancel(io):
            await io.sleep(seconds)
        return
    woken = threading.Event()
    withdraw = on_cancel(woken.set)
    woken.wait(seconds)
    withdraw()
    raise_if_cancelled()


@asynccontextmanager
async def ended_by_cancel(io: IO, grace: float | None = 0) -> AsyncIterator[None]:
    """Raise `RunCancelledError` in place of a block that a cancel comes before, or cuts short.

    An async block is interrupted `grace` seconds after the cancel, or never if that is None. A sync block
    can't be interrupted, but it may notice the cancel and raise `asyncio.CancelledError`.
    """
    raise_if_cancelled()
    if io.sync or grace is None:
        try:
            yield
        except asyncio.CancelledError:
            if io.sync:
                raise_if_cancelled()
            raise
        return

    loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)

    def expire() -> None:
        with suppress(RuntimeError):  # the block has ended meanwhile
            limit.reschedule(loop.time() + grace)

    withdraw = on_cancel(lambda: loop.call_soon_threadsafe(expire))
    try:
        async with limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise RunCancelledError from None
        raise
    finally:
        withdraw()
