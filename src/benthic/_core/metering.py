"""Live accounting for a run's whole tree of agents.

Meters form a tree: one for each invocation of a graph, and under it one for each running hook. Whatever is
added to a meter is added to those above it, so a budget at the root sees parallel subagents as they spend.
"""

import asyncio
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from benthic._core.io import IO
from benthic._core.runs import current_run
from benthic._core.usage import (
    Budget,
    Counts,
    add_counts,
    cost_usd,
    reached,
    require_price,
    token_counts,
    usage_of,
)
from benthic._langgraph.stash import stash, stashed_in
from benthic._langgraph.step import Step, current_step
from benthic.text.tokens import count_tokens

_PAUSED = "paused_usage_v1"
CANCELLED = "cancelled"  # a `stop_reason`


class BudgetSpentError(ModelError):
    """Raised in place of a model call that the budget doesn't cover."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"Stopped early: the run's budget is spent ({limit}).")
        self.limit = limit


class RunCancelledError(BudgetSpentError):
    """A cancelled run may spend nothing more, so whatever stops cleanly for a budget stops for it too."""

    def __init__(self) -> None:
        ModelError.__init__(self, "Stopped early: the user cancelled the run.")
        self.limit = CANCELLED


class Meter(BaseCallbackHandler):
    """Counts every chat model call made while it is the current meter."""

    raise_error = run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, parent: "Meter | None", name: str, budget: Budget | None = None) -> None:
        self.name, self.budget = name, budget
        self.resumed = False  # whether it holds all that was spent under it before a pause
        self.cuts_streams = False  # whether a cancel ends a streamed reply at its next token
        self._run = current_run()
        self._shares: dict[str, Counts] = {}
        self.started = time.monotonic()
        self._above: tuple[Meter, ...] = (parent, *parent._above) if parent else ()
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._admitted = 0  # calls counted, and not yet made
        self._calls: dict[UUID, tuple[Mapping[str, Any], list[BaseMessage]]] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def usage(self) -> dict[str, Any]:
        """Empty if no call was counted. Every step stores one, so the shares leave out their zeros."""
        with self._lock:
            shares = {
                name: {k: n for k, n in share.items() if n != 0} for name, share in self._shares.items()
            }
        return usage_of(shares) if shares else {}

    def budgets(self) -> list[tuple["Meter", Budget]]:
        return [(meter, meter.budget) for meter in (self, *self._above) if meter.budget is not None]

    def restore(self, usage: Mapping[str, Any]) -> None:
        """Add what was spent before a resume, here and to the meters above that don't have it yet."""
        with self._lock:
            for meter in takewhile(lambda each: not each.resumed, (self, *self._above)):
                for name, counts in usage.get("agents", {}).items():
                    add_counts(meter._shares, name, counts)

    def spent(self) -> str | None:
        if self._cancelled():
            return CANCELLED
        limits = (reached(budget, {**m.usage, "seconds": m.seconds}) for m, budget in self.budgets())
        return next(filter(None, limits), None)

    def admit(self) -> None:
        """Count one call before it is made, so that parallel agents can't both take the last one."""
        with self._lock:
            limit = self.spent()
            if limit == CANCELLED:
                raise RunCancelledError
            if limit:
                raise BudgetSpentError(limit)
            self._count({"model_calls": 1})
            self._admitted += 1

    def reserve(self) -> None:
        """Admit the next call, unless one is admitted already."""
        with self._lock:
            if not self._admitted or self._cancelled():
                self.admit()

    def close(self) -> None:
        if self._admitted:
            self._count({"model_calls": -self._admitted})

    def _cancelled(self) -> bool:
        return self._run is not None and self._run.cancelled

    def _count(self, counts: Counts) -> None:
        with self._lock:
            for meter in (self, *self._above):
                add_counts(meter._shares, self.name, counts)

    def _prices(self) -> dict[str, tuple[float, float]]:
        return {model: price for _, budget in self.budgets() for model, price in budget.prices.items()}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        metadata = kwargs.get("metadata") or {}
        if any(budget.max_cost_usd is not None for _, budget in self.budgets()):
            require_price(metadata.get("ls_model_name"), metadata.get("ls_provider"), self._prices())
        with self._lock:
            self.reserve()
            self._admitted -= 1
            self._calls[run_id] = metadata, messages[0]

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        if self.cuts_streams and self._cancelled():
            raise asyncio.CancelledError  # LangChain would log an `Exception` as a fault

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            if self._calls.pop(run_id, None) is not None and not self._cancelled():
                self._admitted += 1  # a retry is the same call

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if (call := self._calls.pop(run_id, None)) is None or not any(response.generations):
            return
        metadata, prompt = call
        reply = getattr(response.generations[0][0], "message", None)
        usage = getattr(reply, "usage_metadata", None)
        if not usage and self.budgets():
            # Some servers report nothing, and a budget must hold there too.
            usage = {"input_tokens": sum(map(_size, prompt)), "output_tokens": _size(reply)}
        counts = token_counts(usage or {})
        model = metadata.get("ls_model_name") or getattr(reply, "response_metadata", {}).get("model_name")
        cost = None
        if usage:
            limited = any(budget.max_cost_usd is not None for _, budget in self.budgets())
            cost = cost_usd(model, metadata.get("ls_provider"), usage, self._prices(), limited=limited)
        self._count({**counts, "cost_usd": cost})


