"""Each model's token usage in the log, from which a server prices a plan anew and estimates the reference's bill."""

from dataclasses import dataclass, replace
from statistics import fmean

from router_heads.protocol.prices import Price, TokenCounts
from router_heads.protocol.ratios import RatioSample
from router_heads.storage.typed import optional

# An input's size is its cost at these typical prices. So it reflects caching as a bill does, even for a free model.
INPUT_SIZE = Price(input=1.0, cached_input=0.1, cache_write=1.25)


@dataclass(frozen=True)
class BesideReference:
    """A model's tokens as `x`, and the reference's on the same requests as `y`, with a conversation as the unit.

    Input and output are kept apart, since longer contexts do not make the reference reason for longer.
    """

    input: RatioSample  # of the inputs' sizes, as `INPUT_SIZE` defines them
    output: RatioSample


@dataclass(frozen=True)
class ModelUsage:
    """The cost and the tokens of one model's calls in the log."""

    cost: float  # the mean of the calls that have token counts
    calls: list[TokenCounts]  # the mean counts of equally large groups of those calls, from the shortest input
    beside_reference: BesideReference | None

    @property
    def counts_caches(self) -> bool:
        """Whether the log says how many of its tokens were cached."""
        return self.calls[0].cached is not None

    def unit_prices(self, price: Price) -> tuple[float, float]:
        """Return the cost of one unit of input size and the cost of one output token, at this price below any tier."""
        total = TokenCounts(*(sum(count or 0.0 for count in counts) for counts in zip(*self.calls, strict=True)))
        price = replace(price, call=0.0, tiers=())
        input_cost = price.of_counts(total._replace(output=0.0, reasoning=0.0))
        output_cost = price.of_counts(total) - input_cost
        return input_cost / (INPUT_SIZE.of_counts(total) or 1.0), output_cost / (total.output or 1.0)

    def price_factor(self, price: Price) -> float | None:
        """Return what its calls cost at this price, as a multiple of what they did, or None if they were free."""
        return fmean(price.of(tokens) or 0.0 for tokens in self.calls) / self.cost if self.cost else None


@dataclass(frozen=True)
class LoggedUsage:
    """The token usage of all the models in the log."""

    has_conversations: bool
    models: dict[str, ModelUsage]  # those that have token counts


@dataclass(frozen=True)
class Spending:
    """What one plan spends on one of its models."""

    cost: float  # for an input of the plan
    beside_reference: BesideReference | None = optional()  # on the inputs that this model answers
