"""Whose memory a run uses, in which project and in which thread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime

from benthic.memory._storage.database import identifier

DEFAULT_USER = "default"
UserFunction = Callable[[Runtime[Any]], str]
ProjectFunction = Callable[[Runtime[Any]], str | None]


@dataclass(frozen=True)
class Identity:
    """Finds the current run's user and project, as `Learning`'s options say."""

    user_function: UserFunction | None
    default_user: str | None
    project_option: str | ProjectFunction | None

    def user(self) -> str:
        """The function's answer, else the authenticated identity, else `user_id`, else the default."""
        runtime: Runtime[Any] = get_runtime()
        if self.user_function is not None:
            return identifier(self.user_function(runtime), "The result of Learning's `user` function")
        # A client chooses its own config and context, so they count only where no server vouches for anyone.
        signed_in = _field(runtime.server_info, "user") or _configurable().get("langgraph_auth_user")
        if _field(signed_in, "identity"):
            return identifier(_field(signed_in, "identity"), "The authenticated identity")
        user = _id_from_run("user_id") or self.default_user
        if user is None:
            raise ValueError('This run has no user. Pass {"configurable": {"user_id": ...}} as its config.')
        return user

    def project(self) -> str | None:
        """The project that was given, or its function's answer, else the run's `project_id`."""
        if self.project_option is None:
            return _id_from_run("project_id")
        if not callable(self.project_option):
            return self.project_option
        project = self.project_option(get_runtime())
        if project is None:
            return None
        return identifier(project, "The result of Learning's `project` function")


def configured_thread() -> str:
    """The run's `thread_id`, or "" if it has none."""
    thread = _configurable().get("thread_id")
    return "" if thread is None else identifier(str(thread), "thread_id")


def current_thread(state: Mapping[str, Any]) -> str:
    """The run's `thread_id`. A run without one is a thread of its own, named after its first message."""
    first_id = state["messages"][0].id if state["messages"] else None
    return configured_thread() or identifier(first_id or "unnamed", "thread_id")


def _id_from_run(name: str) -> str | None:
    """An id from the run's `configurable`, or else from its context."""
    runtime: Runtime[Any] = get_runtime()
    for source in (_configurable(), runtime.context):
        if _field(source, name) is not None:
            return identifier(_field(source, name), name)
    return None


def _configurable() -> Mapping[str, Any]:
    return get_config().get("configurable", {})


def _field(source: object, name: str) -> Any:
    if isinstance(source, Mapping):
        return source.get(name)
    return getattr(source, name, None)
