"""The prices of known models at known providers, in USD, from the data that genai-prices bundles.

The library would also guess a provider from a model's name, or from the start of a URL. That gives a self-hosted model
or a look-alike host a price that nobody pays, so providers are recognised here, and the library only finds the model.
"""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from router_heads.protocol.prices import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

CATALOGUE = "genai-prices"
CATALOGUE_UNIT = "USD"

# The hosts that bill by the token, under the library's id of each provider. Those that also run their customers' own
# models, as Modal, Databricks and Vertex AI do, are left out.
_HOSTS = {
    "anthropic": r"api\.anthropic\.com",
    "arcee": r"api\.arcee\.ai",
    "avian": r"api\.avian\.io",
    "aws": r"bedrock-runtime\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com",
    "azure": r"[a-z0-9-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
    "baseten": r"inference\.baseten\.co",
    "cerebras": r"api\.cerebras\.ai",
    "cloudflare": r"api\.cloudflare\.com",
    "cohere": r"api\.cohere\.(ai|com)",
    "deepseek": r"api\.deepseek\.com",
    "doubleword": r"api\.doubleword\.ai",
    "fireworks": r"api\.fireworks\.ai",
    "google": r"generativelanguage\.googleapis\.com",
    "groq": r"api\.groq\.com",
    "meta": r"api\.meta\.ai",
    "minimax": r"api\.minimax\.io",
    "mistral": r"api\.mistral\.ai",
    "moonshotai": r"api\.moonshot\.ai",
    "novita": r"api\.novita\.ai",
    "openai": r"api\.openai\.com",
    "openrouter": r"openrouter\.ai",
    "ovhcloud": r"oai\.endpoints\.kepler\.ai\.cloud\.ovh\.net",
    "perplexity": r"api\.perplexity\.ai",
    "together": r"api\.together\.(xyz|ai)",
    "x-ai": r"api\.x\.ai",
    "zai": r"api\.z\.ai",
    "zhipuai": r"open\.bigmodel\.cn",
}
# What logs call a provider, where that is not the library's id.
_OTHER_NAMES = {
    "azure_openai": "azure",
    "bedrock": "aws",
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "grok": "x-ai",
    "moonshot": "moonshotai",
    "together_ai": "together",
    "togetherai": "together",
    "x_ai": "x-ai",
    "xai": "x-ai",
}
# The library's name for each of our amounts, and how many of our units its amount is for.
_AMOUNTS = {
    "input": ("input_mtok", 1),
    "output": ("output_mtok", 1),
    "call": ("requests_kcount", 1000),
    "cached_input": ("cache_read_mtok", 1),
    "cache_write": ("cache_write_mtok", 1),
    "cache_write_hour": ("cache_write_1h_mtok", 1),
    "reasoning": ("output_reasoning_mtok", 1),
}
_SERVICE_FIELDS = ("service_tier", "speed")
_USUAL_SERVICE = (None, "auto", "default", "standard", "standard_only", "on_demand")
_MINUTES_OF_A_DAY = range(0, 24 * 60, 15)


def provider_at(host: str) -> str | None:
    """Return the provider whose API is at exactly this host, or None."""
    return next((provider for provider, pattern in _HOSTS.items() if re.fullmatch(pattern, host.lower())), None)


def provider_called(name: str) -> str | None:
    """Return the id of the provider that a log calls by this name, or None if it is unknown."""
    key = re.sub(r"[\s-]+", "_", name.strip().lower())
    return key if key in _HOSTS else _OTHER_NAMES.get(key)


def _amounts(stated: "ModelPrice") -> dict[tuple[str, int], float]:
    """Return the amounts of one of the library's prices by key and tier, as `Price.from_amounts` takes them."""
    amounts = {}
    for key, (name, units) in _AMOUNTS.items():
        amount: Any = getattr(stated, name)
        if amount is None:
            continue
        amounts[key, 0] = float(getattr(amount, "base", amount)) / units
        for tier in getattr(amount, "tiers", ()):
            amounts[key, tier.start] = float(tier.price) / units
    return amounts


def _start_of_price(entry: "ModelInfo", day: date) -> date | None:
    """Return the last day up to `day` on which the entry's price changed, or None if it tells of no change."""
    conditions = entry.prices if isinstance(entry.prices, list) else []
    starts = (getattr(condition.constraint, "start_date", None) for condition in conditions)
    return max((start for start in starts if start and start <= day), default=None)


def catalogue_price(
    provider: str, model: str, *, settings: Mapping[str, Any] | None = None, day: date | None = None
) -> Price | None:
    """Return a model's price at a provider, or None if it is unknown or the library is not installed.

    A price that changes with the time of day is taken at its highest, so that no cap on spending is passed.

    Args:
        provider: As `provider_at` or `provider_called` gives it.
        model: What the provider calls the model.
        settings: The fields that each request sets. A `service_tier` or `speed` among them has a price of its own.
        day: By default today, in UTC.
    """
    try:
        import genai_prices
        from genai_prices import data
    except ImportError:
        return None

    seller = next((candidate for candidate in data.providers if candidate.id == provider), None)
    entry = seller.find_model(model.removeprefix("models/"), all_providers=data.providers) if seller else None
    if seller is None or entry is None:
        return None
    day = day or datetime.now(UTC).date()
    midnight = datetime.combine(day, time(), UTC)

    settings = settings or {}
    service = {name: str(settings[name]) for name in _SERVICE_FIELDS if settings.get(name) not in _USUAL_SERVICE}
    is_resold = not any(entry is listed for listed in seller.models)
    if service and (is_resold or entry.get_prices(midnight, service) == entry.get_prices(midnight)):
        return None  # the library would take the usual price for a service that it does not know

    moments = (midnight + timedelta(minutes=minutes) for minutes in _MINUTES_OF_A_DAY)
    amounts_by_time = [_amounts(entry.get_prices(moment, service)) for moment in moments]
    amounts = max(amounts_by_time, key=lambda stated: sum(stated.values()))
    has_token_prices = ("input", 0) in amounts and ("output", 0) in amounts
    if not has_token_prices and not model.endswith(":free"):  # the library would take what an entry lacks for 0
        return None

    remarks = [f"with the {name} {value}" for name, value in service.items()]
    start = _start_of_price(entry, day)
    if start:
        remarks.append(f"in force since {start}")
    if any(stated != amounts for stated in amounts_by_time):
        remarks.append("at the most expensive time of day")
    # The library does not date its data, which can be no newer than its file.
    installed = date.fromtimestamp(Path(data.__file__).stat().st_mtime)
    origin = f"{provider}/{entry.id} in {CATALOGUE} {genai_prices.__version__} (data from {installed} or earlier)"
    return Price.from_amounts(amounts, ", ".join([origin, *remarks]))
