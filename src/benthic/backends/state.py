"""Files in the graph's state."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from benthic._backend_core.state import StepFiles, step_files
from benthic.backends import _records
from benthic.backends._storage import Blob, Kind
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo
from benthic.text.glob import MAX_ALTERNATIVES

T = TypeVar("T")

_HELD: ContextVar[StepFiles | None] = ContextVar("benthic_held_files", default=None)


class StateBackend(BaseBackend):
    """Keeps files under the state's `files` key, so they last as long as the thread. Works only in a graph.

    `runtime` is ignored; it lets `lambda rt: StateBackend(rt)` work.
    """

    _route = ""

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

    def get_blob(self, path: str) -> Blob | None:
        with _files() as files:
            found = self._record(files, path)
        return None if found is None else Blob(_records.to_bytes(found[1]), found)

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        key, record = old.tag if old else (self._route + path, None)
        with _files() as files:
            files.put({key: _records.from_bytes(data, record)})

    def remove_blobs(self, path: str, kind: Kind) -> None:
        under = _records.keys_for(f"{self._route}{path}/")
        with _files() as files:
            files.put({key: None for key in files.all() if (key + "/").startswith(under)})

    def scan_blobs(self, folder: str) -> Iterable[FileInfo]:
        under = _records.keys_for(self._route + folder)
        with _files() as files:
            found = {_records.path_of(key) for key in files.all() if key.startswith(under)}
        return [{"path": path[len(self._route) :]} for path in found]

    def _describe(self, files: list[FileInfo]) -> list[FileInfo]:
        with _files() as held:
            found = {info["path"]: self._record(held, info["path"]) for info in files}
        return [info for path, pair in found.items() if pair and (info := _records.describe(path, pair[1]))]

    def _record(self, files: StepFiles, path: str) -> tuple[str, Any] | None:
        for key in _records.keys_for(self._route + path):
            if (record := files.get(key)) is not None:
                return key, record
        return None

    @property
    def _shared_place(self) -> object:
        return "state"

    def _apart(self, route: str, first: bool) -> "StateBackend":
        """Its keys keep the route's prefix."""
        apart = copy.copy(self)
        apart._route = route.rstrip("/")
        return apart

    def _exclusive(self, path: str) -> AbstractContextManager[object]:
        """The step's lock makes every change atomic, so `put_blob` has nothing to check."""
        return _files()

    async def _in_thread(self, method: Callable[..., T], /, *args: Any, **options: Any) -> T:
        """Nothing here waits, so only a regex or a subclass's own method needs a thread."""
        if options.get("regex") or not getattr(method, "__module__", "").startswith("benthic."):
            return await super()._in_thread(method, *args, **options)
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
