"""One finished fit on disk: its identity, its settings, its record and its files.

A run holds no time and no path, so the same fit is the same bytes.
"""

import dataclasses
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from router_heads.data.catalog import View
from router_heads.data.pool import JOINER, Address
from router_heads.protocol.selection import DEFAULT_VARIANT, Cell
from router_heads.storage.atomic import building, checked_name
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format, to_json
from router_heads.storage.typed import from_json, optional
from router_heads.training.runs.components import Arguments, Changes, Component, StoredClass
from router_heads.training.runs.settings import Fit, HeadSettings, ObjectiveSettings, checked_seed

_RECORD = "record.json"
_SETTINGS = "settings.json"
RUN_FORMAT = Format("router-heads run", 2, "Repeat the train command to fit it again.")


@dataclass(frozen=True)
class Identity:
    """The key of a run. Two runs with equal identities are the same run."""

    cell: Cell
    run_id: str
    fingerprint: str  # of the pair's training and validation splits


def value_text(value: Any) -> str:
    """Return a setting's value as a variant's name shows it. A list becomes `[a,b]`."""
    return f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)


def variant_text(changes: Mapping[str, Any]) -> str:
    """Return the name of a variant: its changed settings as `key=value`, sorted and joined by spaces."""
    return " ".join(f"{key}={value_text(value)}" for key, value in sorted(changes.items()))


def identify(pair: View, objective: str, seed: int, changes: Changes) -> Identity:
    """Return the identity of a fit, from its data, objective, seed and the settings that differ from the defaults."""
    seed = checked_seed(seed)
    objective = checked_name("objective", objective)
    run_id = digest([pair.fingerprint, objective, seed, changes])[:12]
    cell = Cell(checked_name("pair", pair.name), objective, seed, variant_text(changes) or DEFAULT_VARIANT)
    return Identity(cell, run_id, pair.fingerprint)


@dataclass(frozen=True)
class StoredObjective:
    """An objective as a run's settings hold it. `source` is a digest, if the class is a user's."""

    name: str
    target: str
    parameters: Arguments
    source: str | None


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """A run's `settings.json`: all that is needed to rebuild its network and its score."""

    pair: str
    seed: int
    objective: StoredObjective
    # These two have their group's keys, and a `StoredClass`'s where the class or its arguments are not the default.
    head: Arguments
    optimizer: Arguments
    scheduler: StoredClass | None = optional()
    trainer: Arguments
    pool: str | None = optional()  # this and `fold` are set only for a `PoolObjective`
    fold: str | None = optional()
    callbacks: list[StoredClass] | None = optional()

    @property
    def head_class(self) -> StoredClass | None:
        """The head's class, or None for the paper's head with its usual arguments."""
        if "target" not in self.head:
            return None
        return StoredClass(self.head["target"], self.head["parameters"], self.head["source"])

    @property
    def head_settings(self) -> HeadSettings:
        return HeadSettings.of(_as_config(self.head))

    def as_fit(self, pair: str | Path) -> Fit | None:
        """Return the fit that trains the same head again, or None if the user's Trainer fitted it."""
        if "variant" in self.trainer:
            return None
        return Fit(
            pair,
            ObjectiveSettings(self.objective.name, self.objective.target, self.objective.parameters),
            self.seed,
            self.head_settings,
            _as_config(self.optimizer),
            self.trainer,
            Component(self.scheduler.target, self.scheduler.parameters) if self.scheduler else None,
            [Component(callback.target, callback.parameters) for callback in self.callbacks or []],
        )


def _as_config(stored: Arguments) -> Arguments:
    """Return a stored head or optimiser as its config group has it."""
    config = {key: value for key, value in stored.items() if key not in ("target", "parameters", "source")}
    return config | {"_target_": stored["target"], **stored["parameters"]} if "target" in stored else config


@dataclass(frozen=True)
class Trained:
    """The result of a fit, which training hands to the store: its best epoch and its history."""

    epoch: int  # counted from 1
    validation_score25: float  # for a pool, minus the validation loss
    chosen: Arguments  # the objective's parameters that were chosen on validation
    history: list[dict[str, float]]
    weights: dict[str, np.ndarray]
    validation_logits: np.ndarray
    validation_aiq: float | None = None


