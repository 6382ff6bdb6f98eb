import numpy as np
import pytest
from scipy import stats

from router_heads.protocol.cost import Costs, break_even_large_cost, saving
from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.uncertainty import apgr, cpt, paired_difference, sign_test


@pytest.mark.parametrize(
    ("small", "router", "large", "calls", "published"),
    [
        (7.502680, 3.642171, 12916.147710, (0.151235005, 0.520942631), 0.708),
        (46.080421, 13.180577, 3667.173011, (0.151235005, 0.520942631), 0.686),
        (135.978532, 3.183755, 96874.712552, (0.433022636, 0.922103861), 0.530),
        (46.308094, 25.261267, 9822.475873, (0.433022636, 0.922103861), 0.525),
    ],
)
def test_the_published_savings(small, router, large, calls, published):
    def saved(price):
        return saving(Costs(small, price, router).per_input(calls[0]), Costs(small, price).per_input(calls[1]))

    assert round(saved(large), 3) == published
    assert saved(break_even_large_cost(router, *calls)) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("wins", "losses"), [(15, 3), (4, 0), (7, 7), (480, 530)])
def test_the_sign_test_is_scipys(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


def test_four_rescues_and_no_harms_prove_nothing_and_six_do():
    def gap(rescues):
        outcomes = Outcomes(np.arange(100) >= rescues, np.ones(100))
        return paired_difference(outcomes, [np.ones(100)], [np.zeros(100)])

    assert gap(4).low > 0
    assert (gap(4).is_gain, gap(6).is_gain) == (False, True)


@pytest.mark.parametrize("events", [0, 2])
def test_the_paired_interval_agrees_with_scipys_bootstrap(events):
    rng = np.random.default_rng(0)
    outcomes = Outcomes(*rng.integers(0, 2, (3, 300, events))) if events else Outcomes(*rng.random((2, 300)))
    ours, theirs = rng.random((2, 2, 300)) < 0.5

    def statistic(rows):
        part = outcomes.take(rows)
        return np.mean([part.metric(a[rows]) - part.metric(b[rows]) for a, b in zip(ours, theirs, strict=True)])

    reference = stats.bootstrap([np.arange(300)], statistic, n_resamples=2000, method="percentile", rng=rng)
    expected = (statistic(np.arange(300)), *reference.confidence_interval)
    assert paired_difference(outcomes, ours, theirs)[:3] == pytest.approx(expected, abs=0.005)


def test_copies_within_a_group_add_no_certainty():
    small, large = np.random.default_rng(0).integers(0, 2, (2, 50))
    once = paired_difference(Outcomes(small, large), [np.ones(50)], [np.zeros(50)])
    copies = Outcomes(small.repeat(9), large.repeat(9))
    assert paired_difference(copies, [np.ones(450)], [np.zeros(450)], np.arange(450) // 9) == pytest.approx(once)


def test_apgr_and_cpt_by_hand():
    call = np.array([0, 0.2, 1])
    assert (apgr(call, 0.5 + 0.3 * call), cpt(call, 0.5 + 0.3 * call, 0.8)) == pytest.approx((0.5, 0.8))
    early = np.array([0.5, 0.8, 0.8])
    assert (apgr(call, early), cpt(call, early, 0.5)) == pytest.approx((0.9, 0.1))
