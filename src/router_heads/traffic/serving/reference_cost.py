"""Estimates what the reference alone would have cost for the routed requests, which is the other half of a saving.

The reference would have had every turn of a conversation, and so a warm cache, and it writes at its own length. A
*basis* is the source of an estimate. Each basis below counts the reference's cache. Where none applies, the cost is
unknown. A request's *size* is its cost at fixed, typical prices. A *hole* is a shadowed turn of which the reference's
cost is unknown.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from router_heads.deploy.usage import INPUT_SIZE
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.protocol.ratios import FEWEST_UNITS, RatioSample
from router_heads.traffic.serving.record import RequestRecord
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.conversation import OPENING

# The bases, from the soundest.
OWN_CALLS = "calls"  # the reference itself answered
SHADOW = "shadow"  # its bills for the conversations that the shadow drew
LOG = "log"  # its tokens in the router's log, beside those of the model that answered
TOKENS = "tokens"  # the kept answer's tokens at its prices
MEAN_COSTS = "mean costs"  # its mean cost in the router's log, where the server has no prices
_WEAKEST_FIRST = (MEAN_COSTS, TOKENS, LOG, OWN_CALLS)
FEWEST_SHADOWED = 30  # conversations, from which the shadow is preferred to another basis
MOST_HOLES = 0.05  # the share of shadowed conversations that may have a hole
_TYPICAL_PRICE = replace(INPUT_SIZE, output=4.0)

# Why there is no estimate.
WRONG_PRICE = "The reference's bills differ from its price by more than a tenth."
NO_CACHE_PRICE = "Calls have cached tokens, and a price lacks `cached_input`."
NO_PRICES = "Calls have cached tokens, which mean costs do not count. Give each upstream a price."
NO_LENGTHS = "The upstreams differ in their settings, and the log does not say how long the reference's answers are."
NO_COST = "A call or the reference has no price, or no count of tokens."


class _ScaledPart(NamedTuple):
    """The input's or the output's part of an estimate, which costs `amount * sample.ratio * unit_price`."""

    sample: RatioSample  # from the log: the reference's amount, relative to that of the model that answered
    unit_price: float  # the reference's
    amount: float  # the kept call's input size or output tokens


class Estimate(NamedTuple):
    """The reference's cost for one request."""

    cost: float | None
    basis: str  # or why there is none
    parts: tuple[_ScaledPart, ...] = ()  # where the basis is the log


def _with_warm_cache(record: RequestRecord, tokens: TokenCounts) -> TokenCounts:
    """Return the tokens that the call would have had, had its model answered the turn before."""
    return tokens.with_cached(max(tokens.cached or 0, record.earlier_input)) if record.earlier_input else tokens


def _is_like_the_log(record: RequestRecord, kept: Call, price: Price) -> bool:
    """Tell whether the log shows the reference's cache at work, or the request would not have used it."""
    is_later_turn = not record.request.turn.is_first
    if price.cached_input is None or not (is_later_turn or kept.tokens.cached):
        return True
    served = record.served
    usage = served.router.router.document.usage
    if not (usage and served.reference_usage):
        return False
    return served.reference_usage.counts_caches and (usage.has_conversations or not is_later_turn)


def _from_log(record: RequestRecord, kept: Call, price: Price) -> Estimate | None:
    """Estimate the reference's cost by scaling the kept call's tokens by the two models' ratios in the log.

    Return None if the log has no such ratios, or if they do not fit this request.
    """
    samples = record.served.beside_reference(kept.upstream)
    unit_prices = record.served.reference_unit_prices
    has_lost_its_cache = record.changed_model and kept.tokens.cached is not None
    tokens = _with_warm_cache(record, kept.tokens) if has_lost_its_cache else kept.tokens
    input_size = INPUT_SIZE.of(tokens)
    if not (samples and unit_prices and input_size and _is_like_the_log(record, kept, price)) or tokens.output is None:
        return None
    cost_without_tiers = replace(price, tiers=()).of(tokens)
    surcharge = (price.of(tokens) or 0.0) / cost_without_tiers if cost_without_tiers else 1.0  # of a long input
    parts = (
        _ScaledPart(samples.input, unit_prices[0], surcharge * input_size),
        _ScaledPart(samples.output, unit_prices[1], surcharge * tokens.output),
    )
    return Estimate(price.call + sum(part.amount * part.sample.ratio * part.unit_price for part in parts), LOG, parts)


