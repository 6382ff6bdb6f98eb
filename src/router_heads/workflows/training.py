"""Puts runs into a study: `train` fits a list of fits, and `save_run` stores what a user's own Trainer has fitted."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from router_heads.data.catalog import View, find_pair, find_pool, on_split, open_view, relocated
from router_heads.data.folds import STUDIED, PoolFold
from router_heads.data.pool import Pool
from router_heads.errors import DamagedError, InputError, listing
from router_heads.features.branches import DERIVED
from router_heads.storage.process import importing_from_working_directory
from router_heads.training.grouped.grouping import group_jobs, reasons_to_train_alone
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
    """The result of `train`: the folders of the runs that were fitted or were already there, and what failed.

    `scores` has one entry for each fit, in the order given: its validation Score25 or, for a pool, its
    validation AIQ; or else its failure.
    """

    fitted: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    scores: list[float | Failure] = field(default_factory=list)


def _sweep_result(resolved: Sequence[Job | Failure], ends: FitEnds) -> SweepResult:
    """Gather how the jobs ended. `resolved` has each fit's job, or why it was refused, in the order given."""
    result = SweepResult(failures=[entry for entry in resolved if isinstance(entry, Failure)])
    for end in ends.values():
        if isinstance(end, Failure):
            result.failures.append(end)
        else:
            (result.fitted if end.is_new else result.skipped).append(end.folder)
    for job in resolved:
        end = job if isinstance(job, Failure) else ends[job.identity]
        result.scores.append(end if isinstance(end, Failure) else end.validation_figure)
    return result


def _view_to_fit(fit: Fit, routes_a_pool: bool) -> View:
    """Return the data that a fit trains on, in its split: a pair, or the whole pool for a pool's objective."""
    if not routes_a_pool:
        return on_split(find_pair(fit.pair, fit.small, fit.large), fit.resplit)
    if fit.small is not None or fit.large is not None:
        raise InputError("A pool's objective has an output for each of its models. Leave out small and large.")
    return on_split(PoolFold(find_pool(fit.pair), STUDIED), fit.resplit)


def _with_every_input(fit: Fit) -> Fit:
    """Return a pool's fit with the derived branches added, which the baselines read too, unless it names branches."""
    if fit.head.branches or fit.head.extra:
        return fit
    return replace(fit, head=replace(fit.head, extra=DERIVED))


def _checked_job(fit: Fit, views: dict[Hashable, View]) -> Job | Failure:
    """Return the job for a fit, or its failure if the fit is invalid. `views` caches the data of the valid fits."""
    names = str(fit.pair), fit.small, fit.large
    try:
        routes_a_pool = define(fit.objective_settings).kind.routes_a_pool
        key = names, routes_a_pool
        view = views.get(key) or _view_to_fit(fit, routes_a_pool)
        for earlier_view in views.values():
            if earlier_view.name == view.name and earlier_view.address != view.address:
                raise InputError(f"{view.pool.folder} and {earlier_view.pool.folder} have the same name. Rename one.")
        job = Job.of(_with_every_input(fit) if routes_a_pool else fit, view)
        with torch.random.fork_rng(devices=[]):
            job.objective.build()  # only to find a mistake in its arguments before any fit starts
    except Exception as error:
        return Failure.of(f"{' '.join(filter(None, names))} / {fit.objective_settings.name} / seed {fit.seed}", error)
    views[key] = view
    return job


def _already_there(jobs: Iterable[Job], worker: Worker, force: bool) -> FitEnds:
    """Return the results of the jobs whose run exists and is kept, or cannot be read.

    A job whose run is damaged, or any with a run if `force` is set, is added to `worker.replace` instead.
    """
    ends: FitEnds = {}
    for job in jobs:
        folder = worker.study.run_folder(job.identity)
        if not folder.exists():
            continue
        try:
            run = Run(folder).verify()
            if not force:
                worker.tracker.log_fit(run)
                ends[job.identity] = StoredRun(folder, run.record.validation_figure, is_new=False)
        except DamagedError as error:
            log.warning("Fitting %s again: %s", job.identity.cell, error)
        except InputError as error:
            ends[job.identity] = Failure.of(job.identity.cell, error)
        if job.identity not in ends:
            worker.replace.add(job.identity)
    return ends


