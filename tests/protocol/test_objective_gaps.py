import numpy as np
import pytest
from sklearn.metrics import f1_score

from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.policies import Policy
from router_heads.protocol.uncertainty import SeedEstimate, objective_gap

# Scores are uniform, so these call 0, 1, ... percent of the rows.
POLICIES = [Policy("gt", 1 - budget / 100) for budget in range(101)]
BUDGETS = range(0, 26, 5)


def _gap(outcomes, ours, theirs, units=None):
    units = np.arange(len(outcomes)) if units is None else units
    count = units.max() + 1
    both = [
        SeedEstimate.of_score25(outcomes, [(own, POLICIES) for own in seeds], units, count) for seeds in (ours, theirs)
    ]
    return objective_gap(*both, count)


def test_by_hand():
    # Only the first row is a rescue, and we call it from 5% on: 0.9 of a row in four.
    outcomes = Outcomes([0, 1, 1, 0], [1, 1, 1, 0])
    gap = _gap(outcomes, [np.array([0.99, 0, 0, 0])], [np.zeros(4)])
    error = np.std([0.9, 0, 0, 0], ddof=1) / 2
    assert gap[:3] == pytest.approx((0.225, 0.225 - 3.182446 * error, 0.225 + 3.182446 * error))


def test_macro_f1_agrees_with_scikit_learn_and_a_bootstrap():
    rng = np.random.default_rng(0)
    truth = rng.random((400, 2)) < [0.5, 0.2]
    small, large = (truth ^ (rng.random(truth.shape) < wrong) for wrong in (0.3, 0.1))
    outcomes = Outcomes(small, large, truth)
    ours, theirs = rng.random((2, 400))

    def difference(metric):
        curves = [[metric(POLICIES[budget].calls(scores)) for budget in BUDGETS] for scores in (ours, theirs)]
        return np.trapezoid(np.subtract(*curves)) / 5

    gap = _gap(outcomes, [ours], [theirs])
    assert gap.value == pytest.approx(
        difference(lambda calls: f1_score(truth, np.where(calls[:, None], large, small), average="macro"))
    )
    resampled = []
    for rows in rng.integers(400, size=(400, 400)):
        drawn = outcomes.take(rows)
        resampled.append(difference(lambda calls, drawn=drawn, rows=rows: drawn.metric(calls[rows])))
    assert gap.high - gap.value == pytest.approx(1.96 * np.std(resampled), rel=0.1)


@pytest.mark.parametrize(
    ("seeds", "copies", "luck"),
    [(1, 1, 0), (5, 1, 0), (5, 10, 0), (3, 1, 0.3), (5, 1, 0.3)],
    ids=["noise, one seed", "noise", "noise in groups", "lucky seeds, three", "lucky seeds"],
)
def test_equal_objectives_are_seldom_told_apart(seeds, copies, luck):
    """With `luck`, each seed sees the gain in a share of the rows that is its own."""
    rng = np.random.default_rng(1)
    units = np.repeat(np.arange(600 // copies), copies)
    wrong = 0
    for _ in range(200):
        outcomes = Outcomes(*(rng.random((2, 600 // copies)) < 0.6)).take(units)
        objectives = []
        for shared in rng.random((2, 600 // copies))[:, units]:
            noisy = np.clip(shared + rng.normal(0, 0.05, (seeds, 600)), 0, 1)
            seen = rng.random((seeds, 600)) < rng.uniform(0, luck, (seeds, 1))
            objectives.append(np.where(seen, outcomes.gain > 0, noisy))
        gap = _gap(outcomes, *objectives, units)
        wrong += gap.is_gain or gap.is_loss
    print(f"{wrong} of 200")
    assert wrong <= 18  # which 5% passes in 99 runs of 100


def test_a_better_objective_is_found():
    rng = np.random.default_rng(2)
    outcomes = Outcomes(*(rng.random((2, 600)) < 0.6))
    blind = rng.random((5, 600))
    seeing = np.where(rng.random((5, 600)) < 0.5, outcomes.gain > 0, blind)
    assert _gap(outcomes, seeing, blind).is_gain
    assert _gap(outcomes, blind, seeing).is_loss