def _at_prices(record: RequestRecord, kept: Call) -> Estimate:
    """Estimate the reference's cost on a server that has prices.

    The basis is the reference's call if it answered, or else the log's ratios, or else the kept call's tokens.
    """
    reference = record.served.reference
    if reference is None or reference.price is None:
        return Estimate(None, NO_COST)
    price = reference.price
    tokens = kept.tokens
    if any(call.lacks_cache_price for call in record.calls):
        return Estimate(None, NO_CACHE_PRICE)
    if kept.upstream == reference:
        if kept.belies_its_price:  # so the estimates for the other requests are wrong
            return Estimate(None, WRONG_PRICE)
        cost = price.of(_with_warm_cache(record, tokens)) if record.changed_model else kept.cost
        return Estimate(cost, NO_COST if cost is None else OWN_CALLS)
    if tokens.cached and price.cached_input is None and price.input:
        return Estimate(None, NO_CACHE_PRICE)
    from_log = _from_log(record, kept, price)
    if from_log:
        return from_log
    if kept.upstream.option.has_settings or reference.option.has_settings:
        return Estimate(None, NO_LENGTHS)
    cost = price.of(_with_warm_cache(record, tokens) if record.changed_model or not tokens.cached else tokens)
    return Estimate(cost, NO_COST if cost is None else TOKENS)


def _at_mean_costs(record: RequestRecord, kept: Call) -> Estimate:
    """Estimate the reference's cost as its mean cost in the log, on a server that has no prices.

    Where the kept call has a bill, the reference's is taken to differ from its mean by the same factor.
    """
    served = record.served
    if kept.tokens.cached and served.router.conversation_rule != OPENING:
        return Estimate(None, NO_PRICES)
    reference_mean = served.router.mean_costs[served.router.reference]
    if reference_mean is None:
        return Estimate(None, NO_COST)
    kept_mean = served.mean_cost(kept.upstream)
    if not kept_mean:
        return Estimate(reference_mean, MEAN_COSTS)
    factor = (served.cost_of(kept) or kept_mean) / kept_mean
    return Estimate(reference_mean * factor, MEAN_COSTS)


def estimate(record: RequestRecord) -> Estimate:
    """Return the reference's cost for a request. If no answer was kept, that is what any call to the reference cost."""
    served = record.served
    if record.kept:
        return _at_prices(record, record.kept) if served.is_priced else _at_mean_costs(record, record.kept)
    call = next((call for call in record.calls if call.upstream is served.reference), None)
    cost = served.cost_of(call) if call else 0.0
    return Estimate(cost, NO_COST if cost is None else OWN_CALLS)


def cost_alone(reference: Upstream, calls: list[Call]) -> float | None:
    """Return what the reference's call would have cost without the request's other calls, or None if that is unknown.

    Options of one model may share a cache, which the first call then fills for the others. So the reference is charged
    for the input of whichever of them had the fewest cached tokens.
    """
    answered = [call for call in calls if not call.error]
    call = next((call for call in answered if call.upstream == reference), None)
    if call is None or call.lacks_cache_price:
        return None
    same_model_tokens = [
        answered_call.tokens
        for answered_call in answered
        if answered_call.upstream.served_name == reference.served_name
    ]
    coldest = min(same_model_tokens, key=lambda tokens: tokens.cached or 0)
    if coldest.cached is None or coldest.cached == call.tokens.cached:
        return call.cost
    tokens_alone = coldest._replace(output=call.tokens.output, reasoning=call.tokens.reasoning)
    return reference.price.of(tokens_alone) if reference.price else None


class Total(NamedTuple):
    """The reference's estimated cost for all routed requests."""

    cost: float
    margin: float | None  # of a 95% interval; None where the basis gives none
    basis: str


