"""The built-in objectives of a pair, the five published ones first.

Their scores are in `networks/scores.py`, where evaluation finds them too.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from router_heads.errors import InputError
from router_heads.protocol.outcomes import BOTH_CORRECT, BOTH_WRONG, HARM, RESCUE
from router_heads.training.data import TrainingRows
from router_heads.training.module import Objective
from router_heads.training.networks import scores
from router_heads.training.runs.components import Arguments


class FourStateCE(Objective):
    """The base of the objectives that train with cross-entropy over the states. A subclass defines the score."""

    outputs = 4

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        # Classes first: torch's softmax is slow over a short last dimension.
        return -(target.T * logits.T.log_softmax(0)).sum(0)


class FourDifference(FourStateCE):
    """Cross-entropy over the four states; the score is p(rescue) - p(harm)."""

    def score(self, logits: Tensor) -> Tensor:
        return scores.difference(logits)

    def controls(self) -> dict[str, Objective]:
        return {"four_ratio": FourRatio()}


class FourRatio(FourStateCE):
    """Cross-entropy over the four states; the score is logit(rescue) - logit(harm)."""

    def score(self, logits: Tensor) -> Tensor:
        return scores.log_ratio(logits)

    def controls(self) -> dict[str, Objective]:
        return {"four_difference": FourDifference()}


class GainMSE(Objective):
    """Squared error to rescue minus harm; the score is the predicted gain."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] - rows.states[:, HARM]

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits[:, 0] - target).square()

    def score(self, logits: Tensor) -> Tensor:
        return scores.output(logits)


class _BinaryCE(Objective):
    """The base of the objectives that predict one probability, which is also their score."""

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits[:, 0], target, reduction="none")

    def score(self, logits: Tensor) -> Tensor:
        return scores.probability(logits)


class ErrorBCE(_BinaryCE):
    """Binary cross-entropy; the score is the probability that the small model is wrong."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] + rows.states[:, BOTH_WRONG]


class RouteBCE(_BinaryCE):
    """Binary cross-entropy; the score is the probability of a rescue."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE]


def _not_negative(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise ValueError(f"{name} must be a number, 0 or more; got {value!r}.")
    return value


class ThreeState(FourStateCE):
    """Cross-entropy over unchanged, rescue and harm; the score is p(rescue) - p(harm)."""

    outputs = 3

    def target(self, rows: TrainingRows) -> Tensor:
        states = rows.states
        return torch.stack([states[:, BOTH_CORRECT] + states[:, BOTH_WRONG], states[:, RESCUE], states[:, HARM]], dim=1)

    def score(self, logits: Tensor) -> Tensor:
        return scores.difference(logits)


class NormalisedDifference(FourStateCE):
    """Cross-entropy over the four states; the score is p(rescue) - p(harm), scaled by the expected errors.

    It is divided by the sum of both models' expected errors to the power `alpha`. Validation chooses `alpha` if it is
    unset.
    """

    score_parameters = ("alpha",)

    def __init__(self, alpha: float | None = None) -> None:
        super().__init__()
        self.alpha = None if alpha is None else _not_negative("alpha", alpha)

    def choices(self) -> list[Arguments]:
        return [{"alpha": alpha} for alpha in ((0.0, 0.25, 0.5, 0.75, 1.0) if self.alpha is None else (self.alpha,))]

    def score(self, logits: Tensor) -> Tensor:
        return scores.normalised_difference(logits, self.alpha)


class WeightedHarm(FourStateCE):
    """Cross-entropy over the four states; the score is p(rescue) - `harm_weight` * p(harm)."""

    score_parameters = ("harm_weight",)

    def __init__(self, harm_weight: float = 2.0) -> None:
        super().__init__()
        self.harm_weight = _not_negative("harm_weight", harm_weight)

    def score(self, logits: Tensor) -> Tensor:
        return scores.weighted_difference(logits, self.harm_weight)


class Deferral(Objective):
    """The post-hoc deferral loss. `price` is what a call costs, in units of one error."""

    def __init__(self, price: float = 0.0) -> None:
        super().__init__()
        self.price = _not_negative("price", price)

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, [RESCUE, HARM]] + rows.states[:, [BOTH_WRONG]]  # the small and the large model's error

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        call_logit = logits[:, 0]
        return target[:, 0] * F.softplus(-call_logit) + (target[:, 1] + self.price) * F.softplus(call_logit)

    def score(self, logits: Tensor) -> Tensor:
        return scores.output(logits)


class GainPerCost(Objective):
    """Scores by expected gain over expected cost.

    A call's cost is known only after the call, so the head predicts that too.
    """

    outputs = 2

    def target(self, rows: TrainingRows) -> Tensor:
        if rows.cost is None or not rows.cost.mean() > 0:
            raise InputError("gain_per_cost needs per-row costs. Import the pair with --large-cost COLUMN.")
        return torch.stack([rows.states[:, RESCUE] - rows.states[:, HARM], rows.cost / rows.cost.mean()], dim=1)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        # The Poisson loss is least where exp(output) is the mean cost, and it allows a cost of 0.
        return (logits[:, 0] - target[:, 0]).square() + logits[:, 1].exp() - target[:, 1] * logits[:, 1]

    def score(self, logits: Tensor) -> Tensor:
        return scores.gain_over_cost(logits)


PUBLISHED: dict[str, type[Objective]] = {
    "four_difference": FourDifference,
    "four_ratio": FourRatio,
    "gain": GainMSE,
    "error": ErrorBCE,
    "route": RouteBCE,
}
BUILT_IN = PUBLISHED | {
    "three_state": ThreeState,
    "normalised_difference": NormalisedDifference,
    "weighted_harm": WeightedHarm,
    "deferral": Deferral,
    "gain_per_cost": GainPerCost,
}
