"""Running a file of tasks."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benthic._core.io import IO

from . import _runs
from ._cluster import WorkersError
from ._runs import Run
from ._tasks_file import Task, read_tasks

if TYPE_CHECKING:
    from ._client import Client

_RESULT_FIELDS = ("thread_id", "state", "answer", "structured_response", "stop_reason", "error", "usage")


@dataclass(frozen=True)
class BatchResult:
    runs: list[Run]
    """In the file's order."""
    path: Path
    """The results file."""
    already_done: int
    """How many tasks an earlier call had finished."""


async def run_batch(
    io: IO,
    client: "Client",
    source: str | os.PathLike[str],
    results: str | os.PathLike[str] | None,
    name: str | None,
    on_progress: Callable[[int, int], None] | None,
) -> BatchResult:
    source = Path(source)
    lines = await io.run(read_tasks, source)
    path = source.with_suffix(".results.jsonl") if results is None else Path(results)
    await io.run(_check_results_path, path, source)
    # The same line of the same batch always has the same run, and that is all that a rerun needs.
    batch = [client._cluster.queue, name or source.name]
    tasks = {hashlib.sha256(json.dumps([*batch, t.key]).encode()).hexdigest()[:24]: t for t in lines}

    async def read(ids: list[str]) -> dict[str, Run]:
        found = await io.run(client._transact, lambda db: _runs.select(db, "id = ANY(%s)", [ids]))
        return {run.id: run for run in found}

    def unsettled() -> list[str]:
        moving = [run.id for run in runs.values() if run.state in ("queued", "running") and not run.behind]
        if on_progress:
            on_progress(len(runs) - len(moving), len(tasks))
        return moving

    runs = await read(list(tasks))
    already_done = sum(run.state == "done" for run in runs.values())
    unsettled()
    try:
        for run_id, task in tasks.items():
            if run_id not in runs or runs[run_id].state in ("queued", "running"):
                runs[run_id] = await io.run(client.submit, **task.arguments, run_id=run_id)
            elif runs[run_id].state == "failed":
                with suppress(WorkersError):  # it stays failed, with its error, if its thread has gone on
                    runs[run_id] = await io.run(client.retry, run_id)
        while moving := unsettled():
            await io.sleep(0.25 + len(moving) / 2000)
            runs |= await read(moving)
    finally:
        if runs:
            await io.run(_write, path, tasks, runs)
    return BatchResult([runs[run_id] for run_id in tasks], path, already_done)


def _check_results_path(path: Path, source: Path) -> None:
    if path.exists() and path.samefile(source):
        raise WorkersError(f"The results would overwrite the tasks in {source}.")
    if (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        raise WorkersError(f"Can't write the results to {path}: name a file in a folder that can be written.")


def _write(path: Path, tasks: dict[str, Task], runs: dict[str, Run]) -> None:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for run_id, task in tasks.items():
                if run := runs.get(run_id):
                    row = {"line": task.line, "id": task.id, "run_id": run_id}
                    row |= {name: getattr(run, name) for name in _RESULT_FIELDS}
                    row |= {"extra": task.extra} if task.extra else {}
                    print(json.dumps(row, ensure_ascii=False), file=file)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise WorkersError(
            f"Can't write {path}: {error.strerror}. Run the batch again for its results."
        ) from None
