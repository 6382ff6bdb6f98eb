"""The interval of a difference in AIQ tells equal methods apart no more often than it says."""

import numpy as np
import pytest

from router_heads.data.priced_rows import PricedRows
from router_heads.protocol.frontiers import Hull
from router_heads.protocol.uncertainty import SeedEstimate, objective_gap
from router_heads.studies.pool_methods import Routing

ROWS = 300
DRAWS = 100
COSTS = np.array([1.0, 3, 10, 30])


def _estimate(rows, scores):
    routing = Routing(rows, scores)
    return SeedEstimate(np.array([routing.aiq()]), routing.influences())


def _floor(rows):
    hull = Hull.of(rows.costs.mean(axis=0), rows.outcomes.mean(axis=0))
    by_row = hull.influences(rows.costs.T[hull.corners], rows.outcomes.T[hull.corners], *rows.cost_range())
    return SeedEstimate(np.array([hull.mean_height(*rows.cost_range())]), by_row)


def _gaps(qualities, signal):
    """Yield, for each draw, the gap between two equally good methods, and between one of them and the best mixes."""
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        chances = np.clip(qualities + signal * rng.normal(size=(ROWS, 4)), 0, 1)
        costs = COSTS * rng.lognormal(0, 0.5, (ROWS, 4))
        rows = PricedRows(np.arange(ROWS), 1.0 * (rng.random((ROWS, 4)) < chances), costs, COSTS)
        first, second = (_estimate(rows, chances + 0.1 * rng.normal(size=(ROWS, 4))) for _ in range(2))
        yield objective_gap(first, second, ROWS), objective_gap(first, _floor(rows), ROWS)


@pytest.mark.parametrize("qualities", [(0.7, 0.7, 0.7, 0.7), (0.5, 0.65, 0.75, 0.8)])
def test_on_pure_noise_a_method_seldom_beats_its_equal_or_the_best_mixes(qualities):
    equals, mixes = zip(*_gaps(np.array(qualities), signal=0), strict=True)
    assert sum(gap.is_gain or gap.is_loss for gap in equals) <= 8
    assert sum(gap.is_gain for gap in mixes) <= 5


def test_with_a_signal_the_mixes_are_beaten_and_the_interval_is_as_wide_as_the_draws_spread():
    equals, mixes = zip(*_gaps(np.array([0.5, 0.65, 0.75, 0.8]), signal=0.25), strict=True)
    assert sum(gap.is_gain or gap.is_loss for gap in equals) <= 8
    assert sum(gap.is_gain for gap in mixes) >= 90
    error = np.mean([(gap.high - gap.low) / 2 / 1.97 for gap in mixes])
    assert error == pytest.approx(np.std([gap.value for gap in mixes]), rel=0.25)