def _tasks(jobs: Sequence[Job], logger: LoggerSettings, at_least: int) -> list[Task]:
    """Split the jobs into tasks: first the groups, then one task for each fit that needs something that groups lack."""
    unsupported = {job.identity: reasons_to_train_alone(job, logger.others) for job in jobs}
    plain = [job for job in jobs if unsupported[job.identity]]
    if plain:
        objectives = listing(dict.fromkeys(job.objective.name for job in plain))
        reasons = ", ".join(dict.fromkeys(reason for job in plain for reason in unsupported[job.identity]))
        log.info(
            "%d of %d fits (%s) are trained one by one, and not in a group: %s.",
            len(plain),
            len(jobs),
            objectives,
            reasons,
        )
    groups = group_jobs([job for job in jobs if not unsupported[job.identity]], at_least)
    return [Task(group, grouped=True) for group in groups] + [Task([job], grouped=False) for job in plain]


def _fit(jobs: Sequence[Job], worker: Worker, executor: Executor, progress: bool) -> FitEnds:
    """Run the jobs on the executor, and return each one's stored run or failure."""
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


def _fit_missing(
    jobs: Sequence[Job], views: Iterable[View], tracker: Tracker, executor: Executor, *, force: bool, progress: bool
) -> FitEnds:
    """Fit those of the jobs that the tracker's study lacks, and return how each job ended."""
    study = tracker.study
    distinct = {job.identity: job for job in jobs}
    if not distinct:
        return {}
    study.record_sweep(distinct)
    for view in views:
        study.record_location(view)
        if isinstance(view, PoolFold):
            study.record_location(view.pool)
    worker = Worker(study, tracker)
    ends = _already_there(distinct.values(), worker, force)
    missing = [job for identity, job in distinct.items() if identity not in ends]
    return ends | _fit(missing, worker, executor, progress)


def train_folds(fit: Fit, pool: Pool, study: Study) -> str | None:
    """Fit a pool's objective on each fold and then on all training and validation rows, for the search.

    Returns:
        The cause if a fit failed, and otherwise None.
    """
    views = PoolFold.for_search(pool)
    with importing_from_working_directory():
        try:
            jobs = [Job.of(_with_every_input(fit), view) for view in views]
        except InputError as error:
            return str(error)
        if not all(study.run_folder(job.identity).exists() for job in jobs):
            log.info("Fitting %s on each fold, for the search.", fit.objective_settings.name)
        ends = _fit_missing(
            jobs, views, Tracker(study, LoggerSettings("none")), Executor(), force=False, progress=False
        )
    return next((end.message for end in ends.values() if isinstance(end, Failure)), None)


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
        force: Whether to fit finished runs again.
        logger: Where the training curves are logged.
        executor: Where the fits run.
        progress: Whether to show progress on standard error.

    Returns:
        The `fitted` and `skipped` runs' folders, the `failures`, and in `scores` each fit's validation Score25
        or AIQ.
    """
    store = Study(study, output_dir)
    logger = LoggerSettings.of(logger or LoggerSettings())
    with importing_from_working_directory():
        for component in logger.others:
            check_logger(component)
        resolved: dict[int, Job | Failure] = {}
        ends: FitEnds = {}
        fits = list(fits)
        for resplit in dict.fromkeys(fit.resplit for fit in fits):
            views: dict[Hashable, View] = {}
            split_jobs = {number: _checked_job(fit, views) for number, fit in enumerate(fits) if fit.resplit == resplit}
            jobs = [job for job in split_jobs.values() if isinstance(job, Job)]
            for view in views.values():
                if isinstance(view, PoolFold) and view.pool.unfairness:
                    log.warning("%s can be trained on, but not evaluated. %s", view.pool.name, view.pool.unfairness)
            tracker = Tracker(store.on_split(resplit), logger)
            ends |= _fit_missing(jobs, views.values(), tracker, executor or Executor(), force=force, progress=progress)
            resolved |= split_jobs
    return _sweep_result([resolved[number] for number in range(len(fits))], ends)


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
        name: The objective's name in the tables; by default it comes from the class.
        variant: A name for the Trainer's set-up, which cannot be read off the module. Runs that differ only in their
            seed share one.
        force: Whether to replace another fit with the same settings, seed and variant.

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
    store = Study(study, output_dir).on_split(data.resplit)
    folder = store.run_folder(job.identity)
    if force and module.global_rank:  # under DDP every process holds this fit, and only one may replace the run
        return folder
    store.record_location(pair)
    is_new = write_run(folder, job.identity, job.address, job.task, job.settings, trained, replace=force)
    if not is_new and not np.array_equal(Run(folder).validation_logits(), trained.validation_logits):
        raise InputError(
            f"{folder} holds another fit of {job.identity.cell}. Give this one a different variant=, or pass "
            "force=True."
        )
    return folder
