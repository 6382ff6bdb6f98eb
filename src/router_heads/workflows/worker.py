"""Fits jobs, shows their progress and stores their runs. A `Worker` runs in this process, or is sent to another."""

import time
import traceback
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pytorch_lightning.loggers import Logger
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from router_heads.data.catalog import View, open_view
from router_heads.errors import InputError
from router_heads.storage.process import importing_from_working_directory
from router_heads.training.fitting import fit_alone
from router_heads.training.grouped.fitting import GroupData, fit_group
from router_heads.training.grouped.grouping import data_key, trajectory
from router_heads.training.jobs import Job
from router_heads.training.runs.loggers import FitLoggers
from router_heads.training.runs.run import Identity, Run, Trained, write_run
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.training.state import FitRecord

_LINE_SECONDS = 30  # between lines, where standard error is a file


class SweepProgress:
    """One progress display for a whole sweep, on standard error.

    It counts rows seen. A running fit is expected to stop when its patience runs out, and a waiting one to take as many
    epochs as the finished ones did on average.
    """

    def __init__(self, jobs: Sequence[Job], *, show: bool) -> None:
        self.jobs = {job.identity: job for job in jobs}
        self.epochs = dict.fromkeys(self.jobs, 0)
        self.expected: dict[object, int] = {}  # the epochs that each started fit is expected to take
        self.ended: list[int] = []  # the epochs that each finished fit took
        self.console = Console(stderr=True, quiet=not show)
        columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} fits")
        self.started = time.monotonic()
        self.printed = self.started
        self.drawn = self.started

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def epoch(self, job: Job, best_epoch: int) -> None:
        """Count one epoch of a fit, and revise how many it is expected to take."""
        self.epochs[job.identity] += 1
        self.expected[job.identity] = best_epoch + job.fit.trainer.patience
        self._show()

    def end(self, *jobs: Job) -> None:
        """Count these fits as finished."""
        for job in jobs:
            self.epochs[job.identity] = max(1, self.epochs[job.identity])
            self.expected[job.identity] = self.epochs[job.identity]
            self.ended.append(self.epochs[job.identity])
        self._show()

    def _show(self) -> None:
        """Update the bar and the estimate of the time left, at most five times a second."""
        now = time.monotonic()
        if now - self.drawn < 0.2:
            return
        self.drawn = now
        done = 0.0
        total = 0.0
        mean_epochs = sum(self.ended) / max(1, len(self.ended))
        for key, job in self.jobs.items():
            trainer = job.fit.trainer
            done += job.rows * self.epochs[key]
            total += job.rows * min(trainer.max_epochs, self.expected.get(key, mean_epochs or 2 * trainer.patience))
        minutes, seconds = divmod(round((now - self.started) * (total - done) / done), 60)
        text = f"{len(self.ended)}/{len(self.jobs)} fits, about {minutes}:{seconds:02d} left"
        self.bar.update(self.task, completed=done, total=total, description=text)
        if not self.console.is_terminal and now - self.printed > _LINE_SECONDS:
            self.printed = now
            self.console.print(text, highlight=False)


@dataclass(frozen=True)
class Failure:
    """A fit that failed: its name, and the cause."""

    fit: str
    message: str

    @classmethod
    def of(cls, fit: object, error: BaseException) -> "Failure":
        """Return the failure for an exception. An unexpected one also gets its type and last line outside torch."""
        if isinstance(error, InputError | OSError):
            return cls(str(fit), str(error))
        frames = traceback.extract_tb(error.__traceback__)  # empty if the error has no traceback
        outside_torch = [frame for frame in frames if "torch" not in Path(frame.filename).parts]
        place = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in outside_torch[-1:])
        return cls(str(fit), " ".join([f"{type(error).__name__}: {error}{place}", *getattr(error, "__notes__", [])]))


@dataclass(frozen=True)
class StoredRun:
    """A finished run in the study. `is_new` is False if it was already there."""

    folder: Path
    validation_figure: float
    is_new: bool


FitEnds = dict[Identity, StoredRun | Failure]  # how each job ended


@dataclass(frozen=True)
class Task:
    """The work that a worker gets at once: a group of jobs that are fitted together, or one job to fit alone."""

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
        """Open a fit's loggers, and return them."""
        self.loggers[job.identity] = FitLoggers(self.worker.tracker, job.identity, job.task, job.settings)
        return self.loggers[job.identity].all()

    def epoch(self, job: Job, record: FitRecord) -> None:
        if self.progress:
            self.progress.epoch(job, record.best_epoch)

    def end(self, job: Job, outcome: Trained | Exception) -> None:
        """Store a fit's run or record its failure, and close its loggers."""
        identity = job.identity
        run = None
        if isinstance(outcome, Exception):
            self.ends[identity] = Failure.of(identity.cell, outcome)
        else:
            folder = self.worker.study.run_folder(identity)
            replace = identity in self.worker.replace
            is_new = write_run(folder, identity, job.address, job.task, job.settings, outcome, replace=replace)
            run = Run(folder)
            self.ends[identity] = StoredRun(folder, run.record.validation_figure, is_new)
        if identity in self.loggers:
            self.loggers.pop(identity).close(run)
        if self.progress:
            self.progress.end(job)

    def abandon(self) -> None:
        """Close the loggers of the fits that did not end."""
        while self.loggers:
            self.loggers.popitem()[1].close(None)


@dataclass
class Worker:
    """A callable that fits a task's jobs and stores their runs. The stored runs in `replace` are overwritten."""

    study: Study
    tracker: Tracker
    replace: set[Identity] = field(default_factory=set)
    _loaded: dict[Hashable, GroupData] = field(default_factory=dict)

    def _pair(self, job: Job) -> View:
        """Open a job's pair or pool, and refuse it if it has changed since the job was made."""
        pair = open_view(job.address)
        if pair.fingerprint != job.identity.fingerprint:
            raise InputError(f"The pair {pair.name!r} changed while the sweep ran. Repeat the command.")
        return pair

    def _unload(self) -> None:
        """Release the data that was kept loaded for groups."""
        while self._loaded:
            self._loaded.popitem()[1].release()

    def _fit(self, task: Task, observer: _Observer) -> None:
        """Fit a task. A group's data stays loaded, for the next group that reads the same."""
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
        """Fit a task, and return each job's stored run or failure. An `OSError` is raised, and stops the sweep."""
        observer = _Observer(self, progress)
        try:
            with importing_from_working_directory():
                self._fit(task, observer)
        except OSError:
            raise  # a full disk would fail every later fit too
        except Exception as error:
            observer.abandon()
            unfinished = [job for job in task.jobs if job.identity not in observer.ends]
            if self._loaded and len({trajectory(job) for job in unfinished}) > 1:
                for job in unfinished:  # one objective may have raised for all; alone, only its own fits fail
                    observer.ends |= self(Task([job], task.grouped), progress)
            else:
                for job in unfinished:
                    observer.end(job, error)
        finally:
            observer.abandon()
        return observer.ends
