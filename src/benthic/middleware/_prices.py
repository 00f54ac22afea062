"""What a model call costs, from the user's own prices or the table that ships in `genai-prices`."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

Prices = Mapping[str, tuple[float, float]]


def cost_usd(model: str | None, provider: str | None, counts: Mapping[str, Any], own: Prices) -> float | None:
    """None if the price is unknown. `counts["input_tokens"]` includes the cached ones."""
    if model in own:
        read, written = own[model or ""]
        return float(counts["input_tokens"] * read + counts["output_tokens"] * written) / 1e6
    if (listed := _listed(model, provider)) is None:
        return None
    from genai_prices import Usage, calc_price

    cached, stored = counts["cached_tokens"], counts["cache_write_tokens"]
    usage = Usage(
        input_tokens=max(counts["input_tokens"], cached + stored),
        output_tokens=counts["output_tokens"],
        cache_read_tokens=cached,
        cache_write_tokens=stored,
    )
    return float(calc_price(usage, listed[0], provider_id=listed[1]).total_price)


def require_price(model: str | None, provider: str | None, own: Prices) -> None:
    if model not in own and _listed(model, provider) is None:
        raise ValueError(
            f"max_cost_usd can't be enforced: the price of model {model!r} is unknown. Use max_tokens, or "
            f"give Budget(prices={{{model!r}: (input, output)}}) in dollars per million tokens."
        )


@lru_cache(maxsize=256)
def _listed(model: str | None, provider: str | None) -> tuple[str, str] | None:
    if not model or model == "scripted" or provider == "ollama":
        return None
    from genai_prices import Usage, calc_price

    # One provider's client often talks to another's server, so the name alone is tried too.
    for provider_id in dict.fromkeys((provider, None)):
        try:
            return model, calc_price(Usage(input_tokens=0), model, provider_id=provider_id).provider.id
        except LookupError:
            continue
    return None
