"""Files in a LangGraph store."""

import copy
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from langgraph.store.base import BaseStore

from benthic._backend_core.native import CALLING_LOOP
from benthic._backend_core.runtime import RuntimeUnavailable, RuntimeView
from benthic._core.batches import batched
from benthic._langgraph.stores import Items
from benthic.backends import _records
from benthic.backends._storage import Blob, Conflict, Kind, lock_for
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo
from benthic.text import paths
from benthic.text.glob import MAX_ALTERNATIVES
from benthic.text.grep import Query

if TYPE_CHECKING:
    from langgraph.runtime import Runtime

NamespaceFactory = Callable[["Runtime[Any]"], tuple[str, ...]]

_warned = False


class StoreBackend(BaseBackend):
    """Keeps each file as an item of a store, so that it outlives the thread.

    Args:
        runtime: Ignored; it lets `lambda rt: StoreBackend(rt)` work.
        namespace: Gives the namespace from the run's `Runtime`, for instance one for each user. Without it,
            everyone shares `(assistant_id, "filesystem")`, or `("filesystem",)`.
        store: The store; by default the graph's.
    """

    _route: tuple[str, ...] = ()

    def __init__(
        self,
        runtime: object = None,
        *,
        namespace: NamespaceFactory | None = None,
        store: BaseStore | None = None,
        max_file_size_mb: float = 100,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        max_glob_alternatives: int = MAX_ALTERNATIVES,
    ) -> None:
        super().__init__(
            max_file_size_mb=max_file_size_mb,
            search_timeout=search_timeout,
            max_glob_alternatives=max_glob_alternatives,
        )
        if namespace is not None and not callable(namespace):
            raise TypeError(f"namespace must be a function, such as `lambda rt: {namespace!r}`.")
        self._store = runtime if store is None and isinstance(runtime, BaseStore) else store
        self._namespace = namespace
        if namespace is None:
            _warn_shared()

    def get_blob(self, path: str) -> Blob | None:
        with self._items() as items:
            item = next(filter(None, items.get(list(_records.keys_for(path)), refresh=True)), None)
        return None if item is None else Blob(_records.to_bytes(item.value), item)

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        key, record = (old.tag.key, old.tag.value) if old else (path, None)
        with self._items() as items:
            if not items.put_if(key, record, dict(_records.from_bytes(data, record))):
                raise Conflict

    def remove_blobs(self, path: str, kind: Kind) -> None:
        under = [info["path"] for info in self._describe(list(self.scan_blobs(path + "/")))]
        with self._items() as items:
            items.delete([key for one in (path, *under) for key in _records.keys_for(one)])

    def scan_blobs(self, folder: str) -> Iterable[FileInfo]:
        with self._items() as items:
            keys = items.keys(_records.keys_for(folder))
        return [{"path": path} for path in set(map(_records.path_of, keys)) if path.startswith(folder)]

    def _kind(self, path: str) -> Kind | None:
        if self.get_blob(path) is not None:
            return "file"
        with self._items() as items:
            return "folder" if items.keys(_records.keys_for(path + "/"), limit=1) else None

    def _describe(self, files: list[FileInfo]) -> list[FileInfo]:
        found = self._values(info["path"] for info in files)
        return [info for path, value in found if (info := _records.describe(path, value))]

    def _candidates(self, files: Iterable[str], query: Query) -> Iterator[str]:
        for path, value in self._values(files):
            query.seconds_left()
            try:
                data = _records.to_bytes(value)
            except OSError:  # an item that is not a file
                continue
            if query.may_match(data):
                yield path

    def _values(self, files: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Each path with its item's value, fetched in batches."""
        for batch in batched(files, 100):
            with self._items() as items:
                found = items.get([key for path in batch for key in _records.keys_for(path)])
            for path, slashed, bare in zip(batch, found[::2], found[1::2], strict=True):
                if item := slashed or bare:
                    yield path, item.value

    def _exclusive(self, path: str) -> AbstractContextManager[object]:
        """By top folder, so that a file and a folder of one name can't be made at once."""
        with self._items() as items:
            return lock_for(id(items.store), items.namespace, [*paths.ancestors(path), path][0])

    @property
    def _shared_place(self) -> object:
        return None if self._namespace else "store"

    def _apart(self, route: str, first: bool) -> "StoreBackend":
        """The first keeps the plain namespace, so that adding a route hides nothing."""
        apart = copy.copy(self)
        apart._route = () if first else (route,)
        return apart

    @contextmanager
    def _items(self) -> Iterator[Items]:
        items = Items(self._get_store(), self._get_namespace(), CALLING_LOOP.get())
        try:
            yield items
        except Exception as error:
            if not type(error).__module__.startswith(("sqlite3", "psycopg")):
                raise
            busy = "database is locked" in str(error)
            raise (Conflict if busy else OSError)(f"the store failed: {error}") from error

    def _get_store(self) -> BaseStore:
        try:
            store: BaseStore | None = RuntimeView().store if self._store is None else self._store
        except RuntimeUnavailable:
            raise RuntimeError(
                "StoreBackend must be used inside a LangGraph graph execution, or be given `store=`."
            ) from None
        if store is None:
            raise RuntimeError("StoreBackend has no store: pass `store=` to it or to create_deep_agent.")
        return store

    def _get_namespace(self) -> tuple[str, ...]:
        view: Any = RuntimeView()
        if self._namespace is None:
            assistant = (view.config.get("metadata") or {}).get("assistant_id")
            return _escaped((*([str(assistant)] if assistant else []), "filesystem", *self._route))
        try:
            labels = self._namespace(view)
        except RuntimeUnavailable:
            raise
        except Exception as error:
            raise RuntimeError(
                f"The namespace factory failed with {type(error).__name__}: {error}"
            ) from error
        return _escaped(labels)


def _escaped(labels: object) -> tuple[str, ...]:
    """Stores take no `.` in a label. Escaping `%` too keeps different labels different."""
    if not isinstance(labels, tuple | list):
        raise TypeError(f"The namespace factory must return a tuple of strings, got {type(labels).__name__}.")
    if not labels:
        raise ValueError("Namespace tuple must not be empty.")
    for at, label in enumerate(labels):
        if not isinstance(label, str):
            raise TypeError(
                f"Namespace component at index {at} must be a string, got {type(label).__name__}."
            )
        if not label:
            raise ValueError(f"Namespace component at index {at} must not be empty.")
        if re.search("[*?\0\ud800-\udfff]", label):
            raise ValueError(f"Namespace component at index {at} contains disallowed characters: {label!r}.")
    return tuple(label.replace("%", "%25").replace(".", "%2E") for label in labels)


def _warn_shared() -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(
            "StoreBackend has no `namespace`, so all users share its files. To keep them apart, pass for "
            "instance namespace=lambda rt: (rt.context.user_id,).",
            stacklevel=3,
        )
