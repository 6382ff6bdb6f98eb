"""The ceiling's input from a long table, a wide one, a file per model, or a pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.formats import Log, outcome_like, read_logs
from router_heads.importing.matrix import Matrix
from router_heads.importing.settings import ImportSettings
from router_heads.importing.sides import FILE_COLUMN, logs_by_model, model_columns, named_model, own_side, stacked
from router_heads.importing.tables.table import NOT_AN_OUTCOME, Table
from router_heads.pairs.pair import Pair
from router_heads.protocol.outcomes import BOTH_CORRECT, HARM, RESCUE

_SAMPLES = ("sample", "sample_index", "repeat", "trial")


def pair_matrix(pair: Pair) -> Matrix:
    """Of the train and validation rows."""
    splits = (pair.train, pair.validation)
    q = np.vstack([split.outcomes.states for split in splits])
    outcomes = q[:, [BOTH_CORRECT], None] + q[:, [HARM, RESCUE], None]
    models = [pair.about.small, pair.about.large + " (large)" * (pair.about.large == pair.about.small)]
    costs = [dict(zip(models, (c.small, c.large), strict=True)) for c in pair.costs.values()]
    notes = ["Test and calibration rows are left out.", *pair.about.warnings]
    notes += ["A row's outcome is the share of its events that are right."] * (len(pair.about.events) > 1)
    ids = [str(name) for split in splits for name in np.asarray(split.column("id"))]
    return Matrix(ids, models, outcomes, pair.name, costs=next(iter(costs), {}), notes=notes)


def _queries(log: Log, *, wide: bool) -> np.ndarray:
    table = log.table
    column = (
        log.id
        if wide
        else (table.find("query") if table.find(*_SAMPLES) and not log.id else log.id) or next(iter(log.text), None)
    )
    if column:
        by_task = table.find(FILE_COLUMN) and "eval" in log.format
        ids = table.labels(column, Table.ids)
        return table.texts(FILE_COLUMN) + "/" + ids if by_task else ids
    if not wide:
        raise InputError(f"{table.source} needs a column `query` or `id`.")
    return np.array([table.place(row) for row in range(len(table))], dtype=object)


def _entries(table: Table, queries: np.ndarray, model: str, column: str, drop: bool) -> pd.DataFrame:
    values = table.outcomes(column)
    if (bad := np.isnan(values)).any() and not drop:
        complaint = table.complaint(bad, column, NOT_AN_OUTCOME)
        raise InputError(
            f"Query {listing([queries[bad.argmax()]])}: {complaint} --drop-bad-rows leaves such queries out."
        )
    sample = table.find(*_SAMPLES)
    return pd.DataFrame(
        {"query": queries, "model": model, "sample": table.labels(sample, Table.ids) if sample else "", "value": values}
    )


def _collect(
    logs: Sequence[Log], wanted: Sequence[str], drop: bool, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """One row for each query, model and sample, and each model's mean cost where the files have it."""
    by_model, first = logs_by_model(logs), logs[0]
    wide = not first.table.find("model") and (len(logs) == 1 or not first.outcomes)
    if wide:
        log = stacked(logs)
        binary, queries = outcome_like(log.table), _queries(log, wide=True)
        columns = [(model_columns(log, name) or [log.table.require(name)])[0] for name in wanted]
        if not (columns := columns or log.models) and (columns := binary):
            others = listing([name for name in log.table.columns if name not in columns], 20)
            notes.append(f"Every 0/1 column is taken as a model, and these are not: {others}. --models chooses.")
        parts = [(column, log, column, log.cost_column(column), queries) for column in columns]
    else:
        sides = [
            own_side(m, by_model[m], (), ImportSettings())
            for m in [named_model(n, by_model) for n in wanted] or by_model
        ]
        parts = [(s.model, s.log, s.columns[0], s.log.table.find("cost"), _queries(s.log, wide=False)) for s in sides]
    if not parts:
        raise InputError(
            f"{first.table.source} has no 0/1 columns. Name graded ones with --models; "
            "for predictions, import a pair first."
        )
    entries = pd.concat(_entries(log.table, queries, model, column, drop) for model, log, column, _, queries in parts)
    return entries, {
        model: float(np.nanmean(log.table.numbers(cost, blank=True))) for model, log, _, cost, _ in parts if cost
    }


def table_matrix(sources: Sequence[Any], wanted: Sequence[str], *, drop: bool) -> Matrix:
    logs = read_logs(sources, [*wanted, *_SAMPLES], None)
    entries, costs = _collect(logs, wanted, drop, notes := list[str]())
    source, models, total = logs[0].table.source, list(entries["model"].unique()), entries["query"].nunique()
    entries = entries.dropna(subset="value")
    for query, model in entries[entries.duplicated(["query", "model", "sample"])][["query", "model"]].to_numpy()[:1]:
        raise InputError(
            f"{source}: the query {query!r} repeats a sample of {model!r}. Number samples in a column `sample`."
        )
    counts = entries.groupby(["query", "model"]).size().unstack(fill_value=0).reindex(columns=models, fill_value=0)
    if counts.empty:
        raise InputError(f"{source} has no usable outcome.")
    k = int(np.bincount(counts.to_numpy().ravel())[1:].argmax()) + 1
    ragged = counts.to_numpy() != k
    for row, column in np.argwhere(ragged)[: 0 if drop and not ragged.any(axis=1).all() else 1]:
        raise InputError(
            f"{source}: the query {counts.index[row]!r} has {counts.iat[row, column]} samples of {models[column]!r}, "
            f"where K is {k}. --drop-bad-rows leaves such queries out."
        )
    ids = counts.index[~ragged.any(axis=1)]
    entries = entries[entries["query"].isin(ids)]
    keys = (
        pd.factorize(entries["sample"], sort=True)[0],
        pd.Index(models).get_indexer(entries["model"]),
        ids.get_indexer(entries["query"]),
    )
    outcomes = entries["value"].to_numpy()[np.lexsort(keys)].reshape(len(ids), len(models), k)
    if k > 1 and (graded := ~np.isin(outcomes, (0, 1)).all(axis=(1, 2))).any():
        raise InputError(f"{source}: the query {ids[graded.argmax()]!r} has samples other than 0 and 1.")
    notes += [f"{total - len(ids)} incomplete queries were left out."] * (total > len(ids))
    return Matrix(list(ids), models, outcomes, logs[0].path.stem, costs=costs, notes=notes)
