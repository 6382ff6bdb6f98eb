"""The fair rows of a pool's split with each model's outcome and cost, on which a router's scores are measured."""

from dataclasses import dataclass

import numpy as np

from router_heads.data.manifest import FAIR
from router_heads.data.pool import Pool, Split, flags
from router_heads.protocol.frontiers import aiq


def model_costs(pool: Pool, split: Split) -> np.ndarray:
    """Return `(rows, models)`. A model's mean stands in where a row has no cost, and NaN for a model without costs."""
    columns = []
    for index, model in enumerate(pool.models):
        mean = np.nan if model.cost is None else model.cost
        logged = split.column(f"cost_{index}")
        columns.append(np.full(len(split), mean) if logged is None else np.where(np.isnan(logged), mean, logged))
    return np.column_stack(columns)


def has_costs(pool: Pool) -> bool:
    return all(model.cost is not None for model in pool.models)


def _charged_costs(pool: Pool, split: Split) -> np.ndarray:
    """Return the calls' costs. Without those, the better of two models costs 1, and more models all cost nothing."""
    if has_costs(pool):
        return model_costs(pool, split)
    costs = np.zeros((len(split), len(pool.models)))
    if len(pool.models) == 2:
        costs[:, np.nan_to_num(np.ma.masked_invalid(pool.outcomes(pool.train)).mean(axis=0)).argmax()] = 1
    return costs


@dataclass(frozen=True)
class PricedRows:
    """Every model ran on these rows, and they were drawn whatever their input."""

    positions: np.ndarray  # in the split
    outcomes: np.ndarray  # (rows, models)
    costs: np.ndarray  # (rows, models)
    expected_costs: np.ndarray  # (models,): each one's mean on train, which is what a router knows

    @classmethod
    def of(cls, pool: Pool, split: Split) -> "PricedRows | None":
        """Return the split's fair rows, or None if it has none."""
        outcomes = pool.outcomes(split).astype(np.float64)
        positions = np.flatnonzero(flags(split, FAIR) & ~np.isnan(outcomes).any(axis=1))
        if pool.unfairness or not len(positions):
            return None
        is_drawn = flags(pool.train, FAIR)
        on_train = _charged_costs(pool, pool.train)[is_drawn if is_drawn.any() else slice(None)]
        return cls(positions, outcomes[positions], _charged_costs(pool, split)[positions], on_train.mean(axis=0))

    def cost_range(self, up_to_model: int | None = None) -> tuple[float, float]:
        """Return the mean cost of the cheapest model, and that of the one at this position or the most expensive."""
        means = self.costs.mean(axis=0, dtype=np.float64)
        return float(means.min()), float(means.max() if up_to_model is None else means[up_to_model])

    def among(self, seen: np.ndarray) -> "PricedRows":
        """Return the rows as those of a split that has only the positions `seen`, such as a shortened validation."""
        _, ours, theirs = np.intersect1d(self.positions, seen, return_indices=True)
        return PricedRows(theirs, self.outcomes[ours], self.costs[ours], self.expected_costs)

    def aiq(self, scores: np.ndarray) -> float:
        """Return the AIQ of scores `(rows, models)` for all rows of the split."""
        return aiq(scores[self.positions], self.outcomes, self.costs, self.expected_costs)
