"""Turns one pair's test results into a verdict: route or do not, and why."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from router_heads.plans.verdict import LEAST_SAVING
from router_heads.protocol.cost import break_even_large_cost, saving
from router_heads.protocol.selection import Spread
from router_heads.protocol.uncertainty import Difference, apgr, cpt, paired_difference
from router_heads.storage.text import amount
from router_heads.studies.pair_results import PairResults, RouterSeeds
from router_heads.studies.summary import CostComparison, PairVerdict, Saving

# "As good with fewer calls" means: at worst this far below the large model, and `LEAST_SAVING` of the calls avoided.
EQUIVALENCE_MARGIN = 0.01
FEWEST_UNITS = 30  # with fewer independent test rows or groups, the verdict is "cannot tell"


def _gap_in_words(gap: Difference, rival: str) -> str:
    """Return a difference as words, such as "1.2 points above confidence (0.4 to 2.0)"."""
    side, number_format = ("below", "+z.1f") if round(100 * gap.value, 1) < 0 else ("above", "z.1f")
    interval = f"{100 * gap.low:{number_format}} to {100 * gap.high:{number_format}}"
    return f"{100 * abs(gap.value):.1f} points {side} {rival} ({interval})"


def _gap_verdict(gap: Difference) -> str:
    """Return "better", "worse" or "not shown to be better" for a difference."""
    if gap.is_gain:
        return "better"
    return "worse" if gap.is_loss else "not shown to be better"


@dataclass
class PairJudge:
    """Judges a pair's featured router on test, against each model alone and against confidence."""

    results: PairResults
    volume: float | None = None  # inputs a month

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self.results.split.column("group")

    @property
    def units(self) -> int:
        """The number of independent test units: groups if the rows have them, and else rows."""
        return len(self.results.split) if self.groups is None else len(set(self.groups))

    def _calls_alone(self, model: str) -> list[np.ndarray]:
        """Return the calls of the `small` or the `large` model alone, as a router with one seed: none or all."""
        return [np.full(len(self.results.split), model == "large")]

    def _router_minus(self, calls: list[np.ndarray]) -> Difference:
        """Return the router's test metric minus that of these calls, with its interval."""
        return paired_difference(self.results.split.outcomes, self.results.router.test_calls(), calls, self.groups)

    @cached_property
    def better(self) -> str:
        """The model that is better alone: `large`, or `small` if it is at least as good."""
        return "large" if self.results.alone("large") > self.results.alone("small") else "small"

    @cached_property
    def over_better(self) -> Difference:
        """The router's lead over the better model alone."""
        return self._router_minus(self._calls_alone(self.better))

    @cached_property
    def over_confidence(self) -> Difference | None:
        """The router's lead over confidence, or None if the pair has no confidences."""
        confidence = self.results.routers.get("confidence")
        return self._router_minus(confidence.test_calls()) if confidence else None

    @cached_property
    def large_over_small(self) -> Difference:
        """The large model's lead over the small one."""
        return paired_difference(
            self.results.split.outcomes, self._calls_alone("large"), self._calls_alone("small"), self.groups
        )

    def recovery(self, router: RouterSeeds) -> dict[str, float]:
        """Return the APGR and CPT of a router's deployable policies, as means over seeds, and the APGR's SD.

        APGR is the average share of the gap between the two models that the router recovers. `cpt50` and `cpt80` are
        the shares of calls that recover 50% and 80% of it. All are NaN unless the large model is clearly better.
        """
        if not self.large_over_small.is_gain:
            return dict.fromkeys(("apgr", "cpt50", "cpt80", "apgr_sd"), np.nan)
        curves = zip(router.curves("test", "call"), router.curves("test", "metric"), strict=True)
        by_seed = np.array([(apgr(*curve), cpt(*curve, 0.5), cpt(*curve, 0.8)) for curve in curves])
        means = dict(zip(("apgr", "cpt50", "cpt80"), by_seed.mean(axis=0), strict=True))
        return means | {"apgr_sd": Spread.of(by_seed[:, 0]).sd}

    @cached_property
    def cost(self) -> CostComparison | None:
        """The costs at the operating point, or None if the pair has no costs or its rows are no fair sample.

        The large model alone pays for no small model and no router.
        """
        router = self.results.router
        confidence = self.results.routers.get("confidence")
        costs = router.results[0].costs
        if costs is None or self.results.pair.unfairness:
            return None
        prices = self.results.pricing.row_costs(self.results.split)
        large = costs.large if prices is None else float(prices.mean())
        router_cost = router.mean("test_cost")
        router_call = router.mean("test_call")
        confidence_cost, confidence_call = (
            confidence.mean(name) if confidence else np.nan for name in ("test_cost", "test_call")
        )
        return CostComparison(
            unit=self.results.pricing.unit,
            small_alone=costs.small,
            large_alone=large,
            router=router_cost,
            confidence=confidence_cost,
            saving_over_confidence=saving(router_cost, confidence_cost),
            saving_over_large=saving(router_cost, large),
            break_even_over_confidence=break_even_large_cost(costs.overhead, router_call, confidence_call),
            break_even_over_large=break_even_large_cost(costs.small + costs.overhead, router_call, 1.0),
        )

    def _saving(self, route: bool) -> Saving:
        """Return the saving against the large model alone, with its clause. Without costs it is counted in calls."""
        if self.results.pair.unfairness:
            return replace(Saving.of(np.nan, np.nan, None, None), words="no saving can be stated")
        if self.cost:
            saved = Saving.of(self.cost.router, self.cost.large_alone, self.cost.unit, self.volume)
        else:
            saved = Saving.of(self.results.router.mean("test_call"), 1.0, None, self.volume)
        words = saved.clause(routed=route)
        if self.cost and self.better == "small":  # then the large model is not what anyone would run instead
            extra = 1000 * (self.cost.router - self.cost.small_alone)
            words += f"; the small model alone costs {amount(extra)} {saved.unit} less per 1,000 than the router"
        return replace(saved, words=words)

    def _decision(self) -> tuple[bool, str]:
        """Return whether to route, and the sentence that says so.

        Routing is advised if the router clearly beats the better model, or if it stays within `EQUIVALENCE_MARGIN` of a
        clearly better large model and saves at least `LEAST_SAVING`.
        """
        gap = self.over_better
        call = self.results.router.mean("test_call")
        figures = f"{_gap_in_words(gap, f'the {self.better} model')} with {call:.0%} of calls"
        if self.results.pair.unfairness:
            return False, "cannot tell: the rows on which both models ran are not a fair sample"
        if self.units < FEWEST_UNITS:
            units = "rows" if self.groups is None else "groups of rows"
            return False, f"cannot tell: test has only {self.units} independent {units}; the router is {figures}"
        if gap.is_gain:
            return True, f"route: {figures}"
        saved_share = min(1 - call, self.cost.saving_over_large) if self.cost else 1 - call
        saves_enough = saved_share >= LEAST_SAVING
        # With no disagreement the bootstrap has nothing to resample, so the rule of three bounds what it may miss.
        worst = min(gap.low, gap.value - 3 / self.units)
        if self.large_over_small.is_gain and saves_enough and worst >= -EQUIVALENCE_MARGIN:
            return True, f"route to save calls: within a point of the large model; the router is {figures}"
        comparison = "better" if gap.is_loss else "as good"
        return False, f"do not route: the {self.better} model alone is {comparison}; the router is {figures}"

    def _reasons(self, route: bool) -> list[str]:
        """Return the sentences that explain the verdict."""
        results = self.results
        gap = self.over_better
        _, rescue, harm, _ = results.split.outcomes.states.mean(axis=0)
        small = results.alone("small")
        large = results.alone("large")
        counted = "rows" if len(results.pair.about.events) < 2 else "events"
        reasons = [
            f"Alone, the small model scores {small:.1%} and the large one {large:.1%}; the large one rescues "
            f"{rescue:.1%} of {counted} and harms {harm:.1%}."
        ]
        if gap.low > 0 and not gap.is_gain:
            reasons.append(f"{gap.wins} wins against {gap.losses} losses could be chance (sign test, p = {gap.p:.2g}).")
        if self.large_over_small.is_gain and not route:
            cpt50, cpt80 = (self.recovery(results.router)[name] for name in ("cpt50", "cpt80"))
            reasons.append(
                f"If calls must be limited: {cpt50:.0%} of them recover half of the gap between the models, and "
                f"{cpt80:.0%} recover four fifths. A random choice needs 50% and 80%."
            )
        confidence_gap = self.over_confidence
        if confidence_gap:
            calls = results.routers["confidence"].mean("test_call")
            gap_words = _gap_in_words(confidence_gap, "confidence")
            reasons.append(f"The router is {gap_words}, which calls {calls:.0%}: {_gap_verdict(confidence_gap)}.")
        if self.cost and self.cost.saving_over_large < 0:
            reasons.append(f"In {self.cost.unit}, routing costs more than the large model alone.")
        return reasons

    def verdict(self) -> PairVerdict:
        route, sentence = self._decision()
        return PairVerdict(
            route=route,
            answer=sentence,
            saving=self._saving(route),
            reasons=self._reasons(route),
            better_model=self.better,
            resampled="rows" if self.groups is None else "groups",
            over_better_model=self.over_better,
            over_confidence=self.over_confidence,
            cost=self.cost,
            **self.recovery(self.results.router),
        )
