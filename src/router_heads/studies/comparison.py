"""Studies and their variants in one table. It never opens test."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.folds import REFIT
from router_heads.data.pool import Dataset, Pool
from router_heads.errors import InputError, unknown
from router_heads.plans.choice import PlanChoice, StoredChoice, choice_folder, pool_digest, searched_pools
from router_heads.plans.direct_fits import DirectFits, direct_variants
from router_heads.protocol.selection import Cell, Spread
from router_heads.storage.typed import as_json
from router_heads.studies.inventory import Inventory, Scope, no_usable_runs, read_inventory
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study

_TEST_FIGURES = ("test_fixed_score25", "test_metric", "test_call")
Reported = dict[tuple[str, str], Mapping[str, float]]  # by pair or pool, and run


@dataclass(frozen=True)
class VariantRow:
    """One variant of an objective, on a pair or on a pool.

    A pair has a validation Score25, and a pool a validation AIQ. The test figures are None unless the study's last
    report has them for every seed.
    """

    study: str
    pair: str
    objective: str
    variant: str
    settings: dict[str, object]  # by config key
    seeds: list[int]
    validation_score25: Spread | None = None
    test_fixed_score25: Spread | None = None
    test_metric: Spread | None = None
    test_call: Spread | None = None
    validation_aiq: Spread | None = None
    test_fixed_aiq: Spread | None = None

    @property
    def validation_mean(self) -> float:
        """The figure by which a pair's or a pool's rows are ordered."""
        spread = self.validation_score25 or self.validation_aiq
        return spread.mean if spread else -np.inf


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
    names_of_the_row = ("pair", "pool", "fold", "seed", "objective", "objective.name")
    return {key: value for key, value in flat.items() if key not in names_of_the_row}


def _reported(study: Study, datasets: Mapping[str, Dataset], column: str, figures: Sequence[str]) -> Reported:
    """Return the test figures of the last report, for the pairs or pools whose test rows are those that it opened.

    `column` is `pair` or `pool`.
    """
    path = (study.results if column == "pair" else study.results_of_pools) / "runs.csv"
    opened = {entry.pair: entry.test_fingerprint for entry in study.test_openings()}  # the latest
    current = {name for name, dataset in datasets.items() if opened.get(name) == dataset.split_fingerprint("test")}
    if not current or not path.exists():
        return {}
    try:
        table = pd.read_csv(path, usecols=[column, "run_id", *figures], converters={column: str, "run_id": str})
        table = table.astype(dict.fromkeys(figures, float))
    except ValueError as error:
        raise InputError(f"{path} is not as evaluation wrote it ({error}). Evaluate again.") from None
    return {(row[column], row["run_id"]): row for row in table.to_dict("records") if row[column] in current}


def _on_test(reported: Reported, dataset: str, runs: Sequence[Run], figure: str) -> Spread | None:
    values = [reported.get((dataset, run.run_id), {}).get(figure, np.nan) for run in runs]
    return None if np.isnan(values).any() else Spread.of(values)


def _by_variant(runs: Mapping[Cell, Run]) -> dict[tuple[str, str, str], list[Run]]:
    variants: dict[tuple[str, str, str], list[Run]] = {}
    for cell, run in runs.items():
        variants.setdefault((cell.pair, cell.objective, cell.variant), []).append(run)
    return variants


def _rows(study: Study, inventory: Inventory) -> list[VariantRow]:
    reported = _reported(study, inventory.pairs, "pair", _TEST_FIGURES)
    rows = []
    for (pair, objective, variant), runs in _by_variant(inventory.runs).items():
        on_test = {figure: _on_test(reported, pair, runs, figure) for figure in _TEST_FIGURES}
        seeds = [run.cell.seed for run in runs]
        validation = Spread.of(run.record.validation_score25 for run in runs)
        rows.append(VariantRow(study.name, pair, objective, variant, _settings(runs[0]), seeds, validation, **on_test))
    return rows


def _current_choice(study: Study, pool: Pool) -> PlanChoice | None:
    if pool.name not in searched_pools(study):
        return None
    choice = StoredChoice.read(choice_folder(study, pool.name)).choice
    return choice if choice.pool_digest == pool_digest(pool, choice.settings) else None


def _pool_rows(study: Study, inventory: Inventory) -> list[VariantRow]:
    """Return a row for each variant of a pool's objectives, with the test AIQ of the study's last report."""
    reported = _reported(study, inventory.pools, "pool", ["test_fixed_aiq"])
    rows = []
    for (pool, objective, variant), runs in _by_variant(inventory.pool_runs).items():
        figures = [run.record.validation_aiq for run in runs if run.record.validation_aiq is not None]
        row = VariantRow(study.name, pool, objective, variant, _settings(runs[0]), [run.cell.seed for run in runs])
        validation = Spread.of(figures) if figures else None
        rows.append(
            replace(row, validation_aiq=validation, test_fixed_aiq=_on_test(reported, pool, runs, "test_fixed_aiq"))
        )
    return rows


def _fold_rows(study: Study, pool: Pool, listed: Sequence[VariantRow]) -> tuple[list[VariantRow], list[str]]:
    """Return a row for each variant that has only the search's runs on folds, and notes on what the search took."""
    variants, left_out = direct_variants(study, pool)
    choice = _current_choice(study, pool)
    rows = []
    notes = [f"{pool.name} has no fair sample, so no AIQ. {pool.unfairness}"] if pool.unfairness else []
    for fits in variants:
        cell = fits.first_run.cell
        if choice and choice.runs == fits.run_ids:
            notes.append(f"The last search of {pool.name} in {study.name} was given the direct router {fits.name}.")
        if any((row.pair, row.objective, row.variant) == (pool.name, cell.objective, cell.variant) for row in listed):
            continue
        try:
            by_seed = [DirectFits(pool, [runs]).validation_aiq() for runs in fits.seeds]
        except InputError as error:
            left_out.append(f"{fits.name} on {pool.name}. {error}")
            continue
        measured = [value for value in by_seed if value is not None]
        seeds = [runs[REFIT].cell.seed for runs in fits.seeds]
        row = VariantRow(study.name, pool.name, cell.objective, cell.variant, _settings(fits.first_run), seeds)
        rows.append(replace(row, validation_aiq=Spread.of(measured) if measured else None))
        notes.append(f"{fits.name} on {pool.name} has only runs on folds, so its AIQ is out of fold, on other rows.")
    return rows, notes + [f"Left out of {study.name}: {reason}" for reason in left_out]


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
    by_name = {part.name: part for whole in studies for part in whole.with_other_splits()}
    for study in by_name.values():
        inventory = read_inventory(study, Scope())
        study_rows = _rows(study, inventory) + (_pool_rows(study, inventory) if inventory.pool_runs else [])
        study_notes = [f"Left out of {study.name}: {reason}" for reason in inventory.left_out]
        for pool in inventory.pools.values():
            pool_rows, pool_notes = _fold_rows(study, pool, study_rows)
            study_rows += pool_rows
            study_notes += pool_notes
        if not study_rows:
            raise no_usable_runs(study, study_notes)
        rows += study_rows
        notes += study_notes
        for dataset in (*inventory.pairs.values(), *inventory.pools.values()):
            fingerprints.setdefault(dataset.name, set()).add(dataset.fingerprint)
    absent = [name for name in pairs if name not in fingerprints]
    if absent:
        raise unknown("pair in these studies", absent[0], fingerprints)
    rows = [row for row in rows if not pairs or row.pair in pairs]
    rows.sort(key=lambda row: (row.pair, -row.validation_mean))
    notes += [
        f"The pairs called {name} hold different data or splits."
        for name, found in fingerprints.items()
        if len(found) > 1
    ]
    differing = _differing(rows)
    rows = [replace(row, settings={key: row.settings[key] for key in differing if key in row.settings}) for row in rows]
    return Comparison(differing, rows, notes)
