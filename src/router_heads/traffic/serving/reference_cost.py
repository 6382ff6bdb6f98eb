"""Estimates what the reference alone would have cost for the routed requests, which is the other half of a saving.

The reference would have had every turn of a conversation, and so a warm cache, and it writes at its own length. Each
basis below counts its cache. Where none applies, the cost is unknown.
"""

import math
from collections import Counter
from typing import NamedTuple

from router_heads.deploy.usage import SIZE
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.protocol.ratios import FEWEST_UNITS, RatioSample
from router_heads.traffic.serving.record import RequestRecord
from router_heads.traffic.upstreams.calls import Call
from router_heads.wire.conversation import OPENING

# The bases, from the soundest.
OWN_CALLS = "calls"  # the reference itself answered
SHADOW = "shadow"  # its bills for the conversations that the shadow drew
LOG = "log"  # its bills in the router's log, for inputs like these
TOKENS = "tokens"  # the kept answer's tokens at its prices
MEAN_COSTS = "mean costs"  # its mean cost in the router's log, where the server has no prices
_WEAKEST_FIRST = (MEAN_COSTS, TOKENS, LOG, OWN_CALLS)
FEWEST_SHADOWED = 30  # conversations, before the shadow goes before another basis

NO_CACHE_PRICE = "Calls have cached tokens, and a price lacks `cached_input`."
NO_PRICES = "Calls have cached tokens, which mean costs do not count. Give the upstreams prices."
NO_LENGTHS = "The options differ in their settings, and the log does not tell how long the reference's answers are."
NO_COST = "A call or the reference has no price, or no count of tokens."


class Estimate(NamedTuple):
    """The reference's cost for one request."""

    cost: float | None
    basis: str  # or why there is none
    sample: RatioSample | None = None  # of the log


def _with_warm_cache(record: RequestRecord, tokens: TokenCounts) -> TokenCounts:
    """Return the tokens that the call would have had, had its model answered the turn before."""
    return tokens.with_cached(max(tokens.cached or 0, record.earlier_input)) if record.earlier_input else tokens


def _from_log(record: RequestRecord, kept: Call, price: Price) -> Estimate | None:
    served = record.served
    usage = served.router.router.document.usage
    sample = served.beside_reference(kept.upstream)
    if not (usage and sample and served.reference_factor):
        return None
    is_later_turn = not record.request.turn.is_first
    if price.cached_input is not None and (is_later_turn or kept.tokens.cached):
        is_like_the_log = usage.has_conversations or not is_later_turn
        if not (is_like_the_log and usage.models[served.router.reference].counts_caches):
            return None
    has_lost_its_cache = record.changed_model and kept.tokens.cached is not None
    size = SIZE.of(_with_warm_cache(record, kept.tokens) if has_lost_its_cache else kept.tokens)
    return None if size is None else Estimate(size * sample.ratio * served.reference_factor, LOG, sample)


def _at_prices(record: RequestRecord, kept: Call) -> Estimate:
    reference = record.served.reference
    if reference is None or reference.price is None:
        return Estimate(None, NO_COST)
    price = reference.price
    tokens = kept.tokens
    if any(call.lacks_cache_price for call in record.calls):
        return Estimate(None, NO_CACHE_PRICE)
    if kept.upstream == reference:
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


def estimate(record: RequestRecord) -> Estimate:
    """Return the reference's cost for a request. Where the client got no reply, that is what its own call cost."""
    served = record.served
    kept = record.kept
    if kept is None:
        call = next((call for call in record.calls if call.upstream is served.reference), None)
        cost = served.cost_of(call) if call else 0.0
        return Estimate(cost, NO_COST if cost is None else OWN_CALLS)
    if served.is_priced:
        return _at_prices(record, kept)
    if kept.tokens.cached and served.router.conversation_rule != OPENING:
        return Estimate(None, NO_PRICES)
    cost = served.router.mean_costs[served.router.reference]
    return Estimate(cost, NO_COST if cost is None else MEAN_COSTS)


class Total(NamedTuple):
    cost: float
    margin: float | None  # of a 95% interval; None where the basis gives none
    basis: str


class ReferenceCost:
    """The total over all routed requests, from the estimate for each or from the shadow."""

    def __init__(self) -> None:
        self.why_unknown: str | None = None
        self._by_basis = Counter[str]()
        self._from_log: dict[tuple[RatioSample, float], float] = {}  # by sample and price factor, the calls' size
        # The shadow's basis needs only the requests that were not the reference's own from the start.
        self._own_cost = 0.0
        self._other_size = 0.0  # NaN once one is unknown
        self._shadowed = RatioSample()

    def _size(self, record: RequestRecord) -> float | None:
        """Return a request's size, or None if it needs no shadow. A shadow warms caches, so it must not read those."""
        if record.kept is None or record.is_all_the_references:
            return None
        tokens = record.kept.tokens
        size = SIZE.of(TokenCounts(tokens.input, tokens.output).with_cached(record.earlier_input))
        return math.nan if size is None else size

    def add(self, record: RequestRecord, estimated: Estimate) -> None:
        """Count a request whose own cost is known."""
        size = self._size(record)
        if size is None:
            self._own_cost += math.nan if estimated.cost is None and record.kept else estimated.cost or 0.0
        else:
            self._other_size += size
        if estimated.cost is None:
            self.why_unknown = estimated.basis
        elif record.kept:
            self._by_basis[estimated.basis] += 1
        if estimated.sample and estimated.cost and record.served.reference_factor:
            key = estimated.sample, record.served.reference_factor
            self._from_log[key] = self._from_log.get(key, 0.0) + estimated.cost / key[1] / estimated.sample.ratio

    def add_shadow(self, record: RequestRecord, calls: list[Call]) -> None:
        """Count what the reference billed for a drawn request, in the reply or in its shadow."""
        served = record.served
        size = self._size(record)
        answers = (call for call in (*record.calls, *calls) if call.upstream == served.reference and not call.error)
        call = next(answers, None)
        if not (served.is_priced and size and call) or math.isnan(size):
            return
        if call.cost is None or call.lacks_cache_price or record.cost is None:
            return
        conversation = record.conversation
        earlier_size, earlier_cost = conversation.shadowed or (0.0, 0.0)
        if conversation.shadowed:
            self._shadowed = self._shadowed.with_unit(earlier_size, earlier_cost, times=-1)
        conversation.shadowed = earlier_size + size, earlier_cost + call.cost
        self._shadowed = self._shadowed.with_unit(*conversation.shadowed)

    def by_shadow(self, *, is_last_resort: bool) -> Total | None:
        """Return the total on the basis of the shadow, or None while that has seen too little."""
        sample = self._shadowed
        if sample.units < (FEWEST_UNITS if is_last_resort else FEWEST_SHADOWED):
            return None
        cost = self._own_cost + self._other_size * sample.ratio
        return None if math.isnan(cost) else Total(cost, sample.margin(max(self._other_size - sample.x, 0.0)), SHADOW)

    def by_estimates(self, cost: float) -> Total:
        """Return the sum of the requests' estimates, which is `cost`, with the weakest basis among them."""
        basis = next((basis for basis in _WEAKEST_FIRST if self._by_basis[basis]), OWN_CALLS)
        if basis in (TOKENS, MEAN_COSTS):
            return Total(cost, None, basis)
        margins = [factor * sample.margin(size) for (sample, factor), size in self._from_log.items()]
        return Total(cost, math.hypot(*margins), basis)
