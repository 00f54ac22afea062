"""What running code knows of the tool calls that it is inside, and what the calls of one step share."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from benthic._langgraph.step import current_step

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """Passes from a tool call to all that it runs, subagents included.

    Attributes:
        approved: Whether a person approved or edited the running call.
        subagents: The names of the subagents that the code is inside, outermost first.
        values: What features hand down the tree of agents, each under its own class.
    """

    approved: bool = False
    subagents: tuple[str, ...] = ()
    values: Mapping[type, Any] = field(default_factory=dict)

    def get(self, kind: type[T]) -> T | None:
        """The innermost value of this class that `in_scope` was given."""
        return self.values.get(kind)


@dataclass(frozen=True)
class CompactionWatcher:
    """In the scope of a model call, it is asked before the conversation is summarized, and told after."""

    allows: Callable[[], Awaitable[bool]]
    done: Callable[[], None]


_OUTERMOST = Scope()
_CURRENT: ContextVar[Scope] = ContextVar("benthic_scope")


def current_scope() -> Scope:
    return _CURRENT.get(_OUTERMOST)


@contextmanager
def in_scope(*values: object, **changes: Any) -> Iterator[None]:
    """Run a block with `values` added to the scope, and with `changes` to its other fields."""
    outer = current_scope()
    added = {type(value): value for value in values}
    token = _CURRENT.set(replace(outer, values={**outer.values, **added}, **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def step_local(kind: type[T]) -> T:
    """The one instance of a dataclass that the parallel calls of the running step share. It isn't stored."""
    shared = current_step().shared
    value: T = shared.get(kind) or shared.setdefault(kind, kind())
    return value
