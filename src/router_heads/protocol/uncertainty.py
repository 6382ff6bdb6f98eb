"""What the test rows and the seeds leave uncertain, and the gap-recovery figures of the routing literature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from router_heads.protocol.outcomes import TIE, Outcomes, metric_of_totals
from router_heads.protocol.policies import Policy

RESAMPLES = 2000
_WEIGHTS = {0: 0.1, 5: 0.2, 10: 0.2, 15: 0.2, 20: 0.2, 25: 0.1}  # of each budget in Score25's trapezoid


class Difference(NamedTuple):
    """One router's metric minus another's, with its 95% interval and, for 0/1 outcomes, a sign test."""

    value: float
    low: float
    high: float
    wins: int | None = None
    losses: int | None = None
    p: float | None = None

    @property
    def is_gain(self) -> bool:
        """Whether the interval lies above 0 and the sign test, if there is one, also shows a gain."""
        signs_agree = self.p is None or (self.p < 0.05 and (self.wins or 0) > (self.losses or 0))
        return self.low > TIE and signs_agree

    @property
    def is_loss(self) -> bool:
        """Whether the interval lies below 0 and the sign test, if there is one, also shows a loss."""
        return Difference(-self.value, -self.high, -self.low, self.losses, self.wins, self.p).is_gain


def sign_test(wins: int, losses: int) -> float:
    """Return the sign test's exact two-sided p-value. On two classifiers' disagreements, this is McNemar's test."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5))) if wins + losses else 1.0


