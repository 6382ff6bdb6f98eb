"""What the server tells its operator: metrics for Prometheus, a health check, and warnings.

Labels and warnings hold only the operator's names and our own words, and nothing that a client or an upstream wrote.
"""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.samples import Sample

from router_heads.plans.plan import DO_NOT_ROUTE
from router_heads.protocol.cost import saving
from router_heads.protocol.drift import Drift
from router_heads.storage.typed import as_json
from router_heads.traffic.serving.active_router import ActiveRouter, ServedRouter
from router_heads.traffic.serving.circuit_breaker import CircuitBreakers
from router_heads.traffic.serving.conversations import Memory
from router_heads.traffic.serving.record import ANSWERED, ESCALATED, RequestRecord
from router_heads.traffic.serving.reference_cost import NO_COST, ReferenceCost, Total, estimate
from router_heads.traffic.upstreams.calls import Call

log = logging.getLogger(__name__)
QUIET_SECONDS = 60  # before a warning is given again
# What a call was for.
REPLY = "reply"
SHADOW = "shadow"
SENT = "sent"  # what became of an unusable answer that was not `ESCALATED`
# The two costs of a routed request.
ROUTED_COST = "routed"
REFERENCE_COST = "reference"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_last_warned: dict[tuple[str, ...], float] = {}


def warn_sparingly(message: str, *names: str) -> None:
    """Give a warning that every request could cause, at most once a minute."""
    key = (message, *names)
    now = time.monotonic()
    if key not in _last_warned or now - _last_warned[key] > QUIET_SECONDS:
        _last_warned[key] = now
        log.warning(message, *names)


def _samples(metric: Counter | Histogram, ending: str) -> list[Sample]:
    """Return a metric's samples whose names have this ending, such as `_total` or `_sum`."""
    return [sample for family in metric.collect() for sample in family.samples if sample.name.endswith(ending)]


def _total(metric: Counter | Histogram, ending: str = "_total") -> float:
    """Return the sum of a metric's samples with this ending, over all labels."""
    return float(sum(sample.value for sample in _samples(metric, ending)))


def _totals_by(counter: Counter, label: str) -> dict[str, float]:
    """Return a counter's total for each value of one label."""
    totals: dict[str, float] = {}
    for sample in _samples(counter, "_total"):
        totals[sample.labels[label]] = totals.get(sample.labels[label], 0) + sample.value
    return totals


def _counts_by(counter: Counter, label: str) -> dict[str, int]:
    """Return a counter's total for each value of one label, as an integer."""
    return {name: int(total) for name, total in _totals_by(counter, label).items()}


def _mean(histogram: Histogram) -> float | None:
    """Return the mean of a histogram's observations, or None if it has none."""
    count = _total(histogram, "_count")
    return _total(histogram, "_sum") / count if count else None


def _nan_as_none(value: float) -> float | None:
    """Return None in place of NaN, which JSON lacks."""
    return None if math.isnan(value) else value


def _warn_of_price(call: Call) -> None:
    """Warn if a call shows that its upstream's price is wrong or lacks a rate for the cache."""
    model = call.upstream.name
    price = call.upstream.price
    if call.lacks_cache_price:
        warn_sparingly("%s reports cached tokens. Its price lacks `cached_input`, so its cost is overstated.", model)
    elif call.belies_its_price:
        warn_sparingly(
            "The bills that %s states differ from its price by more than a tenth. The bills are used.", model
        )
    elif price and price.input and price.cache_write is None and call.tokens.cache_write and not call.bill:
        warn_sparingly("%s writes to a cache. Its price lacks `cache_write`, so its cost may be understated.", model)


