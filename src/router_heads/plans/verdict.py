"""A plan's test figures as a verdict."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, ROUTE, SWITCH
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.uncertainty import Difference, sign_test

LEAST_SAVING = 0.1
_POWER = 0.8  # the chance that the advised number of rows settles a verdict, if the estimate is the truth


def paired_gap(differences: np.ndarray, units: np.ndarray) -> Difference:
    """Return the mean of the rows' differences in quality, with a 95% interval that keeps each unit's rows together.

    Two made-up rows, a win and a loss, widen it (Bonett and Price's interval, for 0/1 outcomes). A bootstrap would
    give a point where the two agree on every row that it saw. Half a row more on each side allows for the skew where
    a plan only ever loses.
    """
    codes = np.unique(units, return_inverse=True)[1]
    sums = np.bincount(codes, differences)
    sizes = np.bincount(codes)
    padded_sums = np.append(sums, [1, -1])
    padded_sizes = np.append(sizes, [1, 1])
    centre = padded_sums.sum() / padded_sizes.sum()
    error = np.linalg.norm(padded_sums - centre * padded_sizes) / padded_sizes.sum()
    half_width = float(stdtrit(max(len(sums) - 1, 1), 0.975) * error + 0.5 / padded_sizes.sum())
    value = float(differences.mean())
    low = max(min(centre - half_width, value), -1.0)
    high = min(max(centre + half_width, value), 1.0)
    if not np.isin(differences, (-1, 0, 1)).all():
        return Difference(value, float(low), float(high))
    wins = int((sums > 0).sum())
    losses = int((sums < 0).sum())
    return Difference(value, float(low), float(high), wins, losses, sign_test(wins, losses))


def plan_verdict(gap: Difference, saving: float | None, tolerance: float, *, is_single: bool) -> str:
    """Return the verdict on a plan that aims at the tolerance on average.

    `gap` is the plan's quality minus the reference's, and `tolerance` is on the same 0-1 scale.
    """
    saves = saving is not None and saving >= LEAST_SAVING - TIE
    may_be_within = saves and gap.high >= -tolerance
    if gap.is_gain or (may_be_within and gap.low >= -2 * tolerance):
        return SWITCH if is_single else ROUTE
    if may_be_within and gap.value > -2 * tolerance:
        return PROMISING
    return DO_NOT_ROUTE


def proven_verdict(
    gap: Difference, saving: float | None, tolerance: float, *, is_single: bool, default_verdict: str
) -> str:
    """Return the verdict on a proven plan. `default_verdict` is the verdict on the default plan."""
    if saving is not None and saving >= LEAST_SAVING - TIE and gap.high >= -tolerance:
        return SWITCH if is_single else ROUTE
    return DO_NOT_ROUTE if default_verdict == DO_NOT_ROUTE else PROMISING


def rounded_up(count: float) -> int:
    """Round a count up to two significant digits."""
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)


def rows_to_settle(gap: Difference, tolerance: float, rows: int) -> int:
    """Return about how many test rows would show that a promising plan loses less than twice the tolerance."""
    error = (gap.high - gap.low) / 2 / ndtri(0.975)
    needed = rows * ((ndtri(0.975) + ndtri(_POWER)) * error / (gap.value + 2 * tolerance)) ** 2
    return rounded_up(max(needed, rows + 1))
