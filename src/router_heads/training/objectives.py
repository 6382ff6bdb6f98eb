"""The five published objectives. Their scores stand in `networks/scores.py`, where evaluation finds them too."""

import torch.nn.functional as F
from torch import Tensor

from router_heads.protocol.outcomes import BOTH_WRONG, HARM, RESCUE
from router_heads.training.data import TrainingRows
from router_heads.training.module import Objective
from router_heads.training.networks import scores


class FourStateCE(Objective):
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
    """Squared error to rescue minus harm."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] - rows.states[:, HARM]

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits[:, 0] - target).square()

    def score(self, logits: Tensor) -> Tensor:
        return scores.output(logits)


class _BinaryCE(Objective):
    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits[:, 0], target, reduction="none")

    def score(self, logits: Tensor) -> Tensor:
        return scores.probability(logits)


class ErrorBCE(_BinaryCE):
    """The chance that the small model is wrong."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] + rows.states[:, BOTH_WRONG]


class RouteBCE(_BinaryCE):
    """The chance of a rescue."""

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE]


PUBLISHED: dict[str, type[Objective]] = {
    "four_difference": FourDifference,
    "four_ratio": FourRatio,
    "gain": GainMSE,
    "error": ErrorBCE,
    "route": RouteBCE,
}
