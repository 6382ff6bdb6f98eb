"""Intervals that may be read at any time, the detector of a fall, and the interval of a saving."""

import numpy as np
import pytest

from benchmarks.audits import SCENES, first_statuses
from router_heads.protocol.savings import saving_interval
from router_heads.protocol.sequential import Stream


def _stream(differences):
    return Stream(np.asarray(differences, float), np.ones(len(differences)))


@pytest.mark.parametrize("scene", SCENES)
def test_a_plan_at_its_tolerance_is_seldom_decided_however_often_it_is_read(scene):
    """If 5% of runs end in either error, then 7 or more of 40 has a chance of 0.3%."""
    runs = [first_statuses(SCENES[scene](np.full(4000, 0.01), np.random.default_rng(run))) for run in range(40)]
    assert (np.isfinite(runs).sum(axis=0) <= 6).all()


def test_the_interval_is_a_little_wider_than_a_fixed_samples_and_holds_the_mean():
    differences = np.random.default_rng(0).choice([-1, 0, 1], 5000, p=[0.07, 0.88, 0.05])
    low, high = _stream(differences).totals().interval()
    error = differences.std() / 5000**0.5
    for reach in (differences.mean() - low, high - differences.mean()):
        assert 2.5 * error < reach < 3.6 * error


def test_a_few_requests_that_agree_rule_out_little():
    assert _stream([0] * 5).totals().interval() == (-1, 1)
    assert _stream([0] * 300).totals().interval()[0] < -0.01  # the rule of three would allow no less


def test_the_turns_of_a_conversation_count_as_one_unit():
    differences = np.random.default_rng(0).choice([-1.0, 0, 1], 400)
    repeated = Stream(6 * differences, np.full(400, 6))
    assert repeated.totals().interval() == pytest.approx(np.array(_stream(differences).totals().interval()))


def test_the_advised_growth_is_what_settles_the_same_differences():
    differences = [-1] * 5 + [1] * 5 + [0] * 90
    growth = int(_stream(differences).totals().growth_to_settle(-0.01))
    assert _stream(differences * growth).totals().interval()[0] < -0.01
    assert _stream(differences * (growth + 1)).totals().interval()[0] > -0.01
    assert _stream([-1] + [0] * 99).totals().growth_to_settle(-0.01) is None


def test_a_long_good_period_hides_a_fall_from_the_interval_but_not_from_the_detector():
    rng = np.random.default_rng(0)
    good = rng.choice([-1, 0, 1], 60_000, p=[0.06, 0.88, 0.06])
    stream = _stream([*good, *rng.choice([-1, 0, 1], 800, p=[0.21, 0.73, 0.06])])
    assert stream.totals().interval()[0] > -0.01
    assert _stream(good).first_fall(-0.01) is None
    fall = stream.first_fall(-0.01)
    assert abs(fall.start - 60_000) < 150 < fall.alarm - 60_000


def test_the_interval_of_a_saving_covers_heavy_tailed_costs():
    """The delta method covers about four in five of these."""
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(60):
        reference = rng.lognormal(-2, 2, 1500)
        costs = np.column_stack([0.1 + reference * (rng.random(1500) < 0.3), reference])
        low, high = saving_interval(costs[:300], costs[300:])
        covered += low < 0.6 < high
    assert covered >= 56


def test_with_even_costs_the_interval_of_a_saving_is_about_the_binomial_one():
    calls = np.arange(2000) < 600
    reach = 1.96 * (0.3 * 0.7 / 2000) ** 0.5
    interval = saving_interval(np.column_stack([calls, np.ones(2000)]))
    assert interval == pytest.approx((0.7 - reach, 0.7 + reach), abs=0.003)
    assert saving_interval(np.ones((4, 2))) is None
