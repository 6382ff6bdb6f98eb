"""Stores a module that a user's own Trainer has fitted, as a run of a study."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from router_heads.errors import InputError
from router_heads.pairs.catalog import open_view
from router_heads.runs.component import class_path
from router_heads.runs.run import Run, write_run
from router_heads.runs.settings import Fit, ObjectiveSettings, objective_name
from router_heads.runs.study import Study
from router_heads.training.jobs import Job
from router_heads.training.module import Objective
from router_heads.training.state import arguments_of


def save_run(
    module: Objective,
    study: str = "default",
    *,
    output_dir: str | Path = "outputs",
    name: str | None = None,
    variant: str = "own",
    force: bool = False,
) -> Path:
    """Store a fitted module's best validation epoch, so that it is evaluated and exported like any run.

    Args:
        module: An objective after `Trainer.fit`, or from `load_from_checkpoint`.
        study, output_dir: Where the run goes.
        name: Of the objective in the tables; by default from its class.
        variant: Names the Trainer's set-up, which cannot be read off the module. Runs that differ only in their seed
            share one.
        force: Replace another fit with the same settings, seed and variant.

    Returns:
        The run's folder.
    """
    if not isinstance(module, Objective) or not module.fit_record.best_weights or module.fit_record.data is None:
        raise InputError(
            "save_run takes an objective that has been fitted, with validation, on a PairDataModule. If it defines "
            "configure_callbacks, that must return those of super() too."
        )
    data = module.fit_record.data
    record = module.fit_record
    parts = module.fit_parts
    kind = type(module)
    pair = open_view(data.address)
    if pair.fingerprint != data.fingerprint:
        raise InputError(f"The pair {pair.name!r} has changed since this module was fitted.")
    objective = ObjectiveSettings(name or objective_name(class_path(kind)), kind, arguments_of(module))
    fit = Fit(pair.pool.location, objective, data.seed, parts.head, parts.optimizer, scheduler=parts.scheduler)
    batches = replace(fit.trainer, batch_size=data.batch_size)
    job = Job.of(replace(fit, trainer=batches), pair, own_trainer=variant)
    trained = job.trained(record, pair, module.outputs)
    store = Study(study, output_dir)
    folder = store.run_folder(job.identity)
    if force and module.global_rank:  # under DDP every process holds this fit, and only one may replace the run
        return folder
    store.record_location(pair)
    is_new = write_run(folder, job.identity, job.address, job.task, job.settings, trained, replace=force)
    if not is_new and not np.array_equal(Run(folder).validation_logits(), trained.validation_logits):
        raise InputError(
            f"{folder} holds another fit of {job.identity.cell}. Give this one a variant= of its own, or force=True."
        )
    return folder
