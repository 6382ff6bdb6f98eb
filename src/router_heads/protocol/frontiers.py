"""Quality against cost: the best random mixes, which learning must beat, and AIQ (RouterBench) for a router's scores.

For AIQ, at a price λ ≥ 0 each input goes to the model with the highest score − λ × that model's mean cost. All prices
are swept, so multiplying the scores by a positive number, or adding a number to all of a row's, changes nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from router_heads.protocol.outcomes import TIE

_STEP = 1e-3  # of a numerical derivative
Points = Mapping[str, tuple[float, float]]  # each model's cost and quality


def frontier(points: Points) -> list[str]:
    """Return the models at the corners of the upper concave hull, from the cheapest to the best."""
    models = list(points)
    costs, qualities = np.array(list(points.values()), dtype=np.float64).reshape(-1, 2).T
    return [models[corner] for corner in CostCurve.hull_of(costs, qualities).corners]


def best_mix(points: Points, cost: float) -> dict[str, float]:
    """Return each model's share in the best random mix at this mean cost."""
    corners = frontier(points)
    if cost <= points[corners[0]][0]:
        return {corners[0]: 1.0}
    for cheap, expensive in pairwise(corners):
        low = points[cheap][0]
        high = points[expensive][0]
        if cost < high:
            share = (cost - low) / (high - low)
            return {cheap: 1 - share, expensive: share}
    return {corners[-1]: 1.0}


class RoutingCurve(NamedTuple):
    """The mean real cost and quality of each routing that some price gives, from the price 0 upwards."""

    costs: np.ndarray
    qualities: np.ndarray
    prices: np.ndarray  # for each routing, a price in the middle of those that give it

    def price_for(self, least_quality: float) -> float | None:
        """Return the price of the cheapest routing that reaches this quality, or None if none does."""
        is_enough = self.qualities >= least_quality - TIE
        if not is_enough.any():
            return None
        return float(self.prices[np.where(is_enough, self.costs, np.inf).argmin()])


def choices_at(scores: np.ndarray, mean_costs: np.ndarray, price: float) -> np.ndarray:
    """Return the position of the model that each input goes to at this price. A tie goes to the cheapest."""
    cheapest_first = np.argsort(mean_costs, kind="stable")
    return np.asarray(cheapest_first[(scores - price * mean_costs)[:, cheapest_first].argmax(axis=1)])


def routing_curve(scores: np.ndarray, outcomes: np.ndarray, costs: np.ndarray, mean_costs: np.ndarray) -> RoutingCurve:
    """Return every routing that `choices_at` can give.

    `scores`, `outcomes` and `costs` are `(rows, models)`. `mean_costs`, `(models,)`, is what the router expects to pay.
    """
    cheapest_first = np.argsort(mean_costs, kind="stable")
    mean_costs = mean_costs[cheapest_first]
    scores = scores[:, cheapest_first].astype(np.float64)
    results = np.stack([costs, outcomes], axis=-1)[:, cheapest_first].astype(np.float64)

    rows = np.arange(len(scores))
    models = scores.argmax(axis=1)
    prices = np.zeros(len(rows))
    at_price_zero = results[rows, models].sum(axis=0)
    move_prices = []
    move_effects = []
    # As the price rises, each input moves to ever cheaper models. One round makes every input's next move.
    while len(rows):
        saved = mean_costs[models, None] - mean_costs
        score_lost = scores[rows, models, None] - scores[rows]
        break_even = np.divide(score_lost, saved, out=np.full(saved.shape, np.inf), where=saved > 0)
        moves = np.isfinite(break_even).any(axis=1)
        rows = rows[moves]
        next_models = break_even[moves].argmin(axis=1)
        prices = np.maximum(prices[moves], break_even[moves].min(axis=1))  # rounding must not reorder a row's moves
        move_prices.append(prices)
        move_effects.append(results[rows, next_models] - results[rows, models[moves]])
        models = next_models

    distinct_prices, price_index = np.unique(np.concatenate(move_prices), return_inverse=True)
    effects = np.zeros((len(distinct_prices), 2))
    np.add.at(effects, price_index, np.concatenate(move_effects))
    points = np.vstack([at_price_zero, effects]).cumsum(axis=0) / len(scores)
    ends = np.append(distinct_prices[1:], 2 * distinct_prices[-1:])
    return RoutingCurve(points[:, 0], points[:, 1], np.append(0, (distinct_prices + ends) / 2))


