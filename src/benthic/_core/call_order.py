"""The calls of one reply run in parallel; commands and file tools still take effect in call order."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from benthic._core.cancellation import raise_if_cancelled
from benthic._core.io import IO
from benthic._core.scope import step_local
from benthic._core.traits import CHANGES, DEFAULT_TRAITS, READS, Effect, declared_traits
from benthic._langgraph.step import Sibling, current_step

_COMMANDS: frozenset[Effect] = frozenset({"execute"})
# For each effect, the effects of the earlier calls that it waits for.
_WAITS_FOR: dict[Effect, frozenset[Effect]] = {
    **dict.fromkeys(CHANGES | _COMMANDS, CHANGES | READS | _COMMANDS),
    **dict.fromkeys(READS, CHANGES | _COMMANDS),
    "delegate": CHANGES,
}
_RECHECK_SECONDS = 0.05  # a call that outer middleware answers never gets here to say that it is done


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
