"""Per-fit validation, kept weights and early stopping. They run in this order at the end of each epoch.

Lightning's own would serve one fit per Trainer, compare in float32, and accept NaN as a best value.
"""

import math
from collections.abc import Callable
from typing import cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from router_heads.errors import InputError
from router_heads.protocol.outcomes import TIE, Outcomes
from router_heads.training.group import FitGroup, FitState
from router_heads.training.metrics import Score25


class DivergedError(InputError):
    def __init__(self, epoch: int) -> None:
        super().__init__(f"It diverged in epoch {epoch}: its loss or scores are not finite. Lower optimizer.lr.")


class RecordValidation(Callback):
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = [torch.tensor(x) for x in (outcomes.small, outcomes.large, outcomes.truth) if x is not None]
        self.metrics: dict[int, Score25] = {}

    def _area(self, scores: Tensor, up_to: int) -> float:
        if up_to not in self.metrics:
            self.metrics[up_to] = Score25(up_to)
        metric = self.metrics[up_to]
        metric.reset()
        metric.update(scores, *self.outcomes)
        return float(metric.compute())

    def _record(self, fit: FitState, epoch: int, loss: float, logits: Tensor) -> None:
        scores = [objective(logits).cpu() for _, objective in fit.choices]
        if not (math.isfinite(loss) and logits.isfinite().all() and all(s.isfinite().all() for s in scores)):
            raise DivergedError(epoch)
        budget = fit.job.fit.trainer.criterion_budget
        values = [self._area(s, budget) for s in scores]
        fit.choice = next(index for index, value in enumerate(values) if value >= max(values) - TIE)
        value = values[fit.choice]
        score25 = value if budget == 25 else self._area(scores[fit.choice], 25)
        fit.history.append({"epoch": epoch, "train_loss": loss, "validation_score25": score25, "criterion": value})

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        group = cast(FitGroup, pl_module)
        logits = torch.cat(group.validation_logits, dim=1)
        losses = (group.loss_sums / len(group.data.pair.train)).tolist()
        for fit in group.fits:
            try:
                own = logits[fit.head, :, : fit.objective.outputs]
                self._record(fit, trainer.current_epoch + 1, losses[fit.head], own)
            except Exception as error:
                fit.failure = error


class KeepBest(Callback):
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        group = cast(FitGroup, pl_module)
        for fit in group.fits:
            if fit.failure is None and (value := fit.history[-1]["criterion"]) > fit.best_value + TIE:
                fit.best_value, fit.best_epoch, fit.best_choice = value, len(fit.history), fit.choice
                fit.best_weights = group.stack.state(fit.head)


class StopEarly(Callback):
    """Hands over each fit as it ends, so that it is stored while its neighbours train on."""

    def __init__(self, on_end: Callable[[FitState], None], on_epoch: Callable[[FitState], None]) -> None:
        self.on_end, self.on_epoch = on_end, on_epoch

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        group = cast(FitGroup, pl_module)
        ended = []
        for fit in group.fits:
            settings, epochs = fit.job.fit.trainer, len(fit.history)
            if fit.failure or epochs >= settings.max_epochs or epochs - fit.best_epoch >= settings.patience:
                ended.append(fit)
                self.on_end(fit)
            else:
                self.on_epoch(fit)
        if ended:
            group.retire(ended)
            trainer.should_stop = not group.fits
