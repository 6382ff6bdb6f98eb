"""The callbacks that record validation figures, keep the best epoch and stop early. They run in this order.

Lightning's own checkpoint and stop would compare in float32 and accept NaN as a best value.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from router_heads.data.pair import Pair
from router_heads.errors import InputError
from router_heads.training.data import Batch
from router_heads.training.distributed import hand_back, summed
from router_heads.training.metrics import Score25
from router_heads.training.pool_validation import PoolValidation
from router_heads.training.runs.settings import TrainerSettings
from router_heads.training.state import FitModule, FitRecord, score_choices, weights_of


class RecordValidation(Callback):
    """Logs `train_loss`, `validation_score25` and `criterion`, and adds them to the module's history.

    For a pool it logs `validation_loss` and `validation_aiq` in place of Score25, and the criterion is that AIQ.

    Args:
        criterion_budget: The criterion, which picks the best epoch, is the mean validation metric over the budgets up
            to this one; 25 gives Score25.
    """

    def __init__(self, criterion_budget: int = 25) -> None:
        self.budget = TrainerSettings(criterion_budget=criterion_budget).criterion_budget
        self._losses: list[Tensor] = []
        self._rows_seen = 0
        self._logits: list[Tensor] = []
        self._rows: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, module: FitModule) -> None:  # type: ignore[override]
        """Refuse optimiser settings that the module would ignore, and give a new fit an empty record."""
        if module.fit_parts.changes_optimisation and not module.optimizer_is_from_parts:
            raise InputError(
                f"{type(module).__name__} defines configure_optimizers, so the optimizer and scheduler settings would "
                "do nothing. Leave them out, or call super().configure_optimizers() there."
            )
        if trainer.global_step == 0:  # a new fit, and not a resumed one
            module.fit_record = FitRecord(module.fit_record.data)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._losses = []
        self._rows_seen = 0

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        if outputs and "loss" in outputs:
            # Lightning has divided the loss by the number of accumulated batches, so undo that.
            mean_loss = outputs["loss"].detach() * trainer.accumulate_grad_batches
            self._losses.append(mean_loss.cpu().double() * len(batch.rows))
            self._rows_seen += len(batch.rows)

    def on_validation_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._logits = []
        self._rows = []

    def on_validation_batch_end(  # type: ignore[override]
        self, trainer: Trainer, module: FitModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        has_logits = isinstance(outputs, Mapping) and "logits" in outputs  # a subclass's step may return anything
        logits = outputs["logits"] if has_logits else module.head_logits(batch.features)
        self._logits.append(logits.cpu())
        self._rows.append(batch.rows.cpu())

    def _record_pair_epoch(
        self, record: FitRecord, epoch: int, loss: float | None, module: FitModule, pair: Pair
    ) -> None:
        """Add an epoch of a pair's objective to the record, from the validation logits that were gathered."""
        outcomes = pair.validation.outcomes.take(torch.cat(self._rows).numpy())
        outcome_columns = [
            torch.tensor(column) for column in (outcomes.small, outcomes.large, outcomes.truth) if column is not None
        ]

        def area(scores: Tensor, up_to: int) -> float:
            metric = Score25(up_to, sync_on_compute=False)
            metric.update(scores, *outcome_columns)
            return float(metric.compute())

        record.add(epoch, loss, torch.cat(self._logits), score_choices(module), area, self.budget)

    def on_validation_epoch_end(self, trainer: Trainer, module: FitModule) -> None:  # type: ignore[override]
        """Add the epoch's figures to the module's record, and log them. Outside a fit they are only logged."""
        if trainer.sanity_checking:
            return
        pair = trainer.datamodule.pair  # type: ignore[attr-defined]
        epoch = trainer.current_epoch + 1
        record = module.fit_record if trainer.state.fn == "fit" else FitRecord()
        total_loss, rows_seen = summed(trainer, float(sum(self._losses)), self._rows_seen)
        loss = total_loss / rows_seen if rows_seen else None
        self._logits = trainer.strategy.broadcast(self._logits)  # devices may round differently
        if module.routes_a_pool:
            validation = PoolValidation(pair, torch.cat(self._rows))
            logits = torch.cat(self._logits)
            validation_loss = trainer.strategy.broadcast(validation.loss(module, logits))
            record.add_for_pool(epoch, loss, validation_loss, *validation.best_choice(logits, score_choices(module)))
        else:
            self._record_pair_epoch(record, epoch, loss, module, pair)
        dtype = torch.float32 if module.device.type == "mps" else torch.float64
        for name, value in record.history[-1].items():
            if name != "epoch" and not math.isnan(value):
                figure = torch.tensor(value, dtype=dtype)
                module.log(name, figure, prog_bar=name != "criterion", sync_dist=trainer.world_size > 1)


class KeepBest(Callback):
    """Keeps the weights of the earliest epoch with the best criterion. They are what a run stores."""

    def on_validation_end(self, trainer: Trainer, module: FitModule) -> None:  # type: ignore[override]
        if trainer.state.fn == "fit" and not trainer.sanity_checking and module.fit_record.has_improved:
            module.fit_record.keep(weights_of(module))

    def teardown(self, trainer: Trainer, module: FitModule, stage: str) -> None:  # type: ignore[override]
        """Pass the fit's record to the parent process, if this one was spawned for DDP."""
        if stage == "fit":
            hand_back(trainer, module)


class StopEarly(Callback):
    """Ends a fit when `patience` epochs have passed since the best one."""

    def __init__(self, patience: int = 8) -> None:
        self.patience = TrainerSettings(patience=patience).patience

    def on_train_epoch_end(self, trainer: Trainer, module: FitModule) -> None:  # type: ignore[override]
        if module.fit_record.has_stalled(self.patience):
            trainer.should_stop = True
