"""The metric at exact budgets, the thresholds that fill them on validation, and what those do on other rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError
from router_heads.protocol.outcomes import Outcomes, metric_of_totals

BUDGETS = np.arange(101)
AREA_STEP = 5
AREA_ENDS = tuple(range(AREA_STEP, 101, AREA_STEP))


def checked_scores(scores: ArrayLike, rows: int | None = None) -> np.ndarray:
    """Return the scores as a flat float64 array. Refuse NaN, no scores, or another number of them than `rows`."""
    array = np.asarray(scores, dtype=np.float64)
    if array.ndim != 1 or not len(array) or rows not in (None, len(array)):
        raise InputError(f"Expected one score for each of {rows or 'one or more'} rows; got shape {array.shape}.")
    if np.isnan(array).any():
        raise InputError(f"The score of row {int(np.isnan(array).argmax())} (counted from 0) is NaN.")
    return array


def ranking(scores: np.ndarray) -> np.ndarray:
    """Return the rows' positions from the highest score down, the earlier row first on a tie."""
    return np.argsort(-scores, kind="stable")


def _budget_calls(rows: int) -> np.ndarray:
    """Return how many of the rows are called at each budget from 0 to 100 percent."""
    return rows * BUDGETS // 100


def _metric_of_top(order: np.ndarray, outcomes: Outcomes, calls: np.ndarray) -> np.ndarray:
    """Return the metric when the first `k` rows of `order` are called, for each `k` in `calls`."""
    top = order[: calls.max()]
    changes = np.zeros((len(top) + 1, outcomes.small_counts.shape[1]))
    np.cumsum(outcomes.large_counts[top] - outcomes.small_counts[top], axis=0, out=changes[1:])
    return metric_of_totals(outcomes.small_counts.sum(axis=0) + changes[calls])


def exact_curve(scores: ArrayLike, outcomes: Outcomes, up_to: int = 100) -> np.ndarray:
    """Return the metric at the exact budgets 0, 1, ..., `up_to` percent."""
    order = ranking(checked_scores(scores, len(outcomes)))
    return _metric_of_top(order, outcomes, _budget_calls(len(outcomes))[: up_to + 1])


def area(curve: np.ndarray, up_to: int = 25) -> float:
    """Return the trapezoidal mean of a curve over the budgets 0, 5, ..., `up_to`."""
    points = curve[: up_to + 1 : AREA_STEP]
    return float((points.sum() - (points[0] + points[-1]) / 2) / (len(points) - 1))


def score25(scores: ArrayLike, outcomes: Outcomes) -> float:
    """Return Score25: the trapezoidal mean of the metric over the exact budgets 0, 5, ..., 25 percent."""
    return area(exact_curve(scores, outcomes, 25))


@dataclass(frozen=True)
class Policy:
    """A rule that decides each row alone. `never` and `always` have no threshold."""

    operator: str  # never, always, ge or gt
    threshold: float | None = None

    def calls(self, scores: np.ndarray) -> np.ndarray:
        """Flag the scores for which the large model is called."""
        if self.threshold is None:
            return np.full(np.shape(scores), self.operator == "always")
        return scores >= self.threshold if self.operator == "ge" else scores > self.threshold

    def __str__(self) -> str:
        if self.threshold is None:
            return f"{self.operator} call"
        return f"call when the score is {'at least' if self.operator == 'ge' else 'above'} {self.threshold:.6g}"


NEVER = Policy("never")
ALWAYS = Policy("always")


@dataclass(frozen=True)
class Curve:
    """What each of a list of policies does on one split."""

    call: np.ndarray  # the share of the rows that each policy calls
    metric: np.ndarray
    spend: np.ndarray | None = None  # the large model's per-row costs, summed over the calls, per input


def _top_policy(ascending: np.ndarray, most: int) -> Policy:
    """Return the policy that calls as many rows as it can, and at most `most`, given their sorted scores."""
    rows = len(ascending)
    if most in (0, rows):
        return ALWAYS if most else NEVER
    threshold = float(ascending[rows - most])
    return Policy("gt" if ascending[rows - most - 1] == threshold else "ge", threshold)


def fit_policies(scores: ArrayLike) -> list[Policy]:
    """Return one policy for each budget from 0 to 100 percent, with its threshold taken from these scores."""
    ascending = np.sort(checked_scores(scores))
    return [_top_policy(ascending, int(most)) for most in _budget_calls(len(ascending))]


def with_slack(policy: Policy, ascending: np.ndarray, round_off: float) -> Policy:
    """Move a threshold off the score that it sits on, so that round-off cannot flip the inputs that have that score.

    It moves at most half way to the next of the sorted scores, so their decisions stay the same.
    """
    if policy.threshold is None:
        return policy
    direction = -1 if policy.operator == "ge" else 1
    gaps = direction * (ascending - policy.threshold)
    return Policy(policy.operator, policy.threshold + direction * float(np.min(gaps[gaps > 0] / 2, initial=round_off)))


def count_calls(ascending: np.ndarray, policies: Sequence[Policy]) -> np.ndarray:
    """Return how many rows each policy calls, given their sorted scores."""

    def kept(policy: Policy) -> int:
        if policy.threshold is None:
            return 0 if policy == ALWAYS else len(ascending)
        return int(ascending.searchsorted(policy.threshold, "left" if policy.operator == "ge" else "right"))

    return len(ascending) - np.array([kept(policy) for policy in policies])


def policy_curve(
    scores: ArrayLike, outcomes: Outcomes, policies: Sequence[Policy], row_costs: np.ndarray | None = None
) -> Curve:
    """Return each policy's call rate and metric on these rows, and its spend if `row_costs` are given."""
    values = checked_scores(scores, len(outcomes))
    order = ranking(values)
    calls = count_calls(values[order[::-1]], policies)
    spend = None if row_costs is None else np.append(0, np.cumsum(row_costs[order]))[calls] / len(values)
    return Curve(calls / len(values), _metric_of_top(order, outcomes, calls), spend)
