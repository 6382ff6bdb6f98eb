"""The LightningModule of one fit: a head, the loss that trains it, and the score that ranks its outputs."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.training import distributed
from router_heads.training.callbacks import KeepBest, RecordValidation
from router_heads.training.data import Batch, PairDataModule, TrainingRows
from router_heads.training.networks.building import Scaling, head_inputs, new_head
from router_heads.training.parts import FitParts
from router_heads.training.runs.components import Arguments
from router_heads.training.runs.settings import HeadSettings, OptimizerSettings, scheduler_in
from router_heads.training.state import FitRecord, add_fit, rebuilt, restore_fit

_SHAPE_ERRORS = (RuntimeError, ValueError, IndexError)  # what torch raises for a tensor of the wrong shape
_OUTPUTS_HINT = "The class's `outputs` sets the number of logits."


class Objective(LightningModule):
    """A router head with its training. A subclass sets `outputs` and defines `target`, `loss` and `score`.

    It may override any of Lightning's hooks too. The constructor's arguments are the keys of the objective's YAML file.
    """

    outputs: int = 1
    # Arguments that change the score but not training: fits that differ only in these are trained once.
    score_parameters: ClassVar[tuple[str, ...]] = ()
    routes_a_pool: ClassVar[bool] = False
    head: nn.Module  # built when a fit begins, since its input widths depend on the pair
    head_scaling: Scaling
    training_targets: Tensor
    constructor_call: tuple[tuple[Any, ...], Arguments]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Record the constructor's arguments, so that a subclass needs no code to be stored and rebuilt."""
        module = super().__new__(cls)
        object.__setattr__(module, "constructor_call", (arguments, keywords))
        return module

    def __init__(self) -> None:
        super().__init__()
        self.fit_parts = FitParts()
        self.fit_record = FitRecord()
        self.optimizer_is_from_parts = False

    def target(self, rows: TrainingRows) -> Tensor:
        """Return each row's target, `(rows, ...)`. It is computed once for the whole training split."""
        raise NotImplementedError

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss of each row of one batch, `(rows,)`, from logits `(rows, outputs)`."""
        raise NotImplementedError

    def score(self, logits: Tensor) -> Tensor:
        """Return scores `(rows,)` from float64 logits; higher means call. Each depends on its own row alone."""
        raise NotImplementedError

    def choices(self) -> list[Arguments]:
        """Return the values of `score_parameters` among which validation chooses, together with the epoch."""
        return [{}]

    def controls(self) -> dict[str, "Objective"]:
        """Return other objectives whose scores can be read off this one's checkpoint."""
        return {}

    def using(self, *, head: Any = None, optimizer: Any = None, scheduler: Any = None) -> Self:
        """Choose another head, optimiser or scheduler, each in a form that `Fit` takes, and return this module."""
        if head is not None and hasattr(self, "head_scaling"):
            raise InputError("This module already has a head. To use another head, make a new module.")
        self.fit_parts = FitParts(
            self.fit_parts.head if head is None else HeadSettings.of(head),
            self.fit_parts.optimizer if optimizer is None else OptimizerSettings.of(optimizer),
            scheduler_in(scheduler) or self.fit_parts.scheduler,
        )
        return self

    def configure_model(self) -> None:
        """Build the head for the datamodule's pair, and work out every training row's target."""
        try:
            data = getattr(self.trainer, "datamodule", None)
        except RuntimeError:  # `load_from_checkpoint` has no Trainer, and the checkpoint gives the head
            return
        is_predicting = self.trainer.state.fn == "predict"
        if is_predicting and data is None and hasattr(self, "head_scaling"):  # on the user's DataLoader
            return
        distributed.require_whole_model(self.trainer)
        if not isinstance(data, PairDataModule):
            raise InputError("An objective is fitted on a pair: pass datamodule=PairDataModule(pair) to the Trainer.")
        inputs = head_inputs(data.pair, self.fit_parts.head)
        dtype = torch.float64 if self.trainer.precision == "64-true" else torch.float32
        with torch.device("cpu"):
            if not hasattr(self, "head_scaling"):
                self.head_scaling = Scaling.fitted(data.pair.train, inputs).to(dtype)
                self.head = new_head(self, self.fit_parts.head, inputs, data.seed)
            self.head_scaling.require(inputs)
            if not is_predicting:
                self.register_buffer("training_targets", data.targets(self, dtype), persistent=False)
        if self.trainer.state.fn == "fit":
            self.fit_record.data = data.description()

    def configure_optimizers(self) -> Any:
        self.optimizer_is_from_parts = True
        return self.fit_parts.optimizers(self.parameters(), "criterion" if self.routes_a_pool else "validation_score25")

    def configure_callbacks(self) -> list[Callback]:
        """Return `RecordValidation` and `KeepBest`, leaving out any that the Trainer already has."""
        existing = self.trainer.callbacks  # type: ignore[attr-defined]
        return [
            kind()
            for kind in (RecordValidation, KeepBest)
            if not any(isinstance(callback, kind) for callback in existing)
        ]

    def head_logits(self, features: Mapping[str, Tensor]) -> Tensor:
        """Return logits `(rows, outputs)` from a pair's features, which are `(rows, width)` for each branch."""
        return self.head(self.head_scaling(features))

    def forward(self, logits: Tensor) -> Tensor:
        """Return the scores for these logits, computed in float64."""
        if not isinstance(logits, Tensor):
            raise InputError("Calling an objective turns logits into scores. For logits, call head_logits(features).")
        try:
            return self.score(logits.double())
        except _SHAPE_ERRORS as error:
            error.add_note(f"score() was given logits {tuple(logits.shape)}. {_OUTPUTS_HINT}")
            raise

    def checked_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return `loss`, and refuse a result of shape `(rows, rows)` that comes from accidental broadcasting."""
        try:
            losses = self.loss(logits, target)
        except _SHAPE_ERRORS as error:
            shapes = f"logits {tuple(logits.shape)} and a target {tuple(target.shape)}"
            error.add_note(f"loss() was given {shapes}. {_OUTPUTS_HINT}")
            raise
        rows = len(logits)
        if losses.shape == (rows, rows) and rows not in (*logits.shape[1:], *target.shape[1:]):
            raise InputError(
                f"{type(self).__name__}: loss() must give one value for each row, but gave a (rows, rows) matrix, "
                f"which is a sign of broadcasting. Logits are (rows, {self.outputs}); take logits[:, 0] before "
                "comparing them with a target (rows,)."
            )
        return losses

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self.checked_loss(self.head_logits(batch.features), self.training_targets[batch.rows]).mean()

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        return {"logits": self.head_logits(batch.features)}

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Return the scores from the module's present weights, with the score parameters that validation chose."""
        scorer = rebuilt(self, self.fit_record.chosen)
        return scorer(self.head_logits(batch.features).cpu())

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load the weights and, if they come from a spawned DDP process, the record of its fit."""
        if distributed.HANDED_BACK in state_dict:
            distributed.take_back(self, state_dict[distributed.HANDED_BACK])
        return super().load_state_dict(state_dict, strict, assign)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        add_fit(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        restore_fit(self, checkpoint)
