"""Runs one group of jobs through one Lightning Trainer."""

import ctypes
import logging
import platform
import signal
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from router_heads.errors import InputError
from router_heads.pairs.pair import Pair
from router_heads.protocol.curves import score25
from router_heads.runs.run import Trained
from router_heads.training.callbacks import KeepBest, RecordValidation, StopEarly
from router_heads.training.data import PairData
from router_heads.training.group import FitGroup, FitState, checked_target
from router_heads.training.jobs import Job
from router_heads.training.scoring import load_head, logits_of, scores_of


def load_data(job: Job) -> PairData:
    settings = job.fit.trainer
    if settings.accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise InputError(f"trainer.accelerator={settings.accelerator}, but torch finds no CUDA device.")
    device = torch.device("cuda:0" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu")
    pair = Pair(Path(job.pair_folder))
    if pair.fingerprint != job.identity.fingerprint:
        raise InputError(f"The pair {pair.name!r} changed while the sweep ran. Repeat the command.")
    dtype = torch.float64 if settings.precision == "64" else torch.float32
    return PairData(pair, job.layout, settings.batch_size, dtype, device)


def _keep_freed_memory() -> None:
    """glibc hands each large temporary back to the system, and faulting it in again costs a fifth of every step."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 256 << 20)


@contextmanager
def _lightning(threads: int) -> Iterator[None]:
    """Quiet, and with signals as callers expect them: Lightning exits with 0 on SIGTERM and ignores later Ctrl-Cs."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels, before = [logger.level for logger in loggers], torch.get_num_threads()
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        torch.set_num_threads(threads or before)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        torch.set_num_threads(before)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


def _result(fit: FitState, data: PairData) -> Trained:
    weights = {name: tensor.numpy() for name, tensor in (fit.best_weights | data.scaling).items()}
    chosen, objective = fit.choices[fit.best_choice]
    logits = logits_of(load_head(data.layout, weights), data.pair.validation)
    value = score25(scores_of(objective, logits), data.pair.validation.outcomes)
    return Trained(fit.best_epoch, value, chosen, fit.history, weights, logits)


def fit_group(
    jobs: Sequence[Job],
    data: PairData,
    on_end: Callable[[Job, Trained | Exception], None],
    on_epoch: Callable[[Job, int], None] = lambda job, best_epoch: None,
) -> None:
    """Train jobs of one group. `on_end` gets each job's result or failure as soon as there is one."""
    fits: list[FitState] = []
    targets: dict[Hashable, torch.Tensor] = {}
    for job in jobs:
        try:
            fit = FitState.of(job)
            if job.objective.training_key not in targets:
                targets[job.objective.training_key] = checked_target(fit.objective, data)
            fits.append(fit)
        except Exception as error:
            on_end(job, error)
    if not fits:
        return

    def end(fit: FitState) -> None:
        on_end(fit.job, fit.failure or _result(fit, data))
        fit.best_weights = {}

    stop = StopEarly(end, lambda fit: on_epoch(fit.job, fit.best_epoch))
    _keep_freed_memory()
    with _lightning(jobs[0].fit.trainer.threads):
        trainer = Trainer(
            accelerator=data.like.device.type,
            devices=1,
            max_epochs=max(job.fit.trainer.max_epochs for job in jobs),
            callbacks=[RecordValidation(data.pair.validation.outcomes), KeepBest(), stop],
            plugins=[LightningEnvironment()],  # inside a Slurm job, a group is still one plain process
            barebones=True,
        )
        trainer.fit(FitGroup(fits, targets, data), datamodule=data)
