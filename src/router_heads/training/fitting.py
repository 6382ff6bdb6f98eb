"""The plain path: one fit, in a Lightning Trainer of its own."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, LambdaCallback, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from router_heads.pairs.catalog import View
from router_heads.runs.classes import built
from router_heads.runs.component import Arguments
from router_heads.runs.run import Trained
from router_heads.training.callbacks import KeepBest, RecordValidation, StopEarly
from router_heads.training.data import PairDataModule
from router_heads.training.jobs import Job
from router_heads.training.process import contained, device_of
from router_heads.training.state import FitRecord

_PRECISIONS = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}


def _trainer(job: Job, loggers: Sequence[Logger], folder: Path, report: LambdaCallback) -> Trainer:
    settings = job.fit.trainer
    users = [callback.build() for callback in job.callbacks]
    ours = [RecordValidation(settings.criterion_budget), KeepBest(), StopEarly(settings.patience), report]
    arguments: Arguments = {
        "accelerator": device_of(settings).type,
        "devices": 1,
        "precision": _PRECISIONS[settings.precision],
        "max_epochs": settings.max_epochs,
        "callbacks": [*ours, *users],
        "logger": list(loggers) or False,
        "default_root_dir": folder,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in users),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in users),
        "enable_model_summary": any(isinstance(callback, ModelSummary) for callback in users),
        "plugins": [LightningEnvironment()],  # inside a Slurm job, a fit is still one plain process
    }
    return Trainer(**arguments | built(settings.parameters))


def fit_alone(
    job: Job, pair: View, loggers: Sequence[Logger], folder: Path, on_epoch: Callable[[FitRecord], None]
) -> Trained:
    """`folder` is where the Trainer's own files go, such as the checkpoints that a user's callback saves."""
    fit = job.fit
    with contained(fit.seed, fit.trainer.threads):
        module = job.objective.build().using(head=fit.head, optimizer=fit.optimizer, scheduler=fit.scheduler)
        data = PairDataModule(pair, fit.trainer.batch_size, fit.seed, list(job.inputs))
        report = LambdaCallback(on_train_epoch_end=lambda *_: on_epoch(module.fit_record))
        _trainer(job, loggers, folder, report).fit(module, datamodule=data)
        return job.trained(module.fit_record, pair, module.outputs)
