"""W&B. No failure here reaches the caller, and a run that could not be logged is caught up later."""

import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from router_heads.runs.identity import Identity
from router_heads.runs.run import Run
from router_heads.runs.settings import LoggerSettings
from router_heads.runs.stored_settings import RunSettings
from router_heads.runs.study import Study
from router_heads.storage.atomic import write_file
from router_heads.storage.digests import digest
from router_heads.storage.process import environment
from router_heads.storage.typed import as_json

log = logging.getLogger(__name__)


class Tracker:
    def __init__(self, study: Study, settings: LoggerSettings) -> None:
        self.study = study
        self.settings = settings
        self.mode: Any = settings.mode

    def _init(self, about: Any, **init: Any) -> Any:
        """A run's id comes from what it is `about`, so that logging it again replaces it, here and on the server."""
        if "WANDB_SWEEP_ID" not in os.environ:  # an agent gives each job its id
            init["id"] = digest([self.study.name, about])[:16]
            for earlier in self.study.folder.glob(f"wandb/offline-run-*-{init['id']}"):
                shutil.rmtree(earlier)
        with environment(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true" if self.mode == "offline" else None):
            import wandb

            quiet = wandb.Settings(
                silent=self.mode == "offline",
                console="off",
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
                login_timeout=15,
            )
            return wandb.init(
                project=self.settings.project,
                entity=self.settings.entity or None,
                dir=str(self.study.folder.resolve()),
                mode=self.mode,
                reinit="create_new",
                settings=quiet,
                **init,
            )

    def fall_back(self, error: Exception) -> None:
        """Online falls back to offline, and that to none."""
        fallback = "offline" if self.mode == "online" else "none"
        then = "Logging offline instead." if fallback == "offline" else "Going on without it; no fit is lost."
        if self.mode != "none":
            log.warning("W&B (%s) failed: %s %s", self.mode, str(error).strip()[:300], then)
        self.mode = fallback

    def open(self, about: Any, **init: Any) -> Any:
        """A W&B run, or None."""
        while self.mode != "none":
            try:
                return self._init(about, **init)
            except Exception as error:
                self.fall_back(error)
        return None

    def log(self, fill: Callable[[Any], None], about: Any, **init: Any) -> None:
        """Open one W&B run, call `fill(run)` and finish it."""
        while (run := self.open(about, **init)) is not None:
            try:
                with run:
                    fill(run)
                return
            except Exception as error:
                self.fall_back(error)

    def marker(self, identity: Identity) -> Path:
        """It exists once a fit is logged whole."""
        return self.study.folder / "wandb" / "logged" / f"{identity.cell.pair}-{identity.run_id}"

    def log_fit(self, run: Run, *, again: bool = False) -> None:
        """Log a stored run that no earlier command has logged, from its history."""
        if self.mode == "none" or (self.marker(run.identity).exists() and not again):
            return
        live = LiveFit(self, run.identity, run.record.task, run.settings)
        for row in run.history().to_dict("records"):
            live.log(row)
        live.finish(run)


class LiveFit:
    """The W&B run of a fit, from its start to its end."""

    def __init__(self, tracker: Tracker, identity: Identity, task: str, settings: RunSettings) -> None:
        self.tracker = tracker
        self.identity = identity
        self.rows = 0
        cell = identity.cell
        study = tracker.study.name
        names = {"study": study, "task": task, **cell._asdict(), "run_id": identity.run_id}
        with suppress(OSError):
            tracker.marker(identity).unlink()
        self.run = tracker.open(
            [cell.pair, identity.run_id],
            name=f"{cell.objective}-{cell.seed}-{identity.run_id}",
            group=f"{study}/{cell.pair}/{cell.objective}"[:128],
            job_type="fit",
            config={**as_json(settings), **names, "objective_settings": as_json(settings.objective)},
        )

    def _attempt(self, action: Callable[[Any], object]) -> bool:
        if self.run is None:
            return False
        try:
            action(self.run)
        except Exception as error:
            self.tracker.fall_back(error)
            with suppress(Exception):
                self.run.finish(exit_code=1)
            self.run = None
        return self.run is not None

    def log(self, row: Mapping[str, Any]) -> None:
        self.rows += 1
        self._attempt(lambda run: run.log(dict(row), step=self.rows, commit=True))

    def finish(self, stored: Run | None) -> None:
        """`stored` is None for a fit that failed or was interrupted."""
        if stored is None:
            self._attempt(lambda run: run.finish(exit_code=1))
            return
        figure = "criterion" if stored.settings.pool else "validation_score25"
        kept = {figure: stored.record.validation_score25, "kept_epoch": stored.record.epoch}
        if self._attempt(lambda run: run.summary.update(kept)) and self._attempt(lambda run: run.finish()):
            try:
                write_file(self.tracker.marker(self.identity), "")
            except OSError as error:
                log.warning("Could not note that %s is in W&B: %s", stored.cell, error)
