"""Keeps a `sys.exit()` in an agent's code from ending a worker, and every other run with it.

Anywhere else the process is the user's own program, and an exit ends it as usual.
"""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any


class ExitCalledError(RuntimeError):
    """Takes the place of `SystemExit`, which stops the event loop when it comes out of any task."""


def survive_exits(loop: asyncio.AbstractEventLoop) -> None:
    """From now on, an exit on this loop is an `ExitCalledError`."""
    loop.set_task_factory(_new_task)


@contextmanager
def exit_as_error() -> Iterator[None]:
    """On a loop that survives exits, turn one into the error here, and not only at the end of its task."""
    try:
        yield
    except SystemExit as error:
        if not _survives_exits():
            raise
        raise ExitCalledError(f"The code called sys.exit({error.code!r}).") from error


def _survives_exits() -> bool:
    try:
        return asyncio.get_running_loop().get_task_factory() is _new_task
    except RuntimeError:  # a sync run
        return False


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.Task(_without_exit(coroutine), loop=loop, **options)
    task.add_done_callback(lambda _: coroutine.close())  # it never ran if the task was cancelled at once
    return task


async def _without_exit(coroutine: Coroutine[Any, Any, Any]) -> Any:
    with exit_as_error():
        return await coroutine
