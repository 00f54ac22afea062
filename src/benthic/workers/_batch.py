"""A batch: reading a JSON Lines file of tasks, running them, and writing their results."""

import difflib
import hashlib
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from benthic._core.io import IO
from benthic.text.encodings import text_of
from benthic.workers import _runs
from benthic.workers._cluster import Cluster, WorkersError
from benthic.workers._runs import Run, check_name, encode_request

_KEYS = ("task", "id", "thread_id", "user_id", "configurable", "context")
_OTHER_NAMES = {
    **dict.fromkeys(("prompt", "input", "message", "text", "question", "query"), "task"),
    "thread": "thread_id",
    "user": "user_id",
    "config": "configurable",
}
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Task:
    line: int
    id: Any
    arguments: dict[str, Any]
    """For `Client.submit`."""
    extra: dict[str, Any]
    """The line's other keys, which are only copied to its result."""
    key: str
    """Identifies the task by its content, whatever its place in the file or its spacing."""


def read_tasks(path: Path) -> list[Task]:
    """All the file's tasks, or an error that names each bad line."""
    tasks, problems = [], []
    repeats: Counter[str] = Counter()
    for number, line in enumerate(_lines(path), 1):
        # A byte order mark also stands inside files that were joined.
        line = line.strip().strip("\ufeff\x1a")
        if not line:
            continue
        try:
            fields, extra = _parse(line)
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
            continue
        content = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        repeats[content] += 1
        tasks.append(Task(number, fields.pop("id", None), fields, extra, f"{content}/{repeats[content]}"))
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"... and {len(problems) - _PROBLEMS_SHOWN} more lines."]
    if problems:
        raise WorkersError("\n".join([*problems, "Nothing was submitted."]))
    if not tasks:
        raise WorkersError(f"{path} has no tasks.")
    unsent = sorted({key for task in tasks for key in task.extra})
    if unsent:
        logging.getLogger("benthic.workers").warning(
            "%s: these keys go to the results and not to the agent: %s.", path, ", ".join(unsent[:10])
        )
    return tasks


def _lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise WorkersError(f"Can't read {path}: {error.strerror}.") from None
    text = text_of(data)
    if text is None:
        raise WorkersError(f"{path} isn't text in a known encoding. Save it as UTF-8.")
    return re.split("\r\n|\r|\n", text)  # not splitlines(): U+2028 may stand in a JSON string


def _parse(line: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        value = json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, column {error.colno}"
        raise ValueError(f'not JSON ({cause}). Write one {{"task": "..."}} on each line.') from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply.") from None
    if isinstance(value, str):
        value = {"task": value}
    if not isinstance(value, dict):
        raise ValueError('expected {"task": "..."} or a string.')
    fields, extra = _split_fields(value)
    if "task" not in fields:
        raise ValueError('there is no "task".')
    for key in {"thread_id", "user_id"} & fields.keys():
        fields[key] = check_name(str(fields[key]) if type(fields[key]) is int else fields[key], key)
    encode_request(fields["task"], fields.get("user_id"), fields.get("configurable"), fields.get("context"))
    return fields, extra


def _split_fields(line: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The line's fields by their proper names, and its other keys."""
    fields: dict[str, Any] = {}
    extra = {}
    for key, value in line.items():
        name = key.lower().replace("-", "_")
        name = _OTHER_NAMES.get(name, name)
        if name == "messages":
            name, value = "task", value and {"messages": value}
        if name not in _KEYS:
            # Taken for a note, a misspelt "thread_id" would run the task on the wrong thread.
            near = difflib.get_close_matches(name, [*_KEYS, "thread"], 1, 0.86)
            if near:
                raise ValueError(f"unknown key {key!r}. Did you mean {near[0]!r}?")
            extra[key] = value
        elif value is not None:
            if name in fields:
                raise ValueError(f"{key!r} gives {name!r} a second time.")
            fields[name] = value
    return fields, extra


_RESULT_FIELDS = ("thread_id", "state", "answer", "structured_response", "stop_reason", "error", "usage")


@dataclass(frozen=True)
class BatchResult:
    runs: list[Run]
    """In the file's order."""
    path: Path
    """The results file."""
    already_done: int
    """How many tasks an earlier call had finished."""


class _Client(Protocol):
    """What a batch needs of `Client`, which imports this module."""

    _cluster: Cluster

    @property
    def submit(self) -> Callable[..., Run]: ...
    def retry(self, run: str) -> Run: ...
    def _transact(self, operation: Callable[[Any], list[Run]]) -> list[Run]: ...


async def run_batch(
    io: IO,
    client: _Client,
    source: str | os.PathLike[str],
    results: str | os.PathLike[str] | None,
    name: str | None,
    on_progress: Callable[[int, int], None] | None,
) -> BatchResult:
    """Submit the file's tasks, wait for them and write the results. Tasks that are done don't run again."""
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
                run = runs.get(run_id)
                if run:
                    row = {"line": task.line, "id": task.id, "run_id": run_id}
                    row |= {name: getattr(run, name) for name in _RESULT_FIELDS}
                    if task.extra:
                        row["extra"] = task.extra
                    print(json.dumps(row, ensure_ascii=False), file=file)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise WorkersError(
            f"Can't write {path}: {error.strerror}. Run the batch again for its results."
        ) from None
