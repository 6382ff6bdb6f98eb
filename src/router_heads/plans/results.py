"""The chosen plans on test, beside the reference, the best mixes and the one-sample oracle."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.pool import Pool
from router_heads.features.kinds.category import Category
from router_heads.plans.choice import ChosenPlan, Replayed, Replayer, StoredChoice
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, ROUTE, SWITCH, Paths, Plan
from router_heads.plans.rows import UNPRICED, PoolRows
from router_heads.plans.timing import Seconds
from router_heads.plans.verdict import paired_gap, plan_verdict, proven_verdict, rows_to_settle
from router_heads.protocol.cost import saving
from router_heads.protocol.frontiers import best_mix, frontier
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.savings import saving_interval
from router_heads.protocol.uncertainty import Difference
from router_heads.storage.progress import with_progress
from router_heads.training.runs.study import Study


@dataclass(frozen=True)
class Gap:
    """A difference in quality, with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, difference: Difference) -> "Gap":
        return cls(difference.value, difference.low, difference.high)


@dataclass(frozen=True)
class Figures:
    """How a plan did against the reference on the test rows."""

    verdict: str
    test_quality: float
    test_cost: float | None
    saving: float | None
    difference: Gap


@dataclass(frozen=True)
class TestedPlan:
    """How the plan of one tolerance did on test. Costs are those of an input, and None where the pool has none."""

    within: float
    plan: str
    kind: str
    short_plan: str  # for a narrow table
    shares: dict[str, float]  # the share of the inputs that each model answers
    verdict: str
    test_quality: float
    test_cost: float | None
    reference_quality: float
    reference_cost: float | None
    saving: float | None
    saving_interval: tuple[float, float] | None  # at 95%
    difference: Gap
    is_gain: bool
    over_best_mix: Gap | None  # at the plan's cost; None for a single model or a mix
    rows_to_settle: int | None  # of a promising plan
    without_category: Figures | None  # for requests that name none; None if the plan reads none
    outdone_by: str | None  # another model than the reference that did better alone
    seconds: Seconds | None  # None where the log does not tell


@dataclass(frozen=True)
class ModelOnTest:
    """One model's mean quality and cost, and its time, when it answers every test row."""

    quality: float
    cost: float | None
    seconds: Seconds | None


@dataclass(frozen=True)
class Ceiling:
    """The one-sample oracle: the best answer to each input, from the cheapest model that gives it.

    It picks the lucky draws too, so it lies above the best single model even where no router could gain anything.
    """

    quality: float
    cost: float | None
    best_single: float
    direct_quality: float | None  # None where the input alone predicts nothing
    router_gap_closed: float | None  # the share of the way from the best single model to the oracle
    direct_predictor: str | None  # what made the predictions behind `direct_quality`
    kind: str = "one-sample oracle, which includes luck"


@dataclass(frozen=True)
class CategoryRow:
    """How the active plan did on the test rows of one category, and the share of them that each model answered."""

    category: str
    rows: int
    quality: float
    reference_quality: float
    shares: dict[str, float]


Aim = Literal["savings", "proven", "budget"]  # what a plan was chosen for, as the summary's key that holds it


def at_tolerance(plans: list[TestedPlan], within: float) -> TestedPlan:
    """Return the plan that was chosen for this tolerance, in points."""
    return next(tested for tested in plans if tested.within == within)


def _by_unit(rows: PoolRows, *columns: np.ndarray) -> np.ndarray:
    """Return the sums of each column over each unit's rows, as `(units, columns)`."""
    return np.column_stack([np.bincount(rows.units, column) for column in columns])


