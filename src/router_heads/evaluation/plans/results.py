"""The chosen plans on test, beside the reference, the best mixes and the ceiling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.deploy.plans.deciding import Paths
from router_heads.pairs.pool import Pool
from router_heads.plans.choice import ChosenPlan, StoredChoice
from router_heads.plans.pricing import UNPRICED
from router_heads.plans.replaying import Replayed, Replayer
from router_heads.protocol.cost import saving
from router_heads.protocol.mixes import best_mix, frontier
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.plan import SINGLE
from router_heads.protocol.plan_verdict import PROMISING, paired_gap, plan_verdict, rows_to_settle
from router_heads.protocol.uncertainty import Difference
from router_heads.runs.study import Study


@dataclass(frozen=True)
class Gap:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, difference: Difference) -> "Gap":
        return cls(difference.value, difference.low, difference.high)


@dataclass(frozen=True)
class TestedPlan:
    """The plan of one tolerance. Costs are those of an input, and None where the pool has none."""

    within: float
    plan: str
    kind: str
    shares: dict[str, float]  # of the inputs that each model answers
    verdict: str
    test_quality: float
    test_cost: float | None
    reference_quality: float
    reference_cost: float | None
    saving: float | None
    difference: Gap
    is_gain: bool
    over_best_mix: Gap | None  # at the plan's cost; None for a single model or a mix
    rows_to_settle: int | None  # of a promising plan


@dataclass(frozen=True)
class ModelOnTest:
    quality: float
    cost: float | None


@dataclass(frozen=True)
class Ceiling:
    """The best answer to each input, from the cheapest model that gives it. With one sample it includes luck."""

    quality: float
    cost: float | None
    best_single: float
    direct_quality: float | None  # None where the input alone predicts nothing
    router_gap_closed: float | None


@dataclass(frozen=True)
class CategoryRow:
    category: str
    rows: int
    quality: float
    reference_quality: float
    shares: dict[str, float]


class PlanResults:
    def __init__(self, study: Study, pool: Pool, stored: StoredChoice, by: str) -> None:
        """Opens test, and logs that `by` did."""
        self.choice = stored.choice
        self.split = pool.open_test(lambda opened: study.log_test_opening(opened, by, stored.in_force))
        self._replayer = Replayer.of_split(stored, pool, self.split)
        self.rows = self._replayer.rows
        self._reference = self.rows.outcome(self.choice.reference)

    def _cost(self, costs: np.ndarray) -> float | None:
        return None if self.choice.pricing.kind == UNPRICED else float(costs.mean())

    @cached_property
    def _replayed(self) -> dict[float, Replayed]:
        return {chosen.within: self._replayer(chosen.plan) for chosen in self.choice.chosen}

    @cached_property
    def singles(self) -> dict[str, ModelOnTest]:
        rows = self.rows
        return {
            model: ModelOnTest(float(rows.outcome(model).mean()), self._cost(rows.cost(model))) for model in rows.models
        }

    @cached_property
    def _open_points(self) -> dict[str, tuple[float, float]]:
        return {model: (own.cost, own.quality) for model, own in self.choice.singles.items()}

    @property
    def mixed_models(self) -> list[str]:
        """Those between which the best mixes lie. Like the plans, they were chosen on the open rows."""
        return frontier(self._open_points)

    def _over_best_mix(self, chosen: ChosenPlan, replayed: Replayed) -> Gap | None:
        if not chosen.plan.stages and not chosen.plan.answers_read:
            return None
        shares = best_mix(self._open_points, chosen.cost)
        mixed = sum(share * self.rows.outcome(model) for model, share in shares.items())
        return Gap.of(paired_gap(replayed.qualities - mixed, self.rows.units))

    def _tested(self, chosen: ChosenPlan) -> TestedPlan:
        plan = chosen.plan
        replayed = self._replayed[chosen.within]
        tolerance = chosen.within / 100
        reference = self.singles[self.choice.reference]
        cost = self._cost(replayed.costs)
        gap = Difference(0.0, 0.0, 0.0)
        if plan.models != [self.choice.reference]:
            gap = paired_gap(replayed.qualities - self._reference, self.rows.units)
        saved = saving(cost, reference.cost) if cost is not None and reference.cost else None
        verdict = plan_verdict(gap, saved, tolerance, is_single=plan.kind == SINGLE)
        return TestedPlan(
            within=chosen.within,
            plan=plan.words,
            kind=plan.kind,
            shares=replayed.paths.shares,
            verdict=verdict,
            test_quality=float(replayed.qualities.mean()),
            test_cost=cost,
            reference_quality=reference.quality,
            reference_cost=reference.cost,
            saving=saved,
            difference=Gap.of(gap),
            is_gain=bool(gap.is_gain),
            over_best_mix=self._over_best_mix(chosen, replayed),
            rows_to_settle=rows_to_settle(gap, tolerance, len(self.rows)) if verdict == PROMISING else None,
        )

    @cached_property
    def tested(self) -> list[TestedPlan]:
        return [self._tested(chosen) for chosen in self.choice.chosen]

    @property
    def own(self) -> TestedPlan:
        """At the user's tolerance."""
        return next(tested for tested in self.tested if tested.within == self.choice.settings.within)

    @cached_property
    def ceiling(self) -> Ceiling:
        outcomes = self.rows.outcomes
        best = outcomes.max(axis=1)
        costs = np.where(outcomes >= best[:, None] - TIE, self.rows.costs, np.inf).min(axis=1)
        quality = float(best.mean())
        single = float(outcomes.mean(axis=0).max())
        direct = None
        closed = None
        if self.choice.best_direct:
            direct = float(self._replayer(self.choice.best_direct).qualities.mean())
            closed = (direct - single) / (quality - single) if quality > single + TIE else None
        return Ceiling(quality, self._cost(costs), single, direct, closed)

    def categories(self, within: float) -> list[CategoryRow]:
        """Who answers what, from the largest category."""
        names = self.split.column("category")
        if names is None:
            return []
        replayed = self._replayed[within]
        found = []
        groups = pd.Series(names[self.rows.positions]).groupby(names[self.rows.positions]).indices
        for name, rows in groups.items():
            shares = Paths(replayed.paths.models, replayed.paths.called[rows]).shares
            qualities = float(replayed.qualities[rows].mean()), float(self._reference[rows].mean())
            found.append(CategoryRow(str(name), len(rows), *qualities, shares))
        return sorted(found, key=lambda row: (-row.rows, row.category))
