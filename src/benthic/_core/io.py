"""One implementation for sync and async callers.

Logic is written once, as a coroutine that does all its waiting through an `IO`. With `SYNC` nothing
ever suspends, so `drive` runs the coroutine to its end without an event loop.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class IO:
    """The ways to wait, in the caller's mode."""

    sync: bool

    async def call(self, target: object, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `target.method`, or in async mode its `a`-prefixed twin (a thread if it has none)."""
        if not self.sync and (twin := getattr(target, "a" + method, None)) is not None:
            return await twin(*args, **kwargs)
        return await self.run(getattr(target, method), *args, **kwargs)

    async def run(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function that blocks, keeping it off the event loop."""
        if self.sync:
            return blocking(*args, **kwargs)
        return await asyncio.to_thread(blocking, *args, **kwargs)

    async def sleep(self, seconds: float) -> None:
        if self.sync:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)


SYNC = IO(sync=True)
ASYNC = IO(sync=False)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `SYNC`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    coroutine.close()
    raise RuntimeError("A coroutine suspended in sync mode: it must wait through its IO object.")