def _resampled_totals(units: np.ndarray, seed: int = 0, resamples: int = RESAMPLES) -> np.ndarray:
    """Return the column sums `(resamples, k)` over bootstrap resamples of the rows of `units`, `(n, k)`.

    Equal rows are drawn together, from a multinomial. That is the same distribution, it does not depend on the rows'
    order, and 0/1 outcomes cost the same at any size.
    """
    distinct, counts = np.unique(units, axis=0, return_counts=True)
    generator = np.random.default_rng(seed)
    parts = np.array_split(np.arange(resamples), 1 + resamples * len(distinct) // 4_000_000)
    return np.vstack([generator.multinomial(len(units), counts / len(units), len(part)) @ distinct for part in parts])


def _by_group(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Sum the rows of `values` within each group, or return them unchanged if there are no groups."""
    if groups is None:
        return values
    codes = np.unique(groups, return_inverse=True)[1]
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def paired_difference(
    outcomes: Outcomes, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], groups: np.ndarray | None = None
) -> Difference:
    """Compare two routers on the same rows. Each is a list of call flags, one per seed, and seeds are averaged.

    Groups, if given, are resampled whole. The sign test needs one set of decisions, so it takes the first of each.
    """
    our_counts = list(map(outcomes.counts, ours))
    their_counts = list(map(outcomes.counts, theirs))
    wins = None
    losses = None
    p = None
    if outcomes.binary:
        net = _by_group(our_counts[0] - their_counts[0], groups)[:, 0]
        wins = int((net > 0).sum())
        losses = int((net < 0).sum())
        p = sign_test(wins, losses)
    if outcomes.truth is None:  # accuracy is linear, so seeds can be averaged row by row
        our_counts = [np.mean(our_counts, axis=0)]
        their_counts = [np.mean(their_counts, axis=0)]
    units = _by_group(np.hstack([*our_counts, *their_counts]), groups)
    # The first row is the sample itself, and the others are its resamples.
    totals = np.vstack([units.sum(axis=0), _resampled_totals(units)])
    metrics = metric_of_totals(totals.reshape(len(totals), len(our_counts) + len(their_counts), -1))
    gaps = metrics[:, : len(our_counts)].mean(axis=1) - metrics[:, len(our_counts) :].mean(axis=1)
    low, high = np.percentile(gaps[1:], [2.5, 97.5])
    return Difference(float(gaps[0]), float(low), float(high), wins, losses, p)


def apgr(call: np.ndarray, metric: np.ndarray) -> float:
    """Return APGR: the average share of the gap between the two models that a curve recovers.

    The curve goes from no calls to all. A random router has 0.5.
    """
    return float((np.trapezoid(metric, call) - metric[0]) / (metric[-1] - metric[0]))


def cpt(call: np.ndarray, metric: np.ndarray, share: float) -> float:
    """Return CPT: the call rate at which the curve first recovers `share` of the gap, interpolated between points."""
    recovered = (metric - metric[0]) / (metric[-1] - metric[0])
    first = int((recovered >= share - TIE).argmax())
    return float(np.interp(share, recovered[first - 1 : first + 1], call[first - 1 : first + 1])) if first else 0.0


@dataclass(frozen=True)
class SeedEstimate:
    """A router's figure on test, with what the seeds and the test rows each leave uncertain."""

    by_seed: np.ndarray  # (seeds,)
    by_unit: np.ndarray  # (units,): what each row or group adds to the error of the seeds' mean

    @classmethod
    def of_score25(
        cls, outcomes: Outcomes, seeds: Sequence[tuple[np.ndarray, Sequence[Policy]]], units: np.ndarray, count: int
    ) -> "SeedEstimate":
        """Return the estimate of a pair's Score25 on test, under the policies from validation.

        Each seed has its test scores and the policy of each budget. `units` has the number of each row's unit, and
        `count` is how many units there are.
        """
        by_seed = np.zeros(len(seeds))
        by_row = np.zeros(len(outcomes))
        for seed, (scores, policies) in enumerate(seeds):
            for budget, weight in _WEIGHTS.items():
                counts = outcomes.counts(policies[budget].calls(scores))
                by_seed[seed] += weight * metric_of_totals(counts.sum(axis=0))
                by_row += weight * _influences(counts) / len(seeds)
        return cls(by_seed, np.bincount(units, by_row, count))

    @classmethod
    def mean(cls, estimates: Sequence["SeedEstimate"]) -> "SeedEstimate":
        """Average several estimates, seed by seed and unit by unit."""
        by_seed = np.mean([estimate.by_seed for estimate in estimates], axis=0)
        return cls(by_seed, np.mean([estimate.by_unit for estimate in estimates], axis=0))

    @classmethod
    def over_tasks(cls, by_pair: Mapping[str, "SeedEstimate"], tasks: Mapping[str, str]) -> "SeedEstimate":
        """Return the mean as selection takes it: over the pairs or pools of each task, and then over tasks."""
        by_task: dict[str, list[SeedEstimate]] = {}
        for pair, estimate in by_pair.items():
            by_task.setdefault(tasks[pair], []).append(estimate)
        return cls.mean([cls.mean(estimates) for estimates in by_task.values()])


def _influences(counts: np.ndarray) -> np.ndarray:
    """Return what each row adds to the error of the metric, which is a mean of ratios of sums, once linearised."""
    numerators, denominators = np.split(counts, 2, axis=1)
    totals = np.maximum(denominators.sum(axis=0), TIE)
    return np.asarray(((numerators - denominators * numerators.sum(axis=0) / totals) / totals).mean(axis=1))


def objective_gap(first: SeedEstimate, second: SeedEstimate, units: int) -> Difference:
    """Return the first estimate minus the second, with a 95% t interval for the variance of both seeds and rows.

    The degrees of freedom are Satterthwaite's. One seed has no variance. `units` counts the independent rows or groups
    of test.
    """
    gaps = first.by_seed - second.by_seed
    unit_freedom = max(units - 1, 1)
    seed_freedom = max(len(gaps) - 1, 1)
    unit_variance = np.square(first.by_unit - second.by_unit).sum() * units / unit_freedom
    seed_variance = gaps.var() / seed_freedom
    variance = unit_variance + seed_variance
    value = float(gaps.mean())
    if variance < TIE**2:
        return Difference(value, value, value)
    freedom = variance**2 / (unit_variance**2 / unit_freedom + seed_variance**2 / seed_freedom)
    half_width = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Difference(value, value - half_width, value + half_width)


def over_splits(values: Sequence[float] | np.ndarray, test_per_train: float) -> Difference:
    """Return the mean of one figure for each random split, with a 95% t interval. That of one split is NaN.

    Splits share rows, so the variance has the correction of Nadeau and Bengio (2003). It needs the number of test rows
    for each training row.
    """
    count = len(values)
    mean = float(np.mean(values))
    if count < 2:
        return Difference(mean, np.nan, np.nan)
    half_width = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) * np.sqrt(1 / count + test_per_train))
    return Difference(mean, mean - half_width, mean + half_width)
