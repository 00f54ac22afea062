"""What a run has used and the limits on it. Prices are the user's own, or those of `genai-prices`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from langgraph.channels import BinaryOperatorAggregate
from typing_extensions import TypedDict

Prices = Mapping[str, tuple[float, float]]

_TIERS = ("flex", "priority")
# LangChain's names for providers, where the table has another.
_PROVIDER_IDS = {"amazon_bedrock": "aws", "anthropic-bedrock": "aws", "google_genai": "google"}
# Models that nobody runs on a machine of their own.
_HOSTED_ONLY = re.compile(r"(claude|gemini|grok|gpt-\d|o\d)[\w.@-]*")
# An Ollama tag, a file of weights, or OpenAI's open model, which it doesn't serve itself.
_LOCAL = re.compile(r"^(?!ft:).*:|gguf|^gpt-oss", re.IGNORECASE)


def token_counts(usage: Mapping[str, Any]) -> dict[str, Any]:
    """Benthic's counts from a reply's `usage_metadata`."""
    read, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    details = usage.get("input_token_details") or {}

    def total(*endings: str) -> int:
        # OpenAI's client puts the service tier before a name, as in `flex_cache_read`.
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    # Anthropic's client reports cache writes either in total or by their lifetime.
    stored = total("cache_creation") or total("_5m_input_tokens", "_1h_input_tokens")
    return {
        "input_tokens": read,
        "output_tokens": written,
        "cached_tokens": total("cache_read"),
        "cache_write_tokens": stored,
        "total_tokens": read + written,
    }


def cost_usd(
    model: str | None, provider: str | None, usage: Mapping[str, Any], own: Prices, *, limited: bool = False
) -> float | None:
    """The price of a reply's `usage_metadata`, or None if it is unknown.

    A `limited` run must count something, so there a service tier with no listed price costs the standard one.
    """
    counts = token_counts(usage)
    if model in own:
        read, written = own[model or ""]
        return float(counts["input_tokens"] * read + counts["output_tokens"] * written) / 1e6
    if (listed := _listed(model, provider)) is None:
        return None
    from genai_prices import Usage, calc_price

    details = usage.get("input_token_details") or {}
    cached, stored = counts["cached_tokens"], counts["cache_write_tokens"]
    priced = Usage(
        input_tokens=max(counts["input_tokens"], cached + stored),
        output_tokens=counts["output_tokens"],
        cache_read_tokens=cached,
        cache_write_tokens=stored,
        cache_write_1h_tokens=min(details.get("ephemeral_1h_input_tokens") or 0, stored),
    )
    context = next(({"service_tier": tier} for tier in _TIERS if tier in details), None)
    price = calc_price(priced, listed[0], provider_id=listed[1], price_context=context)
    tiers = [variant.when for variant in price.model.price_variants or ()]
    if context and context not in tiers and not limited:
        return None
    return float(price.total_price)


def require_price(model: str | None, provider: str | None, own: Prices) -> None:
    if model not in own and _listed(model, provider) is None:
        raise ValueError(
            f"max_cost_usd can't be enforced: the price of model {model!r} is unknown. Use max_tokens, or "
            f"give Budget(prices={{{model!r}: (input, output)}}) in dollars per million tokens."
        )


@lru_cache(maxsize=256)
def _listed(model: str | None, provider: str | None) -> tuple[str, str] | None:
    """The model's name and its provider's id, if the table has a price that applies."""
    if not model or model == "scripted" or provider == "ollama":
        return None
    if provider in ("openai", "anthropic", "deepseek") and _LOCAL.search(model):
        return None
    if provider and (price := _look_up(model, _PROVIDER_IDS.get(provider, provider))):
        return model, price.provider.id
    # One provider's client often talks to another's server, so the name alone is tried too. The table
    # matches by prefix, which would price a local model as its hosted namesake.
    price = _look_up(model, None)
    if price and (price.model.id == model or _HOSTED_ONLY.fullmatch(model)):
        return model, price.provider.id
    return None


def _look_up(model: str, provider_id: str | None) -> Any:
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(input_tokens=0), model, provider_id=provider_id)
    except LookupError:
        return None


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


def update_usage(current: Mapping[str, Any], write: Mapping[str, Any]) -> dict[str, Any]:
    """The state's reducer. A run starts by writing a usage with no shares, which resets the count.

    LangGraph's `Overwrite` would do that too, but it reaches `stream_mode="updates"`, and is no plain data.
    """
    if write.get("agents") == {}:
        return dict(write)
    return add_usage(current, write)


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
