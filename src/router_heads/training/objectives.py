"""The objectives. Each is defined once, here: training, evaluation and the exported graph all call these methods."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from torch import Tensor

from router_heads.protocol.outcomes import BOTH_WRONG, HARM, RESCUE


@dataclass(frozen=True)
class TrainingRows:
    """What a target may be made from, in float64."""

    states: Tensor  # (rows, 4): both correct, rescue, harm, both wrong
    cost: Tensor | None = None  # (rows,): the price of calling the large model, where the pair has it


class Objective(LightningModule):
    """What a head outputs, what it is trained on, and how its outputs rank inputs.

    The constructor's arguments are the keys of the objective's YAML file.
    """

    outputs: int = 1
    # Arguments that change the score but not training: fits that differ only in these share one trajectory.
    score_parameters: ClassVar[tuple[str, ...]] = ()

    def target(self, rows: TrainingRows) -> Tensor:
        """`(rows, ...)`, computed once for the whole training split."""
        raise NotImplementedError

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss of each row of one batch, `(rows,)`, from logits `(rows, outputs)`."""
        raise NotImplementedError

    def score(self, logits: Tensor) -> Tensor:
        """`(rows,)` from float64 logits; higher means call. Each row's score depends on that row alone."""
        raise NotImplementedError

    def choices(self) -> list[dict[str, Any]]:
        """Values of `score_parameters` among which validation chooses, together with the epoch."""
        return [{}]

    def controls(self) -> dict[str, "Objective"]:
        """Other objectives whose scores can be read off this one's checkpoint."""
        return {}

    def forward(self, logits: Tensor) -> Tensor:
        return self.score(logits.double())


class FourStateCE(Objective):
    outputs = 4

    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        # Classes first: torch's softmax is slow over a short last dimension.
        return -(target.T * logits.T.log_softmax(0)).sum(0)


class FourDifference(FourStateCE):
    def score(self, logits: Tensor) -> Tensor:
        p = logits.softmax(-1)
        return p[:, RESCUE] - p[:, HARM]

    def controls(self) -> dict[str, Objective]:
        return {"four_ratio": FourRatio()}


class FourRatio(FourStateCE):
    def score(self, logits: Tensor) -> Tensor:
        return logits[:, RESCUE] - logits[:, HARM]

    def controls(self) -> dict[str, Objective]:
        return {"four_difference": FourDifference()}


class GainMSE(Objective):
    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] - rows.states[:, HARM]

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits[:, 0] - target).square()

    def score(self, logits: Tensor) -> Tensor:
        return logits[:, 0]


class _BinaryCE(Objective):
    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits[:, 0], target, reduction="none")

    def score(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits[:, 0])


class ErrorBCE(_BinaryCE):
    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE] + rows.states[:, BOTH_WRONG]


class RouteBCE(_BinaryCE):
    def target(self, rows: TrainingRows) -> Tensor:
        return rows.states[:, RESCUE]


PUBLISHED: dict[str, type[Objective]] = {
    "four_difference": FourDifference,
    "four_ratio": FourRatio,
    "gain": GainMSE,
    "error": ErrorBCE,
    "route": RouteBCE,
}
