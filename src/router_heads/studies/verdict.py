"""One pair's test results as a verdict: route or do not, and why."""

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
FEWEST_UNITS = 30


def _points(gap: Difference, other: str) -> str:
    side, form = ("below", "+z.1f") if round(100 * gap.value, 1) < 0 else ("above", "z.1f")
    return f"{100 * abs(gap.value):.1f} points {side} {other} ({100 * gap.low:{form}} to {100 * gap.high:{form}})"


def _standing(gap: Difference) -> str:
    if gap.is_gain:
        return "better"
    return "worse" if gap.is_loss else "not shown to be better"


@dataclass
class PairJudge:
    results: PairResults
    volume: float | None = None  # inputs a month

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self.results.split.column("group")

    @property
    def units(self) -> int:
        return len(self.results.split) if self.groups is None else len(set(self.groups))

    def _alone(self, model: str) -> list[np.ndarray]:
        return [np.full(len(self.results.split), model == "large")]

    def _against(self, calls: list[np.ndarray]) -> Difference:
        return paired_difference(self.results.split.outcomes, self.results.router.test_calls(), calls, self.groups)

    @cached_property
    def better(self) -> str:
        return "large" if self.results.alone("large") > self.results.alone("small") else "small"

    @cached_property
    def over_better(self) -> Difference:
        return self._against(self._alone(self.better))

    @cached_property
    def over_confidence(self) -> Difference | None:
        confidence = self.results.routers.get("confidence")
        return self._against(confidence.test_calls()) if confidence else None

    @cached_property
    def large_over_small(self) -> Difference:
        return paired_difference(self.results.split.outcomes, self._alone("large"), self._alone("small"), self.groups)

    def recovery(self, router: RouterSeeds) -> dict[str, float]:
        """APGR and CPT of the deployable policies, as seed means, and APGR's SD.

        They are NaN unless the large model is clearly better.
        """
        if not self.large_over_small.is_gain:
            return dict.fromkeys(("apgr", "cpt50", "cpt80", "apgr_sd"), np.nan)
        curves = zip(router.curves("test", "call"), router.curves("test", "metric"), strict=True)
        by_seed = np.array([(apgr(*curve), cpt(*curve, 0.5), cpt(*curve, 0.8)) for curve in curves])
        means = dict(zip(("apgr", "cpt50", "cpt80"), by_seed.mean(axis=0), strict=True))
        return means | {"apgr_sd": Spread.of(by_seed[:, 0]).sd}

    @cached_property
    def cost(self) -> CostComparison | None:
        """At the operating point. The large model alone pays for no small model and no router."""
        router = self.results.router
        confidence = self.results.routers.get("confidence")
        costs = router.results[0].costs
        if costs is None or self.results.pair.unfairness:
            return None
        prices = self.results.pricing.row_costs(self.results.split)
        large = costs.large if prices is None else float(prices.mean())
        ours = router.mean("test_cost")
        call = router.mean("test_call")
        theirs, their_call = (confidence.mean(name) if confidence else np.nan for name in ("test_cost", "test_call"))
        return CostComparison(
            unit=self.results.pricing.unit,
            small_alone=costs.small,
            large_alone=large,
            router=ours,
            confidence=theirs,
            saving_over_confidence=saving(ours, theirs),
            saving_over_large=saving(ours, large),
            break_even_over_confidence=break_even_large_cost(costs.overhead, call, their_call),
            break_even_over_large=break_even_large_cost(costs.small + costs.overhead, call, 1.0),
        )

    def _saving(self, route: bool) -> Saving:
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

    def _sentence(self) -> tuple[bool, str]:
        gap = self.over_better
        call = self.results.router.mean("test_call")
        figures = f"{_points(gap, f'the {self.better} model')} with {call:.0%} of calls"
        if self.results.pair.unfairness:
            return False, "cannot tell: the rows on which both models ran are no fair sample"
        if self.units < FEWEST_UNITS:
            return False, f"cannot tell: test has only {self.units} independent rows; the router is {figures}"
        if gap.is_gain:
            return True, f"route: {figures}"
        saved = min(1 - call, self.cost.saving_over_large) if self.cost else 1 - call
        saves = saved >= LEAST_SAVING
        # With no disagreement the bootstrap has nothing to resample, so the rule of three bounds what it may miss.
        worst = min(gap.low, gap.value - 3 / self.units)
        if self.large_over_small.is_gain and saves and worst >= -EQUIVALENCE_MARGIN:
            return True, f"route to save calls: within a point of the large model; the router is {figures}"
        how = "better" if gap.is_loss else "as good"
        return False, f"do not route: the {self.better} model alone is {how}; the router is {figures}"

    def _reasons(self, route: bool) -> list[str]:
        results = self.results
        gap = self.over_better
        _, rescue, harm, _ = results.split.outcomes.states.mean(axis=0)
        small = results.alone("small")
        large = results.alone("large")
        what = "rows" if len(results.pair.about.events) < 2 else "events"
        reasons = [
            f"Alone, the small model scores {small:.1%} and the large one {large:.1%}; the large one rescues "
            f"{rescue:.1%} of {what} and harms {harm:.1%}."
        ]
        if gap.low > 0 and not gap.is_gain:
            reasons.append(f"{gap.wins} wins against {gap.losses} losses could be chance (sign test, p = {gap.p:.2g}).")
        if self.large_over_small.is_gain and not route:
            half, most = (self.recovery(results.router)[name] for name in ("cpt50", "cpt80"))
            reasons.append(
                f"If calls must be limited: {half:.0%} of them recover half of the gap between the models, and "
                f"{most:.0%} recover four fifths. A random choice needs 50% and 80%."
            )
        versus = self.over_confidence
        if versus:
            calls = results.routers["confidence"].mean("test_call")
            gap_words = _points(versus, "confidence")
            reasons.append(f"The router is {gap_words}, which calls {calls:.0%}: {_standing(versus)}.")
        if self.cost and self.cost.saving_over_large < 0:
            reasons.append(f"In {self.cost.unit}, routing costs more than the large model alone.")
        return reasons

    def verdict(self) -> PairVerdict:
        route, sentence = self._sentence()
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
