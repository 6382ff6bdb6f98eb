"""The objectives of a pool. Each trains a direct router: one head with an output for each model."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from router_heads.data.folds import PoolFold
from router_heads.errors import InputError
from router_heads.training.data import TrainingRows
from router_heads.training.module import Objective


class PoolObjective(Objective):
    """The base of a pool's objectives. A subclass defines `loss` and `score`, and may define `target`.

    The logits and the scores are `(rows, models)`. A higher score means a better answer, on any scale.
    """

    routes_a_pool = True

    def target(self, rows: TrainingRows) -> Tensor:
        """Return each model's outcome, `(rows, models)`, with NaN where it is missing."""
        if rows.outcomes is None:
            raise InputError(f"{type(self).__name__} needs a pool: train it with pair=POOL, without small and large.")
        return rows.outcomes

    def configure_model(self) -> None:
        """Give the objective an output for each model of the pool, and then build the head."""
        data = getattr(self._trainer, "datamodule", None)
        view = getattr(data, "pair", None)
        if isinstance(view, PoolFold):
            self.outputs = len(view.pool.models)
        super().configure_model()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["outputs"] = self.outputs

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.outputs = checkpoint["outputs"]
        super().on_load_checkpoint(checkpoint)


class Direct(PoolObjective):
    """Binary cross-entropy to each model's outcome; the score is its predicted quality."""

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(logits, target.nan_to_num(), reduction="none")
        return (losses * ~target.isnan()).mean(dim=1)

    def score(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits)


class GainOverBest(PoolObjective):
    """Squared error to each model's outcome minus that of the model which is best on the training rows."""

    best: int | None = None

    def target(self, rows: TrainingRows) -> Tensor:
        outcomes = super().target(rows)
        if self.best is None:  # the first call is on the training rows, and later ones reuse its best model
            self.best = int(outcomes.nanmean(dim=0).nan_to_num().argmax())
        return outcomes - outcomes[:, [self.best]]

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return ((logits - target.nan_to_num()).square() * ~target.isnan()).mean(dim=1)

    def score(self, logits: Tensor) -> Tensor:
        return logits


class Ranking(PoolObjective):
    """The logistic loss on every two models whose outcomes differ, weighted by the difference (Bradley-Terry)."""

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        leads = (target[:, :, None] - target[:, None, :]).nan_to_num().clamp(min=0)
        margins = logits[:, :, None] - logits[:, None, :]
        return (leads * F.softplus(-margins)).mean(dim=(1, 2))

    def score(self, logits: Tensor) -> Tensor:
        return logits


FOR_POOLS: dict[str, type[Objective]] = {"direct": Direct, "gain_over_best": GainOverBest, "ranking": Ranking}
