"""A Hindsight server, with a bank for each user."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from langchain_core.messages import BaseMessage

from ._base import checked_url, require_extra, safe_name, short_query, transcript, turn_name


class HindsightEngine:
    """A user's bank is named `namespace`--user."""

    def __init__(
        self, url: str, api_key: str | None = None, *, namespace: str = "benthic", timeout: float = 120
    ) -> None:
        require_extra("hindsight_client", "hindsight")
        self._url, self._api_key, self._timeout = checked_url(url), api_key, timeout
        self._namespace = safe_name(namespace)

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        text = transcript(messages)
        if text:
            name = turn_name(thread_id, messages)
            self._call(lambda client: client.aretain(self._bank(user_id), text, document_id=name))

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        query = short_query(query)
        if not query:
            return []
        found = self._call(lambda client: client.arecall(self._bank(user_id), query), missing_ok=True)
        return [result.text for result in found.results[:limit]] if found else []

    def forget(self, user_id: str) -> None:
        self._call(lambda client: client.adelete_bank(self._bank(user_id)), missing_ok=True)

    def _bank(self, user_id: str) -> str:
        return f"{self._namespace}--{safe_name(user_id)}"

    def _call(self, request: Callable[[Any], Awaitable[Any]], missing_ok: bool = False) -> Any:
        from hindsight_client import Hindsight

        async def call() -> Any:
            client: Any = Hindsight(self._url, api_key=self._api_key, timeout=self._timeout)
            try:
                return await request(client)
            except Exception as error:
                # A 404 that doesn't speak of the bank is a wrong address, and must not pass for "forgotten".
                about_bank = "bank" in str(getattr(error, "body", "")).lower()
                if missing_ok and getattr(error, "status", None) == 404 and about_bank:
                    return None
                raise
            finally:
                await client.aclose()

        # The client belongs to one event loop, and the caller's thread may already be running another.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, call()).result()
