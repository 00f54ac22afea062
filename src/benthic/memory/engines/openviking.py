"""An OpenViking server in trusted mode, over plain HTTP: its own client is under the AGPL."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ._base import checked_url, safe_name, short_query, transcript, turn_name


class OpenVikingEngine:
    """`namespace` is the account. Each turn is a file in the user's `memories/benthic` folder."""

    def __init__(
        self, url: str, api_key: str | None = None, *, namespace: str = "benthic", timeout: float = 120
    ) -> None:
        self._url, self._timeout = checked_url(url), timeout
        self._headers = {"X-OpenViking-Account": safe_name(namespace)}
        if api_key:
            self._headers["X-API-Key"] = api_key

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        text = transcript(messages)
        if text:
            uri = f"{_folder(user_id)}/{turn_name(thread_id, messages)}.md"
            self._call(user_id, "POST", "content/write", json={"uri": uri, "content": text, "wait": True})

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        query = short_query(query)
        if not query:
            return []
        files_only = {"level": 2, "read_content": True}
        request = {"query": query, "target_uri": _folder(user_id), "limit": limit, **files_only}
        found = self._call(user_id, "POST", "search/find", json=request)
        return [item["content"] for item in found.get("memories", []) if item.get("content")]

    def forget(self, user_id: str) -> None:
        self._call(user_id, "DELETE", "fs", params={"uri": _folder(user_id), "recursive": True, "wait": True})

    def _call(self, user_id: str, method: str, path: str, **request: Any) -> Any:
        import httpx

        headers = {**self._headers, "X-OpenViking-User": safe_name(user_id)}
        url = f"{self._url}/api/v1/{path}"
        response = httpx.request(method, url, headers=headers, timeout=self._timeout, **request)
        if response.is_success:
            return response.json()["result"]
        if response.status_code == 404 and path != "content/write" and _folder(user_id) in response.text:
            return {}
        raise RuntimeError(f"OpenViking answered {response.status_code} to {path}: {response.text[:500]}")


def _folder(user_id: str) -> str:
    return f"viking://user/{safe_name(user_id)}/memories/benthic"
