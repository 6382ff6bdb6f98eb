"""Which budget's policy to run."""

import math
from dataclasses import dataclass

import numpy as np

from router_heads.errors import InputError, unknown
from router_heads.protocol.curves import BUDGETS
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.policies import Curve

RULES = {
    "published": "the best metric over budgets 1-99%",
    "best": "the best metric over budgets 0-100%",
    "max_calls": "the best metric with a call rate of at most {}",
    "max_cost": "the best metric at a cost of at most {} per input",
    "min_quality": "the cheapest policy that reaches a metric of {}",
    "price": "the best metric after paying {} of it per call",
}


@dataclass(frozen=True)
class OperatingRule:
    """A way to choose the operating point on validation.

    Args:
        rule: `published`, `best`, `max_calls`, `max_cost`, `min_quality` or `price`; docs/evaluate.md has each.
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
        """The budget, and whether it meets the rule's limit. If none does, the one that comes nearest.

        Ties go to fewer calls, then to the lower budget. Calls grow with the budget, so that is the first.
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
