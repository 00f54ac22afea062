"""Files in S3, Google Cloud Storage or Azure Blob Storage."""

import re
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

from benthic._backend_core import results
from benthic._backend_core.results import digest, folder_info, ranged
from benthic._core.batches import batched
from benthic.backends._storage import Blob, Conflict, Kind, hits_in
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo, ReadResult
from benthic.text import encodings, lines, paths
from benthic.text.grep import Hit, Query

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta
    from obstore.store import ObjectStore

_PARALLEL = 16
# Metadata: the ids of an object's latest changes, newest first. Azure allows no "-", some proxies no "_".
_CHANGES, _REMEMBERED = "benthicchangesv1", 50
_DENIED = "the object store denied access: check the credentials"
_NO_BUCKET = "the object store has no such bucket"


class ObjectStoreBackend(BaseBackend):
    """One object for each file, with its exact bytes. A change is stored only if its ETag still holds.

    Args:
        store: An `obstore` store, or a URL such as `s3://bucket/prefix`.
        options: For a URL: what `obstore.store.from_url` takes, such as `endpoint` and the keys.
    """

    def __init__(
        self,
        store: "ObjectStore | str",
        *,
        max_file_size_mb: float = 100,
        search_timeout: float = DEFAULT_GREP_TIMEOUT,
        **options: Any,
    ) -> None:
        super().__init__(max_file_size_mb=max_file_size_mb, search_timeout=search_timeout)
        try:
            from obstore.store import LocalStore, from_url
        except ImportError as error:
            raise ImportError(
                "ObjectStoreBackend needs obstore: install Benthic's `objectstore` extra."
            ) from error
        if options and not isinstance(store, str):
            raise TypeError(
                f"{', '.join(options)}: these options apply only when the store is given as a URL."
            )
        self.store: ObjectStore = from_url(store, **options) if isinstance(store, str) else store
        if isinstance(self.store, LocalStore):
            raise ValueError(
                "obstore's LocalStore has no conditional writes. Use FilesystemBackend for a folder."
            )

    def _open(self, path: str) -> "GetResult | None":
        with suppress(FileNotFoundError), _translated():
            found = self.store.get(path[1:]) if path != "/" else None
            return found if found is not None and _is_file(found.meta) else None
        return None

    def get_blob(self, path: str) -> Blob | None:
        found = self._open(path)
        return None if found is None else self._whole(found)

    def _whole(self, found: "GetResult") -> Blob:
        meta, attributes = found.meta, found.attributes
        self._check_size(meta["size"])
        with _translated():
            return Blob(bytes(found.bytes()), (meta, attributes))

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        tag: Any = old.tag if old else ({}, {})
        meta, attributes = tag
        # S3 and Azure compare the ETag, Google the version.
        mode: Any = {key: meta[key] for key in ("e_tag", "version") if meta[key]} if old else "create"
        change = secrets.token_hex(6)
        changes = " ".join([change, *attributes.get(_CHANGES, "").split()][:_REMEMBERED])
        kept = {name: value for name, value in attributes.items() if name != "Content-Encoding"}
        try:
            with _translated():
                self.store.put(
                    path[1:], data, mode=mode, attributes=kept | {_CHANGES: changes}, use_multipart=False
                )
        except OSError:
            # If only the answer was lost, the client's own retry has conflicted with this very change.
            if (found := self._open(path)) is None or change not in found.attributes.get(_CHANGES, ""):
                raise

    def remove_blobs(self, path: str, kind: Kind) -> None:
        doomed = [path] if kind == "file" else [info["path"] for info in self.scan_blobs(path + "/")]
        for batch in batched(doomed, 1000):
            with suppress(FileNotFoundError), _translated():
                self.store.delete([one[1:] for one in batch])

    def scan_blobs(self, folder: str) -> Iterator[FileInfo]:
        with _translated():
            for page in self.store.list(folder[1:], chunk_size=1000):
                yield from (_info(meta) for meta in page if meta["path"].startswith(folder[1:]))

    def _list(self, folder: str) -> list[FileInfo]:
        with _translated():
            found = self.store.list_with_delimiter(folder[1:])
        files = [_info(meta) for meta in found["objects"] if meta["path"].startswith(folder[1:])]
        folders = [f"/{prefix}/" for prefix in found["common_prefixes"]]
        # Some servers go on listing a folder after its last object has gone.
        with ThreadPoolExecutor(_PARALLEL) as pool:
            used = list(pool.map(self._holds_any, folders))
        return files + [folder_info(one) for one, keep in zip(folders, used, strict=True) if keep]

    def _holds_any(self, folder: str) -> bool:
        with _translated():
            return any(page for page in self.store.list(folder[1:], chunk_size=1))

    def _head(self, path: str) -> "ObjectMeta | None":
        with suppress(FileNotFoundError), _translated():
            meta = self.store.head(path[1:])
            return meta if _is_file(meta) else None
        return None

    def _kind(self, path: str) -> Kind | None:
        return "file" if self._head(path) else "folder" if self._holds_any(path + "/") else None

    def _make_room(self, path: str) -> None:
        if self._holds_any(path + "/"):
            raise IsADirectoryError
        for folder in paths.ancestors(path):
            if self._head(folder):
                raise NotADirectoryError(f"'{folder}' is a file, not a directory")

    def _version(self, path: str) -> str | None:
        if (found := self._open(path)) is None:
            return None
        return found.meta["e_tag"] if self._is_large(found) else digest(self._whole(found).data)

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        if (found := self._open(path)) is None:
            raise self._absence(path)
        if self._is_large(found) and (text := self._text(path, found)):
            result = results.read_stream(text, offset, limit)
            result.version = found.meta["e_tag"]
        else:
            data = self._whole(found).data
            result = results.read_bytes(path, data, offset, limit)
            result.version = digest(data)
        return result

    def _candidates(self, files: Iterable[str], query: Query) -> Iterator[str]:
        def may_match(path: str) -> bool:
            with suppress(OSError):
                return (blob := self.get_blob(path)) is not None and query.may_match(blob.data)
            return True

        with ThreadPoolExecutor(_PARALLEL) as pool:
            for batch in batched(files, 4 * _PARALLEL):
                query.seconds_left()
                yield from (
                    path for path, keep in zip(batch, pool.map(may_match, batch), strict=True) if keep
                )

    def _hits(self, path: str, query: Query) -> Iterable[Hit]:
        if (found := self._open(path)) is None:
            return ()
        if self._is_large(found):
            return query.search(lines.blocks(text) if (text := self._text(path, found)) else ())
        return hits_in(self._whole(found).data, query)

    def _is_large(self, found: "GetResult") -> bool:
        return found.meta["size"] > self.max_file_size_bytes

    def _text(self, path: str, found: "GetResult") -> IO[bytes] | None:
        """A file too large to hold, fetched as it is needed. None if it isn't text."""
        size = found.meta["size"]

        def fetch(start: int, count: int) -> bytes:
            with _translated():
                return (
                    bytes(self.store.get_range(path[1:], start=start, length=count)) if start < size else b""
                )

        if encodings.is_media(path) or encodings.is_binary(fetch(0, encodings.SNIFF_BYTES)):
            return None
        return ranged(fetch)


