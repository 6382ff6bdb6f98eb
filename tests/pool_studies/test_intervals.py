"""The interval of a difference in fixed AIQ tells equal methods apart no more often than it says."""

import numpy as np
import pytest

from router_heads.data.priced_rows import PricedRows
from router_heads.protocol.uncertainty import SeedEstimate, objective_gap
from router_heads.studies.pool_methods import Routing, fixed_mixes, single_models_hull

ROWS = 300
DRAWS = 100
COSTS = np.array([1.0, 3, 10, 30])
LADDER = (0.5, 0.65, 0.75, 0.8)


def _split(rng, qualities, signal, rows=ROWS):
    """Return some rows, and the routings of two equally good methods on them."""
    chances = np.clip(np.array(qualities) + signal * rng.normal(size=(rows, 4)), 0, 1)
    costs = COSTS * rng.lognormal(0, 0.5, (rows, 4))
    priced = PricedRows(np.arange(rows), 1.0 * (rng.random((rows, 4)) < chances), costs, COSTS)
    return priced, [Routing(priced, chances + 0.03 * rng.normal(size=(rows, 4))) for _ in range(2)]


def _gaps(qualities, signal):
    """Return each draw's gap between the two methods, and the first one's to the mixes: fixed, and by hulls on test."""
    rng = np.random.default_rng(0)
    train_and_validation, _ = _split(rng, qualities, signal, 20_000)
    _, on_validation = _split(rng, qualities, signal, 3000)
    gaps = []
    for _ in range(DRAWS):
        test, on_test = _split(rng, qualities, signal)
        fixed = [routing.fixed(chosen.hull_prices) for routing, chosen in zip(on_test, on_validation, strict=True)]
        first, second, mixes = (
            SeedEstimate(np.array([routings.aiq]), routings.influences())
            for routings in (*fixed, fixed_mixes(train_and_validation, test))
        )
        by_hulls = on_test[0].aiq - single_models_hull(test).mean_height(*test.cost_range())
        gaps.append((objective_gap(first, second, ROWS), objective_gap(first, mixes, ROWS), by_hulls))
    return zip(*gaps, strict=True)


@pytest.mark.parametrize("qualities", [(0.7, 0.7, 0.7, 0.7), LADDER])
def test_on_pure_noise_a_method_seldom_beats_its_equal_or_the_best_mixes(qualities):
    equals, mixes, _ = _gaps(qualities, signal=0)
    assert sum(gap.is_gain or gap.is_loss for gap in equals) <= 10
    assert sum(gap.is_gain for gap in mixes) <= 6


def test_on_pure_noise_the_hull_on_test_seems_to_beat_the_mixes_and_the_fixed_aiq_does_not():
    _, mixes, by_hulls = _gaps(LADDER, signal=0)
    assert np.mean(by_hulls) > 0.003
    assert np.mean([gap.value for gap in mixes]) < 0.001


def test_with_a_signal_the_mixes_are_beaten_and_the_interval_is_as_wide_as_the_draws_spread():
    equals, mixes, _ = _gaps(LADDER, signal=0.25)
    assert sum(gap.is_gain or gap.is_loss for gap in equals) <= 10
    assert sum(gap.is_gain for gap in mixes) >= 90
    error = np.mean([(gap.high - gap.low) / 2 / 1.97 for gap in mixes])
    assert error == pytest.approx(np.std([gap.value for gap in mixes]), rel=0.25)