class PlanResults:
    """The figures of a stored choice's plans on the fair test rows. Creating one opens test."""

    def __init__(self, study: Study, pool: Pool, stored: StoredChoice, by: str) -> None:
        """Open the test split, and log that the command `by` did."""
        self.choice = stored.choice
        self._stored = stored
        self._pool = pool
        self.split = pool.open_test(lambda opened: study.log_test_opening(opened, by, stored.active_choice))
        self._replayer = Replayer.of_split(stored, pool, self.split)
        self.rows = self._replayer.rows
        self._reference = self.rows.outcome(self.choice.reference)

    def _cost(self, costs: np.ndarray) -> float | None:
        """Return the mean of the rows' costs, or None if the pool is unpriced."""
        return None if self.choice.pricing.kind == UNPRICED else float(costs.mean())

    def replayed(self, chosen: ChosenPlan) -> Replayed:
        """Return what a plan does on each test row."""
        return self._replayer(chosen.plan)

    @cached_property
    def singles(self) -> dict[str, ModelOnTest]:
        """How each model does alone on test."""
        rows = self.rows
        return {
            model: ModelOnTest(
                float(rows.outcome(model).mean()), self._cost(rows.cost(model)), Seconds.of(rows.time(model))
            )
            for model in rows.models
        }

    @cached_property
    def _points_outside_test(self) -> dict[str, tuple[float, float]]:
        """Each model's cost and quality on the training and validation rows."""
        return {model: (single.cost, single.quality) for model, single in self.choice.singles.items()}

    @property
    def mixed_models(self) -> list[str]:
        """The models between which the best mixes lie. Like the plans, they were chosen without test."""
        return frontier(self._points_outside_test)

    def _over_best_mix(self, chosen: ChosenPlan, replayed: Replayed) -> Gap | None:
        """Return the plan's quality minus that of the best random mix at its cost, or None if it learns nothing."""
        plan = chosen.plan
        if not (plan.stages or plan.answers_read or plan.sources(self.choice.predictor)):  # a single model or a mix
            return None
        # The models were picked without test. Their shares are those that cost what the plan did on test.
        points = {
            model: (self.rows.cost(model).mean(), self.choice.singles[model].quality) for model in self.mixed_models
        }
        shares = best_mix(points, replayed.costs.mean())
        mixed = sum(share * self.rows.outcome(model) for model, share in shares.items())
        return Gap.of(paired_gap(replayed.qualities - mixed, self.rows.units))

    def _gap(self, plan: Plan, replayed: Replayed) -> Difference:
        """Return the plan's quality minus the reference's, with its interval. For the reference itself it is 0."""
        if plan.models == [self.choice.reference]:
            return Difference(0.0, 0.0, 0.0)
        return paired_gap(replayed.qualities - self._reference, self.rows.units)

    @cached_property
    def replayer_outside_test(self) -> Replayer:
        """The replayer of the fair training and validation rows."""
        return Replayer.of_split(self._stored, self._pool, TrainAndValidationRows(self._pool, "open"))

    def _saving_interval(self, plan: Plan, replayed: Replayed) -> tuple[float, float] | None:
        """Return the 95% interval of the plan's saving on test, or None if it cannot be stated.

        The training and validation rows are four times as many, so they tell how large a rare cost can be.
        """
        reference = self.choice.reference
        if self.choice.pricing.kind == UNPRICED:
            return None
        on_test = _by_unit(self.rows, replayed.costs, self.rows.cost(reference))
        outside = self.replayer_outside_test
        return saving_interval(on_test, _by_unit(outside.rows, outside(plan).costs, outside.rows.cost(reference)))

    def _exceeds_budget(self, replayed: Replayed, budget: float) -> bool:
        """Tell whether test shows that the plan costs more than the budget."""
        left_over = saving_interval(_by_unit(self.rows, replayed.costs, np.full(len(self.rows), budget)))
        return left_over is not None and left_over[1] < -TIE

    def _verdict(self, chosen: ChosenPlan, aim: Aim, replayed: Replayed, gap: Difference, saved: float | None) -> str:
        """Return the verdict on a plan, by the rule for what it was chosen for."""
        choice = self.choice
        tolerance = chosen.within / 100
        is_single = len(chosen.plan.models) == 1
        budget = choice.settings.budget
        if aim == "proven":
            default_verdict = at_tolerance(self.tested, chosen.within).verdict
            return proven_verdict(gap, saved, tolerance, is_single=is_single, default_verdict=default_verdict)
        if aim == "budget" and budget is not None:
            if self._exceeds_budget(replayed, budget):
                return DO_NOT_ROUTE
            if choice.singles[choice.reference].cost > budget:  # so that keeping the reference is no option
                return SWITCH if is_single else ROUTE
        return plan_verdict(gap, saved, tolerance, is_single=is_single)

    def _figures(self, chosen: ChosenPlan, aim: Aim, replayed: Replayed, gap: Difference) -> Figures:
        """Return the verdict, quality, cost and saving of one replay of a plan."""
        reference_cost = self.singles[self.choice.reference].cost
        cost = self._cost(replayed.costs)
        saved = saving(cost, reference_cost) if cost is not None and reference_cost else None
        return Figures(
            self._verdict(chosen, aim, replayed, gap, saved), float(replayed.qualities.mean()), cost, saved, Gap.of(gap)
        )

    @cached_property
    def _replayer_without_category(self) -> Replayer:
        """A replayer that takes the test rows as the server takes a request without the header `x-router-category`."""
        blank = Category(self._pool.categories).transform({"category": [""] * len(self.rows)})
        return Replayer(self._stored, replace(self.rows, inputs={**self.rows.inputs, **blank}))

    def _without_category(self, chosen: ChosenPlan, aim: Aim) -> Figures | None:
        """Return the plan's figures on requests that name no category, or None if it reads no category.

        A proof does not cover such requests, so they get the default plan's verdict.
        """
        if "category" not in self.choice.branches(chosen.plan):
            return None
        replayed = self._replayer_without_category(chosen.plan)
        return self._figures(chosen, "savings" if aim == "proven" else aim, replayed, self._gap(chosen.plan, replayed))

    def _outdone_by(self, figures: Figures, *, is_gain: bool) -> str | None:
        """Return the best model that alone beat the plan at no higher cost, or None if there is none.

        If the plan claims a gain, a model of any cost counts. The reference never does.
        """

        def outdoes(alone: ModelOnTest) -> bool:
            costs_more = alone.cost is not None and figures.test_cost is not None and alone.cost > figures.test_cost
            return alone.quality > figures.test_quality + TIE and (is_gain or not costs_more)

        better = [model for model, alone in self.singles.items() if outdoes(alone) and model != self.choice.reference]
        return max(better, key=lambda model: self.singles[model].quality, default=None)

    def _tested(self, chosen: ChosenPlan, aim: Aim) -> TestedPlan:
        """Replay a chosen plan on test, and return all that is reported of it."""
        plan = chosen.plan
        replayed = self.replayed(chosen)
        reference = self.singles[self.choice.reference]
        gap = self._gap(plan, replayed)
        figures = self._figures(chosen, aim, replayed, gap)
        is_promising = figures.verdict == PROMISING and aim != "proven"
        return TestedPlan(
            within=chosen.within,
            plan=plan.words,
            kind=plan.kind,
            short_plan=plan.short,
            shares=replayed.paths.shares,
            verdict=figures.verdict,
            test_quality=figures.test_quality,
            test_cost=figures.test_cost,
            reference_quality=reference.quality,
            reference_cost=reference.cost,
            saving=figures.saving,
            saving_interval=self._saving_interval(plan, replayed),
            difference=figures.difference,
            is_gain=bool(gap.is_gain),
            over_best_mix=self._over_best_mix(chosen, replayed),
            rows_to_settle=rows_to_settle(gap, chosen.within / 100, len(self.rows)) if is_promising else None,
            without_category=self._without_category(chosen, aim),
            outdone_by=self._outdone_by(figures, is_gain=bool(gap.is_gain)),
            seconds=Seconds.of(replayed.seconds),
        )

    @cached_property
    def tested(self) -> list[TestedPlan]:
        """The test figures of the plan that aims at each tolerance on average."""
        return [self._tested(chosen, "savings") for chosen in with_progress(self.choice.chosen, "Testing the plans")]

    @cached_property
    def proven(self) -> list[TestedPlan]:
        """The test figures of the proven plan of each tolerance."""
        return [self._tested(chosen, "proven") for chosen in self.choice.proven or []]

    @cached_property
    def for_budget(self) -> TestedPlan | None:
        """The test figures of the plan for the user's budget, or None if there is no budget."""
        return self._tested(self.choice.for_budget, "budget") if self.choice.for_budget else None

    @property
    def active(self) -> TestedPlan:
        """The test figures of the active plan."""
        settings = self.choice.settings
        return self.for_budget or at_tolerance(self.proven if settings.proven else self.tested, settings.within)

    @property
    def active_replay(self) -> Replayed:
        """What the active plan does on each test row."""
        return self.replayed(self.choice.active)

    @cached_property
    def ceiling(self) -> Ceiling:
        """The one-sample oracle on test, and how near the best direct plan comes to it."""
        outcomes = self.rows.outcomes
        best = outcomes.max(axis=1)
        costs = np.where(outcomes >= best[:, None] - TIE, self.rows.costs, np.inf).min(axis=1)
        quality = float(best.mean())
        best_single = float(outcomes.mean(axis=0).max())
        direct_quality = None
        gap_closed = None
        predictor = None
        plan = self.choice.best_direct
        if plan:
            predictor = self.choice.predicted_by(plan) or f"a predictor that picked {plan.models[0]} for every input"
            direct_quality = float(self._replayer(plan).qualities.mean())
            gap_closed = (
                (direct_quality - best_single) / (quality - best_single) if quality > best_single + TIE else None
            )
        return Ceiling(quality, self._cost(costs), best_single, direct_quality, gap_closed, predictor)

    def categories(self) -> list[CategoryRow]:
        """Return the active plan's quality and its models' shares in each category, from the largest category."""
        names = self.split.column("category")
        if names is None:
            return []
        replayed = self.active_replay
        category_rows = []
        groups = pd.Series(names[self.rows.positions]).groupby(names[self.rows.positions]).indices
        for name, rows in groups.items():
            shares = Paths(replayed.paths.models, replayed.paths.called[rows]).shares
            qualities = float(replayed.qualities[rows].mean()), float(self._reference[rows].mean())
            category_rows.append(CategoryRow(str(name), len(rows), *qualities, shares))
        return sorted(category_rows, key=lambda row: (-row.rows, row.category))
