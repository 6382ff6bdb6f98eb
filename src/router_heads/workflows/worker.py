"""Fits jobs and stores their runs, in this process or, sent whole, in another."""

import traceback
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytorch_lightning.loggers import Logger

from router_heads.errors import InputError
from router_heads.pairs.catalog import View, open_view
from router_heads.runs.identity import Identity
from router_heads.runs.loggers import FitLoggers
from router_heads.runs.run import Run, Trained, write_run
from router_heads.runs.study import Study
from router_heads.runs.tracking import Tracker
from router_heads.storage.process import importing_from_working_directory
from router_heads.training.fitting import fit_alone
from router_heads.training.grouped.data import GroupData
from router_heads.training.grouped.fitting import fit_group
from router_heads.training.grouped.grouping import data_key, trajectory
from router_heads.training.jobs import Job
from router_heads.training.state import FitRecord
from router_heads.workflows.progress import SweepProgress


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


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    validation_score25: float
    is_new: bool


FitEnds = dict[Identity, StoredRun | Failure]


@dataclass(frozen=True)
class Task:
    """A group, or one job for the plain path."""

    jobs: Sequence[Job]
    grouped: bool


@dataclass
class _Observer:
    """Logs each fit while it runs, and stores it when it ends."""

    worker: "Worker"
    progress: SweepProgress | None
    ends: FitEnds = field(default_factory=dict)
    loggers: dict[Identity, FitLoggers] = field(default_factory=dict)

    def start(self, job: Job) -> list[Logger]:
        self.loggers[job.identity] = FitLoggers(self.worker.tracker, job.identity, job.task, job.settings)
        return self.loggers[job.identity].all()

    def epoch(self, job: Job, record: FitRecord) -> None:
        if self.progress:
            self.progress.epoch(job, record.best_epoch)

    def end(self, job: Job, outcome: Trained | Exception) -> None:
        identity = job.identity
        run = None
        if isinstance(outcome, Exception):
            self.ends[identity] = Failure.of(identity.cell, outcome)
        else:
            folder = self.worker.study.run_folder(identity)
            replace = identity in self.worker.replace
            is_new = write_run(folder, identity, job.address, job.task, job.settings, outcome, replace=replace)
            run = Run(folder)
            self.ends[identity] = StoredRun(folder, run.record.validation_score25, is_new)
        if identity in self.loggers:
            self.loggers.pop(identity).close(run)
        if self.progress:
            self.progress.end(job)

    def abandon(self) -> None:
        while self.loggers:
            self.loggers.popitem()[1].close(None)


@dataclass
class Worker:
    study: Study
    tracker: Tracker
    replace: set[Identity] = field(default_factory=set)
    _loaded: dict[Hashable, GroupData] = field(default_factory=dict)

    def _pair(self, job: Job) -> View:
        pair = open_view(job.address)
        if pair.fingerprint != job.identity.fingerprint:
            raise InputError(f"The pair {pair.name!r} changed while the sweep ran. Repeat the command.")
        return pair

    def _unload(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].release()

    def _fit(self, task: Task, observer: _Observer) -> None:
        job = task.jobs[0]
        if not task.grouped:
            self._unload()
            pair = self._pair(job)
            folder = self.study.log_folder(job.identity)
            trained = fit_alone(job, pair, observer.start(job), folder, lambda record: observer.epoch(job, record))
            observer.end(job, trained)
            return
        if data_key(job) not in self._loaded:
            self._unload()
            self._loaded[data_key(job)] = GroupData(job, self._pair(job))
        fit_group(task.jobs, self._loaded[data_key(job)], observer)

    def __call__(self, task: Task, progress: SweepProgress | None = None) -> FitEnds:
        observer = _Observer(self, progress)
        try:
            with importing_from_working_directory():
                self._fit(task, observer)
        except OSError:
            raise  # a full disk would fail every later fit too
        except Exception as error:
            observer.abandon()
            rest = [job for job in task.jobs if job.identity not in observer.ends]
            if self._loaded and len({trajectory(job) for job in rest}) > 1:
                for job in rest:  # one objective may have raised for all; alone, only its own fits fail
                    observer.ends |= self(Task([job], task.grouped), progress)
            else:
                for job in rest:
                    observer.end(job, error)
        finally:
            observer.abandon()
        return observer.ends
