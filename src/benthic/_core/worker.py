"""What changes when an agent runs in a worker, whose process and database serve other runs too.

A feature's own database writes are fenced, and a `sys.exit()` in the agent's code is only an error. Anywhere
else the process is the user's own program, and an exit ends it as usual.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

# Enter it first in a writing transaction, and leave it just before the commit. Either step raises if the
# run is no longer this process's. It takes the transaction's psycopg connection, or None for SQLite.
Fence: TypeAlias = Callable[[Any], AbstractContextManager[None]]

FENCE: ContextVar[Fence | None] = ContextVar("benthic_fence", default=None)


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
