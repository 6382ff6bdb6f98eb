"""Uploads a study's offline W&B runs and saves its dashboard."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, listing
from router_heads.reports.dashboard import build_workspace, log_evaluation
from router_heads.reports.results_folder import read_results
from router_heads.training.runs.run import Run
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import LocalRun, Tracker, local_runs

BATCH = 100  # runs for one call of `wandb sync`


class _Fallback(str):
    """A default that gives way to what the study's runs were logged with."""


def _default_entity() -> str:
    """Return the default entity of the W&B login, or "" if it has none. Raise `InputError` without a login."""
    import wandb

    try:
        return str(wandb.Api().default_entity or "")
    except Exception as error:
        raise InputError(f"W&B cannot be reached or has no login; run `wandb login`. ({str(error)[:200]})") from None


def _used_in_training(logged: Sequence[LocalRun], setting: str) -> str:
    """Return the "project" or "entity" that the study's fits were logged to, or "" if none. Refuse several."""
    names = sorted({getattr(run, setting) for run in logged if run.fit} - {""})
    if len(names) > 1:
        raise InputError(
            f"The study's fits were logged to more than one {setting}, {listing(names)}. Choose with --{setting}."
        )
    return names[0] if names else ""


def _log_missing_runs(study: Study, runs: Sequence[Run], logged: Sequence[LocalRun], settings: LoggerSettings) -> None:
    """Log offline what the dashboard would lack: runs with no complete log, and those that went to another project.

    An evaluation's tables lie outside its run's folder, so in a copy of the study they are made again from `results/`.
    """

    def can_appear(run: LocalRun) -> bool:
        """Tell whether the run is in the dashboard's project, or has been or can be uploaded."""
        if run.is_online:
            return run.project == settings.project
        return run.is_uploaded or run.is_whole

    tracker = Tracker(study, settings)
    logged_fits = {run.fit for run in logged if can_appear(run)}
    for run in runs:
        if (run.cell.pair, run.run_id) not in logged_fits:
            tracker.log_fit(run, again=True)
    evaluations = [run for run in logged if run.job_type == "evaluation"]
    if (study.results / "summary.json").exists() and not (evaluations and can_appear(evaluations[-1])):
        log_evaluation(*read_results(study.results), tracker)
    if tracker.mode == "none":
        raise InputError(f"W&B could not log the runs of {study.folder}; its message is above.")


def _upload(waiting: Sequence[LocalRun], project: str, entity: str) -> None:
    """Upload offline runs with `wandb sync`, and raise `InputError` if any of them was not uploaded.

    That command exits with 0 even if an upload fails, so only the marker file that it leaves with each run tells.
    """
    command = [sys.executable, "-m", "wandb", "sync", f"--project={project}", f"--entity={entity}"]
    for start in range(0, len(waiting), BATCH):
        folders = [str(run.folder.resolve()) for run in waiting[start : start + BATCH]]
        subprocess.run(command + folders, stdin=subprocess.DEVNULL, stdout=2, check=False)
    failed = [run.folder.name for run in waiting if not run.is_uploaded]
    if failed:
        raise InputError(
            f"{len(failed)} of {len(waiting)} runs were not uploaded to {entity}/{project}: {listing(failed, 3)}. "
            "W&B's message is above. They are kept; repeat the command to try them again."
        )


def dashboard(
    study: str = "default",
    *,
    output_dir: str | Path = "outputs",
    project: str | None = _Fallback(LoggerSettings().project),
    entity: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Upload what is not yet in W&B, and save a workspace for the study.

    Args:
        study, output_dir: Where the study is.
        project: The W&B project; by default the one used in training, or else `router-heads`.
        entity: The W&B user or team; by default the one used in training, or else that of the W&B login.
        dry_run: Whether to build everything and send nothing.

    Returns:
        `runs`, the number uploaded; `project` and `entity`; the dashboard's `sections` and its `url`.
    """
    store = Study(study, output_dir)
    studies = store.with_other_splits()
    runs = {split_study: split_study.runs()[0] for split_study in studies}
    records = [run.record for split_runs in runs.values() for run in split_runs]
    logged = [run for split_study in studies for run in local_runs(split_study)]
    if not records:
        raise InputError(f"{store.folder} has no finished runs.")
    if not project or isinstance(project, _Fallback):
        project = _used_in_training(logged, "project") or LoggerSettings().project
    entity = entity or _used_in_training(logged, "entity")
    if not dry_run:
        login_entity = _default_entity()  # also with an entity, so that a missing login is found before any work
        entity = entity or login_entity
        if not entity:
            raise InputError("The W&B login has no default entity. Name one with --entity.")
    pairs = sorted({record.pair for record in records if not record.fold})
    pools = sorted({record.pool for record in records if record.fold})
    workspace = build_workspace(
        entity or "ENTITY", project, [split_study.name for split_study in studies], pairs, pools
    )
    for split_study in studies:
        _log_missing_runs(
            split_study, runs[split_study], local_runs(split_study), LoggerSettings(project=project, entity=entity)
        )
    waiting = [
        run for split_study in studies for run in local_runs(split_study) if run.is_whole and not run.is_uploaded
    ]
    sections = [section.name for section in workspace.sections]
    result = {"runs": len(waiting), "project": project, "entity": entity or None, "sections": sections, "url": None}
    if dry_run:
        return result
    _upload(waiting, project, entity)
    try:
        return result | {"url": workspace.save().url}
    except Exception as error:
        raise InputError(f"The runs are uploaded, but the dashboard could not be saved: {str(error)[:300]}") from None
