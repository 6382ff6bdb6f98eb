"""One objective's test Score25 minus another's, with an interval that covers both the test rows and the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from router_heads.protocol.outcomes import TIE, Outcomes, metric_of_totals
from router_heads.protocol.policies import Policy
from router_heads.protocol.uncertainty import Difference

_WEIGHTS = {0: 0.1, 5: 0.2, 10: 0.2, 15: 0.2, 20: 0.2, 25: 0.1}  # of each budget in Score25's trapezoid


@dataclass(frozen=True)
class Score25Estimate:
    by_seed: np.ndarray  # (seeds,)
    by_unit: np.ndarray  # (units,): what each row or group adds to the error of the seeds' mean

    @classmethod
    def of(
        cls, outcomes: Outcomes, seeds: Sequence[tuple[np.ndarray, Sequence[Policy]]], units: np.ndarray, count: int
    ) -> "Score25Estimate":
        """Each seed has its test scores and the policy of each budget. `units` numbers each row's, from `count`."""
        by_seed = np.zeros(len(seeds))
        by_row = np.zeros(len(outcomes))
        for seed, (scores, policies) in enumerate(seeds):
            for budget, weight in _WEIGHTS.items():
                counts = outcomes.counts(policies[budget].calls(scores))
                by_seed[seed] += weight * metric_of_totals(counts.sum(axis=0))
                by_row += weight * _influences(counts) / len(seeds)
        return cls(by_seed, np.bincount(units, by_row, count))

    @classmethod
    def mean(cls, estimates: Sequence["Score25Estimate"]) -> "Score25Estimate":
        by_seed = np.mean([own.by_seed for own in estimates], axis=0)
        return cls(by_seed, np.mean([own.by_unit for own in estimates], axis=0))


def _influences(counts: np.ndarray) -> np.ndarray:
    """The metric is a mean of ratios of sums. This is each row's term when that is made linear."""
    top, bottom = np.split(counts, 2, axis=1)
    totals = np.maximum(bottom.sum(axis=0), TIE)
    return np.asarray(((top - bottom * top.sum(axis=0) / totals) / totals).mean(axis=1))


def objective_gap(ours: Score25Estimate, theirs: Score25Estimate, units: int) -> Difference:
    """A 95% t interval from both variances, with Satterthwaite's degrees of freedom. One seed has no variance.

    `units` counts the independent rows or groups of test.
    """
    gaps = ours.by_seed - theirs.by_seed
    unit_freedom = max(units - 1, 1)
    seed_freedom = max(len(gaps) - 1, 1)
    of_units = np.square(ours.by_unit - theirs.by_unit).sum() * units / unit_freedom
    of_seeds = gaps.var() / seed_freedom
    variance = of_units + of_seeds
    value = float(gaps.mean())
    if variance < TIE**2:
        return Difference(value, value, value)
    freedom = variance**2 / (of_units**2 / unit_freedom + of_seeds**2 / seed_freedom)
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Difference(value, value - reach, value + reach)
