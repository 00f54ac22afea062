"""Passing options past a `write` or `edit` whose signature has no room for them.

People override `write(self, file_path, content)` to add a policy, and call `super().write` or an inner
backend with just those two. What else the caller wanted travels beside the call, in a context variable.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any


@dataclass(frozen=True)
class Intent:
    path: str = ""
    content: str | None = None
    overwrite: bool = False
    if_version: str | None = None
    append: bool = False


_CURRENT: ContextVar[Intent | None] = ContextVar("benthic_intent", default=None)
_NONE = Intent()


@contextmanager
def intending(intent: Intent) -> Iterator[None]:
    token = _CURRENT.set(intent)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def intent_for(path: str, content: str) -> Intent:
    """The caller's intent if this is its call, perhaps with the path or the content changed on the way."""
    intent = _CURRENT.get()
    return intent if intent and (intent.path == path or intent.content is content) else _NONE


def accepted(method: Callable[..., Any], *, rest: bool = True, **options: Any) -> dict[str, Any]:
    """Those of `options` that `method` takes. With `rest`, a `**kwargs` takes them all."""
    names, takes_rest = _parameters(getattr(method, "__func__", method))
    return {name: value for name, value in options.items() if name in names or (rest and takes_rest)}


def timeout_option(execute: Callable[..., Any], timeout: int | None) -> dict[str, Any]:
    """The keyword for an `execute` that may be too old to take it."""
    return {} if timeout is None else accepted(execute, timeout=timeout)


def given(**options: Any) -> dict[str, Any]:
    """The options that aren't at their defaults, which are None, False, or 0 lines of context."""
    return {k: v for k, v in options.items() if v or (k == "max_count" and v is not None)}


@lru_cache(maxsize=512)
def _parameters(function: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return frozenset(), False
    return frozenset(parameters), any(one.kind is one.VAR_KEYWORD for one in parameters.values())
