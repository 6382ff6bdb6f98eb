"""Applies the protocol to scores, and its selection to tables of fits, that were made outside this package."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from router_heads.data.importing.tables.files import read_table
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing
from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.selection import DEFAULT_VARIANT, Cell, PairFigures, select
from router_heads.protocol.thresholds import OperatingRule, Thresholds
from router_heads.storage.documents import json_object
from router_heads.studies.summary import FIGURES, Aggregates, aggregate

Source: TypeAlias = str | Path | pd.DataFrame
_BASELINES = ("small_test_metric", "large_test_metric", "confidence_test_metric", "confidence_test_call")


def _read_scores(source: Source) -> tuple[np.ndarray, Outcomes]:
    """Return a table's `score` column, and the outcomes of the small and the large model."""
    table = read_table(source, ("score", "small_correct", "large_correct"))
    outcomes = Outcomes(table.strict_outcomes("small_correct"), table.strict_outcomes("large_correct"))
    return table.numbers("score"), outcomes


def fit_thresholds(validation: Source, test: Source | None, rule: OperatingRule | None) -> Thresholds:
    """Fit thresholds on the user's validation scores, and apply them to the test scores if there are any."""
    thresholds = Thresholds.fit(*_read_scores(validation), rule or OperatingRule())
    return thresholds if test is None else thresholds.to_test(*_read_scores(test))


def score_json(thresholds: Thresholds) -> dict[str, Any]:
    """Return what `score --json` prints for these thresholds."""
    return json_object({**thresholds.row(), **thresholds.models_alone(), "notes": thresholds.notes()})


def score(validation: Source, test: Source | None = None, *, rule: OperatingRule | None = None) -> dict[str, Any]:
    """Fit thresholds on your own scores, and carry them to test.

    Args:
        validation, test: Files or DataFrames with `score`, `small_correct` and `large_correct`.
        rule: How the operating point is chosen.

    Returns:
        The figures of a row of `runs.csv`, the figures of each model alone, and `notes`.
    """
    return score_json(fit_thresholds(validation, test, rule))


def _shares(table: Table, name: str, *, required: bool = False) -> np.ndarray:
    """Return a column of numbers from 0 to 1. Unless it is `required`, blanks and a missing column give NaN."""
    if not required and table.find(name) is None:
        return np.full(len(table), np.nan)
    values = table.numbers(name, blank=not required)
    table.refuse((values < 0) | (values > 1), name, "is not on the 0-1 scale")
    return values


def _row_of_each(table: Table, keys: list[Any]) -> dict[Any, int]:
    """Return the row number of each key, and refuse a key that appears twice."""
    rows: dict[Any, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row:
            raise InputError(f"{table.place(row)}: {key} appears twice, also in row {table.lines[rows[key]]}.")
    return rows


def _cells(table: Table) -> tuple[list[Cell], dict[str, str]]:
    """Return each row's cell (its pair, objective, seed and variant), and the task of each pair."""
    seeds = table.numbers("seed")
    table.refuse(seeds % 1 != 0, "seed", "is not a whole number")
    variants = table.texts("variant") if table.find("variant") else [""] * len(table)
    columns = (
        table.labels("pair", Table.names),
        table.labels("objective", Table.names),
        map(int, seeds),
        (variant or DEFAULT_VARIANT for variant in variants),
    )
    cells = [Cell(*row) for row in zip(*columns, strict=True)]
    tasks: dict[str, str] = {}
    for row, (cell, task) in enumerate(zip(cells, table.labels("task", Table.names), strict=True)):
        if tasks.setdefault(cell.pair, task) != task:
            raise InputError(f"{table.place(row)}: the pair {cell.pair!r} is in {tasks[cell.pair]!r} and {task!r}.")
    return cells, tasks


def summarize(runs: Source, baselines: Source | None = None) -> dict[str, Any]:
    """Aggregate a table of fits, and select an objective.

    Args:
        runs: A file or DataFrame with `task`, `pair`, `objective`, `seed` and `validation_score25`.
        baselines: A table of each pair's baselines, as in `results/pairs.csv`, to count the selected objective's wins.

    Returns:
        The `selected` objective, each objective's figures, and the `counts` of wins.
    """
    return json_object(aggregate_runs(runs, baselines))


def aggregate_runs(runs: Source, baselines: Source | None) -> Aggregates:
    """Select an objective from a table of fits, and aggregate its figures. `baselines` adds the counts of wins."""
    table = read_table(runs, ("task", "pair", "objective", "seed", "validation_score25"))
    cells, tasks = _cells(table)
    _row_of_each(table, cells)  # which refuses a fit that has two rows
    figures = {
        name: dict(zip(cells, _shares(table, name, required=name == "validation_score25"), strict=True))
        for name in FIGURES
    }
    selection = select(figures["validation_score25"], tasks)
    by_pair: dict[str, PairFigures] = {}
    if baselines is not None:
        baseline_table = read_table(baselines, ("pair", *_BASELINES))
        rows = _row_of_each(baseline_table, list(baseline_table.labels("pair", Table.names)))
        absent = [pair for pair in selection.grid.pairs if pair not in rows]
        if absent:
            raise InputError(f"{baseline_table.source} has no row for the pairs {listing(absent)}.")
        baseline_figures = np.column_stack(
            [_shares(baseline_table, name, required=name in _BASELINES[:2]) for name in _BASELINES]
        )
        for pair in selection.grid.pairs:
            fits = selection.cells(pair, selection.selected)
            means = [np.mean([figures[name][cell] for cell in fits]) for name in ("test_metric", "test_call")]
            if np.isnan(means).any():
                raise InputError(f"{table.source}: the counts need test_metric and test_call of {listing(fits)}.")
            by_pair[pair] = PairFigures(*means, *baseline_figures[rows[pair]])
    return aggregate(selection, figures, by_pair)
