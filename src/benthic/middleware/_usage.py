"""What a run has used, and the limits on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import TypedDict

from benthic.middleware._prices import Prices

_SUMS = (
    "model_calls",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "total_tokens",
)
_LIMITS = {
    "max_model_calls": "model_calls",
    "max_tokens": "total_tokens",
    "max_cost_usd": "cost_usd",
    "max_seconds": "seconds",
}


class AgentUsage(TypedDict):
    """`input_tokens` includes the cached ones. `cost_usd` is None if any call's price is unknown."""

    model_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    total_tokens: int
    cost_usd: float | None


class Usage(AgentUsage):
    """A run's totals, and each agent's share. `seconds` leaves out the time spent paused."""

    seconds: float
    agents: dict[str, AgentUsage]


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on one run, its subagents and summaries included.

    `prices` gives the dollars per million input and output tokens of models by name, for those whose
    price is unknown or differs from the list price.
    """

    max_model_calls: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    prices: Prices = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in _LIMITS:
            limit = getattr(self, name)
            is_number = isinstance(limit, int | float) and not isinstance(limit, bool)
            if limit is not None and (not is_number or math.isnan(limit) or limit < 0):
                raise ValueError(f"Budget's {name} must be a number, zero or more, not {limit!r}.")
        for model, price in self.prices.items():
            if not isinstance(price, tuple | list) or len(price) != 2:
                raise ValueError(f"The price of {model!r} must be (input, output), not {price!r}.")


def reached(budget: Budget, usage: Mapping[str, Any]) -> str | None:
    """The name of a limit that `usage` has reached."""
    for name, key in _LIMITS.items():
        if (limit := getattr(budget, name)) is not None and (usage.get(key) or 0) >= limit:
            return name
    return None


def add_usage(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    """The sum of two usages, either of which may lack keys. `seconds` is a clock reading, not an amount."""
    agents = dict(left.get("agents", {}))
    for name, counts in right.get("agents", {}).items():
        agents[name] = _add_counts(agents.get(name, {}), counts)
    seconds = max(left.get("seconds", 0.0), right.get("seconds", 0.0))
    return {**_add_counts(left, right), "seconds": seconds, "agents": agents}


def _add_counts(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    total: dict[str, Any] = {key: left.get(key, 0) + right.get(key, 0) for key in _SUMS}
    ours, theirs = left.get("cost_usd", 0.0), right.get("cost_usd", 0.0)
    total["cost_usd"] = None if ours is None or theirs is None else ours + theirs
    return total
