from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from langchain_core.messages import BaseMessage


@runtime_checkable
class Engine(Protocol):
    """A memory service. Its methods block, may be called from any thread, and raise when they fail."""

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        """Take in the messages of one finished turn."""

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        """What is known of this user that bears on `query`, best first. Empty for an unknown user."""

    def forget(self, user_id: str) -> None:
        """Erase all that is held about this user. An unknown user is no error."""
