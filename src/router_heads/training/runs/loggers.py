"""The Lightning loggers of one fit: W&B and any others that the user names."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger

from router_heads.storage.typed import as_json
from router_heads.training.runs.components import Component, ComponentBuilder, import_class, keyword_defaults
from router_heads.training.runs.run import Identity, Run, RunSettings
from router_heads.training.runs.tracking import LiveFit, Tracker


class _Wandb(Logger):
    """Our W&B logger. Lightning's shares one run among all that are open, and lets a W&B failure end the fit."""

    name = "wandb"
    version = None

    def __init__(self, live: LiveFit) -> None:
        super().__init__()
        self.live = live

    @property
    def experiment(self) -> Any:
        return self.live.run

    def log_hyperparams(self, params: Any, *arguments: Any, **keywords: Any) -> None:
        """Do nothing, since the run has the fit's settings from its start."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        epoch = {"epoch": int(metrics["epoch"]) + 1} if "epoch" in metrics else {}  # from 1, as in a run's history
        self.live.log({**metrics, **epoch})


def check_logger(component: Component) -> ComponentBuilder:
    """Import a user's logger and check its arguments, and return its builder."""
    return ComponentBuilder.of("logger", component, base=Logger, identified=False)


def _custom_logger(component: Component, tracker: Tracker, identity: Identity) -> Logger:
    """Build a user's logger. Unless it is told otherwise, it writes to the fit's folder under the study's `logs/`."""
    folder = tracker.study.log_folder(identity)
    kind = import_class("logger", component.target)
    location = {"save_dir": str(folder.parents[2]), "name": "/".join(folder.parts[-3:-1]), "version": folder.name}
    if kind is WandbLogger:  # its version is a W&B run's id, which may not be used twice
        location = {"save_dir": str(tracker.study.folder), "name": "/".join(folder.parts[-3:])}
    unset = keyword_defaults(kind).keys() - component.parameters.keys()
    return check_logger(component).build(**{name: value for name, value in location.items() if name in unset})


class FitLoggers:
    """The open loggers of one fit: the user's in `others`, and the W&B run in `live` unless W&B is off."""

    def __init__(self, tracker: Tracker, identity: Identity, task: str, settings: RunSettings) -> None:
        self.others = [_custom_logger(component, tracker, identity) for component in tracker.settings.others]
        for logger in self.others:
            logger.log_hyperparams(as_json(settings))
        self.live = LiveFit(tracker, identity, task, settings) if tracker.mode != "none" else None

    def all(self) -> list[Logger]:
        """Return the loggers with W&B last, since Lightning's callbacks write beside the first logger."""
        return [*self.others, _Wandb(self.live)] if self.live else list(self.others)

    def close(self, stored: Run | None) -> None:
        """Finish every logger. `stored` is the fit's run, or None if it failed or was interrupted."""
        if self.live:
            self.live.finish(stored)
        for logger in self.others:
            logger.finalize("success" if stored else "failed")
            if isinstance(logger, WandbLogger):  # it leaves its run open, and the next fit would log into it
                with suppress(Exception):
                    logger.experiment.finish()
