"""One pair's test results as an answer: route or do not, and why."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from router_heads.evaluation.pair_results import PairResults, RouterSeeds
from router_heads.evaluation.saving import Saving
from router_heads.protocol.cost import break_even_large_cost, saving
from router_heads.protocol.uncertainty import Difference, apgr, cpt, paired_difference
from router_heads.storage.text import amount

# "As good with fewer calls" means: at worst this far below the large model, and this share of calls avoided.
EQUIVALENCE_MARGIN = 0.01
WORTHWHILE_SAVING = 0.1
FEWEST_UNITS = 30


def _points(gap: Difference, other: str) -> str:
    side, form = ("below", "+z.1f") if gap.value < 0 else ("above", "z.1f")
    return f"{100 * abs(gap.value):.1f} points {side} {other} ({100 * gap.low:{form}} to {100 * gap.high:{form}})"


@dataclass
class PairVerdict:
    part: PairResults
    volume: float | None = None  # inputs a month

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self.part.split.column("group")

    @property
    def units(self) -> int:
        return len(self.part.split) if self.groups is None else len(set(self.groups))

    def _alone(self, model: str) -> list[np.ndarray]:
        return [np.full(len(self.part.split), model == "large")]

    def _against(self, calls: list[np.ndarray]) -> Difference:
        return paired_difference(self.part.split.outcomes, self.part.router.test_calls(), calls, self.groups)

    @cached_property
    def better(self) -> str:
        return "large" if self.part.alone("large") > self.part.alone("small") else "small"

    @cached_property
    def over_better(self) -> Difference:
        return self._against(self._alone(self.better))

    @cached_property
    def over_confidence(self) -> Difference | None:
        confidence = self.part.routers.get("confidence")
        return self._against(confidence.test_calls()) if confidence else None

    @cached_property
    def large_over_small(self) -> Difference:
        return paired_difference(self.part.split.outcomes, self._alone("large"), self._alone("small"), self.groups)

    def recovery(self, router: RouterSeeds) -> dict[str, float]:
        """APGR and CPT of the deployable policies, as seed means. NaN unless the large model is clearly better."""
        if not self.large_over_small.is_gain:
            return dict.fromkeys(("apgr", "cpt50", "cpt80"), np.nan)
        curves = zip(router.curves("test", "call"), router.curves("test", "metric"), strict=True)
        means = np.mean([(apgr(*curve), cpt(*curve, 0.5), cpt(*curve, 0.8)) for curve in curves], axis=0)
        return dict(zip(("apgr", "cpt50", "cpt80"), means, strict=True))

    @cached_property
    def cost(self) -> dict[str, Any]:
        """At the operating point. The large model alone pays for no small model and no router."""
        router, confidence = self.part.router, self.part.routers.get("confidence")
        costs = router.results[0].costs
        if costs is None or self.part.pair.unfairness:
            return {}
        prices = self.part.pricing.row_costs(self.part.split)
        large = costs.large if prices is None else float(prices.mean())
        ours, call = router.mean("test_cost"), router.mean("test_call")
        theirs, their_call = (confidence.mean(name) if confidence else np.nan for name in ("test_cost", "test_call"))
        overhead = costs.encoder + costs.head
        return {
            "unit": self.part.pricing.unit,
            "small_alone": costs.small,
            "large_alone": large,
            "router": ours,
            "confidence": theirs,
            "saving_over_confidence": saving(ours, theirs),
            "saving_over_large": saving(ours, large),
            "break_even_over_confidence": break_even_large_cost(overhead, call, their_call),
            "break_even_over_large": break_even_large_cost(costs.small + overhead, call, 1.0),
        }

    def _saving(self, route: bool) -> dict[str, Any]:
        if self.part.pair.unfairness:
            return asdict(Saving.of(np.nan, np.nan, None, None)) | {"words": "no saving can be stated"}
        if self.cost:
            saved = Saving.of(self.cost["router"], self.cost["large_alone"], self.cost["unit"], self.volume)
        else:
            saved = Saving.of(self.part.router.mean("test_call"), 1.0, None, self.volume)
        words = saved.words(routed=route)
        if self.cost and self.better == "small":  # then the large model is not what anyone would run instead
            extra = 1000 * (self.cost["router"] - self.cost["small_alone"])
            words += f"; the small model alone costs {amount(extra)} {saved.unit} less per 1,000 than the router"
        return asdict(saved) | {"words": words}

    def _verdict(self) -> tuple[bool, str]:
        gap, call = self.over_better, self.part.router.mean("test_call")
        figures = f"{_points(gap, f'the {self.better} model')} with {call:.0%} of calls"
        if self.part.pair.unfairness:
            return False, "cannot tell: the rows on which both models ran are no fair sample"
        if self.units < FEWEST_UNITS:
            return False, f"cannot tell: test has only {self.units} independent rows; the router is {figures}"
        if gap.is_gain:
            return True, f"route: {figures}"
        saves = min(1 - call, self.cost.get("saving_over_large", 1)) >= WORTHWHILE_SAVING
        # With no disagreement the bootstrap has nothing to resample, so the rule of three bounds what it may miss.
        worst = min(gap.low, gap.value - 3 / self.units)
        if self.large_over_small.is_gain and saves and worst >= -EQUIVALENCE_MARGIN:
            return True, f"route to save calls: within a point of the large model; the router is {figures}"
        how = "better" if gap.is_loss else "as good"
        return False, f"do not route: the {self.better} model alone is {how}; the router is {figures}"

    def _reasons(self, route: bool) -> list[str]:
        part, gap = self.part, self.over_better
        _, rescue, harm, _ = part.split.outcomes.states.mean(axis=0)
        small, large = part.alone("small"), part.alone("large")
        what = "rows" if len(part.pair.about.events) < 2 else "events"
        reasons = [
            f"Alone, the small model scores {small:.1%} and the large one {large:.1%}; the large one rescues "
            f"{rescue:.1%} of {what} and harms {harm:.1%}."
        ]
        if gap.low > 0 and not gap.is_gain:
            reasons.append(f"{gap.wins} wins against {gap.losses} losses could be chance (sign test, p = {gap.p:.2g}).")
        if self.large_over_small.is_gain and not route:
            half, most = (self.recovery(part.router)[name] for name in ("cpt50", "cpt80"))
            reasons.append(
                f"If calls must be limited: {half:.0%} of them recover half of the gap between the models, and "
                f"{most:.0%} recover four fifths. A random choice needs 50% and 80%."
            )
        if versus := self.over_confidence:
            calls = part.routers["confidence"].mean("test_call")
            verdict = "better" if versus.is_gain else "worse" if versus.is_loss else "not shown to be better"
            reasons.append(f"The router is {_points(versus, 'confidence')}, which calls {calls:.0%}: {verdict}.")
        if self.cost.get("saving_over_large", 0) < 0:
            reasons.append(f"In {self.cost['unit']}, routing costs more than the large model alone.")
        return reasons

    def summary(self) -> dict[str, Any]:
        route, sentence = self._verdict()
        return {
            "route": route,
            "answer": sentence,
            "saving": self._saving(route),
            "reasons": self._reasons(route),
            "better_model": self.better,
            "resampled": "rows" if self.groups is None else "groups",
            "over_better_model": self.over_better._asdict(),
            "over_confidence": self.over_confidence._asdict() if self.over_confidence else None,
            "cost": self.cost or None,
            **self.recovery(self.part.router),
        }
