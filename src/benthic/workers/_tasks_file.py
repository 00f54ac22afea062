"""Reading a batch's JSON Lines file."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._cluster import WorkersError
from ._requests import check_name, encode_request

_KEYS = ("task", "id", "thread_id", "user_id", "configurable", "context")
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Task:
    line: int
    id: Any
    arguments: dict[str, Any]
    """For `Client.submit`."""
    key: str
    """Follows what the line says, not where it stands or how it is spaced."""


def read_tasks(path: Path) -> list[Task]:
    """All the file's tasks, or an error that names each bad line."""
    tasks, problems = [], []
    repeats: Counter[str] = Counter()
    for number, line in enumerate(_lines(path), 1):
        # A byte order mark also stands inside files that were joined.
        if not (line := line.strip().strip("\ufeff\x1a")):
            continue
        try:
            fields = _parse(line)
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
            continue
        content = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        repeats[content] += 1
        tasks.append(Task(number, fields.pop("id", None), fields, f"{content}/{repeats[content]}"))
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"... and {len(problems) - _PROBLEMS_SHOWN} more lines."]
    if problems:
        raise WorkersError("\n".join([*problems, "Nothing was submitted."]))
    if not tasks:
        raise WorkersError(f"{path} has no tasks.")
    return tasks


def _lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise WorkersError(f"Can't read {path}: {error.strerror}.") from None
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise WorkersError(
            f"{path}, line {line}: this isn't valid {encoding}. Save the file as UTF-8."
        ) from None
    return re.split("\r\n|\r|\n", text)  # not splitlines(): U+2028 may stand in a JSON string


def _parse(line: str) -> dict[str, Any]:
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
    if "thread" in value and "thread_id" not in value:  # the name of the command's flag
        value["thread_id"] = value.pop("thread")
    if unknown := [key for key in value if key not in _KEYS]:
        raise ValueError(f"unknown key {unknown[0]!r}. The keys are {', '.join(_KEYS)}.")
    fields = {key: each for key, each in value.items() if each is not None}
    if "task" not in fields:
        raise ValueError('there is no "task".')
    for key in {"thread_id", "user_id"} & fields.keys():
        fields[key] = check_name(str(fields[key]) if type(fields[key]) is int else fields[key], key)
    encode_request(fields["task"], fields.get("user_id"), fields.get("configurable"), fields.get("context"))
    return fields
