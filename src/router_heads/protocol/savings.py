"""A 95% interval for a saving, which holds where a few calls make up much of the bill.

With such costs a sample usually lacks the rare huge call, and its own spread does not show that. So each end of the
interval is that of a Bayesian bootstrap with one made-up unit, which is more extreme than any that was seen.
`benchmarks/plan_simulations.py saving` checks it.
"""

import numpy as np

from router_heads.protocol.ratios import FEWEST_UNITS

UNSEEN = 2.0  # the made-up unit, as a multiple of the sample's most extreme one
_DRAWS = 4000
_WEIGHED_ALONE = 200  # so many of the largest units get a weight each; the sum of the others is as good as normal


def saving_interval(costs: np.ndarray, seen_elsewhere: np.ndarray | None = None) -> tuple[float, float] | None:
    """Return the interval of `1 − cost / reference cost`, or None if the units are too few.

    `costs` is `(units, 2)`, with the plan's and the reference's. Units that were `seen_elsewhere`, such as outside
    test, show only how extreme one can be.
    """
    cost, reference_cost = costs.sum(axis=0)
    if len(costs) < FEWEST_UNITS or not reference_cost:
        return None
    ratio = cost / reference_cost
    generator = np.random.default_rng(0)
    large, small = np.split(costs[np.argsort(-costs.sum(axis=1), kind="stable")], [_WEIGHED_ALONE])
    totals = generator.exponential(size=(_DRAWS, len(large))) @ large
    totals += generator.multivariate_normal(small.sum(axis=0), small.T @ small, _DRAWS, check_valid="ignore")
    unseen_weights = generator.exponential(size=(_DRAWS, 1))

    def savings_with(unit: np.ndarray) -> np.ndarray:
        """Return the saving in each draw, with this made-up unit added to the sample."""
        with_unit = totals + unseen_weights * unit
        return np.asarray(1 - with_unit[:, 0] / with_unit[:, 1])

    extremes = UNSEEN * costs if seen_elsewhere is None else np.vstack([UNSEEN * costs, seen_elsewhere])
    excesses = extremes @ [1, -ratio]  # what the plan costs on each unit beyond its usual share of the reference's cost
    low = np.quantile(savings_with(extremes[excesses.argmax()]), 0.025)
    high = np.quantile(savings_with(extremes[excesses.argmin()]), 0.975)
    return float(min(low, 1 - ratio)), float(min(max(high, 1 - ratio), 1.0))
