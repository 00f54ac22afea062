"""The `files` key of the graph's state, as the parallel tasks of one step see it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState

from benthic._backend_core.protocol import FileData
from benthic._backend_core.runtime import RuntimeUnavailable
from benthic._langgraph.channels import delta_channel
from benthic._langgraph.step import Step, current_step

Changes = Mapping[str, FileData | None]

# A step's writes are applied in call order, not in the order they happened. A write that builds on a
# later call's therefore names it under this key, as [path, modified_at] pairs, and that one is dropped.
_SUPERSEDES = "__supersedes_v1__"


def _stamp(data: Any) -> str | None:
    return data.get("modified_at", "") if isinstance(data, Mapping) else None


def net_changes(writes: Iterable[Mapping[str, Any] | None]) -> dict[str, FileData | None]:
    """What a series of writes comes to. None is a deletion."""
    changes: dict[str, FileData | None] = {}
    superseded: set[tuple[str, str | None]] = set()
    for write in writes:
        for path, data in (write or {}).items():
            if path == _SUPERSEDES:
                superseded.update((name, stamp) for name, stamp in data)
            elif superseded and (key := (path, _stamp(data))) in superseded:
                superseded.remove(key)
            else:
                changes[path] = data
    return changes


def apply_writes(files: Mapping[str, FileData] | None, writes: Sequence[Any]) -> dict[str, FileData]:
    result = dict(files or {})
    for path, data in net_changes(writes).items():
        if data is None:
            result.pop(path, None)
        else:
            result[path] = data
    return result


class FilesState(AgentState[Any]):
    files: NotRequired[Annotated[dict[str, FileData], delta_channel(apply_writes)]]


class StepFiles:
    """The state's files with everything that this step's tasks have written so far."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stored: Mapping[str, FileData] = step.value("files") or {}
        earlier, self._later = step.writes_around("files")
        self.changes = net_changes([*earlier, *self._later])

    def get(self, path: str) -> FileData | None:
        return self.changes[path] if path in self.changes else self._stored.get(path)

    def all(self) -> Mapping[str, FileData]:
        return apply_writes(self._stored, [self.changes]) if self.changes else self._stored

    def put(self, changes: Changes) -> None:
        stale = [[path, _stamp(write[path])] for write in self._later for path in changes if path in write]
        self._step.send("files", {**changes, _SUPERSEDES: stale} if stale else dict(changes))
        self.changes.update(changes)


@contextmanager
def step_files() -> Iterator[StepFiles]:
    """Hold the step's lock, and give its files."""
    step = current_step()
    if not step.has("files"):
        raise RuntimeUnavailable(
            "StateBackend must be used inside a LangGraph graph execution whose state has `files`, such as "
            'an agent with FilesystemMiddleware. To start with files, pass them in the input: {"files": ...}.'
        )
    with step.lock:
        yield StepFiles(step)
