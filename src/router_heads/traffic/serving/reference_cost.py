"""Estimates what the reference alone would have cost for the routed requests, which is the other half of a saving.

The reference would have had every turn of a conversation, and so a warm cache, and it writes at its own length. Each
basis below counts its cache. Where none applies, the cost is unknown.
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
FEWEST_SHADOWED = 30  # conversations, before the shadow goes before another basis
MOST_HOLES = 0.05  # of those
_TYPICAL_PRICE = replace(INPUT_SIZE, output=4.0)

WRONG_PRICE = "The reference's bills differ from its price by more than a tenth."
NO_CACHE_PRICE = "Calls have cached tokens, and a price lacks `cached_input`."
NO_PRICES = "Calls have cached tokens, which mean costs do not count. Give the upstreams prices."
NO_LENGTHS = "The options differ in their settings, and the log does not tell how long the reference's answers are."
NO_COST = "A call or the reference has no price, or no count of tokens."


class _Scaled(NamedTuple):
    """A part of an estimate: the tokens that the kept call had, times a sample's ratio and the reference's price."""

    sample: RatioSample
    unit_price: float
    amount: float


class Estimate(NamedTuple):
    """The reference's cost for one request."""

    cost: float | None
    basis: str  # or why there is none
    parts: tuple[_Scaled, ...] = ()  # where the basis is the log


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
    samples = record.served.beside_reference(kept.upstream)
    unit_prices = record.served.reference_unit_prices
    has_lost_its_cache = record.changed_model and kept.tokens.cached is not None
    tokens = _with_warm_cache(record, kept.tokens) if has_lost_its_cache else kept.tokens
    size = INPUT_SIZE.of(tokens)
    if not (samples and unit_prices and size and _is_like_the_log(record, kept, price)) or tokens.output is None:
        return None
    without_tiers = replace(price, tiers=()).of(tokens)
    surcharge = (price.of(tokens) or 0.0) / without_tiers if without_tiers else 1.0  # of a long input
    parts = (
        _Scaled(samples.input, unit_prices[0], surcharge * size),
        _Scaled(samples.output, unit_prices[1], surcharge * tokens.output),
    )
    return Estimate(price.call + sum(part.amount * part.sample.ratio * part.unit_price for part in parts), LOG, parts)


def _at_prices(record: RequestRecord, kept: Call) -> Estimate:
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
    """Where the kept call has a bill of its own, the reference's is taken to differ from its mean as much."""
    served = record.served
    if kept.tokens.cached and served.router.conversation_rule != OPENING:
        return Estimate(None, NO_PRICES)
    cost = served.router.mean_costs[served.router.reference]
    if cost is None:
        return Estimate(None, NO_COST)
    mean = served.mean_cost(kept.upstream)
    return Estimate(cost * ((served.cost_of(kept) or mean) / mean) if mean else cost, MEAN_COSTS)


def estimate(record: RequestRecord) -> Estimate:
    """Return the reference's cost for a request. Where the client got no reply, that is what its own call cost."""
    served = record.served
    if record.kept:
        return _at_prices(record, record.kept) if served.is_priced else _at_mean_costs(record, record.kept)
    call = next((call for call in record.calls if call.upstream is served.reference), None)
    cost = served.cost_of(call) if call else 0.0
    return Estimate(cost, NO_COST if cost is None else OWN_CALLS)


def cost_alone(reference: Upstream, calls: list[Call]) -> float | None:
    """Return what the reference billed among a request's calls, or None if that is unknown.

    Options of one model may share a cache, which the first call then fills for the others. So the reference is charged
    for the input of whichever of them found least in it.
    """
    answered = [call for call in calls if not call.error]
    call = next((call for call in answered if call.upstream == reference), None)
    if call is None or call.lacks_cache_price:
        return None
    twins = [other.tokens for other in answered if other.upstream.served_name == reference.served_name]
    coldest = min(twins, key=lambda tokens: tokens.cached or 0)
    if coldest.cached is None or coldest.cached == call.tokens.cached:
        return call.cost
    alone = coldest._replace(output=call.tokens.output, reasoning=call.tokens.reasoning)
    return reference.price.of(alone) if reference.price else None


class Total(NamedTuple):
    cost: float
    margin: float | None  # of a 95% interval; None where the basis gives none
    basis: str


class ReferenceCost:
    """The total over all routed requests, from the estimate for each or from the shadow."""

    def __init__(self) -> None:
        self.why_unknown: str | None = None
        self._bases: set[str] = set()
        self._from_log = defaultdict[tuple[RatioSample, float], float](float)  # by sample and unit price, the amounts
        # The shadow's basis needs only the requests that were not the reference's own from the start.
        self._own_cost = 0.0
        self._other_size = 0.0  # NaN once one is unknown
        self._shadowed = RatioSample()
        self._holes = 0  # drawn conversations of which the reference did not answer every turn

    def _size(self, record: RequestRecord) -> float | None:
        """Return a request's size, or None if it needs no shadow. A shadow warms caches, so it must not read those."""
        if record.kept is None or record.is_all_the_references:
            return None
        tokens = record.kept.tokens
        size = _TYPICAL_PRICE.of(TokenCounts(tokens.input, tokens.output).with_cached(record.earlier_input))
        return math.nan if size is None else size

    def add(self, record: RequestRecord, estimated: Estimate) -> None:
        """Count a request whose own cost is known."""
        size = self._size(record)
        if size is not None:
            self._other_size += size
        elif record.kept:
            self._own_cost += (
                math.nan if record.kept.cost is None or record.kept.lacks_cache_price else record.kept.cost
            )
        else:
            self._own_cost += estimated.cost or 0.0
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
        if conversation.shadowed:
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
        """Why the shadow is no basis, if the reference's failures have biased its sample."""
        drawn = self._holes + self._shadowed.units
        if self._holes <= max(MOST_HOLES * drawn, 1):
            return None
        return (
            f"The reference has no answer or no cost for a turn of {self._holes:,} of {drawn:,} shadowed "
            "conversations, so the shadow cannot measure the saving. It may refuse another model's tool calls."
        )

    def by_shadow(self, *, is_last_resort: bool) -> Total | None:
        """Return the total on the basis of the shadow, or None while that has seen too little."""
        sample = self._shadowed
        if sample.units < (FEWEST_UNITS if is_last_resort else FEWEST_SHADOWED) or self.shadow_warning:
            return None
        cost = self._own_cost + self._other_size * sample.ratio
        return None if math.isnan(cost) else Total(cost, sample.margin(max(self._other_size - sample.x, 0.0)), SHADOW)

    def by_estimates(self, cost: float) -> Total:
        """Return the sum of the requests' estimates, which is `cost`, with the weakest basis among them."""
        basis = next((basis for basis in _WEAKEST_FIRST if basis in self._bases), OWN_CALLS)
        if basis in (TOKENS, MEAN_COSTS):
            return Total(cost, None, basis)
        # The parts come from the same conversations, so their errors may add up.
        margin = sum(price * sample.margin(amount) for (sample, price), amount in self._from_log.items())
        return Total(cost, margin, basis)
