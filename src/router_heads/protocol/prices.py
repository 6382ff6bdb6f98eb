"""What a provider bills for a call. `Price.of_counts` is the one function that turns tokens into money."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from router_heads.storage.typed import optional

MILLION = 1e6


class TokenCounts(NamedTuple):
    """The tokens that a call is billed for. A count is None if the provider did not state it."""

    input: float | None
    output: float | None
    cached: float | None = None  # the part of `input` that was read from the cache
    cache_write: float | None = None  # the part of `input` that was written to it
    cache_write_hour: float | None = None  # the part of `cache_write` that is kept for an hour
    reasoning: float | None = None  # the part of `output` that was reasoning

    def with_cached(self, cached: float) -> "TokenCounts":
        """Return the counts that the call would have had if this much of its input had been in the cache.

        If the call wrote to the cache, the sum of its reads and writes is kept: what it no longer reads, it writes.
        """
        if self.input is None:
            return self
        cached = min(cached, self.input)
        if not self.cache_write:
            return self._replace(cached=cached)
        written = max((self.cached or 0) + self.cache_write - cached, 0)
        hour_share = (self.cache_write_hour or 0) / self.cache_write
        return self._replace(cached=cached, cache_write=written, cache_write_hour=hour_share * written)


# The name of each count in a log, in the order of the fields of `TokenCounts`.
TOKEN_COLUMNS = tuple(f"{name}_tokens" for name in TokenCounts._fields)


# The keys of a price in a config or a list, which are the amounts of `Price`.
PRICE_KEYS = ("input", "output", "call", "cached_input", "cache_write", "cache_write_hour", "reasoning")
_TIER_KEY = re.compile(r"(?P<key>.+)_above_(?P<number>[0-9]{1,12})(?P<unit>[km]?)(_tokens)?")
_TIER_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}


def key_and_tier(name: str) -> tuple[str, int]:
    """Split `input_above_200k` into `input` and 200,000. A name without such an ending is of the tier above 0."""
    match = _TIER_KEY.fullmatch(name)
    if match is None:
        return name, 0
    return match["key"], int(match["number"]) * _TIER_UNITS[match["unit"]]


@dataclass(frozen=True)
class Price:
    """A model's prices for a million tokens of each kind, and for a call.

    A kind whose price is None costs as much as the kind that it is a part of, as cached input is of input.
    """

    input: float = 0.0
    output: float = 0.0
    call: float = 0.0
    cached_input: float | None = optional()
    cache_write: float | None = optional()
    cache_write_hour: float | None = optional()
    reasoning: float | None = optional()
    # From the lowest, each number of input tokens above which the whole call has another price, and that price.
    tiers: tuple[tuple[float, "Price"], ...] = ()
    source: str | None = optional()  # the entry of a catalogue and its date; None for a price that the user gave

    @classmethod
    def from_amounts(cls, amounts: Mapping[tuple[str, int], float], source: str | None = None) -> "Price":
        """Return the price with these amounts, each under its key and tier as `key_and_tier` gives them.

        A tier takes each amount that it lacks from the tier below.
        """
        tier_amounts: dict[str, Any] = {}
        prices = {}
        for tier in sorted({0, *(above for _, above in amounts)}):
            tier_amounts |= {key: amount for (key, above), amount in amounts.items() if above == tier}
            prices[tier] = cls(**tier_amounts)
        lowest = prices.pop(0)
        return replace(lowest, tiers=tuple(prices.items()), source=source)

    def of_counts(self, tokens: TokenCounts) -> Any:
        """Return the cost of one call from numbers, or of many from arrays. No count may be None.

        An `input` or `output` that is NaN makes the cost NaN, unless such tokens are free.
        """
        counts: Any = tokens
        write_price = self.input if self.cache_write is None else self.cache_write
        # Each part is charged what it costs more, or less, than the tokens that it is a part of.
        terms = (
            (self.input, counts.input),
            (self.output, counts.output),
            (_difference(self.cached_input, self.input), counts.cached),
            (write_price - self.input, counts.cache_write),
            (_difference(self.cache_write_hour, write_price), counts.cache_write_hour),
            (_difference(self.reasoning, self.output), counts.reasoning),
        )
        cost = self.call
        for price, count in terms:
            if price:
                cost = cost + price * count / MILLION
        for above, tier in self.tiers:
            cost = cost + (counts.input > above) * (tier.of_counts(tokens) - cost)
        return cost

    def of(self, tokens: TokenCounts) -> float | None:
        """Return the cost of a call, or None if it depends on input or output tokens that were not counted."""
        totals = [math.nan if count is None else count for count in (tokens.input, tokens.output)]
        parts = [count or 0.0 for count in tokens[2:]]
        cost = float(self.of_counts(TokenCounts(*totals, *parts)))
        return None if math.isnan(cost) else max(cost, 0.0)

    def cache_saving(self, tokens: TokenCounts) -> float | None:
        """Return how much more the call would have cost with an empty cache, or None if that is unknown or nothing."""
        cost = self.of(tokens)
        cold_cost = self.of(tokens.with_cached(0))
        if not tokens.cached or self.cached_input is None or cost is None or cold_cost is None:
            return None
        return cold_cost - cost


def _difference(price: float | None, usual: float) -> float:
    """Return how much a special price lies above the `usual` one, or 0 if there is no special price."""
    return 0.0 if price is None else price - usual
