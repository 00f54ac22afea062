"""What a run has used, and the limits on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from langgraph.channels import BinaryOperatorAggregate
from typing_extensions import TypedDict

from benthic.middleware._prices import Prices

Counts = dict[str, Any]

_VERSION = 1
# The order of the keys is part of the stored form.
_NOTHING: Counts = {
    "model_calls": 0,
    "input_tokens": 0,
    "output_tokens": 0,
    "cached_tokens": 0,
    "cache_write_tokens": 0,
    "total_tokens": 0,
    "cost_usd": 0.0,
}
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


def add_counts(shares: dict[str, Counts], agent: str, counts: Mapping[str, Any]) -> None:
    """Add to an agent's share, in place. `counts` may lack keys."""
    share = shares.get(agent) or shares.setdefault(agent, _NOTHING.copy())
    for key, amount in counts.items():
        if key in share:
            share[key] = None if amount is None or share[key] is None else share[key] + amount


def usage_of(shares: Mapping[str, Counts], seconds: float = 0.0) -> dict[str, Any]:
    """The agents' shares, and their totals."""
    total: dict[str, Counts] = {}
    for share in shares.values():
        add_counts(total, "", share)
    agents = {name: share.copy() for name, share in shares.items()}
    return {**total.get("", _NOTHING), "seconds": seconds, "agents": agents}


def add_usage(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    """The sum of two usages, either of which may be empty. `seconds` is a clock reading, not an amount."""
    shares = {name: share.copy() for name, share in left.get("agents", {}).items()}
    for name, counts in right.get("agents", {}).items():
        add_counts(shares, name, counts)
    return usage_of(shares, max(left.get("seconds", 0.0), right.get("seconds", 0.0)))


class UsageChannel(BinaryOperatorAggregate[Any]):
    """Every checkpoint holds the usage, so it is stored as bare numbers: [version, seconds, shares]."""

    def checkpoint(self) -> Any:
        shares = {name: [*map(share.get, _NOTHING)] for name, share in self.value.get("agents", {}).items()}
        return [_VERSION, self.value.get("seconds", 0.0), shares]

    def from_checkpoint(self, checkpoint: Any) -> Self:
        if isinstance(checkpoint, list):
            if checkpoint[0] > _VERSION:
                raise ValueError("This thread's usage was stored by a newer Benthic. Upgrade to open it.")
            _, seconds, stored = checkpoint
            shares = {name: dict(zip(_NOTHING, numbers, strict=True)) for name, numbers in stored.items()}
            checkpoint = usage_of(shares, seconds)
        return super().from_checkpoint(checkpoint)