@dataclass(frozen=True)
class CostCurve:
    """Quality against cost, in straight lines between some of a set of points. It is flat beyond its ends."""

    corners: np.ndarray  # positions among those points, from the cheapest
    costs: np.ndarray
    qualities: np.ndarray

    @classmethod
    def through(cls, costs: np.ndarray, qualities: np.ndarray) -> "CostCurve":
        """Return the curve through all points. Of points with the same cost, the first is used."""
        corners = np.unique(costs, return_index=True)[1]
        return cls(corners, costs[corners], qualities[corners])

    @classmethod
    def hull_of(cls, costs: np.ndarray, qualities: np.ndarray) -> "CostCurve":
        """Return the points' non-decreasing concave hull."""
        order = np.lexsort((-qualities, costs))
        best_so_far = np.maximum.accumulate(qualities[order])
        corners = order[np.diff(best_so_far, prepend=-np.inf) > 0]
        # A point that is not above the line between its two neighbours is no corner. Each round drops all of those.
        while True:
            slopes = np.diff(qualities[corners]) / np.diff(costs[corners])
            not_above = 1 + np.flatnonzero(slopes[:-1] <= slopes[1:])
            if not len(not_above):
                break
            corners = np.delete(corners, not_above)
        return cls(corners, costs[corners], qualities[corners])

    def heights(self, costs: np.ndarray) -> np.ndarray:
        """Return the curve's quality at each of these costs."""
        return np.asarray(np.interp(costs, self.costs, self.qualities))

    def mean_height(self, lowest: float, highest: float) -> float:
        """Return the mean height between two costs, or the height at one cost if they are equal."""
        grid = np.union1d([lowest, highest], self.costs.clip(lowest, highest))
        heights = self.heights(grid)
        if len(grid) == 1:
            return float(heights[0])
        return float(np.average((heights[:-1] + heights[1:]) / 2, weights=np.diff(grid)))

    def influences(self, costs: np.ndarray, qualities: np.ndarray, lowest: float, highest: float) -> np.ndarray:
        """Return what each row adds to the error of `mean_height`, linearised in the corners' costs and qualities.

        `costs` and `qualities` are `(corners, rows)`: what each corner's routing gives on each row.
        """
        height = self.mean_height(lowest, highest)
        cost_step = _STEP * np.diff(self.costs).min(initial=1.0)
        influences = np.zeros(costs.shape[1])
        for corner, is_moved in enumerate(np.eye(len(self.corners))):
            raised = replace(self, qualities=self.qualities + _STEP * is_moved).mean_height(lowest, highest)
            shifted = replace(self, costs=self.costs + cost_step * is_moved).mean_height(lowest, highest)
            influences += (raised - height) / _STEP * (qualities[corner] - self.qualities[corner])
            influences += (shifted - height) / cost_step * (costs[corner] - self.costs[corner])
        return influences / costs.shape[1]


def aiq(scores: np.ndarray, outcomes: np.ndarray, costs: np.ndarray, mean_costs: np.ndarray) -> float:
    """Return the mean height of the hull of `routing_curve`, between the cheapest and the costliest single model.

    Where all models cost the same, this is the quality of the highest score.
    """
    curve = routing_curve(scores, outcomes, costs, mean_costs)
    single_costs = costs.mean(axis=0, dtype=np.float64)
    return CostCurve.hull_of(curve.costs, curve.qualities).mean_height(single_costs.min(), single_costs.max())
