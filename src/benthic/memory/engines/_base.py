"""The `Engine` protocol, and what its adapters have in common."""

import hashlib
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Protocol, runtime_checkable

from langchain_core.messages import BaseMessage

from benthic.memory._storage.database import identifier, storable

_ROLES = {"human": "user", "ai": "assistant"}
_MAX_QUERY = 480  # bytes: Hindsight refuses a query of over 500 tokens


@runtime_checkable
class Engine(Protocol):
    """A memory service. Its methods block, may be called from any thread, and raise when they fail."""

    def store(self, user_id: str, thread_id: str, messages: Sequence[BaseMessage]) -> None:
        """Take in the messages of one finished turn."""

    def recall(self, user_id: str, query: str, limit: int = 5) -> list[str]:
        """What is known of this user that bears on `query`, best first. Empty for an unknown user."""

    def forget(self, user_id: str) -> None:
        """Erase all that is held about this user. An unknown user is no error."""


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ImportError(f'This engine needs an extra. In the clone: pip install ".[{extra}]"')


def checked_url(url: str) -> str:
    """The URL without its last slash. An empty one would make some clients use their makers' service."""
    if not isinstance(url, str) or not re.match(r"https?://[^/]", url):
        raise ValueError(f"`url` must be the engine's http:// or https:// address, not {url!r}.")
    return url.rstrip("/")


def safe_name(id_: str) -> str:
    """A name that every engine takes as it is. Engines trim, fold and split ids, which could merge users."""
    id_ = identifier(id_, "An id")
    if len(id_) <= 48 and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", id_):
        return id_
    return "id_" + hashlib.sha256(id_.encode()).hexdigest()[:32]


def roles_and_texts(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    """The role and text of what the user and the assistant said."""
    said = [message for message in messages if message.type in _ROLES and message.text.strip()]
    return [(_ROLES[message.type], storable(message.text)) for message in said]


def transcript(messages: Sequence[BaseMessage]) -> str:
    return "\n".join(f"{role}: {text}" for role, text in roles_and_texts(messages))


def turn_name(thread_id: str, messages: Sequence[BaseMessage]) -> str:
    """A name made from the turn's content, so that storing the turn again replaces it."""
    return hashlib.sha256(repr((thread_id, roles_and_texts(messages))).encode()).hexdigest()[:32]


def short_query(query: str) -> str:
    """The start of `query`, or nothing if it has no word."""
    start = storable(query).strip()[:_MAX_QUERY]
    if not re.search(r"[^\W_]", start):
        return ""
    return start.encode()[:_MAX_QUERY].decode(errors="ignore")
