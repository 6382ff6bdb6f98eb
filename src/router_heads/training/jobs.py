"""Turns a fit into a job: imports its objective and other classes, checks their arguments, and derives its identity."""

import inspect
import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from router_heads.data.catalog import View
from router_heads.data.folds import PoolFold
from router_heads.data.pool import Address
from router_heads.errors import InputError, unknown
from router_heads.protocol.policies import score25
from router_heads.training.direct import FOR_POOLS
from router_heads.training.module import Objective
from router_heads.training.networks.building import head_inputs
from router_heads.training.networks.inference import StoredFit, exact_inputs, logits_of, scores_of
from router_heads.training.objectives import BUILT_IN
from router_heads.training.parts import FitParts
from router_heads.training.runs.components import (
    Arguments,
    Changes,
    ComponentBuilder,
    class_path,
    import_class,
    is_users,
    keyword_defaults,
    source_digest,
)
from router_heads.training.runs.run import Identity, RunSettings, StoredObjective, Trained, identify, variant_text
from router_heads.training.runs.settings import Fit, ObjectiveSettings, TrainerSettings
from router_heads.training.state import FitRecord

NAMED = BUILT_IN | FOR_POOLS
# Other routers appear under these names in the same tables, so an objective may not take one.
_RESERVED = (
    "confidence",
    "margin",
    "entropy",
    "category",
    "length",
    "ridge",
    "knn",
    "boosting",
    "clusters",
    "stacked",
    "random",
    "recommended",
    "never",
    "always",
)

# Arguments of Lightning's Trainer that have a config group of their own, and how an override of that group begins.
_SEPARATE_GROUPS = {"logger": "logger=", "callbacks": "+callbacks.NAME._target_="}


def _objective_class(path: str) -> type[Objective]:
    """Import a user's objective, and refuse it unless it is an `Objective` with `target`, `loss` and `score`."""
    kind = import_class("objective", path)
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise InputError(f"{path!r} is not a subclass of router_heads.Objective or PoolObjective.")
    for method in ("target", "loss", "score"):
        if getattr(kind, method) is getattr(Objective, method):
            raise InputError(f"The objective {path!r} does not define {method}().")
    return kind


@dataclass(frozen=True)
class ObjectiveDefinition:
    """An objective's class with its checked arguments, and what sets it apart from the built-in one of its name."""

    name: str
    kind: type[Objective]
    parameters: Arguments  # every argument, defaults included
    changes: Changes
    source: str | None  # a digest, if the class is a user's

    def build(self, **chosen: Any) -> Objective:
        """Return a new instance of the objective. `chosen` overrides its arguments."""
        try:
            return self.kind(**self.parameters | chosen)
        except (TypeError, ValueError) as error:
            raise InputError(f"The objective {self.name!r} refuses its settings: {error}") from None

    def stored(self) -> StoredObjective:
        return StoredObjective(self.name, class_path(self.kind), self.parameters, self.source)

    @property
    def training_key(self) -> Hashable:
        """A key that is equal for objectives that train identically.

        A user's class may override helper methods, so it never shares a key with another class.
        """
        training_parameters = {
            key: value for key, value in self.parameters.items() if key not in self.kind.score_parameters
        }
        methods: Any = self.kind if is_users(self.kind) else (self.kind.target, self.kind.loss, self.kind.outputs)
        return methods, json.dumps(training_parameters, sort_keys=True)


def define(settings: ObjectiveSettings) -> ObjectiveDefinition:
    """Resolve an objective's settings to its class and all its arguments. Refuse an unknown name or argument."""
    if settings.name in _RESERVED and settings.target:
        raise InputError(f"The name {settings.name!r} belongs to a built-in router. Give the objective another.")
    if settings.target is None and settings.name not in NAMED:
        raise InputError(f"{unknown('objective', settings.name, NAMED)} Name your own by its class, or with a target.")
    kind: Any = _objective_class(settings.target) if settings.target else NAMED[settings.name]
    defaults = keyword_defaults(kind.__init__, skip=1)
    refused = [key for key in settings.parameters if key not in defaults]
    if refused:
        raise unknown("key", f"objective.{refused[0]}", [f"objective.{name}" for name in defaults])
    parameters = {key: value for key, value in defaults.items() if value is not inspect.Parameter.empty}
    for key, value in settings.parameters.items():
        # `1` and `1.0` must give the same run. Only a built-in class's argument is known to be a float.
        means_float = type(value) is int and type(defaults[key]) is not int and not is_users(kind)
        parameters[key] = float(value) if means_float else value
    changes = {key: value for key, value in parameters.items() if value != defaults[key]}
    source = source_digest(kind, Objective) if is_users(kind) else None
    if source:
        changes["source"] = source
    elif kind is not NAMED.get(settings.name):
        changes["class"] = kind.__name__
    return ObjectiveDefinition(settings.name, kind, parameters, changes, source)


