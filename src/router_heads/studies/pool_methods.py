"""The methods of a pool's study, trained heads and predictors alike, each with its results seed by seed."""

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
from router_heads.protocol.frontiers import Hull, RoutingCurve, choices_at, routing_curve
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
    """What one fit's scores do on the fair rows of one split, at every price."""

    rows: PricedRows
    scores: np.ndarray  # (those rows, models)

    @classmethod
    def of(cls, score: Score, split: Split, rows: PricedRows) -> "Routing":
        return cls(rows, np.asarray(score(split), dtype=np.float64)[rows.positions])

    @cached_property
    def curve(self) -> RoutingCurve:
        return routing_curve(self.scores, self.rows.outcomes, self.rows.costs, self.rows.expected_costs)

    @cached_property
    def hull(self) -> Hull:
        return Hull.of(self.curve.costs, self.curve.qualities)

    def at(self, price: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cost and quality at this price."""
        picked = np.arange(len(self.scores)), choices_at(self.scores, self.rows.expected_costs, price)
        return self.rows.costs[picked], self.rows.outcomes[picked]

    def aiq(self, up_to_model: int | None = None) -> float:
        """Return the AIQ up to the cost of the model at this position, or by default of the most expensive."""
        return self.hull.mean_height(*self.rows.cost_range(up_to_model))

    def influences(self) -> np.ndarray:
        """Return what each row adds to the error of the AIQ."""
        costs, qualities = np.stack([self.at(price) for price in self.curve.prices[self.hull.corners]], axis=1)
        return self.hull.influences(costs, qualities, *self.rows.cost_range())


@dataclass
class MethodFit:
    """One fit of a method, which has been scored on validation and may have been on test."""

    seed: int
    score: Score
    branches: list[str]  # that it reads
    chosen: dict[str, Any]  # on validation, among the method's choices
    validation: Routing
    run: Run | None = None  # of a trained head
    test: Routing | None = None

    @property
    def latest(self) -> Routing:
        return self.test or self.validation


def head_fit(run: Run, pool: Pool, validation: PricedRows) -> MethodFit:
    checkpoint = Checkpoint(run, PoolFold(pool, STUDIED))
    routing = Routing.of(checkpoint.scores, pool.validation, validation)
    return MethodFit(run.cell.seed, checkpoint.scores, list(checkpoint.stored.inputs), run.record.chosen, routing, run)


def predictor_fits(method: Method, pool: Pool, validation: PricedRows, seeds: Sequence[int]) -> list[MethodFit]:
    """Return a fit on the training rows for each seed, or none if the pool has no input that the predictor could read.

    With the first seed, the highest validation AIQ picks among its choices. One that draws nothing is fitted once.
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

    first, *others = seeds
    best = max((fit(choice, first) for choice in method.choices()), key=lambda tried: tried.validation.aiq())
    if not method.kind.is_random:
        return [best] * len(seeds)
    return [best, *(fit(best.chosen, seed) for seed in others)]
