"""Keeps the calls of one reply, which run in parallel, from disturbing one another.

Commands and file tools take effect in call order. A state key without a reducer takes one write a step,
since a second would leave the thread unreadable.
"""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from benthic._core.cancellation import raise_if_cancelled
from benthic._core.io import IO
from benthic._core.middleware import ToolResult, map_result, with_note
from benthic._core.scope import step_local
from benthic._core.traits import CHANGES, DEFAULT_TRAITS, READS, Effect, declared_traits
from benthic._langgraph.channels import takes_one_write
from benthic._langgraph.step import Sibling, Step, current_step

_COMMANDS: frozenset[Effect] = frozenset({"execute"})
# For each effect, the effects of the earlier calls that it waits for.
_WAITS_FOR: dict[Effect, frozenset[Effect]] = {
    **dict.fromkeys(CHANGES | _COMMANDS, CHANGES | READS | _COMMANDS),
    **dict.fromkeys(READS, CHANGES | _COMMANDS),
    "delegate": CHANGES,
}
_RECHECK_SECONDS = 0.05  # a call that outer middleware answers never gets here to say that it is done

_LOST = (
    "Conflict: Another call in this reply set the state key {key!r}, so this call's value, {value!r:.500}, "
    "was not stored. All else that it did stands."
)


@dataclass
class _StepOrder:
    finished: dict[str | None, Future[None]] = field(default_factory=dict)  # by call id
    tool_names: dict[frozenset[Effect], frozenset[str]] = field(default_factory=dict)


def earlier_calls(runtime: Any, effects: frozenset[Effect]) -> list[Sibling]:
    """The calls before the running one, in the same reply, of tools that have one of these effects."""
    known = step_local(_StepOrder).tool_names
    if effects not in known:
        traits = dict(DEFAULT_TRAITS)
        for tool in getattr(runtime, "tools", ()):  # a hook that is called directly may have no runtime
            declared = declared_traits(tool)
            if declared is not None:
                traits[tool.name] = declared
        known[effects] = frozenset(name for name in traits if traits[name].effect in effects)
    return current_step().earlier_calls(known[effects])


@asynccontextmanager
async def in_call_order(io: IO, runtime: Any, call_id: str | None, effect: Effect) -> AsyncIterator[None]:
    """Wait for the earlier calls that this one could disturb or depend on, then run the block."""
    if effect not in _WAITS_FOR:
        yield
        return
    step, finished = current_step(), step_local(_StepOrder).finished
    try:
        for sibling in earlier_calls(runtime, _WAITS_FOR[effect]):
            earlier = finished.setdefault(sibling.call["id"], Future())
            while not earlier.done() and not step.has_ended(sibling):
                if io.sync:
                    wait([earlier], _RECHECK_SECONDS)
                else:
                    await asyncio.wait([asyncio.wrap_future(earlier)], timeout=_RECHECK_SECONDS)
        raise_if_cancelled()
        yield
    finally:
        mine = finished.setdefault(call_id, Future())
        if not mine.done():
            mine.set_result(None)


@dataclass
class _Claims:
    """For each key: the task that sets it in this step, and its value."""

    by_key: dict[str, tuple[str | None, Any]] = field(default_factory=dict)


def rival_values(step: Step, key: str, value: Any) -> list[Any]:
    """Claim a key for the running call. Gives the value that another call was quicker to set, if one was."""
    with step.lock:
        written = step.writes(key)
        if written:
            return written[:1]
        owner, claimed = step_local(_Claims).by_key.setdefault(key, (step.task_id, value))
    return [] if owner == step.task_id else [claimed]


def without_second_writes(result: ToolResult) -> ToolResult:
    """A tool's result without the keys that another call has set. If a value is lost so, it is an error."""
    if not isinstance(result, Command) or result.graph is not None or not isinstance(result.update, dict):
        return result
    step, update, notes = current_step(), dict(result.update), []
    for key, value in result.update.items():
        if takes_one_write(step.channel(key)):
            for rival in rival_values(step, key, value):
                del update[key]
                if not are_equal(rival, value):
                    notes.append(_LOST.format(key=key, value=value))

    def as_error(message: ToolMessage) -> ToolMessage:
        return with_note(message, "\n\n".join(notes)).model_copy(update={"status": "error"})

    result = replace(result, update=update)
    return map_result(result, as_error) if notes else result


def are_equal(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right)
    except ValueError:  # arrays compare element by element
        return False
