"""Calling methods whose signatures may be older and narrower than ours.

People add a policy by overriding `write(self, file_path, content)` and calling `super().write` with just
those two arguments. The options that such a method has no room for travel beside the call, as an `Intent`.
Benthic's own backends take them as arguments.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_STUBS = ("BackendProtocol.", "SandboxBackendProtocol.", "NativeBackend.")


@dataclass(frozen=True)
class Intent:
    """What the caller of an overridden `write` or `edit` wants done.

    `path` is the file that the options are for, so that they don't apply to another one that the override
    also writes. It is None for an override that is known to rename paths.
    """

    path: str | None = None
    overwrite: bool = False
    if_version: str | None = None
    append: bool = False


_CURRENT: ContextVar[Intent | None] = ContextVar("benthic_intent", default=None)


@contextmanager
def intending(intent: Intent) -> Iterator[None]:
    token = _CURRENT.set(intent)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def write_options(path: str, overwrite: bool, if_version: str | None) -> dict[str, Any]:
    """The options for a write of `path`: those passed to it, and those of an intent for that file."""
    intent = _CURRENT.get()
    if intent is not None and (intent.path is None or intent.path.lstrip("/") == str(path).lstrip("/")):
        overwrite = overwrite or intent.overwrite
        if_version = if_version or intent.if_version
    return non_default(overwrite=overwrite, if_version=if_version)


def is_append(old_string: str) -> bool:
    """Whether an edit with this old string is an append that came through an overridden `edit`."""
    intent = _CURRENT.get()
    return not old_string and intent is not None and intent.append


def is_implemented(method: object) -> bool:
    """Whether this is a method that does something itself. The protocol's stubs, or deepagents', don't."""
    return callable(method) and not getattr(method, "__qualname__", "").startswith(_STUBS)


def implements(backend: object, name: str) -> bool:
    """Whether a backend has the operation `name`, sync or async."""
    return is_implemented(getattr(backend, name, None)) or is_implemented(getattr(backend, "a" + name, None))


def accepted(method: Callable[..., Any], *, rest: bool = True, **options: Any) -> dict[str, Any]:
    """Those of `options` that `method` takes. With `rest`, a `**kwargs` takes them all."""
    names, takes_rest = _parameters(getattr(method, "__func__", method))
    return {name: value for name, value in options.items() if name in names or (rest and takes_rest)}


def timeout_option(execute: Callable[..., Any], timeout: int | None) -> dict[str, Any]:
    """The keyword for an `execute` that may be too old to take it."""
    if timeout is None:
        return {}
    return accepted(execute, timeout=timeout)


def non_default(**options: Any) -> dict[str, Any]:
    """The options that aren't None, False or 0. A `max_count` of 0 is not a default, and stays."""
    kept = {name: value for name, value in options.items() if value}
    if options.get("max_count") == 0:
        kept["max_count"] = 0
    return kept


@lru_cache(maxsize=512)
def _parameters(function: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return frozenset(), False
    return frozenset(parameters), any(one.kind is one.VAR_KEYWORD for one in parameters.values())
