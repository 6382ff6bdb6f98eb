"""Uploads a study's offline W&B runs and saves its dashboard."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from router_heads.errors import InputError
from router_heads.reports.dashboard import build_workspace
from router_heads.runs.settings import LoggerSettings
from router_heads.runs.study import Study
from router_heads.runs.tracking import Tracker


def _default_entity() -> str:
    import wandb

    try:
        return str(wandb.Api().default_entity)
    except Exception as error:
        raise InputError(f"W&B cannot be reached or has no login; run `wandb login`. ({str(error)[:200]})") from None


def dashboard(
    study: str = "default",
    *,
    output_dir: str | Path = "outputs",
    project: str = LoggerSettings().project,
    entity: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """With `dry_run`, build everything and send nothing."""
    store = Study(study, output_dir)
    if not (runs := store.runs()[0]):
        raise InputError(f"{store.folder} has no finished runs.")
    if not dry_run:
        own = _default_entity()  # also with an entity, so that a missing login is found before any work
        entity = entity or own
    workspace = build_workspace(entity or "ENTITY", project, study, sorted({run.cell.pair for run in runs}))
    tracker = Tracker(store, LoggerSettings(project=project))
    for run in runs:  # those that were trained with logger=none
        tracker.log_fit(run)
    waiting = [path for path in sorted(store.folder.glob("wandb/offline-run-*")) if not any(path.glob("*.synced"))]
    result = {"runs": len(waiting), "sections": [section.name for section in workspace.sections], "url": None}
    if dry_run:
        return result
    for start in range(0, len(waiting), 100):
        command = [sys.executable, "-m", "wandb", "sync", f"--project={project}", f"--entity={entity}"]
        folders = [str(path.resolve()) for path in waiting[start : start + 100]]
        if subprocess.run(command + folders, stdout=2, check=False).returncode:
            raise InputError("`wandb sync` failed; its message is above. The offline runs are kept.")
    try:
        return result | {"url": workspace.save().url}
    except Exception as error:
        raise InputError(f"The runs are uploaded, but the dashboard could not be saved: {str(error)[:300]}") from None
