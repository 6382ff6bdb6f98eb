"""The maths of judging plans."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import binom

from router_heads.plans.verdict import paired_gap, plan_verdict, proven_verdict, rows_to_settle
from router_heads.protocol.frontiers import best_mix
from router_heads.protocol.uncertainty import Difference


@pytest.mark.parametrize("seed", range(20))
def test_the_best_mix_solves_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(1, 9, 6)
    qualities = rng.integers(0, 9, 6) / 8
    points = {str(at): (costs[at], qualities[at]) for at in range(6)}
    budget = rng.uniform(costs.min(), 9)
    shares = best_mix(points, budget)
    cost, quality = sum(share * np.array(points[model]) for model, share in shares.items())
    assert cost <= budget + 1e-9
    assert quality == pytest.approx(-linprog(-qualities, [costs], [budget], [np.ones(6)], [1]).fun)


@pytest.mark.parametrize(
    ("points", "saving", "verdict"),
    [
        ((-0.5, -2.0, 1.0), 0.1, "route"),
        ((-0.5, -2.0, 1.0), 0.09, "do_not_route"),
        ((-1.5, -1.9, -1.1), 0.9, "do_not_route"),
        ((-0.5, -2.1, 1.0), 0.5, "promising"),
        ((-2.0, -4.0, 0.0), 0.5, "do_not_route"),
        ((2.0, 0.5, 3.5), -0.3, "route"),
        ((2.0, 0.5, 3.5), None, "route"),
        ((0.5, -0.5, 1.5), None, "do_not_route"),
    ],
)
def test_verdicts_at_a_tolerance_of_one_point(points, saving, verdict):
    gap = Difference(*(np.array(points) / 100))
    assert plan_verdict(gap, saving, 0.01, is_single=False) == verdict
    assert plan_verdict(gap, saving, 0.01, is_single=True) == ("switch" if verdict == "route" else verdict)


def _differences(rng, rows, wins, losses):
    return rng.choice([1.0, -1.0, 0.0], rows, p=[wins, losses, 1 - wins - losses])


@pytest.mark.parametrize(
    ("rows", "repeats", "wins", "losses"), [(300, 1, 0.04, 0.06), (100, 1, 0, 0.02), (60, 5, 0.1, 0.1)]
)
def test_the_interval_covers_the_truth(rows, repeats, wins, losses):
    rng = np.random.default_rng(0)
    units = np.arange(rows).repeat(repeats)
    gaps = [paired_gap(_differences(rng, rows, wins, losses)[units], units) for _ in range(1000)]
    assert np.mean([gap.low <= wins - losses <= gap.high for gap in gaps]) > 0.935


@pytest.mark.parametrize("rows", [50, 300, 3000])
@pytest.mark.parametrize("wins", [0, 0.06])
def test_a_cheap_plan_that_is_twice_the_tolerance_worse_is_seldom_routed(rows, wins):
    rng = np.random.default_rng(0)
    gaps = [paired_gap(_differences(rng, rows, wins, wins + 0.02), np.arange(rows)) for _ in range(1000)]
    assert np.mean([plan_verdict(gap, 0.9, 0.01, is_single=False) == "route" for gap in gaps]) <= 0.05


def test_nor_is_one_that_only_ever_loses_at_any_number_of_rows():
    for rows in range(100, 1200, 7):
        units = np.arange(rows)
        routed = [lost for lost in range(25) if paired_gap(-1.0 * (units < lost), units).low >= -0.02]
        assert binom.pmf(routed, rows, 0.02).sum() <= 0.05


def test_the_advised_rows_settle_a_promising_plan_about_four_times_in_five():
    rng = np.random.default_rng(0)
    seen = np.repeat([1.0, -1.0, 0.0], [15, 17, 368])
    rows = rows_to_settle(paired_gap(seen, np.arange(400)), 0.01, 400)
    gaps = [paired_gap(rng.choice(seen, rows), np.arange(rows)) for _ in range(400)]
    assert 0.75 < np.mean([gap.low >= -0.02 for gap in gaps]) < 0.9


@pytest.mark.parametrize(
    ("points", "saving", "usual", "verdict"),
    [
        ((-3.0, -6.0, -1.0), 0.1, "do_not_route", "route"),
        ((-3.0, -5.0, -1.1), 0.5, "do_not_route", "do_not_route"),
        ((-3.0, -5.0, -1.1), 0.5, "promising", "promising"),
        ((0.0, -1.0, 1.0), 0.09, "route", "promising"),
        ((0.0, -1.0, 1.0), 0.09, "do_not_route", "do_not_route"),
    ],
)
def test_a_proven_plan_is_advised_if_it_saves_and_test_does_not_refute_it(points, saving, usual, verdict):
    gap = Difference(*(np.array(points) / 100))
    assert proven_verdict(gap, saving, 0.01, is_single=False, default_verdict=usual) == verdict
