import numpy as np
import pytest
from scipy.stats import t

from router_heads.protocol.ratios import RatioSample


def test_a_unit_can_be_replaced_as_it_grows():
    sample = RatioSample().with_unit(1, 2).with_unit(3, 5).with_unit(1, 2, times=-1).with_unit(4, 9)
    assert sample == RatioSample.of(np.array([3.0, 4.0]), np.array([5.0, 9.0]))


@pytest.mark.parametrize("units", [5, 10, 30, 200])
def test_with_equal_sizes_the_margin_is_students_prediction_interval(units):
    y = np.random.default_rng(0).normal(10, 2, units)
    expected = t.ppf(0.975, units - 1) * y.std(ddof=1) * np.sqrt(50**2 / units + 50)
    assert RatioSample.of(np.ones(units), y).margin(50) == pytest.approx(expected, rel=0.005)


def test_the_interval_holds_the_total_of_other_units_in_nearly_95_of_100_draws():
    rng = np.random.default_rng(0)
    held = []
    for _ in range(1000):
        x = rng.gamma(3, size=500)
        y = 4 * x + rng.normal(0, np.sqrt(x))
        sample = RatioSample.of(x[:40], y[:40])
        held.append(abs(sample.ratio * x[40:].sum() - y[40:].sum()) <= sample.margin(x[40:].sum()))
    assert 0.92 < np.mean(held) < 0.98
