"""What a model call costs, from the user's own prices or the table that ships in `genai-prices`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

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
