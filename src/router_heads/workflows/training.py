"""Trains a list of fits into a study."""

import logging
import traceback
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from router_heads.errors import DamagedError, InputError
from router_heads.pairs.catalog import find_pair
from router_heads.pairs.pair import Pair
from router_heads.runs.identity import Identity
from router_heads.runs.run import Run, Trained, write_run
from router_heads.runs.settings import Fit, LoggerSettings
from router_heads.runs.study import Study
from router_heads.runs.tracking import Tracker
from router_heads.training.data import PairData
from router_heads.training.fitting import fit_group, load_data
from router_heads.training.jobs import Job, group_jobs
from router_heads.workflows.executors import Executor
from router_heads.workflows.progress import SweepProgress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    fit: str
    message: str

    @classmethod
    def of(cls, fit: object, error: BaseException) -> "Failure":
        if isinstance(error, InputError | OSError):
            return cls(str(fit), str(error))
        place = "".join(f" ({at.filename}, line {at.lineno})" for at in traceback.extract_tb(error.__traceback__)[-1:])
        return cls(str(fit), f"{type(error).__name__}: {error}{place}")


@dataclass
class SweepResult:
    """The folders of the runs that were fitted and of those that were already there, and what failed."""

    fitted: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: "SweepResult") -> None:
        self.fitted += other.fitted
        self.skipped += other.skipped
        self.failures += other.failures


@dataclass
class _Worker:
    """Fits groups and stores their runs. It is sent whole to other processes."""

    study: Study
    tracker: Tracker
    replace: set[Identity]
    loaded: dict[Hashable, PairData] = field(default_factory=dict)

    def __call__(self, group: Sequence[Job], progress: SweepProgress | None = None) -> SweepResult:
        result = SweepResult()
        waiting = {job.identity: job for job in group}

        def end(job: Job, outcome: Trained | Exception) -> None:
            if isinstance(outcome, Exception):
                result.failures.append(Failure.of(job.identity.cell, outcome))
            else:
                folder, task = self.study.run_folder(job.identity), self.loaded[job.data_key].pair.about.task
                if write_run(folder, job.identity, task, job.settings(), outcome, replace=job.identity in self.replace):
                    result.fitted.append(folder)
                    self.tracker.log_fit(Run(folder), again=True)
                else:
                    result.skipped.append(folder)
            del waiting[job.identity]
            if progress:
                progress.end(job)

        try:
            if (key := group[0].data_key) not in self.loaded:
                self.loaded.clear()
                self.loaded[key] = load_data(group[0])
            fit_group(group, self.loaded[key], end, progress.epoch if progress else lambda job, epoch: None)
        except OSError:
            raise  # a full disk would fail every later fit too
        except Exception as error:
            rest = list(waiting.values())
            if key in self.loaded and len({job.trajectory for job in rest}) > 1:
                for job in rest:  # one objective may have raised for all; alone, only its own fits fail
                    result.add(self([job], progress))
            else:
                for job in rest:
                    end(job, error)
        return result


def _resolve(fits: Iterable[Fit], result: SweepResult) -> tuple[list[Job], list[Pair]]:
    pairs: dict[str, Pair] = {}
    jobs: dict[Identity, Job] = {}
    for fit in fits:
        try:
            pair = pairs.get(str(fit.pair)) or find_pair(fit.pair)
            for other in pairs.values():
                if other is not pair and other.name == pair.name and other.folder.resolve() != pair.folder.resolve():
                    raise InputError(f"{pair.folder} and {other.folder} have the same name. Rename one.")
            job = Job.of(fit, pair)
            job.objective.build()
            pairs[str(fit.pair)] = pair
            jobs.setdefault(job.identity, job)
        except Exception as error:
            result.failures.append(Failure.of(f"{fit.pair} / {fit.objective_settings.name} / seed {fit.seed}", error))
    return list(jobs.values()), list(pairs.values())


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
    """Fit whatever the study does not hold yet. A fit that fails is listed in the result, and the others go on."""
    store, result, executor = Study(study, output_dir), SweepResult(), executor or Executor()
    jobs, pairs = _resolve(fits, result)
    if not jobs:
        return result
    store.record_plan(job.identity for job in jobs)
    for pair in pairs:
        store.record_location(pair)

    worker, wanted = _Worker(store, Tracker(store, logger or LoggerSettings()), set()), []
    for job in jobs:
        if (folder := store.run_folder(job.identity)).exists():
            try:
                run = Run(folder).verify()
                if not force:
                    worker.tracker.log_fit(run)
                    result.skipped.append(folder)
                    continue
            except DamagedError as error:
                log.warning("Fitting %s again: %s", job.identity.cell, error)
            except InputError as error:
                result.failures.append(Failure.of(job.identity.cell, error))
                continue
            worker.replace.add(job.identity)
        wanted.append(job)

    with SweepProgress(wanted, show=progress) as display:
        if executor.kind == "local":
            for group in group_jobs(wanted):
                result.add(worker(group, display))
        elif groups := group_jobs(wanted, executor.workers):
            for index, outcome in executor.map(worker, groups, store.folder / "submitit"):
                if isinstance(outcome, Exception):
                    outcome = SweepResult(failures=[Failure.of(job.identity.cell, outcome) for job in groups[index]])
                result.add(outcome)
                display.end(*groups[index])
    return result
