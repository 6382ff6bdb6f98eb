"""The plain path, which trains one fit in its own Lightning Trainer.

A Trainer changes its process's signals, generators and torch settings. `contained` undoes that, for groups too.
"""

import logging
import random
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, LambdaCallback, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.seed import isolate_rng

from router_heads.data.catalog import View
from router_heads.errors import InputError
from router_heads.storage.process import environment, log_level
from router_heads.training.callbacks import KeepBest, RecordValidation, StopEarly
from router_heads.training.data import PairDataModule
from router_heads.training.jobs import Job
from router_heads.training.runs.components import Arguments, built
from router_heads.training.runs.run import Trained
from router_heads.training.runs.settings import TrainerSettings
from router_heads.training.state import FitRecord

_PRECISIONS = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}


def device_of(settings: TrainerSettings) -> torch.device:
    """Return the device to train on: the first GPU, unless there is none or the settings ask for the CPU."""
    if settings.accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise InputError(f"trainer.accelerator={settings.accelerator}, but torch finds no CUDA device.")
    return torch.device("cuda:0" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def _signals() -> Iterator[None]:
    """Make SIGTERM exit with a failure code and Ctrl-C raise KeyboardInterrupt, and restore the handlers afterwards.

    Lightning exits with 0 on SIGTERM, and ignores every Ctrl-C after the first.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main_thread}
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    """Set the threads for the block, and undo what a Trainer sets from its `deterministic` and `benchmark`."""
    previous_threads = torch.get_num_threads()
    benchmark = torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.set_num_threads(threads or previous_threads)
    try:
        with environment(CUBLAS_WORKSPACE_CONFIG=None):
            yield
    finally:
        torch.set_num_threads(previous_threads)
        torch.backends.cudnn.benchmark = benchmark
        if (
            torch.are_deterministic_algorithms_enabled() != deterministic
            or torch.is_deterministic_algorithms_warn_only_enabled() != warn_only
        ):
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)


@contextmanager
def contained(seed: int, threads: int) -> Iterator[None]:
    """Run a Trainer quietly and with every global generator seeded, and leave the process as it was."""
    with (
        _signals(),
        _torch_settings(threads),
        log_level(logging.ERROR, "pytorch_lightning", "lightning_fabric"),
        warnings.catch_warnings(),
        isolate_rng(include_cuda=torch.cuda.is_available()),
    ):
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        yield


def _trainer(job: Job, loggers: Sequence[Logger], folder: Path, report: LambdaCallback) -> Trainer:
    """Return the Trainer for a job, with the built-in callbacks and the user's.

    Lightning's checkpoints, progress bar and model summary are off unless the user's callbacks or settings ask for
    them.
    """
    settings = job.fit.trainer
    custom = [callback.build() for callback in job.callbacks]
    built_in = [RecordValidation(settings.criterion_budget), KeepBest(), StopEarly(settings.patience), report]
    arguments: Arguments = {
        "accelerator": device_of(settings).type,
        "devices": 1,
        "precision": _PRECISIONS[settings.precision],
        "max_epochs": settings.max_epochs,
        "callbacks": [*built_in, *custom],
        "logger": list(loggers) or False,
        "default_root_dir": folder,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in custom),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in custom),
        "enable_model_summary": any(isinstance(callback, ModelSummary) for callback in custom),
        "plugins": [LightningEnvironment()],  # inside a Slurm job, a fit is still one plain process
    }
    return Trainer(**arguments | built(settings.parameters))


def fit_alone(
    job: Job, pair: View, loggers: Sequence[Logger], folder: Path, on_epoch: Callable[[FitRecord], None]
) -> Trained:
    """Train one job and return its best epoch. `on_epoch` is called with the fit's record after every epoch.

    `folder` is where the Trainer's files go, such as the checkpoints that a user's callback saves.
    """
    fit = job.fit
    with contained(fit.seed, fit.trainer.threads):
        module = job.objective.build().using(head=fit.head, optimizer=fit.optimizer, scheduler=fit.scheduler)
        data = PairDataModule(pair, fit.trainer.batch_size, fit.seed, list(job.inputs))
        report = LambdaCallback(on_train_epoch_end=lambda *_: on_epoch(module.fit_record))
        _trainer(job, loggers, folder, report).fit(module, datamodule=data)
        return job.trained(module.fit_record, pair, module.outputs)
