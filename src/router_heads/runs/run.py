"""One finished fit on disk. It holds no time and no path, so the same fit is the same bytes."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from router_heads.protocol.selection import Cell
from router_heads.runs.component import Arguments
from router_heads.runs.identity import Identity
from router_heads.runs.stored_settings import RunSettings
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format, to_json
from router_heads.storage.typed import from_json

RECORD = "record.json"
RUN_FORMAT = Format("router-heads run", 1, "Repeat the train command to fit it again.")


@dataclass(frozen=True)
class Trained:
    """What training hands to the store."""

    epoch: int  # counted from 1
    validation_score25: float
    chosen: Arguments  # the objective's parameters that were chosen on validation
    history: list[dict[str, float]]
    weights: dict[str, np.ndarray]
    validation_logits: np.ndarray


@dataclass(frozen=True)
class RunRecord:
    task: str
    pair: str
    objective: str
    seed: int
    variant: str
    run_id: str
    fingerprint: str
    epoch: int  # the one that was kept, counted from 1
    epochs: int
    validation_score25: float  # of a direct router, minus its validation loss
    chosen: Arguments  # the objective's parameters that were chosen on validation
    files: dict[str, str]  # each one's digest


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        record = RUN_FORMAT.load(folder / RECORD, RunRecord)
        self.record = record
        self.cell = Cell(record.pair, record.objective, record.seed, record.variant)
        self.run_id = record.run_id
        self.fingerprint = record.fingerprint

    def _file(self, name: str) -> Path:
        return verified(self.folder / name, self.record.files[name], RUN_FORMAT.remedy)

    def verify(self) -> "Run":
        for name in self.record.files:
            self._file(name)
        return self

    @cached_property
    def settings(self) -> RunSettings:
        path = self._file("settings.json")
        with RUN_FORMAT.checking(path):
            return from_json(RunSettings, json.loads(path.read_bytes()))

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
    folder: Path, identity: Identity, task: str, settings: RunSettings, trained: Trained, *, replace: bool
) -> bool:
    """Store a run. False if another worker stored it first; that one is kept."""
    logits = io.BytesIO()
    np.save(logits, trained.validation_logits, allow_pickle=False)
    files = {
        "settings.json": to_json(settings).encode(),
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
    )
    try:
        with building(folder, replacing=[RECORD, *files] if replace else None) as private:
            for name, content in files.items():
                (private / name).write_bytes(content)
            RUN_FORMAT.write(private / RECORD, record)
    except FileExistsError:
        return False
    return True
