"""Carries the changes of a subagent or a script, and not its whole state, into the parent's."""

import copy
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

from benthic._backend_core.state import StepFiles, apply_writes, step_files
from benthic._core.parallel_calls import are_equal, earlier_calls, rival_values
from benthic._core.tools import Context
from benthic._core.traits import CHANGES
from benthic._langgraph.channels import keeps_input
from benthic._langgraph.step import Step
from benthic.backends.protocol import FileData
from benthic.backends.utils import update_file_data
from benthic.text.lines import merge
from benthic.text.paths import ancestors


def earlier_file_writes(step: Step, runtime: Context) -> list[Any]:
    """What file tools wrote earlier in the same reply. Unlike subagents' work, a resume finds it too.

    If middleware tries this call again, the subagent goes on from the files that its failed try left.
    """
    earlier = [write for sibling in earlier_calls(runtime, CHANGES) for write in sibling.writes("files")]
    return earlier + step.written("files")


def return_files(
    step: Step, name: str, agent: Runnable[Any, Any], before: Mapping[str, Any], after: Any
) -> list[str]:
    """Write the changes that `agent` made to the files. Returns what the parent must be told."""
    files = after.get("files") if step.has("files") and isinstance(after, Mapping) else None
    if not isinstance(files, Mapping):
        return []
    # A graph that merges writes to `files` ends with all of them, so there a missing path was deleted.
    # Anything else may return only the files that it made.
    if not (isinstance(agent, Pregel) and keeps_input(agent, "files")):
        files = apply_writes(before["files"], [files])
    return _merge_files(name, before["files"], files)


def _merge_files(name: str, before: Mapping[str, FileData], after: Mapping[str, FileData]) -> list[str]:
    """Write the subagent's file changes, merged with its siblings'. Returns what the parent must be told."""
    changed = {path: after.get(path) for path in {**before, **after} if before.get(path) != after.get(path)}
    if not changed:
        return []
    notes: list[str] = []
    with step_files() as files:
        writes: dict[str, FileData | None] = {}
        for path, theirs in changed.items():
            base, ours = before.get(path), files.get(path)
            if theirs is not None and _clashes(files, path, changed):
                spare = _conflict_path(files, "/" + path.strip("/").replace("/", "_"))
                writes[spare] = theirs
                notes.append(f"{path} clashes with a file or folder made meanwhile; {name}'s is at {spare}.")
            elif _same(ours, base):
                writes[path] = theirs
            elif _same(ours, theirs):
                continue
            elif ours is None or theirs is None:
                writes[path] = ours or theirs
                notes.append(f"{path} was deleted by one agent and changed by another, so it is kept.")
            elif (merged := _merged(base, ours, theirs)) is not None:
                writes[path] = merged
            else:
                spare = _conflict_path(files, path)
                writes[spare] = theirs
                notes.append(
                    f"{path} was changed meanwhile in the same place; {name}'s version is at {spare}."
                )
        if writes:
            files.put(writes)
    return notes


def _same(left: FileData | None, right: FileData | None) -> bool:
    if left is None or right is None:
        return left is right
    return _content(left) == _content(right)


def _content(data: Any) -> tuple[str, str]:
    """Content and encoding, from any of the forms in which files were ever stored."""
    content = data if isinstance(data, str | list) else data["content"]
    encoding = data.get("encoding", "utf-8") if isinstance(data, Mapping) else "utf-8"
    return "\n".join(content) if isinstance(content, list) else content, encoding


def _merged(base: FileData | None, ours: FileData, theirs: FileData) -> FileData | None:
    if base is None:
        return None
    texts, encodings = zip(*map(_content, (base, ours, theirs)), strict=True)
    text = merge(*texts) if set(encodings) == {"utf-8"} else None
    return None if text is None else update_file_data(ours, text)


def _clashes(files: StepFiles, path: str, changed: Mapping[str, FileData | None]) -> bool:
    """Whether a sibling made a file where `path` needs a folder, or the reverse."""
    folder = path + "/"
    below = [other for other in files.changes if other.startswith(folder)]
    return any(
        files.changes.get(other) is not None and other not in changed for other in (*below, *ancestors(path))
    )


def _conflict_path(files: StepFiles, path: str) -> str:
    original = PurePosixPath(path)
    names = (str(original.with_name(f"{original.stem}.conflict-{n}{original.suffix}")) for n in count(1))
    return next(name for name in names if files.get(name) is None)


def merge_fields(
    step: Step, name: str, before: Mapping[str, Any], after: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The writes that repeat the subagent's changes to other state keys, and what the parent must be told."""
    update: dict[str, Any] = {}
    notes: list[str] = []
    for key, value in after.items():
        if not step.has(key) or (key in before and are_equal(before[key], value)):
            continue
        if (reducer := step.reducer(key)) is not None:
            update[key] = _own_write(reducer, before[key], value) if key in before else value
            continue
        rivals = rival_values(step, key, value)
        if not rivals:
            update[key] = value
        elif not are_equal(rivals[0], value):
            notes.append(f"State key {key!r} was set by another call too; {name}'s value was {value!r:.500}.")
    return update, notes


def _own_write(reducer: Callable[[Any, Any], Any], before: Any, after: Any) -> Any:
    """The smallest write that takes `before` to `after`.

    It is worked out and not recorded, as a subagent may be any runnable and may have been resumed.
    """
    for write in _differences(before, after):
        try:
            if are_equal(reducer(copy.deepcopy(before), copy.deepcopy(write)), after):
                return write
        except Exception:  # the user's reducer doesn't take a write of this form
            continue
    return after


def _differences(before: Any, after: Any) -> Iterator[Any]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        changed = {k: v for k, v in after.items() if k not in before or not are_equal(before[k], v)}
        yield {k: next(_differences(before.get(k), v), v) for k, v in changed.items()}
        yield changed
        yield {**changed, **dict.fromkeys(before.keys() - after.keys())}
    elif isinstance(before, list | tuple | str) and type(after) is type(before):
        yield after[len(before) :]
        if isinstance(before, list):
            yield [item for item in after if item not in before]
    elif isinstance(before, int | float | set) and isinstance(after, type(before) | float):
        yield after - before  # type: ignore[operator]