def _size(message: Any) -> int:
    return count_tokens(f"{getattr(message, 'text', '')}{getattr(message, 'tool_calls', None) or ''}")


_current: ContextVar[Meter | None] = ContextVar("benthic_meter", default=None)
register_configure_hook(_current, inheritable=False)


def run_meter(budget: Budget | None = None) -> Meter:
    """The meter of this invocation of this graph. After a resume it starts from what the state recorded."""
    step = current_step()
    with step.lock:
        known: Meter | None = step.run_shared.get(Meter)
        if known is not None:
            known.budget = known.budget or budget
            return known
        parent = _current.get()
        name = (var_child_runnable_config.get() or {}).get("metadata", {}).get("lc_agent_name")
        meter = step.run_shared[Meter] = Meter(parent, parent.name if parent else name or "main", budget)
        recorded = step.value("usage") or {}
        meter.started -= recorded.get("seconds", 0)
        for usage in (recorded, *step.writes("usage")):
            meter.restore(usage)
        _restore_paused_calls(step, meter)
        return meter


async def keep_over_pause(io: IO, call_id: str | None, meter: Meter) -> None:
    """A tool call that pauses writes nothing to the state, so what it has spent is stored beside it."""
    if usage := meter.usage:
        await stash(io, _PAUSED, [call_id, usage])


def _restore_paused_calls(step: Step, run: Meter) -> None:
    """Count them all at once: the first subagent to go on must not spend what the others already have."""
    latest = dict(sorted(stashed_in(step, _PAUSED), key=lambda each: each[1]["model_calls"]))
    for sibling in step.calls() if latest else ():
        if sibling.call["id"] in latest and not sibling.writes("usage"):
            meter = step.shared[Meter, sibling.call["id"]] = Meter(run, run.name)
            meter.restore(latest[sibling.call["id"]])
            meter.resumed = True


@contextmanager
def metering(
    parent: Meter | None = None, name: str | None = None, *, call_id: str | None = None
) -> Iterator[Meter]:
    """Count what the block spends, under `parent` or the current meter. A tool call goes on from a pause."""
    parent = parent or _current.get()
    paused: Meter | None = current_step().shared.get((Meter, call_id)) if call_id else None
    meter = paused or Meter(parent, name or (parent.name if parent else "main"))
    token = _current.set(meter)
    try:
        yield meter
    finally:
        _current.reset(token)
        meter.close()


def reserve_call() -> None:
    """Raise `BudgetSpentError` now if the next model call isn't covered.

    The call itself would raise it too, but from a callback, which LangChain logs as a fault.
    """
    if meter := _current.get():
        meter.reserve()


def spent() -> str | None:
    """The limit that forbids a further model call, if any."""
    meter = _current.get()
    return meter.spent() if meter else None


def seconds_left() -> float | None:
    meter = _current.get()
    left = [
        b.max_seconds - m.seconds for m, b in (meter.budgets() if meter else ()) if b.max_seconds is not None
    ]
    return max(0.0, min(left)) if left else None
