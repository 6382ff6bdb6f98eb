"""Logs fits to W&B, and reads what has been logged into a study's folder.

No failure to log reaches the caller, and a run that could not be logged is caught up later.
"""

import json
import logging
import os
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from router_heads.storage.atomic import write_file
from router_heads.storage.digests import digest
from router_heads.storage.process import environment
from router_heads.storage.typed import as_json
from router_heads.training.runs.run import Identity, Run, RunSettings
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study

log = logging.getLogger(__name__)

# The layout of a local run's file: the bytes in a block, and in the header of the file and of each fragment.
_BLOCK = 32768
_HEADER = 7
# The kinds of fragment that end a record.
_WHOLE = 1
_LAST = 4


class Tracker:
    """Opens a study's W&B runs. After a failure its `mode` falls back from online to offline, and then to none."""

    def __init__(self, study: Study, settings: LoggerSettings) -> None:
        self.study = study
        self.settings = settings
        self.mode: Any = settings.mode

    def _init(self, about: Any, **init_arguments: Any) -> Any:
        """Start a W&B run.

        Its id comes from what it is `about`, so logging it again replaces it, here and on the server.
        """
        if "WANDB_SWEEP_ID" not in os.environ:  # an agent gives each job its id
            init_arguments["id"] = digest([self.study.name, about])[:16]
            for earlier in self.study.folder.glob(f"wandb/offline-run-*-{init_arguments['id']}"):
                shutil.rmtree(earlier)
        with environment(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true" if self.mode == "offline" else None):
            import wandb

            quiet_settings = wandb.Settings(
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
                settings=quiet_settings,
                **init_arguments,
            )

    def fall_back(self, error: Exception) -> None:
        """Go on offline after an online failure, and without W&B after an offline one."""
        fallback = "offline" if self.mode == "online" else "none"
        then = "Logging offline instead." if fallback == "offline" else "Going on without it; no fit is lost."
        if self.mode != "none":
            log.warning("W&B (%s) failed: %s %s", self.mode, str(error).strip()[:300], then)
        self.mode = fallback

    def open(self, about: Any, **init_arguments: Any) -> Any:
        """Return a new W&B run, or None if W&B is off or has failed."""
        while self.mode != "none":
            try:
                return self._init(about, **init_arguments)
            except Exception as error:
                self.fall_back(error)
        return None

    def log(self, fill: Callable[[Any], None], about: Any, **init_arguments: Any) -> None:
        """Open one W&B run, call `fill(run)` and finish it. After a failure, try again in the fallback mode."""
        while (run := self.open(about, **init_arguments)) is not None:
            try:
                with run:
                    fill(run)
                return
            except Exception as error:
                self.fall_back(error)

    def marker(self, identity: Identity) -> Path:
        """Return the path of the file that exists once a fit is completely logged."""
        return self.study.folder / "wandb" / "logged" / f"{identity.cell.pair}-{identity.run_id}"

    def log_fit(self, run: Run, *, again: bool = False) -> None:
        """Log a stored run from its history, unless it is logged already and `again` is false."""
        if self.mode == "none" or (self.marker(run.identity).exists() and not again):
            return
        live = LiveFit(self, run.identity, str(run.record.task), run.settings)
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
        """Call `action` on the W&B run and return whether it succeeded. After a failure the run is closed for good."""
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
        """End the W&B run with the best epoch's figures, and mark the fit as logged.

        `stored` is None for a fit that failed or was interrupted, whose W&B run ends as failed.
        """
        if stored is None:
            self._attempt(lambda run: run.finish(exit_code=1))
            return
        figure = "validation_score25"
        if stored.settings.pool:
            figure = "criterion" if stored.record.validation_aiq is None else "validation_aiq"
        summary = {figure: stored.record.validation_figure, "kept_epoch": stored.record.epoch}
        if self._attempt(lambda run: run.summary.update(summary)) and self._attempt(lambda run: run.finish()):
            try:
                write_file(self.tracker.marker(self.identity), "")
            except OSError as error:
                log.warning("Could not note that %s is in W&B: %s", stored.cell, error)


def records(path: Path) -> Iterator[Any]:
    """Yield the records of a local run's file, for which W&B has no public reader.

    The file is a LevelDB log: blocks of fragments, each with a checksum, a length and a kind. Damage ends it.
    """
    from wandb.proto.wandb_internal_pb2 import Record

    raw = path.read_bytes()
    offset = _HEADER
    payload = b""
    while offset + _HEADER <= len(raw):
        room = _BLOCK - offset % _BLOCK
        if room < _HEADER:  # the rest of the block is padding
            offset += room
            continue
        checksum, length, kind = struct.unpack_from("<IHB", raw, offset)
        fragment = raw[offset + _HEADER : offset + _HEADER + length]
        if zlib.crc32(bytes([kind]) + fragment) != checksum:
            return
        payload += fragment
        offset += _HEADER + length
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(payload)
            payload = b""


@dataclass(frozen=True)
class LocalRun:
    """A W&B run in a study's folder, as its own file describes it."""

    folder: Path
    job_type: str
    project: str
    entity: str
    fit: tuple[str, str] | None  # its pair and run id
    is_whole: bool  # it ended well, and the files that its tables point to are on this machine

    @property
    def is_online(self) -> bool:
        return not self.folder.name.startswith("offline-")

    @property
    def is_uploaded(self) -> bool:
        return self.is_online or any(self.folder.glob("*.synced"))

    @classmethod
    def read(cls, path: Path) -> "LocalRun | None":
        """Read a `.wandb` file. Return None if it has no record that describes the run."""
        all_records = list(records(path))
        run = next((record.run for record in all_records if record.HasField("run")), None)
        if run is None:
            return None
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        fit = (config["pair"], config["run_id"]) if run.job_type == "fit" else None
        succeeded = any(record.HasField("exit") and record.exit.exit_code == 0 for record in all_records)
        staged = [entry.local_path for record in all_records for entry in record.artifact.manifest.contents]
        is_whole = succeeded and all(Path(name).exists() for name in staged if name)
        return cls(path.parent, run.job_type, run.project, run.entity, fit, is_whole)


def local_runs(study: Study) -> list[LocalRun]:
    """Return the W&B runs in a study's folder, oldest first."""
    paths = [path for path in study.folder.glob("wandb/*run-*/*.wandb") if not path.parent.is_symlink()]
    paths.sort(key=lambda path: path.parent.name.removeprefix("offline-"))
    return [run for run in map(LocalRun.read, paths) if run is not None]
