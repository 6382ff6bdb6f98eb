"""Puts runs into a study: `train` fits a list of fits, and `save_run` stores what a user's own Trainer has fitted."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from router_heads.data.catalog import View, find_pair, find_pool, open_view, relocated
from router_heads.data.folds import PoolFold
from router_heads.errors import DamagedError, InputError, listing
from router_heads.storage.process import importing_from_working_directory
from router_heads.training.grouped.grouping import group_jobs, what_groups_lack
from router_heads.training.jobs import Job, define
from router_heads.training.module import Objective
from router_heads.training.runs.components import class_path
from router_heads.training.runs.loggers import check_logger
from router_heads.training.runs.run import Run, write_run
from router_heads.training.runs.settings import Fit, LoggerSettings, ObjectiveSettings, objective_name
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.training.state import arguments_of
from router_heads.workflows.executors import Executor
from router_heads.workflows.worker import Failure, FitEnds, StoredRun, SweepProgress, Task, Worker

log = logging.getLogger(__name__)


@dataclass
class SweepResult:
    """The folders of the runs that were fitted and of those that were already there, and what failed.

    `scores` has one entry for each fit, in the order given: its validation Score25, or its failure. A direct
    router has a run for each fold, and its score is minus their mean validation loss.
    """

    fitted: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    scores: list[float | Failure] = field(default_factory=list)


def _score(jobs: list[Job] | Failure, ends: FitEnds) -> float | Failure:
    if isinstance(jobs, Failure):
        return jobs
    scores = []
    for job in jobs:
        end = ends[job.identity]
        if isinstance(end, Failure):
            return end
        scores.append(end.validation_score25)
    return fmean(scores)


def _result(resolved: Sequence[list[Job] | Failure], ends: FitEnds) -> SweepResult:
    result = SweepResult(failures=[entry for entry in resolved if isinstance(entry, Failure)])
    for end in ends.values():
        if isinstance(end, Failure):
            result.failures.append(end)
        else:
            (result.fitted if end.is_new else result.skipped).append(end.folder)
    result.scores = [_score(jobs, ends) for jobs in resolved]
    return result


def _rows_to_fit(fit: Fit, routes_a_pool: bool) -> Sequence[View]:
    """Return a pair, or every fold of a pool."""
    if not routes_a_pool:
        return [find_pair(fit.pair, fit.small, fit.large)]
    if fit.small is not None or fit.large is not None:
        raise InputError("The direct router has an output for each model of the pool. Leave out small and large.")
    return PoolFold.every(find_pool(fit.pair))


def _jobs(fit: Fit, pairs: dict[Hashable, Sequence[View]]) -> list[Job] | Failure:
    """`pairs` gathers those of the fits that are sound."""
    names = str(fit.pair), fit.small, fit.large
    try:
        routes_a_pool = define(fit.objective_settings).kind.routes_a_pool
        key = names, routes_a_pool
        own = pairs.get(key) or _rows_to_fit(fit, routes_a_pool)
        for other, *_ in pairs.values():
            if other.name == own[0].name and other.address != own[0].address:
                raise InputError(f"{own[0].pool.folder} and {other.pool.folder} have the same name. Rename one.")
        jobs = [Job.of(fit, pair) for pair in own]
        with torch.random.fork_rng(devices=[]):
            jobs[0].objective.build()
    except Exception as error:
        return Failure.of(f"{' '.join(filter(None, names))} / {fit.objective_settings.name} / seed {fit.seed}", error)
    pairs[key] = own
    return jobs


def _already_there(jobs: Iterable[Job], worker: Worker, force: bool) -> FitEnds:
    """Return the ends of the jobs that need no fit. The worker is told which of the others have a run to replace."""
    ends: FitEnds = {}
    for job in jobs:
        folder = worker.study.run_folder(job.identity)
        if not folder.exists():
            continue
        try:
            run = Run(folder).verify()
            if not force:
                worker.tracker.log_fit(run)
                ends[job.identity] = StoredRun(folder, run.record.validation_score25, is_new=False)
        except DamagedError as error:
            log.warning("Fitting %s again: %s", job.identity.cell, error)
        except InputError as error:
            ends[job.identity] = Failure.of(job.identity.cell, error)
        if job.identity not in ends:
            worker.replace.add(job.identity)
    return ends


def _tasks(jobs: Sequence[Job], logger: LoggerSettings, at_least: int) -> list[Task]:
    """Return the groups first, and then each fit that asks for something that groups lack."""
    lacks = {job.identity: what_groups_lack(job, logger.others) for job in jobs}
    plain = [job for job in jobs if lacks[job.identity]]
    if not all(job.objective.kind.routes_a_pool for job in plain):
        objectives = listing(dict.fromkeys(job.objective.name for job in plain))
        reasons = ", ".join(dict.fromkeys(reason for job in plain for reason in lacks[job.identity]))
        log.info("%d of %d fits (%s) take the plain path, one by one: %s.", len(plain), len(jobs), objectives, reasons)
    groups = group_jobs([job for job in jobs if not lacks[job.identity]], at_least)
    return [Task(group, grouped=True) for group in groups] + [Task([job], grouped=False) for job in plain]


def _fit(jobs: Sequence[Job], worker: Worker, executor: Executor, progress: bool) -> FitEnds:
    ends: FitEnds = {}
    tasks = _tasks(jobs, worker.tracker.settings, 1 if executor.kind == "local" else executor.workers)
    with SweepProgress(jobs, show=progress) as display:
        if executor.kind == "local":
            for task in tasks:
                ends |= worker(task, display)
        elif tasks:
            for index, outcome in executor.map(worker, tasks, worker.study.folder / "submitit"):
                if isinstance(outcome, Exception):
                    outcome = {job.identity: Failure.of(job.identity.cell, outcome) for job in tasks[index].jobs}
                ends |= outcome
                display.end(*tasks[index].jobs)
    return ends


def train(
    fits: Iterable[Fit],
    *,
    study: str = "default",
    output_dir: str | Path = "outputs",
    force: bool = False,
    logger: LoggerSettings | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> SweepResult:
    """Fit whatever the study does not hold yet. A fit that fails is listed in the result, and the others go on.

    Args:
        fits: The heads to train.
        study, output_dir: Where the runs go.
        force: Fit finished runs again.
        logger: Where curves go.
        executor: Where the fits run.
        progress: Show it on standard error.

    Returns:
        The `fitted` and `skipped` runs' folders, the `failures`, and in `scores` each fit's validation Score25.
    """
    store = Study(study, output_dir)
    logger = LoggerSettings.of(logger or LoggerSettings())
    with importing_from_working_directory():
        for component in logger.others:
            check_logger(component)
        pairs: dict[Hashable, Sequence[View]] = {}
        resolved = [_jobs(fit, pairs) for fit in fits]
        jobs = {job.identity: job for own in resolved if not isinstance(own, Failure) for job in own}
        if not jobs:
            return _result(resolved, {})
        store.record_sweep(jobs)
        for pair in chain.from_iterable(pairs.values()):
            store.record_location(pair)
        worker = Worker(store, Tracker(store, logger))
        ends = _already_there(jobs.values(), worker, force)
        wanted = [job for identity, job in jobs.items() if identity not in ends]
        return _result(resolved, ends | _fit(wanted, worker, executor or Executor(), progress))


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
    pair = open_view(relocated(data.address))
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
