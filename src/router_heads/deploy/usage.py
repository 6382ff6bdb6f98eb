"""What the log said of each model's tokens, by which a server prices a plan anew and estimates the reference's bill."""

from dataclasses import dataclass
from statistics import fmean

from router_heads.protocol.prices import Price, TokenCounts
from router_heads.protocol.ratios import RatioSample
from router_heads.storage.typed import optional

# A call's size is its cost at these typical prices. It follows the cache as a bill does, also where the model is free.
SIZE = Price(input=1.0, output=4.0, cached_input=0.1)


@dataclass(frozen=True)
class ModelUsage:
    """One model's calls in the log."""

    cost: float  # the mean of those with token counts
    calls: list[TokenCounts]  # the means of equally large groups of them, from the shortest input
    beside_reference: RatioSample | None  # by conversation, its calls' size and the reference's cost for them

    @property
    def counts_caches(self) -> bool:
        """Whether the log says how many of its tokens were cached."""
        return self.calls[0].cached is not None

    def price_factor(self, price: Price) -> float | None:
        """Return what its calls cost at this price, as a multiple of what they did, or None if they were free."""
        return fmean(price.of(tokens) or 0.0 for tokens in self.calls) / self.cost if self.cost else None


@dataclass(frozen=True)
class LoggedUsage:
    has_conversations: bool
    models: dict[str, ModelUsage]  # those that have token counts


@dataclass(frozen=True)
class Spending:
    """What one plan spends on one of its models."""

    cost: float  # for an input of the plan
    beside_reference: RatioSample | None = optional()  # as in `ModelUsage`, on the inputs that this model answers
