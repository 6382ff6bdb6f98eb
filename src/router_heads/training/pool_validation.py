"""The validation figures of a pool's objective after each epoch. The plain path and groups both use them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from router_heads.data.folds import PoolFold
from router_heads.training.data import TrainingRows
from router_heads.training.networks.inference import model_scores
from router_heads.training.runs.components import Arguments
from router_heads.training.state import FitModule, ScoreChoice


class PoolValidation:
    """The rows of a pool's validation split that an epoch has scored, with their outcomes and costs."""

    def __init__(self, view: PoolFold, positions: Tensor) -> None:
        self._models = len(view.pool.models)
        self._positions = positions
        self._rows = TrainingRows.of(view, view.validation)
        self._priced = view.priced_validation and view.priced_validation.among(positions.numpy())

    def loss(self, module: FitModule, logits: Tensor) -> float:
        """Return the mean of the objective's loss on these rows."""
        targets = module.target(self._rows)[self._positions]
        dtype = torch.promote_types(logits.dtype, torch.float32)
        targets = targets.to(dtype) if targets.is_floating_point() else targets
        return float(module.loss(logits.to(module.device, dtype), targets.to(module.device)).mean())

    def best_choice(self, logits: Tensor, scorers: Sequence[ScoreChoice]) -> tuple[Arguments, float | None]:
        """Return the score parameters with the highest AIQ, and that AIQ.

        The AIQ is None where no row is fair, and where the fit has diverged, which its loss then tells.
        """
        first_choice = scorers[0][0]
        if not logits.isfinite().all():
            return first_choice, None
        scores = [model_scores(objective, logits, self._models) for _, objective in scorers]
        if self._priced is None:
            return first_choice, None
        aiqs = [self._priced.aiq(values.numpy()) for values in scores]
        return scorers[aiqs.index(max(aiqs))][0], max(aiqs)
