"""Keeps a failed task from passing for a finished one."""

from collections.abc import Iterator
from contextlib import contextmanager

from benthic._langgraph.step import current_step


@contextmanager
def files_undone_on_failure() -> Iterator[None]:
    """If the block raises, take back what it wrote to the state's `files`.

    LangGraph counts a task with any write as finished, even one that failed. A resume would skip the task,
    and the run would end with no reply.
    """
    step = current_step()
    writes = step.own_writes()
    before = len(writes)
    try:
        yield
    except BaseException:
        with step.lock:
            for index in reversed(range(before, len(writes))):
                if writes[index][0] == "files":
                    del writes[index]
        raise
