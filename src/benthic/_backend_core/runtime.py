"""What backend factories and namespace factories are called with."""

from collections.abc import Mapping
from typing import Any

from benthic._langgraph.step import current_step


class RuntimeUnavailable(RuntimeError):
    """A factory read the runtime outside a graph."""


class RuntimeView:
    """LangGraph's `Runtime`, with what older factories expect too: `runtime`, `config` and `state`."""

    @property
    def runtime(self) -> "RuntimeView":
        return self

    @property
    def config(self) -> Mapping[str, Any]:
        from langchain_core.runnables.config import var_child_runnable_config

        return var_child_runnable_config.get() or {}

    @property
    def state(self) -> "_State":
        return _State()

    def __getattr__(self, name: str) -> Any:
        from langgraph.runtime import get_runtime

        try:
            runtime = get_runtime()
        except (RuntimeError, KeyError):
            runtime = None
        if runtime is None:
            raise RuntimeUnavailable(
                f"A backend or namespace factory read the Runtime's `{name}`, but the Runtime is unavailable "
                "outside a LangGraph graph execution."
            )
        return getattr(runtime, name)


class _State(dict[str, Any]):
    """The graph's state as the step began, read key by key."""

    def __missing__(self, key: str) -> Any:
        if (value := current_step().value(key)) is None:
            raise KeyError(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return default if (value := current_step().value(key)) is None else value

    def __contains__(self, key: object) -> bool:
        return self.get(str(key)) is not None


def is_factory(backend: object) -> bool:
    return isinstance(backend, type) or (callable(backend) and not _has_methods(backend))


def resolve(backend: Any) -> Any:
    """The backend itself, or what its factory gives for this call."""
    made = backend(RuntimeView()) if is_factory(backend) else backend
    if not _has_methods(made):
        raise TypeError(f"Expected a backend, or a function that returns one, but got {type(made).__name__}.")
    return made


def _has_methods(backend: object) -> bool:
    """Whether it can give a file. One that serves only skills or memory needs no `read`."""
    return any(hasattr(backend, name) for name in ("read", "aread", "download_files", "adownload_files"))
