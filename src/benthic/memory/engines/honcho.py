"""A Honcho server, with a workspace for each user."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from langchain_core.messages import BaseMessage

from ._base import checked_url, require_extra, roles_and_texts, safe_name, short_query

if TYPE_CHECKING:
    from honcho import Honcho  # type: ignore[import-untyped]

_MAX_MESSAGE = 20_000  # characters; with _MAX_BATCH, within the server's default limits
_MAX_BATCH = 100


class HonchoEngine:
    """A user's workspace is named `namespace`--user, and has the peers "user" and "assistant".

    Honcho can't delete a peer or what it has concluded about one, except with the whole workspace.
    """

    def __init__(
        self, url: str, api_key: str | None = None, *, namespace: str = "benthic", timeout: float = 120
    ) -> None:
        require_extra("honcho", "honcho")
        self._url, self._api_key, self._timeout = checked_url(url), api_key, timeout
        self._namespace = safe_name(namespace)

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        said = roles_and_texts(messages)
        if not said:
            return
        with self._client(user_id) as client:
            peers = {role: client.peer(role) for role in dict(said)}
            parts = []
            for role, text in said:
                for start in range(0, len(text), _MAX_MESSAGE):
                    part = text[start : start + _MAX_MESSAGE]
                    if part.strip():
                        parts.append(peers[role].message(part))
            session = client.session(safe_name(thread_id))
            for start in range(0, len(parts), _MAX_BATCH):
                session.add_messages(parts[start : start + _MAX_BATCH])

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        query = short_query(query)
        if not query:
            return []
        with self._client(user_id) as client:
            return [message.content for message in client.peer("user").search(query, limit=min(limit, 100))]

    def forget(self, user_id: str) -> None:
        with self._client(user_id) as client:
            for session in list(client.sessions()):  # a workspace with sessions can't be deleted
                session.delete()
            client.delete_workspace(client.workspace_id)

    @contextmanager
    def _client(self, user_id: str) -> Iterator["Honcho"]:
        import httpx
        from honcho import Honcho

        workspace = f"{self._namespace}--{safe_name(user_id)}"
        with httpx.Client(timeout=self._timeout) as http:
            yield Honcho(
                self._api_key,
                base_url=self._url,
                workspace_id=workspace,
                timeout=self._timeout,
                http_client=http,
            )
