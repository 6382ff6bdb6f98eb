"""One scorer through the protocol: thresholds and an operating point from validation, carried to test unchanged."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError, unknown
from router_heads.protocol.cost import Costs
from router_heads.protocol.outcomes import TIE, Outcomes
from router_heads.protocol.policies import (
    BUDGETS,
    Curve,
    Policy,
    area,
    checked_scores,
    exact_curve,
    fit_policies,
    policy_curve,
    score25,
)

RULES = {
    "published": "the best metric over budgets 1-99%",
    "best": "the best metric over budgets 0-100%",
    "max_calls": "the best metric with a call rate of at most {}",
    "max_cost": "the best metric at a cost of at most {} per input",
    "min_quality": "the cheapest policy that reaches a metric of {}",
    "price": "the best metric after paying {} of it per call",
}
UNDERFILLED = 0.5  # a policy that makes less than this share of its budget's calls gets a note


@dataclass(frozen=True)
class OperatingRule:
    """A way to choose the operating point on validation.

    Args:
        rule: `published`, `best`, `max_calls`, `max_cost`, `min_quality` or `price`; see docs/reference/evaluate.md.
        value: The rule's limit or price. Rates and metrics are on the 0-1 scale.
    """

    rule: str = "published"
    value: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.value, np.generic):
            object.__setattr__(self, "value", self.value.item())
        if self.rule not in RULES:
            raise unknown("operating-point rule", self.rule, RULES)
        if ("{}" in RULES[self.rule]) != (self.value is not None):
            need = "needs a value" if self.value is None else "takes no value"
            raise InputError(f"The operating-point rule {self.rule!r} {need}.")
        top = math.inf if self.rule == "max_cost" else 1
        if self.value is not None and not (isinstance(self.value, int | float) and 0 <= self.value <= top):
            raise InputError(f"The value of the rule {self.rule!r} must be in 0-{top}; got {self.value}.")

    def __str__(self) -> str:
        return RULES[self.rule].format(self.value)

    def choose(self, curve: Curve, cost: np.ndarray | None = None) -> tuple[int, bool]:
        """Return the chosen budget, and whether it meets the rule's limit. If none does, the nearest is chosen.

        Ties go to fewer calls, then to the lower budget. Calls grow with the budget, so that is the first of the tied.
        """
        value = self.value or 0.0
        worth = curve.metric - (value * curve.call if self.rule == "price" else 0)
        allowed = np.ones(len(BUDGETS), dtype=bool)
        if self.rule == "published":
            allowed[[0, 100]] = False
        elif self.rule == "max_calls":
            allowed = curve.call <= value + TIE
        elif self.rule == "max_cost":
            if cost is None:
                raise InputError("The rule 'max_cost' needs costs, and this pair has none.")
            allowed = cost <= value * (1 + TIE)
            if not allowed.any():
                return 0, False
        elif self.rule == "min_quality":
            reached = curve.metric >= value - TIE
            if reached.any():
                return int(reached.argmax()), True
        best = allowed & (worth >= worth[allowed].max() - TIE)
        return int(best.argmax()), self.rule != "min_quality"


@dataclass(frozen=True)
class Thresholds:
    """One scorer's policy for each budget, the budget that was chosen on validation, and what they do on test."""

    policies: list[Policy]
    budget: int
    rule_met: bool  # whether that budget meets the operating rule's limit
    validation: Curve
    validation_score25: float
    test: Curve | None = None
    test_ranked: np.ndarray | None = None  # the metric at exact budgets on test: a diagnostic
    test_calls: np.ndarray | None = None  # each test row's decision at the operating point

    @classmethod
    def fit(
        cls,
        scores: ArrayLike,
        outcomes: Outcomes,
        rule: OperatingRule = OperatingRule(),
        costs: Costs | None = None,
        row_costs: np.ndarray | None = None,
    ) -> "Thresholds":
        """Set a policy for each budget from the validation scores, and choose the operating point by the `rule`."""
        policies = fit_policies(checked_scores(scores, len(outcomes)))
        curve = policy_curve(scores, outcomes, policies, row_costs)
        budget, met = rule.choose(curve, costs.per_input(curve.call, curve.spend) if costs else None)
        return cls(policies, budget, met, curve, score25(scores, outcomes))

    @property
    def policy(self) -> Policy:
        """The policy at the operating point."""
        return self.policies[self.budget]

    def to_test(self, scores: ArrayLike, outcomes: Outcomes, row_costs: np.ndarray | None = None) -> "Thresholds":
        """Return a copy that also holds what the unchanged policies do on the test rows."""
        values = checked_scores(scores, len(outcomes))
        curve = policy_curve(values, outcomes, self.policies, row_costs)
        return replace(
            self, test=curve, test_ranked=exact_curve(values, outcomes), test_calls=self.policy.calls(values)
        )

    def figures(self) -> dict[str, float]:
        """Return the figures under their names in `runs.csv`. Those of test are NaN until it is opened."""
        test = self.test
        ranked = self.test_ranked
        return {
            "validation_score25": self.validation_score25,
            "test_fixed_score25": area(test.metric) if test else np.nan,
            "test_ranked_score25": np.nan if ranked is None else area(ranked),
            "validation_metric": float(self.validation.metric[self.budget]),
            "test_metric": float(test.metric[self.budget]) if test else np.nan,
            "validation_call": float(self.validation.call[self.budget]),
            "test_call": float(test.call[self.budget]) if test else np.nan,
        }

    def row(self) -> dict[str, object]:
        """Return the figures and the policy, as the columns of `runs.csv`."""
        policy = {"threshold": self.policy.threshold, "operator": self.policy.operator, "nominal_budget": self.budget}
        return {**self.figures(), **policy}

    def models_alone(self) -> dict[str, float]:
        """Return each model's metric on each split, with NaN for test until it is opened."""
        figures = {}
        for split, curve in (("validation", self.validation), ("test", self.test)):
            figures[f"small_{split}_metric"] = float(curve.metric[0]) if curve else np.nan
            figures[f"large_{split}_metric"] = float(curve.metric[100]) if curve else np.nan
        return figures

    def notes(self) -> list[str]:
        """Return the caveats that a reader of the operating point must be told."""
        notes = []
        for split, curve in (("validation", self.validation), ("test", self.test)):
            for model, end in (("small", 0), ("large", 100)):
                if curve and curve.metric[self.budget] < curve.metric[end] - TIE:
                    notes.append(f"the operating point loses to the {model} model alone on {split}")
        if not self.validation.call[self.budget]:
            notes.append("the operating point never calls the large model on validation")
        budgets = np.array([5, 10, 15, 20, 25, self.budget])
        if (self.validation.call[budgets] < UNDERFILLED * budgets / 100).any():
            notes.append("tied scores or few rows leave a budget less than half filled")
        if not self.rule_met:
            notes.append("no policy meets the rule's limit on validation, so the nearest is used")
        return notes
