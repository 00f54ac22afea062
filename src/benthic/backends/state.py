"""Files in the graph's state."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from benthic.backends import _records
from benthic.backends._base import BaseBackend
from benthic.backends._state_files import StepFiles, step_files
from benthic.backends._storage import Blob, Kind
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo
from benthic.text.glob import MAX_ALTERNATIVES

T = TypeVar("T")

_HELD: ContextVar[StepFiles | None] = ContextVar("benthic_held_files", default=None)


class StateBackend(BaseBackend):
    """Keeps files under the state's `files` key, so they last as long as the thread. Works only in a graph.

    `runtime` is ignored; it lets `lambda rt: StateBackend(rt)` work.
    """

    def __init__(
        self,
        runtime: object = None,
        *,
        max_file_size_mb: float = 100,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        max_glob_alternatives: int = MAX_ALTERNATIVES,
    ) -> None:
        super().__init__(
            max_file_size_mb=max_file_size_mb,
            search_timeout=search_timeout,
            max_glob_alternatives=max_glob_alternatives,
        )

    def _get(self, path: str) -> Blob | None:
        with _files() as files:
            for key in _records.keys_for(path):
                if (record := files.get(key)) is not None:
                    return Blob(_records.to_bytes(record), (key, record))
        return None

    def _put(self, path: str, data: bytes, old: Blob | None) -> None:
        key, record = old.tag if old else (path, None)
        with _files() as files:
            files.put({key: _records.from_bytes(data, record)})

    def _remove(self, path: str, kind: Kind) -> None:
        exact = _records.keys_for(path)
        under = _records.keys_for(path + "/")
        with _files() as files:
            files.put({key: None for key in files.all() if key in exact or key.startswith(under)})

    def _scan(self, folder: str) -> Iterable[FileInfo]:
        under = _records.keys_for(folder)
        with _files() as files:
            found = {_records.path_of(key) for key in files.all() if key.startswith(under)}
        return [{"path": path} for path in found]

    def _describe(self, files: list[FileInfo]) -> list[FileInfo]:
        with _files() as held:
            records = ((f["path"], held.get(f["path"]), held.get(f["path"][1:])) for f in files)
            described = (
                _records.describe(path, bare if record is None else record) for path, record, bare in records
            )
            return [info for info in described if info]

    def _exclusive(self, path: str) -> AbstractContextManager[object]:
        """The step's lock makes every change atomic, so `_put` has nothing to check."""
        return _files()

    async def _twin(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        """Nothing here waits, so only a regex or a subclass's own method needs a thread."""
        if options.get("regex") or not getattr(method, "__module__", "").startswith("benthic."):
            return await super()._twin(method, *args, **options)
        return method(*args, **options)


@contextmanager
def _files() -> Iterator[StepFiles]:
    """The step's files, gathered once for all the primitives of one change."""
    if (held := _HELD.get()) is not None:
        yield held
        return
    with step_files() as files:
        token = _HELD.set(files)
        try:
            yield files
        finally:
            _HELD.reset(token)
