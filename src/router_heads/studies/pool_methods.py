"""The methods of a pool's study, trained heads and predictors alike, each with its results seed by seed.

At a price, a method routes each input to the model with the highest score minus the price times its expected cost.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.folds import STUDIED, PoolFold
from router_heads.data.pool import Pool, Split, unit_names
from router_heads.data.priced_rows import PricedRows
from router_heads.errors import InputError, unknown
from router_heads.plans.methods import Method, is_path, stored_predictors
from router_heads.plans.predictor import Predictor
from router_heads.plans.rows import usable_branches
from router_heads.plans.settings import DEFAULT_PREDICTOR
from router_heads.plans.stacking import Stacked
from router_heads.protocol.frontiers import CostCurve, RoutingCurve, choices_at, routing_curve
from router_heads.studies.baselines import ALWAYS_SHOWN, OPTIONAL
from router_heads.studies.linear import MOST_ROWS
from router_heads.studies.scorers import Checkpoint
from router_heads.training.runs.run import Run

Score = Callable[[Split], np.ndarray]  # gives (rows, models)


def pool_baselines(names: Collection[str] | None = None) -> list[Method]:
    """Return the predictors of these names or paths, or else all built-in ones. A pair's baselines are skipped."""
    built_in: dict[str, type[Predictor]] = {DEFAULT_PREDICTOR: Stacked, **stored_predictors()}
    methods = []
    for name in built_in if names is None else dict.fromkeys(names):
        if name in built_in:
            methods.append(Method(name, built_in[name]))
        elif is_path(name):
            methods.append(Method.named(name))
        elif name not in (*OPTIONAL, *ALWAYS_SHOWN):
            raise InputError(f"{unknown('baseline of a pool,', name, built_in)} Name your own as module.Class.")
    return methods


@dataclass(frozen=True)
class Routing:
    """The routing that one fit's scores give on the fair rows of one split, at every price."""

    rows: PricedRows
    scores: np.ndarray  # (those rows, models)

    @classmethod
    def of(cls, score: Score, split: Split, rows: PricedRows) -> "Routing":
        return cls(rows, np.asarray(score(split), dtype=np.float64)[rows.positions])

    @cached_property
    def curve(self) -> RoutingCurve:
        """The mean cost and quality at each price."""
        return routing_curve(self.scores, self.rows.outcomes, self.rows.costs, self.rows.expected_costs)

    @cached_property
    def hull(self) -> CostCurve:
        """The upper convex hull of the curve."""
        return CostCurve.hull_of(self.curve.costs, self.curve.qualities)

    def at(self, price: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cost and quality at this price."""
        picked = np.arange(len(self.scores)), choices_at(self.scores, self.rows.expected_costs, price)
        return self.rows.costs[picked], self.rows.outcomes[picked]

    @property
    def aiq(self) -> float:
        """The hull's mean quality over the models' range of costs."""
        return self.hull.mean_height(*self.rows.cost_range())

    @property
    def hull_prices(self) -> np.ndarray:
        """The price of each corner of the hull."""
        return np.asarray(self.curve.prices[self.hull.corners])

    def fixed(self, prices: np.ndarray) -> "FixedRoutings":
        """Return the routings at prices that were chosen on other rows."""
        costs, qualities = np.stack([self.at(price) for price in prices], axis=1)
        return FixedRoutings(costs, qualities, self.rows.cost_range())


@dataclass(frozen=True)
class FixedRoutings:
    """Routings that were fixed before test, with each one's cost and quality on each row as `(routings, rows)`.

    A hull that is taken on test picks the lucky ones among hundreds. The curve through these picks nothing.
    """

    costs: np.ndarray
    qualities: np.ndarray
    cost_range: tuple[float, float]

    @cached_property
    def curve(self) -> CostCurve:
        return CostCurve.through(self.costs.mean(axis=1), self.qualities.mean(axis=1))

    @property
    def aiq(self) -> float:
        """The curve's mean quality over `cost_range`."""
        return self.curve.mean_height(*self.cost_range)

    def influences(self) -> np.ndarray:
        """Return what each row adds to the error of `aiq`."""
        corners = self.curve.corners
        return self.curve.influences(self.costs[corners], self.qualities[corners], *self.cost_range)


def single_models_hull(rows: PricedRows) -> CostCurve:
    """Return the floor that random mixes reach. Its corners are positions among the models."""
    return CostCurve.hull_of(rows.costs.mean(axis=0), rows.outcomes.mean(axis=0))


def fixed_mixes(chosen_on: PricedRows, test: PricedRows) -> FixedRoutings:
    """Return the test results of the single models that are the corners of the floor on the rows `chosen_on`."""
    models = single_models_hull(chosen_on).corners
    return FixedRoutings(test.costs.T[models], test.outcomes.T[models], test.cost_range())


@dataclass
class MethodFit:
    """One fit of a method, which has been scored on validation and may have been on test."""

    seed: int
    score: Score
    branches: list[str]  # the ones that it reads
    chosen: dict[str, Any]  # the one of the method's choices that validation picked
    validation: Routing
    run: Run | None = None  # None for a predictor
    test: Routing | None = None

    @property
    def latest(self) -> Routing:
        """Its routing on test if that is open, and else on validation."""
        return self.test or self.validation

    @property
    def fixed(self) -> FixedRoutings | None:
        """The test results at the prices of validation's hull, or None until test is open."""
        return self.test.fixed(self.validation.hull_prices) if self.test else None


def head_fit(run: Run, pool: Pool, validation: PricedRows) -> MethodFit:
    """Return a stored run as a fit of a method, scored on the fair validation rows."""
    checkpoint = Checkpoint(run, PoolFold(pool, STUDIED))
    routing = Routing.of(checkpoint.scores, pool.validation, validation)
    return MethodFit(run.cell.seed, checkpoint.scores, list(checkpoint.stored.inputs), run.record.chosen, routing, run)


def predictor_fits(method: Method, pool: Pool, validation: PricedRows, seeds: Sequence[int]) -> list[MethodFit]:
    """Return a fit on the training rows for each seed, or none if the pool has no input that the predictor could read.

    With the first seed, the highest validation AIQ picks among its choices. A deterministic one is fitted once.
    """
    branches = method.branches(usable_branches(pool, ()))
    if not branches:
        return []
    train = pool.train
    features = {branch: train.features(branch)[:MOST_ROWS] for branch in branches}
    outcomes = pool.outcomes(train)[:MOST_ROWS]
    groups = pd.factorize(unit_names(train)[:MOST_ROWS])[0]

    def scores(fitted: Any, split: Split) -> np.ndarray:
        return method.predicted(fitted, {branch: split.features(branch) for branch in branches}, len(pool.models))

    def fit(choice: dict[str, Any], seed: int) -> MethodFit:
        score = partial(scores, method.fitted(choice, features, outcomes, groups, seed))
        return MethodFit(seed, score, branches, choice, Routing.of(score, pool.validation, validation))

    first_seed, *other_seeds = seeds
    best = max((fit(choice, first_seed) for choice in method.choices()), key=lambda tried: tried.validation.aiq)
    if not method.kind.is_random:
        return [best] * len(seeds)
    return [best, *(fit(best.chosen, seed) for seed in other_seeds)]
