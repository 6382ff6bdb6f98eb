"""Studies and their variants in one table. It never opens test."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError, unknown
from router_heads.evaluation.pairs.inventory import Inventory, Scope, take_inventory
from router_heads.protocol.selection import Spread
from router_heads.runs.run import Run
from router_heads.runs.study import Study
from router_heads.storage.typed import as_json

_TEST_FIGURES = ("test_fixed_score25", "test_metric", "test_call")


@dataclass(frozen=True)
class VariantRow:
    """The test figures are None unless the study's last report has them for every seed."""

    study: str
    pair: str
    objective: str
    variant: str
    settings: dict[str, object]  # by config key
    seeds: list[int]
    validation_score25: Spread
    test_fixed_score25: Spread | None
    test_metric: Spread | None
    test_call: Spread | None


@dataclass(frozen=True)
class Comparison:
    differing: list[str]  # the config keys whose values differ
    rows: list[VariantRow]
    notes: list[str]


def _flat(key: str, value: Any) -> dict[str, object]:
    """Stored settings under their config keys."""
    if isinstance(value, list) and key == "callbacks":
        return {name: item for n, entry in enumerate(value) for name, item in _flat(f"{key}.{n}", entry).items()}
    if not isinstance(value, Mapping):
        return {key: value}
    flat: dict[str, object] = {}
    for name, item in value.items():
        if name == "target":
            flat[key] = item.rpartition(".")[2]
        else:
            flat |= _flat(key if name == "parameters" else f"{key}.{name}", item)
    return flat


def _settings(run: Run) -> dict[str, object]:
    flat: dict[str, object] = {"head": "PaperHead", "optimizer": "AdamW"}
    for key, value in as_json(run.settings).items():
        flat |= _flat(key, value)
    return {key: value for key, value in flat.items() if key not in ("pair", "seed", "objective", "objective.name")}


def _reported(study: Study, inventory: Inventory) -> dict[tuple[str, str], Mapping[str, float]]:
    """The test figures of the last report, by pair and run, if the test rows that it opened are still the pair's."""
    path = study.results / "runs.csv"
    opened = {entry.pair: entry.test_fingerprint for entry in study.test_openings()}  # the latest
    current = {name for name, pair in inventory.pairs.items() if opened.get(name) == pair.split_fingerprint("test")}
    if not current or not path.exists():
        return {}
    try:
        table = pd.read_csv(path, usecols=["pair", "run_id", *_TEST_FIGURES], converters={"pair": str, "run_id": str})
        table = table.astype(dict.fromkeys(_TEST_FIGURES, float))
    except ValueError as error:
        raise InputError(f"{path} is not as evaluation wrote it ({error}). Evaluate again.") from None
    return {(row["pair"], row["run_id"]): row for row in table.to_dict("records") if row["pair"] in current}


def _rows(study: Study, inventory: Inventory) -> list[VariantRow]:
    reported = _reported(study, inventory)
    variants: dict[tuple[str, str, str], list[Run]] = {}
    for cell, run in inventory.runs.items():
        variants.setdefault((cell.pair, cell.objective, cell.variant), []).append(run)
    rows = []
    for (pair, objective, variant), runs in variants.items():
        on_test = {}
        for figure in _TEST_FIGURES:
            values = [reported.get((pair, run.run_id), {}).get(figure, np.nan) for run in runs]
            on_test[figure] = None if np.isnan(values).any() else Spread.of(values)
        seeds = [run.cell.seed for run in runs]
        validation = Spread.of(run.record.validation_score25 for run in runs)
        rows.append(VariantRow(study.name, pair, objective, variant, _settings(runs[0]), seeds, validation, **on_test))
    return rows


def _differing(rows: Sequence[VariantRow]) -> list[str]:
    """An objective's own argument differs only among the rows of that objective."""
    keys = []
    for key in sorted({key for row in rows for key in row.settings}):
        values: dict[str, set[str]] = {}
        for row in rows:
            among = row.objective if key.startswith("objective.") else ""
            values.setdefault(among, set()).add(repr(row.settings.get(key)))
        if any(len(found) > 1 for found in values.values()):
            keys.append(key)
    return keys


def compare_studies(studies: Sequence[Study], pairs: Collection[str]) -> Comparison:
    """`pairs` is empty for all."""
    rows: list[VariantRow] = []
    notes = []
    fingerprints: dict[str, set[str]] = {}
    for study in {study.name: study for study in studies}.values():
        inventory = take_inventory(study, Scope())
        rows += _rows(study, inventory)
        notes += [f"Left out of {study.name}: {reason}" for reason in inventory.left_out]
        for name, pair in inventory.pairs.items():
            fingerprints.setdefault(name, set()).add(pair.fingerprint)
    absent = [name for name in pairs if name not in fingerprints]
    if absent:
        raise unknown("pair in these studies", absent[0], fingerprints)
    rows = [row for row in rows if not pairs or row.pair in pairs]
    rows.sort(key=lambda row: (row.pair, -row.validation_score25.mean))
    notes += [f"The pairs called {name} hold different data." for name, found in fingerprints.items() if len(found) > 1]
    differing = _differing(rows)
    rows = [replace(row, settings={key: row.settings[key] for key in differing if key in row.settings}) for row in rows]
    return Comparison(differing, rows, notes)
