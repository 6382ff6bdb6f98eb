"""The ceiling's input: each query's samples from each model. This module reads the JSON forms, without pandas."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.tables.cells import TRUTHS, cell_text
from router_heads.data.importing.tables.text import read_text
from router_heads.errors import InputError, listing
from router_heads.storage.documents import parse_json

MAX_MATRIX_BYTES = 1 << 30
MAX_MODELS = 200
MAX_SAMPLES = 1024


@dataclass
class Matrix:
    """The outcomes that a ceiling is computed from: the same number of samples for each query and model."""

    ids: list[str]
    models: list[str]
    outcomes: np.ndarray  # (queries, models, samples)
    benchmark: str
    level: str | None = None
    costs: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.models) < 2:
            raise InputError(f"{self.benchmark}: a ceiling needs two models or more, and found {listing(self.models)}.")
        if len(self.models) > MAX_MODELS or self.outcomes.shape[2] > MAX_SAMPLES:
            raise InputError(
                f"{self.benchmark}: a ceiling takes at most {MAX_MODELS} models and {MAX_SAMPLES} samples; there "
                f"are {self.outcomes.shape[2]} samples of {listing(self.models)}."
            )


def _binary_outcome(value: Any, where: str) -> float:
    """Return a JSON value as 0.0 or 1.0, and refuse any other. `where` names its place for the message."""
    if type(value) in (int, bool, float) and value in (0, 1):
        return float(value)
    text = cell_text(value).casefold()
    outcome = (TRUTHS | {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}).get(text)
    if outcome is None:
        raise InputError(f"{where}: {listing([value])} is not 0 or 1.")
    return outcome


def read_json_matrix(path: Path) -> Matrix | None:
    """Read a JSON object with `tasks`. Return None if the file is some other table."""
    with open(path, "rb") as file:
        if not file.read(4096).translate(None, b"\0\xef\xbb\xbf\xff\xfe").lstrip().startswith(b"{"):
            return None
    text = read_text(path, MAX_MATRIX_BYTES)
    if '"tasks"' not in text or path.suffix.lower() in (".jsonl", ".ndjson"):
        return None
    document = parse_json(text, str(path))
    tasks = document.get("tasks")
    if not isinstance(tasks, list) or not tasks:
        raise InputError(f'{path}: "tasks" must be a list of one or more queries.')
    queries: dict[str, dict[str, Any]] = {}
    for number, task in enumerate(tasks, 1):
        name = cell_text(task.get("id", task.get("task_id"))) if isinstance(task, dict) else ""
        if not name or not isinstance(task.get("per_model"), dict) or not task["per_model"]:
            raise InputError(f'{path}, query {name or number!r}: a query needs an "id" and "per_model".')
        if queries.setdefault(name, task["per_model"]) is not task["per_model"]:
            raise InputError(f"{path}: the query {name!r} appears twice.")
    models = list(dict.fromkeys(model for samples in queries.values() for model in samples))
    sample_count = document.get("k")
    values = []
    for name, samples in queries.items():
        for model in models:
            where = f"{path}, query {name!r}, model {model!r}"
            model_samples = samples.get(model)
            if not isinstance(model_samples, list) or not model_samples:
                raise InputError(f"{where}: there is no list of samples.")
            if sample_count is None:
                sample_count = len(model_samples)
            if str(len(model_samples)) != cell_text(sample_count):
                raise InputError(
                    f"{where}: {len(model_samples)} samples, but K, the number of samples for each query and model, "
                    f"is {sample_count}."
                )
            values += [_binary_outcome(value, where) for value in model_samples]
    outcomes = np.array(values).reshape(len(queries), len(models), -1)
    notes = []
    if document.get("simulated") is True:
        notes.append("The outcomes are simulated.")
    if document.get("aborted") is True:
        notes.append("The file says that its run was aborted.")
    return Matrix(
        list(queries), models, outcomes, str(document.get("benchmark", path.stem)), document.get("level"), notes=notes
    )


def read_router(path: Path, ids: list[str]) -> np.ndarray:
    """Read a router's outcome for each query, from `{id: 0 or 1}`."""
    document = parse_json(read_text(path, MAX_MATRIX_BYTES), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must be one JSON object that maps each query's id to 0 or 1.")
    outcomes = {cell_text(name): value for name, value in document.items()}
    absent = [name for name in ids if name not in outcomes]
    if absent:
        raise InputError(f"{path} has no outcome for the queries {listing(absent)}.")
    return np.array([_binary_outcome(outcomes[name], f"{path}, query {name!r}") for name in ids])