def _is_file(meta: "ObjectMeta") -> bool:
    return meta["e_tag"] != '""'  # SeaweedFS answers for a folder with an empty object that has no ETag


def _info(meta: "ObjectMeta") -> FileInfo:
    when = meta["last_modified"].isoformat()
    return {"path": "/" + meta["path"], "is_dir": False, "size": meta["size"], "modified_at": when}


@contextmanager
def _translated() -> Iterator[None]:
    """obstore's errors as the base's. The model needn't see the server's address."""
    from obstore import exceptions

    try:
        yield
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as error:
        raise Conflict from error
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise PermissionError(_DENIED) from error
    except ValueError as error:
        raise paths.PathError("Invalid path: an object's name can't hold control characters.") from error
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise OSError(_NO_BUCKET) from error
        raise
    except (exceptions.BaseError, NotImplementedError) as error:
        if "403 Forbidden" in str(error):  # a listing's errors have no types of their own
            raise PermissionError(_DENIED) from error
        cause = _NO_BUCKET if "NoSuchBucket" in str(error) else f"the object store failed: {_cause(error)}"
        raise OSError(cause) from error


def _cause(error: Exception) -> str:
    return re.sub(r" ?https?://\S+", "", str(error).partition("\n\nDebug source")[0])[:300]
