"""From a fit to a job: its classes imported, its arguments checked, and its identity known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from router_heads.errors import InputError, unknown
from router_heads.pairs.catalog import View
from router_heads.pairs.folds import PoolFold
from router_heads.pairs.pool import Address
from router_heads.protocol.curves import score25
from router_heads.runs.classes import ComponentBuilder, keyword_defaults
from router_heads.runs.identity import Changes, Identity, identify, variant_text
from router_heads.runs.run import Trained
from router_heads.runs.settings import Fit, TrainerSettings
from router_heads.runs.stored_settings import RunSettings
from router_heads.training.catalog import ObjectiveDefinition, define
from router_heads.training.networks.building import head_inputs
from router_heads.training.networks.scoring import exact_inputs, logits_of, scores_of
from router_heads.training.networks.stored import StoredFit
from router_heads.training.parts import FitParts
from router_heads.training.state import FitRecord

_OWN_GROUPS = {"logger": "logger=", "callbacks": "+callbacks.NAME._target_="}


def _check_trainer_keys(settings: TrainerSettings) -> None:
    known = {*keyword_defaults(Trainer), *vars(settings)} - {"parameters"}
    for name, value in settings.parameters.items():
        if name in _OWN_GROUPS:
            raise InputError(f"trainer.{name} has a config group of its own: write {_OWN_GROUPS[name]}...")
        if name not in known:
            raise unknown("key", f"trainer.{name}", [f"trainer.{key}" for key in sorted(known)])
        one_device = value == 1 or (name == "devices" and isinstance(value, list) and len(value) == 1)
        if name in ("devices", "num_nodes", "strategy") and not one_device:
            raise InputError(
                f"trainer.{name}={value}: a fit runs on one device. Spread fits with executor=, or use DDP in a "
                "Trainer of your own."
            )


def _callbacks_change(callbacks: list[ComponentBuilder]) -> Changes:
    """A callback can change anything, so each is part of a run's identity."""
    texts = [f"{c.name}({variant_text(c.changed)})" if c.changed else c.name for c in callbacks]
    return {"callbacks": texts} if texts else {}


@dataclass(frozen=True)
class Job:
    """A fit that has been checked against its pair. It holds no data, so it can be sent to a worker."""

    fit: Fit
    objective: ObjectiveDefinition
    callbacks: list[ComponentBuilder]
    inputs: dict[str, int]  # each branch that the head reads, and its width
    identity: Identity
    settings: RunSettings
    task: str
    address: Address  # of its pair or fold
    rows: int

    @classmethod
    def of(cls, fit: Fit, pair: View, own_trainer: str | None = None) -> "Job":
        """`own_trainer` names the set-up of a user's Trainer, whose settings we do not know."""
        objective = define(fit.objective_settings)
        parts = FitParts(fit.head, fit.optimizer, fit.scheduler)
        callbacks = [ComponentBuilder.of("callback", component, base=Callback) for component in fit.callbacks]
        _check_trainer_keys(fit.trainer)
        changes = {f"objective.{key}": value for key, value in objective.changes.items()}
        changes |= parts.changes() | fit.trainer.changes() | _callbacks_change(callbacks)
        trainer = fit.trainer.results()
        if own_trainer is not None:
            changes["trainer"] = own_trainer
            trainer = {"batch_size": fit.trainer.batch_size, "variant": own_trainer}
        identity = identify(pair, objective.name, fit.seed, changes)
        settings = RunSettings(
            pair=pair.name,
            seed=fit.seed,
            objective=objective.stored(),
            head=parts.stored_head(),
            optimizer=parts.stored_optimizer(),
            scheduler=parts.stored_scheduler(),
            trainer=trainer,
            callbacks=[callback.stored() for callback in callbacks] or None,
        )
        if isinstance(pair, PoolFold):
            settings = replace(settings, pool=pair.pool.name, fold=pair.fold)
        inputs = head_inputs(pair, fit.head)
        return cls(
            fit, objective, callbacks, inputs, identity, settings, pair.about.task, pair.address, len(pair.train)
        )

    def trained(self, record: FitRecord, pair: View, outputs: int, inputs: Iterable[dict[str, Tensor]] = ()) -> Trained:
        """The kept epoch, scored as evaluation will score it. `inputs` are validation's, if the caller has them."""
        if not record.best_weights:
            raise InputError("The fit never ran a validation pass, so it has no epoch to keep.")
        stored = StoredFit(self.settings, record.best_chosen, pair)
        scaling, head = stored.network(record.best_weights, outputs)
        logits = logits_of(head, inputs or exact_inputs(scaling, pair.validation))
        if isinstance(pair, PoolFold):
            value = record.best_value
        else:
            value = score25(scores_of(stored.objective(record.best_weights), logits), pair.validation.outcomes)
        weights: dict[str, np.ndarray] = {name: tensor.numpy() for name, tensor in record.best_weights.items()}
        return Trained(record.best_epoch, value, record.best_chosen, record.history, weights, logits)
