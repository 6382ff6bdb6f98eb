"""Thresholds fitted on validation scores, and what they do on other rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from router_heads.protocol.curves import budget_calls, checked_scores, metric_of_top, ranking
from router_heads.protocol.outcomes import Outcomes


@dataclass(frozen=True)
class Policy:
    """A rule that decides each row alone. `never` and `always` have no threshold."""

    operator: str  # never, always, ge or gt
    threshold: float | None = None

    def calls(self, scores: np.ndarray) -> np.ndarray:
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

    call: np.ndarray
    metric: np.ndarray
    spend: np.ndarray | None = None  # the large model's per-row costs, summed over the calls, per input


def top_policy(ascending: np.ndarray, most: int) -> Policy:
    """The policy that calls as many as it can of the sorted scores, and at most `most`."""
    rows = len(ascending)
    if most in (0, rows):
        return ALWAYS if most else NEVER
    threshold = float(ascending[rows - most])
    return Policy("gt" if ascending[rows - most - 1] == threshold else "ge", threshold)


def fit_policies(scores: ArrayLike) -> list[Policy]:
    """One policy for each budget 0...100."""
    ascending = np.sort(checked_scores(scores))
    return [top_policy(ascending, int(most)) for most in budget_calls(len(ascending))]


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
    def kept(policy: Policy) -> int:
        if policy.threshold is None:
            return 0 if policy == ALWAYS else len(ascending)
        return int(ascending.searchsorted(policy.threshold, "left" if policy.operator == "ge" else "right"))

    return len(ascending) - np.array([kept(policy) for policy in policies])


def policy_curve(
    scores: ArrayLike, outcomes: Outcomes, policies: Sequence[Policy], row_costs: np.ndarray | None = None
) -> Curve:
    values = checked_scores(scores, len(outcomes))
    order = ranking(values)
    calls = count_calls(values[order[::-1]], policies)
    spend = None if row_costs is None else np.append(0, np.cumsum(row_costs[order]))[calls] / len(values)
    return Curve(calls / len(values), metric_of_top(order, outcomes, calls), spend)
