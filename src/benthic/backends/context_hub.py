"""Files in an agent repository of LangSmith's Context Hub."""

import copy
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from benthic._backend_core import results
from benthic._backend_core.native import Saved
from benthic.backends._storage import Blob, Conflict, Kind
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import FileInfo, FileUploadResponse, LsResult
from benthic.text.paths import PathError, within

if TYPE_CHECKING:
    from langsmith import Client

T = TypeVar("T")
_Changes = dict[str, str | None]


@dataclass(frozen=True)
class _Commit:
    """The repository as of one commit, by the agent's paths. `hash` is None before the first."""

    hash: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def after(self, changes: _Changes) -> "_Commit":
        return replace(
            self, files={path: text for path, text in (self.files | changes).items() if text is not None}
        )


class ContextHubBackend(BaseBackend):
    """Pulls the repository on first use and reads from memory. Each change is a commit.

    If someone else has committed meanwhile, it pulls again and makes the change on top of theirs. The Hub
    holds only UTF-8 text.

    Args:
        identifier: `name` or `owner/name`. The first write creates the repository.
        client: By default `langsmith.Client()`, which reads `LANGSMITH_API_KEY`.
    """

    def __init__(self, identifier: str, *, client: "Client | None" = None) -> None:
        super().__init__()
        if client is None:
            from langsmith import Client

            client = Client()
        self._identifier, self._client = identifier, client
        self._lock = threading.RLock()
        self._cached: _Commit | None = None
        self._draft: _Changes | None = None

    def get_linked_entries(self) -> dict[str, str]:
        """The paths that link to other repositories, each with that repository's handle."""
        return dict(self._head().links)

    def has_prior_commits(self) -> bool:
        return self._head().hash is not None

    def refresh(self) -> None:
        """Have the next operation pull again, and so see what others have committed."""
        with self._lock:
            self._cached = None

    def ls(self, path: str = "/") -> LsResult:
        return super().ls(path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Store all the files in one commit."""

        def attempt() -> list[FileUploadResponse]:
            draft = copy.copy(self)
            draft._cached, draft._draft = self._head(), {}
            responses = BaseBackend.upload_files(draft, files)
            if draft._draft:
                self._commit(draft._draft)
            return responses

        try:
            return self._retried(attempt)
        except OSError as error:
            return [FileUploadResponse(path, results.code(error)) for path, _ in files]

    def get_blob(self, path: str) -> Blob | None:
        text = self._head().files.get(path)
        return None if text is None else Blob(text.encode())

    def scan_blobs(self, folder: str) -> Iterator[FileInfo]:
        for path, text in self._head().files.items():
            if path.startswith(folder):
                yield {"path": path, "is_dir": False, "size": len(text.encode())}

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise PathError(f"Context Hub holds only UTF-8 text, and '{path}' is not.") from None
        self._commit({path: text})

    def remove_blobs(self, path: str, kind: Kind) -> None:
        self._commit(dict.fromkeys(one for one in self._head().files if within(one, path)))

    def _delete(self, path: str) -> None:
        self._retried(lambda: BaseBackend._delete(self, path))

    def _save(self, path: str, follow: bool) -> Iterator[tuple[str, Saved]]:
        self.refresh()  # from a stale copy, a rewind would take someone else's edit for the agent's
        return super()._save(path, follow)

    def _exclusive(self, path: str) -> AbstractContextManager[object]:
        return self._lock

    def _retried(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._retry_seconds
        while True:
            try:
                with self._lock:
                    return attempt()
            except Conflict:
                if time.monotonic() > deadline:
                    raise OSError("others kept committing, so nothing was changed") from None
                time.sleep(random.uniform(0, 0.1))

    def _head(self) -> _Commit:
        if (cached := self._cached) is not None:
            return cached
        with self._lock:
            self._cached = self._cached or self._pull()
            return self._cached

    def _pull(self) -> _Commit:
        from langsmith.utils import LangSmithNotFoundError

        with _unavailable():
            try:
                pulled = self._client.pull_agent(self._identifier)
            except LangSmithNotFoundError:
                return _Commit()
        commit = _Commit(pulled.commit_hash)
        for name, entry in pulled.files.items():
            if entry.type == "file":
                commit.files["/" + name] = entry.content
            else:
                commit.links[name] = entry.repo_handle
        return commit

    def _commit(self, changes: _Changes) -> None:
        """Call with the lock held."""
        from langsmith.schemas import Entry, FileEntry
        from langsmith.utils import LangSmithConflictError

        parent = self._head()
        if self._draft is not None:
            self._draft |= changes
            self._cached = parent.after(changes)
            return
        if self._identifier.partition(":")[2] not in ("", "latest"):
            raise PermissionError(f"'{self._identifier}' names one commit, so it is read-only")
        entries: dict[str, Entry | None] = {
            path[1:]: None if text is None else FileEntry(content=text) for path, text in changes.items()
        }
        self._cached = None  # whatever goes wrong, the Hub may have moved on
        if parent.hash is None and self._pull().hash is not None:  # with no parent, the Hub checks nothing
            raise Conflict
        with _unavailable():
            try:
                url = self._client.push_agent(self._identifier, files=entries, parent_commit=parent.hash)
            except LangSmithConflictError as error:
                head = self._head()
                if head.hash == parent.hash:  # nobody was quicker, so trying again wouldn't help
                    raise
                if _was_resent(error) and any(
                    head.files.get(one) != parent.files.get(one) for one in changes
                ):
                    if head.after(changes) == head:
                        return
                    raise OSError(
                        "the Hub's answer was lost: read the file to see if it has the change"
                    ) from error
                raise Conflict from error
        if made := re.search(r"[/:]([0-9a-f]{8,64})$", urlsplit(url).path):
            self._cached = replace(parent.after(changes), hash=made[1])


def _was_resent(error: BaseException | None) -> bool:
    """Whether the client sent the commit more than once, and so may have conflicted with itself."""
    while error is not None:
        with suppress(AttributeError):
            return bool(error.response.raw.retries.history)  # type: ignore[attr-defined]
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def _unavailable() -> Iterator[None]:
    from langsmith.utils import LangSmithError

    try:
        yield
    except LangSmithError as error:
        raise OSError(f"Hub unavailable: {error}") from error
