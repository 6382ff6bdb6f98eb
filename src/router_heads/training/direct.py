"""The direct router: one head with an output for each model of a pool."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from router_heads.data.folds import PoolFold
from router_heads.errors import InputError
from router_heads.training.data import TrainingRows
from router_heads.training.module import Objective


class Direct(Objective):
    """Predicts each model's quality from the input alone. A missing outcome adds nothing to the loss."""

    routes_a_pool = True

    def configure_model(self) -> None:
        data = getattr(self._trainer, "datamodule", None)
        rows = getattr(data, "pair", None)
        if isinstance(rows, PoolFold):
            self.outputs = len(rows.pool.models)
        super().configure_model()

    def target(self, rows: TrainingRows) -> Tensor:
        if rows.outcomes is None:
            raise InputError("The direct router needs a pool: train it with pair=POOL, and without small and large.")
        return rows.outcomes

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        observed = ~target.isnan()
        losses = F.binary_cross_entropy_with_logits(logits, target.nan_to_num(), reduction="none")
        return (losses * observed).mean(dim=1)

    def score(self, logits: Tensor) -> Tensor:
        """Return each model's predicted quality, `(rows, models)`."""
        return torch.sigmoid(logits)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["outputs"] = self.outputs

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.outputs = checkpoint["outputs"]
        super().on_load_checkpoint(checkpoint)
