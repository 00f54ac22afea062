"""Whose memory a run uses, and in which thread."""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime

from benthic.memory._storage.database import identifier

DEFAULT_USER = "default"
UserFunction = Callable[[Runtime[Any]], str]


def current_user(function: UserFunction | None, default: str | None) -> str:
    """The function's answer, else the authenticated identity, else `user_id`, else the default."""
    runtime: Runtime[Any] = get_runtime()
    if function is not None:
        return identifier(function(runtime), "The result of Learning's `user` function")
    given = get_config().get("configurable", {})
    # A client chooses its own config and context, so they count only where no server vouches for anyone.
    signed_in = (runtime.server_info and runtime.server_info.user) or given.get("langgraph_auth_user")
    if identity := _field(signed_in, "identity"):
        return identifier(identity, "The authenticated identity")
    for source in (given, runtime.context):
        if (user := _field(source, "user_id")) is not None:
            return identifier(user, "user_id")
    if default is None:
        raise ValueError('This run has no user. Pass {"configurable": {"user_id": ...}} as its config.')
    return default


def current_thread(state: Mapping[str, Any]) -> str:
    """The run's `thread_id`. A run without one is a thread of its own, named after its first message."""
    thread = get_config().get("configurable", {}).get("thread_id")
    if thread is None:
        thread = next((message.id for message in state["messages"]), None) or "unnamed"
    return identifier(str(thread), "thread_id")


def _field(source: object, name: str) -> Any:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
