"""Mem0, in this process."""

import os
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from ._base import require_extra, roles_and_texts, safe_name, short_query


class Mem0Engine:
    """`memory` is a `mem0.Memory`, or the configuration of one.

    With `infer`, Mem0's own model turns messages into facts. Without, they are kept as they were said.
    """

    def __init__(self, memory: Mapping[str, Any] | Any, *, infer: bool = False) -> None:
        require_extra("mem0", "mem0")
        self._memory: Any = memory
        self._infer = infer
        self._lock = threading.Lock()  # Mem0's default vector store isn't safe across threads

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        said = [{"role": role, "content": text} for role, text in roles_and_texts(messages)]
        if said:
            with self._lock:
                options = {"metadata": {"thread_id": thread_id}, "infer": self._infer}
                self._open().add(said, user_id=safe_name(user_id), **options)

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        query = short_query(query)
        if not query:
            return []
        with self._lock:
            found = self._open().search(query, filters={"user_id": safe_name(user_id)}, top_k=limit)
        return list(dict.fromkeys(item["memory"] for item in found["results"]))

    def forget(self, user_id: str) -> None:
        user = safe_name(user_id)
        with self._lock:
            memory = self._open()
            everything = {"filters": {"user_id": user}, "top_k": 1000, "show_expired": True}
            while found := memory.get_all(**everything)["results"]:
                for item in found:
                    memory.delete(item["id"])
                    # Deleting leaves the text in Mem0's history, whose rows name the memory but not its user.
                    with memory.db.connection as history:
                        history.execute("DELETE FROM history WHERE memory_id = ?", [item["id"]])
            with memory.db.connection as history:
                history.execute("DELETE FROM messages WHERE session_scope = ?", [f"user_id={user}"])
            history.execute("VACUUM")
            _scrub_local_qdrant(memory.config.vector_store)

    def _open(self) -> Any:
        if isinstance(self._memory, Mapping):
            os.environ.setdefault("MEM0_TELEMETRY", "False")  # read when Mem0 is imported
            self._memory = import_module("mem0").Memory.from_config(dict(self._memory))
        return self._memory


def _scrub_local_qdrant(store: Any) -> None:
    """Qdrant without a server keeps its points in SQLite files, where deleted ones stay readable."""
    if store.provider == "qdrant" and store.config.path:
        for file in Path(store.config.path).glob("collection/*/storage.sqlite"):
            with closing(sqlite3.connect(file)) as connection:
                connection.execute("VACUUM")