class Metrics:
    """The server's counts of requests, calls, costs and times, for `/metrics` and `/health`."""

    def __init__(self, active: ActiveRouter, breakers: CircuitBreakers, memory: Memory) -> None:
        self.reference_estimator = ReferenceCost()
        self._memory = memory
        self._active = active
        self._breakers = breakers
        self._cost_without_reference = 0.0  # of the routed requests whose reference cost is unknown
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "Requests, by decision and by how they ended.", "decision", "end")
        self.refusals = self._counter("refusals", "Requests that the server itself refused.", "code")
        self.calls = self._counter("calls", "Calls to upstreams.", "model", "purpose", "result")
        self.tokens = self._counter("tokens", "Tokens that the upstreams reported, by direction.", "model", "direction")
        self.token_parts = self._counter(
            "token_parts",
            "Tokens that were read from a cache, written to a cache or spent on reasoning. They are included in the "
            "tokens metric.",
            "model",
            "kind",
        )
        self.cost = self._counter("cost", "The cost of the calls whose cost is known.", "model", "purpose")
        self.unknown_calls = self._counter(
            "calls_of_unknown_cost",
            "Calls whose cost is unknown, and so is left out of the cost metrics.",
            "model",
            "purpose",
        )
        self.known_requests = self._counter(
            "requests_of_known_cost", "Routed requests that are counted in the routed cost and the reference cost."
        )
        self.routed_cost = self._counter(
            "routed_cost", "The cost of the routed requests of known cost, including the router's overhead."
        )
        self.reference_cost = self._counter(
            "reference_cost", "What the reference would have cost for the routed requests of known cost."
        )
        self.unknown_answers = self._counter(
            "answers_of_unknown_cost",
            "Routed answers that are left out of the routed cost and the reference cost, by which cost is unknown.",
            "of",
        )
        self.passed_over = self._counter(
            "passed_over", "Requests that skipped an upstream because it was resting after failures.", "model"
        )
        self.without_category = self._counter(
            "requests_without_category", "Requests that named no category, although the router reads one."
        )
        self.lost_lines = self._counter("log_lines_lost", "Lines that could not be written to the log.")
        self.feedback = self._counter("feedback", "Outcomes that clients have reported.")
        self.shadow_skips = self._counter(
            "shadow_skips",
            "Conversations that were sampled for the shadow but skipped, since a cap was reached or they cannot be "
            "sent again.",
        )
        self.unusable = self._counter("unusable", "Answers that were plainly unusable.", "model", "cause", "action")
        self.request_seconds = self._histogram(
            "request_seconds", "Seconds from a request's arrival to the end of its reply."
        )
        self.deciding_seconds = self._histogram(
            "deciding_seconds", "Seconds that the router spent deciding on a request."
        )
        self.call_seconds = self._histogram(
            "call_seconds", "Seconds from the start of a call to an upstream to its end.", "model"
        )
        self.open_requests = self._gauge("open_requests", "Requests that are being answered.")
        resting = self._gauge("upstream_resting", "1 while an upstream is resting after failures, else 0.", "model")
        for name in active.upstreams:
            resting.labels(name).set_function(partial(breakers.is_resting, name))
        self._live_gauge(
            "saving",
            "The saving, 1 - routed cost / reference cost. NaN once the cost of an answer is unknown.",
            self._saving,
        )
        self._live_gauge(
            "saving_low", "The low end of the saving's 95% interval, or NaN.", lambda: self._saving_interval()[0]
        )
        self._live_gauge(
            "saving_high", "The high end of the saving's 95% interval, or NaN.", lambda: self._saving_interval()[1]
        )
        self._live_gauge("conversations", "Conversations that the server remembers.", lambda: len(memory))
        self._live_gauge(
            "drifted",
            "1 once the share of decisions for the plan's last model has left its expected range, else 0.",
            lambda: self._drift().drifted,
        )
        self._live_gauge(
            "last_model_share",
            "The share of decisions that went to the plan's last model.",
            lambda: self._drift().call_rate,
        )
        self._live_gauge(
            "do_not_route",
            "1 while the served plan's verdict on test is do_not_route, else 0.",
            lambda: active.served.router.verdict == DO_NOT_ROUTE,
        )
        self._live_gauge(
            "export_refused",
            "1 while the router's folder holds an export that cannot be served, else 0.",
            lambda: bool(active.problem),
        )

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"router_{name}", description, labels, registry=self._registry)

    def _histogram(self, name: str, description: str, *labels: str) -> Histogram:
        return Histogram(f"router_{name}", description, labels, registry=self._registry, buckets=_BUCKETS)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"router_{name}", description, labels, registry=self._registry)

    def _live_gauge(self, name: str, description: str, value: Callable[[], float]) -> None:
        """Add a gauge whose value is computed each time that the metrics are read."""
        self._gauge(name, description).set_function(value)

    def _known_saving(self) -> float:
        """Return the saving on those requests of which both costs are known."""
        return saving(_total(self.routed_cost), _total(self.reference_cost))

    def _all_routed_cost(self) -> float | None:
        """Return what all routed requests cost, or None if the cost of any answer is unknown."""
        is_known = ROUTED_COST not in _counts_by(self.unknown_answers, "of")
        return _total(self.routed_cost) + self._cost_without_reference if is_known else None

    def _all_reference_cost(self) -> Total | None:
        """Return what the reference would have cost for all routed requests, or None if that is unknown.

        There are two estimates. The preferred one scales up what the reference really billed for the shadow's sample.
        It needs the cost of every routed request, and accepts a smaller sample if the other estimate is missing. That
        other one is the sum of an estimate for each request.
        """
        unknown_costs = _counts_by(self.unknown_answers, "of")
        lacks_estimates = REFERENCE_COST in unknown_costs
        shadow_total = (
            None if ROUTED_COST in unknown_costs else self.reference_estimator.by_shadow(is_last_resort=lacks_estimates)
        )
        if shadow_total or lacks_estimates:
            return shadow_total
        return self.reference_estimator.by_estimates(_total(self.reference_cost))

    def _saving(self) -> float:
        """Return the saving on all routed requests, or NaN if either cost is unknown.

        Answers of unknown cost are often one model's, so the saving on the rest would be a biased figure.
        """
        cost = self._all_routed_cost()
        reference = self._all_reference_cost()
        return math.nan if cost is None or reference is None else saving(cost, reference.cost)

    def _saving_interval(self) -> tuple[float, float]:
        """Return the low and high ends of the saving's 95% interval, or two NaNs if it has none."""
        cost = self._all_routed_cost()
        reference = self._all_reference_cost()
        if cost is None or reference is None or reference.margin is None:
            return math.nan, math.nan
        return saving(cost, reference.cost - reference.margin), saving(cost, reference.cost + reference.margin)

    def _drift(self) -> Drift:
        return self._active.served.router.router.drift()

    def count_call(self, call: Call, served: ServedRouter, purpose: str) -> None:
        """Count a call with its time, cost and tokens. `purpose` is `REPLY` or `SHADOW`."""
        model = call.upstream.name
        self.calls.labels(model, purpose, call.error or "ok").inc()
        self.call_seconds.labels(model).observe(call.seconds or 0)
        cost = served.cost_of(call)
        if cost is None:
            self.unknown_calls.labels(model, purpose).inc()
        else:
            self.cost.labels(model, purpose).inc(cost)
        tokens = call.tokens
        for direction, count in (("input", tokens.input), ("output", tokens.output)):
            if count is not None:
                self.tokens.labels(model, direction).inc(count)
        for kind, count in (
            ("cached", tokens.cached),
            ("cache_write", tokens.cache_write),
            ("reasoning", tokens.reasoning),
        ):
            if count:
                self.token_parts.labels(model, kind).inc(count)
        _warn_of_price(call)

    def _count_cost(self, record: RequestRecord) -> None:
        """Add a routed request's cost and the reference's estimated cost to their sums.

        A request whose cost is unknown is left out of the sums. If it ended in a whole answer, the totals then count as
        unknown; a stream that was left or broke off never has a usage, and does not spoil them.
        """
        cost = record.cost
        estimated = estimate(record)
        reference_cost = estimated.cost
        # The shadow can later stand in for a missing estimate, so the estimator also gets answers that lack one.
        if cost is not None and (reference_cost is not None or record.end == ANSWERED):
            self.reference_estimator.add(record, estimated)
        if cost is not None and reference_cost is not None:
            self.known_requests.inc()
            self.routed_cost.inc(cost)
            self.reference_cost.inc(reference_cost)
            return
        if record.end == ANSWERED:
            self._cost_without_reference += cost or 0.0
            if cost is None:
                self.unknown_answers.labels(ROUTED_COST).inc()
            if reference_cost is None:
                self.unknown_answers.labels(REFERENCE_COST).inc()

    def count(self, record: RequestRecord, seconds: float) -> None:
        """Count a request that has ended after these seconds, with its calls and, if it was routed, its cost."""
        self.requests.labels(record.decision, record.end).inc()
        self.request_seconds.observe(seconds)
        for call in record.calls:
            self.count_call(call, record.served, REPLY)
        if record.is_named:  # the client asked for one model, so there was no decision and no saving
            return
        self.deciding_seconds.observe(record.deciding_seconds)
        for name in record.resting:
            self.passed_over.labels(name).inc()
        for call in record.calls:
            if call.unusable:
                self.unusable.labels(
                    call.upstream.name, call.unusable, SENT if call is record.kept else ESCALATED
                ).inc()
        self._count_cost(record)

    def _sent_warning(self) -> str | None:
        """Return a warning if unusable answers were sent though the plan's figures count on their escalation."""
        sent = _counts_by(self.unusable, "action").get(SENT)
        if not (sent and self._active.served.escalates_unusable):
            return None
        return (
            f"{sent:,} unusable answers were sent to clients, as happens in a stream, though the plan's figures "
            "assume that they are escalated."
        )

    def text(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    def _costs(self) -> dict[str, Any]:
        """Return the health check's fields about cost and saving.

        A sum is None once one of its terms is unknown. `known` has the sums over the other requests.
        """
        reference = self._all_reference_cost()
        low, high = self._saving_interval()
        has_saving = not math.isnan(self._saving())
        cost = _total(self.routed_cost)
        reference_cost = _total(self.reference_cost)
        is_shadow_known = SHADOW not in _counts_by(self.unknown_calls, "purpose")
        return {
            "cost": self._all_routed_cost(),
            "reference_cost": reference and reference.cost,
            "saving": _nan_as_none(self._saving()),
            "saving_interval": None if math.isnan(low) else [low, high],
            "saving_basis": reference.basis if reference and has_saving else None,
            "saving_unknown": None
            if has_saving or not _total(self.unknown_answers)
            else self.reference_estimator.why_unknown or NO_COST,
            "shadow_cost": _totals_by(self.cost, "purpose").get(SHADOW, 0.0) if is_shadow_known else None,
            "calls_of_unknown_cost": _counts_by(self.unknown_calls, "model"),
            "known": {
                "requests": int(_total(self.known_requests)),
                "cost": cost,
                "reference_cost": reference_cost,
                "saving": _nan_as_none(self._known_saving()),
            },
        }

    def health(self) -> dict[str, Any]:
        """Return the body of `/health`: the active plan, its warnings, and the counts since the server started."""
        served = self._active.served
        drift = self._drift()
        return {
            "status": "ok",
            "router": served.version,
            "plan": served.router.words,
            "verdict": served.router.verdict,
            "warnings": list(
                filter(None, [*served.warnings, self.reference_estimator.shadow_warning, self._sent_warning()])
            ),
            "proven": served.router.is_proven,
            "canary": self._active.settings.canary,
            "guarantee": served.router.router.guarantee,
            "export_refused": self._active.problem,
            "requests": _counts_by(self.requests, "decision"),
            "requests_without_category": int(_total(self.without_category)),
            "feedback": int(_total(self.feedback)),
            "ends": _counts_by(self.requests, "end"),
            "calls": _counts_by(self.calls, "model"),
            **self._costs(),
            "prices": {name: as_json(upstream.price) for name, upstream in served.upstreams.items() if upstream.price},
            "conversations": {"decided_at": served.router.conversation_rule, "remembered": len(self._memory)},
            "unusable": _counts_by(self.unusable, "action"),
            "upstreams": self._breakers.summary(),
            "mean_seconds": _mean(self.request_seconds),
            "mean_deciding_seconds": _mean(self.deciding_seconds),
            "drift": drift._asdict() | {"call_rate": _nan_as_none(drift.call_rate)},
            "log_lines_lost": int(_total(self.lost_lines)),
        }
