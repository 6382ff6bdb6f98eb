"""A pair's router as a plan: one score for each input, and a threshold above which the large model is called."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from router_heads.errors import unknown
from router_heads.features.branches import known_after
from router_heads.features.featuriser import Recipes
from router_heads.features.kinds.answer import Answer
from router_heads.plans.known import HEADS, Known
from router_heads.plans.plan import DONE, Plan, Trials
from router_heads.plans.predictor import FittedPredictor
from router_heads.protocol.policies import Policy

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold


def small_parts(branches: Collection[str], recipes: Recipes) -> list[str] | None:
    """Return the parts of the small model's answer that a graph with these branches reads.

    It is None if the graph needs nothing from the small model.
    """
    if not any(map(known_after, branches)):
        return None
    parts: list[str] = recipes[Answer.name]["reads"] if Answer.name in branches else []
    return parts


@dataclass(frozen=True)
class Threshold(Plan):
    """Call the second, large model where the score of the router's graph passes the threshold."""

    kind = "threshold"
    rank = 50
    model_counts = (2,)

    operator: str  # never, always, ge or gt
    threshold: float | None  # None for `never` and `always`
    share: float  # the share of the inputs that went to the large model, on the rows that set the threshold
    # What the score reads of the small model's answer; empty if it reads only a classifier's confidence or features.
    # None if the score needs nothing from the small model, which is then called only where it is to answer.
    small_parts: list[str] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        allowed = ("never", "always") if self.threshold is None else ("ge", "gt")
        if self.operator not in allowed:
            raise unknown("operator", self.operator, allowed)

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.operator, self.threshold)

    @property
    def words(self) -> str:
        return f"Send about {self.share:.0%} to {self.models[1]} and the rest to {self.models[0]}"

    @property
    def rule(self) -> str:
        return f"Policy: {self.policy}."

    @property
    def answers_read(self) -> list[str]:
        return [] if self.small_parts is None or self.threshold is None else self.models[:1]

    def sources(self, predictor: FittedPredictor) -> set[str]:
        return set() if self.threshold is None else {HEADS}

    def answer_parts(self, predictor: FittedPredictor, model: str) -> list[str]:
        return self.small_parts or []

    def _calls_large(self, known: Known) -> np.ndarray:
        """Flag the inputs that go to the large model."""
        return self.policy.calls(np.zeros(len(known)) if self.threshold is None else known.inputs[HEADS][:, 0])

    def first_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        return np.zeros(len(known), dtype=int) if self.answers_read else self._calls_large(known).astype(int)

    def later_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        return np.where(self._calls_large(known), 1, DONE)

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield nothing. A study of a pair chooses the threshold on validation, as the paper does."""
        return iter(())
