"""Tells an exception by which the user's middleware ends the run from a tool's or a model's own failure.

The loop guard reports a failure to the model. An exception is final instead if a hook of the user's raised
it, or if it came out of a middleware whose job is to choose which exceptions end the run. It stays final on
its way out of a subagent.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain.agents.middleware import (
    ModelRetryMiddleware,
    PIIDetectionError,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
)
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError

from benthic._core.middleware import NODES, WRAPS, AnyMiddleware, FatalError, hooks_of, stand_in

Hook = Callable[..., Any]

_MARK = "_benthic_final"
# These are known by their class, since the hooks of a subagent that the user compiled can't be watched.
_ALWAYS_FINAL = (FatalError, PIIDetectionError, ModelCallLimitExceededError, ToolCallLimitExceededError)


def is_final(error: Exception) -> bool:
    return isinstance(error, _ALWAYS_FINAL) or _MARK in vars(error)


def decides_tool_errors(middleware: AnyMiddleware) -> bool:
    """Whether every exception of a tool that this middleware doesn't handle must end the run."""
    if isinstance(middleware, ToolRetryMiddleware):
        return middleware.on_failure == "error"
    return isinstance(middleware, ToolErrorMiddleware)


def with_final_errors(middleware: AnyMiddleware) -> AnyMiddleware:
    """An equivalent middleware whose hooks mark their exceptions. Benthic's own hooks stay as they are."""
    hooks = hooks_of(middleware, [*NODES.values(), *WRAPS.values()])
    theirs = {name: hook for name, hook in hooks.items() if not _is_ours(hook)}
    if not theirs:
        return middleware
    decides = decides_tool_errors(middleware)
    if isinstance(middleware, ModelRetryMiddleware):
        decides = middleware.on_failure == "error"
    for name, hook in theirs.items():
        if name.removeprefix("a") not in WRAPS.values():
            hooks[name] = _marking(hook)
    for name in WRAPS.values():
        if name in theirs or "a" + name in theirs:
            # Both forms, since LangChain's default for a missing one raises an error that the user must see.
            for form in (name, "a" + name):
                hook = getattr(middleware, form)
                hooks[form] = _marking(hook) if decides else _marking_own(hook, is_async=form != name)
    return stand_in(middleware, hooks)


def _is_ours(hook: Hook) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("benthic.")


@contextmanager
def _marked(unless: Sequence[Exception] = ()) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not any(error is each for each in unless):
            vars(error)[_MARK] = True
        raise


def _marking(hook: Hook) -> Hook:
    """Marks every exception that comes out of the hook."""

    def sync_hook(*args: Any, **kwargs: Any) -> Any:
        with _marked():
            return hook(*args, **kwargs)

    async def async_hook(*args: Any, **kwargs: Any) -> Any:
        with _marked():
            return await hook(*args, **kwargs)

    return wraps(hook)(async_hook if iscoroutinefunction(hook) else sync_hook)


def _marking_own(hook: Hook, *, is_async: bool) -> Hook:
    """Marks the exceptions of a wrap hook, but not those that it only passes on from its handler."""

    def sync_hook(request: Any, handler: Hook) -> Any:
        passed_on: list[Exception] = []

        def call(request: Any) -> Any:
            try:
                return handler(request)
            except Exception as error:
                passed_on.append(error)
                raise

        with _marked(unless=passed_on):
            return hook(request, call)

    async def async_hook(request: Any, handler: Hook) -> Any:
        passed_on: list[Exception] = []

        async def call(request: Any) -> Any:
            try:
                return await handler(request)
            except Exception as error:
                passed_on.append(error)
                raise

        with _marked(unless=passed_on):
            return await hook(request, call)

    return wraps(hook)(async_hook if is_async else sync_hook)