class ReferenceCost:
    """The total over all routed requests, from the estimate for each or from the shadow."""

    def __init__(self) -> None:
        self.why_unknown: str | None = None
        self._bases: set[str] = set()
        self._from_log = defaultdict[tuple[RatioSample, float], float](float)  # by sample and unit price, the amounts
        # On the shadow's basis, the total is the known cost plus the other requests' size times the sample's ratio.
        self._known_cost = 0.0  # of the requests that need no shadow
        self._size_to_estimate = 0.0  # of all other requests; NaN once one is unknown
        self._shadowed = RatioSample()  # by conversation, the size as `x` and the reference's cost as `y`
        self._holes = 0  # drawn conversations of which the reference did not answer every turn

    def _size(self, record: RequestRecord) -> float | None:
        """Return a request's size, NaN if that is unknown, or None if the request needs no shadow.

        It needs none if it has no answer, or if the reference has answered its whole conversation. The size ignores the
        reported cache counts, since the shadow's calls warm the caches.
        """
        if record.kept is None or record.only_reference_has_answered:
            return None
        tokens = record.kept.tokens
        size = _TYPICAL_PRICE.of(TokenCounts(tokens.input, tokens.output).with_cached(record.earlier_input))
        return math.nan if size is None else size

    def add(self, record: RequestRecord, estimated: Estimate) -> None:
        """Add a request whose routed cost is known, with the estimate of the reference's cost for it."""
        size = self._size(record)
        if size is not None:
            self._size_to_estimate += size
        elif record.kept:
            self._known_cost += (
                math.nan if record.kept.cost is None or record.kept.lacks_cache_price else record.kept.cost
            )
        else:
            self._known_cost += estimated.cost or 0.0
        if estimated.cost is None:
            self.why_unknown = estimated.basis
        elif record.kept:
            self._bases.add(estimated.basis)
        for part in estimated.parts:
            self._from_log[part.sample, part.unit_price] += part.amount

    def add_shadow(self, record: RequestRecord, calls: list[Call]) -> None:
        """Count what the reference billed for a drawn request. A conversation counts only while it has no hole."""
        served = record.served
        conversation = record.conversation
        size = self._size(record)
        if not (served.is_priced and served.reference and size) or record.cost is None or conversation.has_hole:
            return
        earlier_size, earlier_cost = conversation.shadowed or (0.0, 0.0)
        if conversation.shadowed:  # a conversation is one unit of the sample, so take its earlier sums out first
            self._shadowed = self._shadowed.with_unit(earlier_size, earlier_cost, times=-1)
        cost = cost_alone(served.reference, [*record.calls, *calls])
        if cost is None or math.isnan(size):
            conversation.has_hole = True
            self._holes += 1
            return
        conversation.shadowed = earlier_size + size, earlier_cost + cost
        self._shadowed = self._shadowed.with_unit(*conversation.shadowed)

    @property
    def shadow_warning(self) -> str | None:
        """A warning if the reference's failures have biased the shadow's sample, which is then no basis, or None."""
        drawn = self._holes + self._shadowed.units
        if self._holes <= max(MOST_HOLES * drawn, 1):
            return None
        return (
            f"The reference has no answer or no cost for a turn of {self._holes:,} of {drawn:,} shadowed "
            "conversations, so the shadow cannot measure the saving. The reference may be refusing another model's "
            "tool calls."
        )

    def by_shadow(self, *, is_last_resort: bool) -> Total | None:
        """Return the total on the basis of the shadow, or None while that has seen too little."""
        sample = self._shadowed
        if sample.units < (FEWEST_UNITS if is_last_resort else FEWEST_SHADOWED) or self.shadow_warning:
            return None
        cost = self._known_cost + self._size_to_estimate * sample.ratio
        if math.isnan(cost):
            return None
        unshadowed_size = max(self._size_to_estimate - sample.x, 0.0)
        return Total(cost, sample.margin(unshadowed_size), SHADOW)

    def by_estimates(self, cost: float) -> Total:
        """Return the sum of the requests' estimates, which is `cost`, with the weakest basis among them."""
        basis = next((basis for basis in _WEAKEST_FIRST if basis in self._bases), OWN_CALLS)
        if basis in (TOKENS, MEAN_COSTS):
            return Total(cost, None, basis)
        # The parts come from the same conversations, so their errors may add up.
        margin = sum(price * sample.margin(amount) for (sample, price), amount in self._from_log.items())
        return Total(cost, margin, basis)
