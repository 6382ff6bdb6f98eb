from itertools import combinations, pairwise

import numpy as np
import pytest

from router_heads.protocol.frontiers import aiq, choices_at, routing_curve

MEAN_COSTS = np.array([1.0, 5.0])
COSTS = np.tile(MEAN_COSTS, (4, 1))
OUTCOMES = np.array([[0.0, 1], [0, 0], [0, 1], [1, 0]])
SCORES = np.array([[0.1, 0.9], [0.1, 0.7], [0.1, 0.5], [0.8, 0.2]])


def test_a_case_worked_by_hand():
    costs, qualities, prices = routing_curve(SCORES, OUTCOMES, COSTS, MEAN_COSTS)
    assert [choices_at(SCORES, MEAN_COSTS, price).sum() for price in prices] == [3, 2, 1, 0]
    assert costs.tolist() == [4, 3, 2, 1]
    assert qualities.tolist() == [0.75, 0.5, 0.5, 0.25]
    # The hull joins (1, 0.25), (2, 0.5) and (4, 0.75), and is flat from there to the cost 5.
    assert aiq(SCORES, OUTCOMES, COSTS, MEAN_COSTS) == pytest.approx((0.375 + 2 * 0.625 + 0.75) / 4)


def test_with_equal_costs_it_is_the_quality_of_the_highest_score():
    assert aiq(SCORES, OUTCOMES, np.zeros((4, 2)), np.zeros(2)) == 0.75


def brute_force(scores, outcomes, costs, mean_costs):
    """Route at a price between every two ties, and take the best mix of two routings at each of many costs."""
    rows = np.arange(len(scores))
    ties = {0.0}
    for first, second in combinations(range(len(mean_costs)), 2):
        if mean_costs[first] != mean_costs[second]:
            ties |= set((scores[:, first] - scores[:, second]) / (mean_costs[first] - mean_costs[second]))
    ties = sorted(price for price in ties if price >= 0)
    routings = [(scores - (low + high) / 2 * mean_costs).argmax(axis=1) for low, high in pairwise([*ties, 1e9])]
    points = sorted({(costs[rows, models].mean(), outcomes[rows, models].mean()) for models in routings})
    edges = np.linspace(costs.mean(axis=0).min(), costs.mean(axis=0).max(), 2001)
    grid = (edges[:-1] + edges[1:]) / 2
    heights = np.full(len(grid), points[0][1])
    for (low, start), (high, end) in combinations(points, 2):
        heights = np.maximum(heights, np.where(grid >= low, np.interp(grid, [low, high], [start, end]), 0))
    return heights.mean()


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_brute_force_on_any_scale_of_the_scores(seed):
    rng = np.random.default_rng(seed)
    models = 2 + seed % 3
    mean_costs = rng.permutation([1.0, 2.0, 2.0, 10.0] if models == 4 else [1.0, 3.0, 9.0][:models])
    outcomes = rng.integers(0, 3, (15, models)) / 2
    scores = outcomes + rng.normal(size=outcomes.shape)
    if seed % 2:
        scores = scores.round()  # many ties
    costs = mean_costs * rng.uniform(0.5, 1.5, outcomes.shape)
    measured = aiq(scores, outcomes, costs, mean_costs)
    assert measured == pytest.approx(brute_force(scores, outcomes, costs, mean_costs), abs=1e-5)
    assert aiq(scores / 128 + 3, outcomes, costs, mean_costs) == pytest.approx(measured)
