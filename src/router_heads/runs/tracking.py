"""W&B. A fit is stored before it is logged, and no failure here reaches the caller."""

import logging
import os
from collections.abc import Callable
from typing import Any

from router_heads.runs.run import Run
from router_heads.runs.settings import LoggerSettings
from router_heads.runs.study import Study
from router_heads.storage.atomic import write_file

log = logging.getLogger(__name__)


class Tracker:
    def __init__(self, study: Study, settings: LoggerSettings) -> None:
        self.study, self.settings = study, settings
        self._mode: Any = settings.mode

    def _record(self, fill: Callable[[Any, Any], None], **init: Any) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if self._mode == "offline":
            os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        quiet = wandb.Settings(
            silent=self._mode == "offline",
            console="off",
            disable_git=True,
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            login_timeout=15,
        )
        run = wandb.init(
            project=self.settings.project,
            entity=self.settings.entity or None,
            dir=str(self.study.folder.resolve()),
            mode=self._mode,
            reinit="create_new",
            settings=quiet,
            **init,
        )
        try:
            fill(wandb, run)
        finally:
            run.finish()

    def log(self, fill: Callable[[Any, Any], None], **init: Any) -> bool:
        """Open one W&B run and call `fill(wandb, run)`. After a failure online falls back to offline, that to none."""
        while self._mode != "none":
            try:
                self._record(fill, **init)
                return True
            except Exception as error:
                fallback = "offline" if self._mode == "online" else "none"
                then = "Logging offline instead." if fallback == "offline" else "Going on without it; no fit is lost."
                log.warning("W&B (%s) failed: %s %s", self._mode, str(error).strip()[:300], then)
                self._mode = fallback
        return False

    def log_fit(self, run: Run, *, again: bool = False) -> None:
        """Log a stored run once. A run that an earlier command stored but did not log is caught up."""
        marker = self.study.folder / "wandb" / "logged" / f"{run.cell.pair}-{run.run_id}"
        if self._mode == "none" or (marker.exists() and not again):
            return

        def fill(wandb: Any, tracked: Any) -> None:
            for row in run.history().to_dict("records"):
                tracked.log(row, step=row["epoch"])
            kept = {"validation_score25": run.record["validation_score25"], "kept_epoch": run.record["epoch"]}
            tracked.summary.update(kept)

        cell = run.cell
        names = {"study": self.study.name, "task": run.record["task"], **cell._asdict(), "run_id": run.run_id}
        config = {**run.settings, **names, "objective_settings": run.settings["objective"]}
        group = f"{self.study.name}/{cell.pair}/{cell.objective}"[:128]
        if self.log(
            fill, name=f"{cell.objective}-{cell.seed}-{run.run_id}", group=group, job_type="fit", config=config
        ):
            try:
                write_file(marker, "")
            except OSError as error:
                log.warning("Could not note that %s is in W&B: %s", cell, error)
