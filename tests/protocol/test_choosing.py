"""The choice among many plans, and its margin."""

import numpy as np
import pytest
from scipy.stats import binom, norm

from router_heads.protocol.choosing import BLOCKS, PROOF_QUANTILE, Estimates, Gaps, Units


def _estimates(*plans, alike=True, allowed=None):
    """Each plan is its points, their standard error, its cost and its complexity. The reference comes first.

    Their errors are the same if they are `alike`, and else independent.
    """
    points, errors, costs, complexities = np.array([(0, 0, 100, 0), *plans]).T
    directions = np.eye(BLOCKS, dtype=np.float32)[np.zeros(len(points), int) if alike else np.arange(len(points))]
    gaps = Gaps(points / 100, errors / 100, (errors / 100) ** 2 + 1e-12, np.zeros(len(points)), directions)
    return Estimates(gaps, costs, complexities, np.array(allowed or [True] * len(points)), reference=0)


def _of_rows(differences, costs, units=None):
    """`differences` has a row for each plan but the reference, which costs 100."""
    rows = differences.shape[1]
    units = Units(np.arange(rows) if units is None else units, np.ones(rows, bool))
    gaps = Gaps.of(np.vstack([np.zeros(rows), differences]), units)
    return Estimates(gaps, np.append(100.0, costs), np.zeros(len(costs) + 1), np.ones(len(costs) + 1, bool), 0)


def test_the_cheapest_plan_within_the_tolerance_and_its_margin_is_chosen():
    found = _estimates((-0.2, 0.5, 40, 1), (-0.8, 0.5, 30, 1), (-1.5, 0.5, 10, 1))
    assert [found.choose(points / 100) for points in (0, 0.5, 1, 1.25, 2)] == [0, 0, 1, 2, 3]


def test_of_near_equals_the_simplest_is_chosen_unless_it_is_clearly_worse_or_dearer():
    intricate = (0, 0.3, 20, 2)
    assert _estimates(intricate, (-0.2, 0.3, 20.9, 1)).choose(0.02) == 2
    assert _estimates(intricate, (-1.0, 0.3, 20.9, 1)).choose(0.02) == 1
    assert _estimates(intricate, (-0.2, 0.3, 22.0, 1)).choose(0.02) == 1


def test_half_of_a_small_saving_is_not_given_up_for_a_plan_that_is_a_little_better():
    assert _estimates((-0.6, 0.1, 91, 1), (-0.3, 0.1, 95, 2)).choose(0.01) == 1
    assert _estimates((-0.6, 0.1, 97, 1)).choose(0.01) == 0  # so small a saving is not worth a router


@pytest.mark.parametrize(("rivals", "alike"), [(1, False), (10, False), (100, False), (100, True)])
def test_a_proof_takes_sidaks_bound_for_independent_rivals_and_counts_copies_once(rivals, alike):
    needed = norm.ppf(PROOF_QUANTILE ** (1 if alike else 1 / rivals))
    others = [(-1, 1, 10, 1)] * (rivals - 1)
    assert _estimates((needed - 1 + 0.15, 1, 10, 1), *others, alike=alike).prove(0.01) == 1
    assert _estimates((needed - 1 - 0.15, 1, 10, 1), *others, alike=alike).prove(0.01) == 0


def test_rivals_that_are_hopeless_or_dearer_than_a_proven_plan_do_not_widen_the_margin():
    cheap = (1.2, 1, 10, 1)
    assert _estimates(cheap, *[(-1, 1, 50, 1)] * 50, alike=False).prove(0.01) == 0
    assert _estimates(cheap, *[(-6, 1, 50, 1)] * 50, alike=False).prove(0.01) == 1
    assert _estimates(cheap, (4, 1, 20, 1), *[(-1, 1, 50, 1)] * 50, alike=False).prove(0.01) == 1


def test_the_usual_margin_grows_with_the_number_of_rivals():
    lucky = (-0.5, 0.4, 10, 1)
    assert _estimates(lucky, alike=False).choose(0.01) == 1
    assert _estimates(lucky, *[(-1.2, 0.4, 10, 1)] * 30, alike=False).choose(0.01) == 0


@pytest.mark.parametrize("rows", [100, 250, 400, 1000, 3000])
def test_a_plan_that_only_loses_is_proven_no_more_often_than_the_binomial_allows(rows):
    """It truly loses a point. The counts of losses at which it is proven must together have a chance of 5% at most."""
    proven = [losses for losses in range(40) if _of_rows(-1.0 * (np.arange(rows) < losses)[None], [1]).prove(0.01)]
    assert binom.pmf(proven, rows, 0.01).sum() <= 0.05
    assert bool(proven) == (rows >= 400)


def test_copies_of_a_row_within_a_conversation_prove_no_more_than_the_row():
    differences = np.random.default_rng(0).choice([-1.0, 0, 1], (3, 200), p=[0.05, 0.9, 0.05])
    once = _of_rows(differences, [1, 2, 3]).gaps
    repeated = _of_rows(differences.repeat(7, axis=1), [1, 2, 3], np.arange(200).repeat(7)).gaps
    assert repeated.scores(0.01) == pytest.approx(once.scores(0.01))
    assert once.errors[1:] == pytest.approx(differences.std(axis=1) / 200**0.5)


def test_of_a_dozen_models_that_are_all_a_little_too_weak_one_is_seldom_proven():
    rng = np.random.default_rng(0)
    proven = 0
    for _ in range(300):
        right = rng.random((13, 1000)) < np.append(0.85, np.full(12, 0.8399))[:, None]
        proven += _of_rows(1.0 * right[1:] - right[0], np.arange(5, 17)).prove(0.01) != 0
    assert proven <= 15


def test_a_plan_that_is_not_allowed_is_never_chosen_but_the_reference_is_always_proven():
    found = _estimates((0, 0.1, 10, 1), (-5, 1, 5, 1), (-3, 1, 20, 1), allowed=[False, False, True, True])
    assert (found.choose(0.01), found.prove(0.01), found.best(), found.best_for(10)) == (3, 0, 3, 2)


def test_a_budget_buys_the_best_plan_but_no_lucky_rival_of_an_affordable_reference():
    found = _estimates((-4, 1, 10, 1), (-2, 1, 30, 1), (0.5, 1, 90, 1))
    assert [found.best_for(budget) for budget in (10, 50, 95, 100)] == [1, 2, 3, 0]