@dataclass(frozen=True)
class RunRecord:
    """A run's `record.json`: what was fitted on which rows, and how it ended."""

    task: str | int  # as in the pair's manifest
    pair: str  # the name of the pair or the fold that it was fitted on, which is also that of its folder
    objective: str
    seed: int
    variant: str
    run_id: str
    fingerprint: str
    epoch: int  # the one that was kept, counted from 1
    epochs: int
    validation_score25: float  # a pool has none, and its runs hold minus their validation loss here
    chosen: Arguments  # the objective's parameters that were chosen on validation
    files: dict[str, str]  # each one's digest
    pool: str  # the name of what is stored, which for an imported pair is the pair's
    models: tuple[str, str] | None  # the small and the large one, as `Pool.position` takes them; None for all models
    fold: str | None  # the view of a pool that a `PoolObjective` was fitted on
    validation_aiq: float | None = optional()  # of a run in a pool's study, if the pool has a fair sample

    @property
    def validation_figure(self) -> float:
        """The figure by which the run is compared with others. Higher is better."""
        return self.validation_score25 if self.validation_aiq is None else self.validation_aiq


def _read_settings(folder: Path, record: RunRecord) -> RunSettings:
    """Return a run's settings, after checking their file against the digest in its record."""
    path = verified(folder / _SETTINGS, record.files.get(_SETTINGS, ""), RUN_FORMAT.remedy)
    with RUN_FORMAT.checking(path):
        return from_json(RunSettings, json.loads(path.read_bytes()))


def _from_version_1(folder: Path, body: dict[str, Any]) -> dict[str, Any]:
    """Add the pool, the models and the fold to a record that has only their joined name.

    A fold's settings name it and its pool. Two models are known only by the short names in `POOL+SMALL+LARGE`. An
    imported pair may have such a name too, which then is that of its task unless the import gave another.
    """
    body = body | {"pool": "", "models": None, "fold": None}
    record = from_json(RunRecord, body)
    settings = _read_settings(folder, record)
    if settings.fold:
        return body | {"pool": settings.pool, "fold": settings.fold}
    pool, *models = record.pair.rsplit(JOINER, 2)
    if len(models) == 2 and all(models) and record.task != record.pair:
        return body | {"pool": pool, "models": models}
    return body | {"pool": record.pair}


def read_record(folder: Path) -> RunRecord:
    """Return the record of the run in a folder, whichever release wrote it."""
    with_migrations = dataclasses.replace(RUN_FORMAT, migrations={1: partial(_from_version_1, folder)})
    return with_migrations.load(folder / _RECORD, RunRecord)


class Run:
    """A stored run. Each of its files is checked when it is read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        record = read_record(folder)
        self.record = record
        self.cell = Cell(record.pair, record.objective, record.seed, record.variant)
        self.run_id = record.run_id
        self.fingerprint = record.fingerprint

    def _file(self, name: str) -> Path:
        """Return the path of one of the run's files, after checking its digest."""
        return verified(self.folder / name, self.record.files[name], RUN_FORMAT.remedy)

    def verify(self) -> "Run":
        """Check every file against its digest, and return this run. A damaged one raises DamagedError."""
        for name in self.record.files:
            self._file(name)
        return self

    @cached_property
    def settings(self) -> RunSettings:
        return _read_settings(self.folder, self.record)

    @property
    def identity(self) -> Identity:
        return Identity(self.cell, self.run_id, self.fingerprint)

    def history(self) -> pd.DataFrame:
        return pd.read_csv(self._file("history.csv"))

    def weights(self) -> dict[str, np.ndarray]:
        return load_file(self._file("weights.safetensors"))

    def validation_logits(self) -> np.ndarray:
        return np.load(self._file("validation_logits.npy"), allow_pickle=False)


def write_run(
    folder: Path,
    identity: Identity,
    address: Address,
    task: str,
    settings: RunSettings,
    trained: Trained,
    *,
    replace: bool,
) -> bool:
    """Store a run of the view at `address`. Return False if another worker stored it first, whose run is kept."""
    logits = io.BytesIO()
    np.save(logits, trained.validation_logits, allow_pickle=False)
    files = {
        _SETTINGS: to_json(settings).encode(),
        "history.csv": pd.DataFrame(trained.history).to_csv(index=False, lineterminator="\n").encode(),
        "weights.safetensors": save(trained.weights),
        "validation_logits.npy": logits.getvalue(),
    }
    record = RunRecord(
        task,
        *identity.cell,
        run_id=identity.run_id,
        fingerprint=identity.fingerprint,
        epoch=trained.epoch,
        epochs=len(trained.history),
        validation_score25=trained.validation_score25,
        chosen=trained.chosen,
        files={name: digest(content) for name, content in files.items()},
        pool=Path(address.location).name,
        models=address.models,
        fold=address.fold,
        validation_aiq=trained.validation_aiq,
    )
    try:
        with building(folder, replacing=[_RECORD, *files] if replace else None) as private:
            for name, content in files.items():
                (private / name).write_bytes(content)
            RUN_FORMAT.write(private / _RECORD, record)
    except FileExistsError:
        return False
    return True