def _check_trainer_keys(settings: TrainerSettings) -> None:
    """Refuse extra Trainer arguments that are unknown, belong to another group, or ask for several devices."""
    known = {*keyword_defaults(Trainer), *vars(settings)} - {"parameters"}
    for name, value in settings.parameters.items():
        if name in _SEPARATE_GROUPS:
            raise InputError(
                f"trainer.{name} is set through a separate config group: write {_SEPARATE_GROUPS[name]}..."
            )
        if name not in known:
            raise unknown("key", f"trainer.{name}", [f"trainer.{key}" for key in sorted(known)])
        one_device = value == 1 or (name == "devices" and isinstance(value, list) and len(value) == 1)
        if name in ("devices", "num_nodes", "strategy") and not one_device:
            raise InputError(
                f"trainer.{name}={value}: a fit runs on one device. Spread fits with executor=, or use DDP in a "
                "Trainer of your own."
            )


def _callback_changes(callbacks: list[ComponentBuilder]) -> Changes:
    """Return the callbacks' part of a run's identity. A callback can change anything, so each one counts."""
    texts = [
        f"{callback.name}({variant_text(callback.changed)})" if callback.changed else callback.name
        for callback in callbacks
    ]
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
    rows: int  # in the training split
    models: int | None  # how many a pool has; None for a pair

    @classmethod
    def of(cls, fit: Fit, pair: View, own_trainer: str | None = None) -> "Job":
        """Check a fit against its pair, and return the job with its identity and the settings that its run stores.

        `own_trainer` is a name for the set-up of a user's Trainer, whose settings we do not know.
        """
        objective = define(fit.objective_settings)
        parts = FitParts(fit.head, fit.optimizer, fit.scheduler)
        callbacks = [ComponentBuilder.of("callback", component, base=Callback) for component in fit.callbacks]
        _check_trainer_keys(fit.trainer)
        changes = {f"objective.{key}": value for key, value in objective.changes.items()}
        changes |= parts.changes() | fit.trainer.changes() | _callback_changes(callbacks)
        stored_trainer = fit.trainer.results()
        if own_trainer is not None:
            changes["trainer"] = own_trainer
            stored_trainer = {"batch_size": fit.trainer.batch_size, "variant": own_trainer}
        identity = identify(pair, objective.name, fit.seed, changes)
        settings = RunSettings(
            pair=pair.name,
            seed=fit.seed,
            objective=objective.stored(),
            head=parts.stored_head(),
            optimizer=parts.stored_optimizer(),
            scheduler=parts.stored_scheduler(),
            trainer=stored_trainer,
            callbacks=[callback.stored() for callback in callbacks] or None,
        )
        if isinstance(pair, PoolFold):
            settings = replace(settings, pool=pair.pool.name, fold=pair.fold)
        inputs = head_inputs(pair, fit.head)
        return cls(
            fit,
            objective,
            callbacks,
            inputs,
            identity,
            settings,
            str(pair.about.task),
            pair.address,
            len(pair.train),
            len(pair.pool.models) if isinstance(pair, PoolFold) else None,
        )

    def new_objective(self) -> Objective:
        """Return the objective without a head. A pool's has an output for each model."""
        objective = self.objective.build()
        if objective.routes_a_pool and self.models:
            objective.outputs = self.models
        return objective

    def trained(self, record: FitRecord, pair: View, outputs: int, inputs: Iterable[dict[str, Tensor]] = ()) -> Trained:
        """Return the best epoch, scored as evaluation will score it.

        `inputs` are the standardised validation features, if the caller already has them.
        """
        if not record.best_weights:
            raise InputError("The fit never ran a validation pass, so it has no epoch to keep.")
        stored = StoredFit(self.settings, record.best_chosen, pair)
        scaling, head = stored.network(record.best_weights, outputs)
        logits = logits_of(head, inputs or exact_inputs(scaling, pair.validation))
        scores = scores_of(stored.objective(record.best_weights), logits)
        aiq = None
        if isinstance(pair, PoolFold):
            # A pool has no Score25, so minus the best epoch's validation loss is stored in its place.
            validation_figure = -next(
                row["validation_loss"] for row in record.history if row["criterion"] == record.best_value
            )
            aiq = pair.priced_validation.aiq(scores) if pair.priced_validation else None
        else:
            validation_figure = score25(scores, pair.validation.outcomes)
        weights: dict[str, np.ndarray] = {name: tensor.numpy() for name, tensor in record.best_weights.items()}
        return Trained(record.best_epoch, validation_figure, record.best_chosen, record.history, weights, logits, aiq)
