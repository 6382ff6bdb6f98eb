"""Compares studies and their variants in one table. It never opens test."""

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
Reported = dict[tuple[str, str], Mapping[str, float]]  # test figures, by the name of the pair or pool and the run's id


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
    """The table of variants, with the settings that tell them apart."""

    differing: list[str]  # the config keys whose values differ
    rows: list[VariantRow]
    notes: list[str]


def _flattened(key: str, value: Any) -> dict[str, object]:
    """Return stored settings as a flat dict under their config keys. A class appears by its bare name."""
    if isinstance(value, list) and key == "callbacks":
        return {
            name: item
            for number, entry in enumerate(value)
            for name, item in _flattened(f"{key}.{number}", entry).items()
        }
    if not isinstance(value, Mapping):
        return {key: value}
    flat: dict[str, object] = {}
    for name, item in value.items():
        if name == "target":
            flat[key] = item.rpartition(".")[2]
        else:
            flat |= _flattened(key if name == "parameters" else f"{key}.{name}", item)
    return flat


def _settings(run: Run) -> dict[str, object]:
    """Return a run's settings by config key, without those that name its row of the table or its seed."""
    flat: dict[str, object] = {"head": "PaperHead", "optimizer": "AdamW"}
    for key, value in as_json(run.settings).items():
        flat |= _flattened(key, value)
    row_identifiers = ("pair", "pool", "fold", "seed", "objective", "objective.name")
    return {key: value for key, value in flat.items() if key not in row_identifiers}


def _reported_figures(study: Study, datasets: Mapping[str, Dataset], column: str, figures: Sequence[str]) -> Reported:
    """Return the test figures of the last report, for the pairs or pools whose test rows are those that it opened.

    `column` is `pair` or `pool`.
    """
    path = (study.results if column == "pair" else study.results_of_pools) / "runs.csv"
    opened = {
        entry.pair: entry.test_fingerprint for entry in study.test_openings()
    }  # a later opening replaces an earlier
    current = {name for name, dataset in datasets.items() if opened.get(name) == dataset.split_fingerprint("test")}
    if not current or not path.exists():
        return {}
    try:
        table = pd.read_csv(path, usecols=[column, "run_id", *figures], converters={column: str, "run_id": str})
        table = table.astype(dict.fromkeys(figures, float))
    except ValueError as error:
        raise InputError(f"{path} has changed since evaluate wrote it ({error}). Evaluate again.") from None
    return {(row[column], row["run_id"]): row for row in table.to_dict("records") if row[column] in current}


def _test_spread(reported: Reported, dataset: str, runs: Sequence[Run], figure: str) -> Spread | None:
    """Return the mean and SD of a reported test figure over these runs, or None unless each run has it."""
    values = [reported.get((dataset, run.run_id), {}).get(figure, np.nan) for run in runs]
    return None if np.isnan(values).any() else Spread.of(values)


def _by_variant(runs: Mapping[Cell, Run]) -> dict[tuple[str, str, str], list[Run]]:
    """Return the runs of all seeds, by pair, objective and variant."""
    variants: dict[tuple[str, str, str], list[Run]] = {}
    for cell, run in runs.items():
        variants.setdefault((cell.pair, cell.objective, cell.variant), []).append(run)
    return variants


def _pair_rows(study: Study, inventory: Inventory) -> list[VariantRow]:
    """Return a row for each variant of a pair's objectives, with the test figures of the study's last report."""
    reported = _reported_figures(study, inventory.pairs, "pair", _TEST_FIGURES)
    rows = []
    for (pair, objective, variant), runs in _by_variant(inventory.runs).items():
        on_test = {figure: _test_spread(reported, pair, runs, figure) for figure in _TEST_FIGURES}
        seeds = [run.cell.seed for run in runs]
        validation = Spread.of(run.record.validation_score25 for run in runs)
        rows.append(VariantRow(study.name, pair, objective, variant, _settings(runs[0]), seeds, validation, **on_test))
    return rows


def _current_choice(study: Study, pool: Pool) -> PlanChoice | None:
    """Return the study's stored choice of plans for a pool, or None if there is none or it is out of date."""
    if pool.name not in searched_pools(study):
        return None
    choice = StoredChoice.read(choice_folder(study, pool.name)).choice
    return choice if choice.pool_digest == pool_digest(pool, choice.settings) else None


def _pool_rows(study: Study, inventory: Inventory) -> list[VariantRow]:
    """Return a row for each variant of a pool's objectives, with the test AIQ of the study's last report."""
    reported = _reported_figures(study, inventory.pools, "pool", ["test_fixed_aiq"])
    rows = []
    for (pool, objective, variant), runs in _by_variant(inventory.pool_runs).items():
        figures = [run.record.validation_aiq for run in runs if run.record.validation_aiq is not None]
        row = VariantRow(study.name, pool, objective, variant, _settings(runs[0]), [run.cell.seed for run in runs])
        validation = Spread.of(figures) if figures else None
        rows.append(
            replace(row, validation_aiq=validation, test_fixed_aiq=_test_spread(reported, pool, runs, "test_fixed_aiq"))
        )
    return rows


def _fold_rows(study: Study, pool: Pool, listed: Sequence[VariantRow]) -> tuple[list[VariantRow], list[str]]:
    """Return a row for each variant that has only the search's runs on folds, and notes for the table.

    Variants that are already `listed` get no row. The notes say which one the search used, and what was left out.
    """
    variants, left_out = direct_variants(study, pool)
    choice = _current_choice(study, pool)
    rows = []
    notes = [f"{pool.name} has no fair sample, so it has no AIQ. {pool.unfairness}"] if pool.unfairness else []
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
        notes.append(
            f"{fits.name} on {pool.name} has only runs on folds, so its AIQ is measured out of fold, and not on the "
            "validation rows."
        )
    return rows, notes + [f"Left out of {study.name}: {reason}" for reason in left_out]


def _differing(rows: Sequence[VariantRow]) -> list[str]:
    """Return the config keys whose values differ between rows.

    An objective's argument is compared only among the rows of that objective.
    """
    keys = []
    for key in sorted({key for row in rows for key in row.settings}):
        values: dict[str, set[str]] = {}
        for row in rows:
            compared_within = row.objective if key.startswith("objective.") else ""
            values.setdefault(compared_within, set()).add(repr(row.settings.get(key)))
        if any(len(distinct) > 1 for distinct in values.values()):
            keys.append(key)
    return keys


def compare_studies(studies: Sequence[Study], pairs: Collection[str]) -> Comparison:
    """Return every variant of the studies and of their other splits, by pair and with the best on validation first.

    `pairs` limits the table to those pairs or pools; if it is empty, all are shown.
    """
    rows: list[VariantRow] = []
    notes = []
    fingerprints: dict[str, set[str]] = {}
    by_name = {part.name: part for named_study in studies for part in named_study.with_other_splits()}
    for study in by_name.values():
        inventory = read_inventory(study, Scope())
        study_rows = _pair_rows(study, inventory) + (_pool_rows(study, inventory) if inventory.pool_runs else [])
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
        for name, distinct in fingerprints.items()
        if len(distinct) > 1
    ]
    differing = _differing(rows)
    rows = [replace(row, settings={key: row.settings[key] for key in differing if key in row.settings}) for row in rows]
    return Comparison(differing, rows, notes)
