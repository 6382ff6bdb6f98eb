"""The fair rows of a pool's split with each model's outcome and cost, on which a router's scores are measured."""

from dataclasses import dataclass

import numpy as np

from router_heads.data.manifest import FAIR
from router_heads.data.pool import Pool, Split, flags
from router_heads.protocol.frontiers import aiq


def model_costs(pool: Pool, split: Split) -> np.ndarray:
    """Return the cost of each call, as `(rows, models)`.

    A row without a cost gets its model's mean, and a model without costs gets NaN.
    """
    columns = []
    for index, model in enumerate(pool.models):
        mean = np.nan if model.cost is None else model.cost
        logged = split.column(f"cost_{index}")
        columns.append(np.full(len(split), mean) if logged is None else np.where(np.isnan(logged), mean, logged))
    return np.column_stack(columns)


def has_costs(pool: Pool) -> bool:
    """Return whether every model of the pool has a cost."""
    return all(model.cost is not None for model in pool.models)


def _charged_costs(pool: Pool, split: Split) -> np.ndarray:
    """Return the costs `(rows, models)` that routing is measured with.

    If the pool lacks costs, the better of two models costs 1 and the other 0. Three or more models all cost 0.
    """
    if has_costs(pool):
        return model_costs(pool, split)
    costs = np.zeros((len(split), len(pool.models)))
    if len(pool.models) == 2:
        accuracies = np.nan_to_num(np.ma.masked_invalid(pool.outcomes(pool.train)).mean(axis=0))
        costs[:, accuracies.argmax()] = 1
    return costs


@dataclass(frozen=True)
class PricedRows:
    """A split's fair rows with their outcomes and costs. They were drawn at random, and every model ran on them."""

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
        train_costs = _charged_costs(pool, pool.train)[is_drawn if is_drawn.any() else slice(None)]
        return cls(positions, outcomes[positions], _charged_costs(pool, split)[positions], train_costs.mean(axis=0))

    def cost_range(self, up_to_model: int | None = None) -> tuple[float, float]:
        """Return the lowest and the highest of the models' mean costs.

        With `up_to_model`, the second is the mean cost of the model at that position.
        """
        means = self.costs.mean(axis=0, dtype=np.float64)
        return float(means.min()), float(means.max() if up_to_model is None else means[up_to_model])

    def among(self, seen: np.ndarray) -> "PricedRows":
        """Return only the rows whose positions are in `seen`, with their positions now counted within `seen`.

        This serves a split that was cut down, such as a shortened validation.
        """
        _, kept, positions_in_seen = np.intersect1d(self.positions, seen, return_indices=True)
        return PricedRows(positions_in_seen, self.outcomes[kept], self.costs[kept], self.expected_costs)

    def aiq(self, scores: np.ndarray) -> float:
        """Return the AIQ of routing the fair rows by `scores`, which are `(rows, models)` for all rows of the split.

        AIQ is the mean height of the hull of quality over cost.
        """
        return aiq(scores[self.positions], self.outcomes, self.costs, self.expected_costs)
