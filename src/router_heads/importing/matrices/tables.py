"""The ceiling's input from a long table, a wide one, or a file per model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_logs
from router_heads.importing.logs.usual import outcome_like
from router_heads.importing.long.fair_marks import fair_rows
from router_heads.importing.long.models import FILE_COLUMN, ModelLog, logs_by_model, named_model, own_rows, stacked
from router_heads.importing.long.pair_models import model_columns
from router_heads.importing.matrices.matrix import Matrix
from router_heads.importing.results.details import detail_column
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.table import NOT_AN_OUTCOME, Table

_SAMPLES = ("sample", "sample_index", "repeat", "trial")


def _queries(log: Log, *, wide: bool) -> np.ndarray:
    table = log.table
    column = (
        log.id
        if wide
        else (table.find("query") if table.find(*_SAMPLES) and not log.id else log.id) or next(iter(log.text), None)
    )
    if column:
        by_task = table.find(FILE_COLUMN) and log.ids_restart
        ids = table.labels(column, Table.ids)
        return table.texts(FILE_COLUMN) + "/" + ids if by_task else ids
    if not wide:
        raise InputError(f"{table.source} needs a column `query` or `id`.")
    return np.array([table.place(row) for row in range(len(table))], dtype=object)


def _entries(table: Table, queries: np.ndarray, model: str, column: str, drop: bool) -> pd.DataFrame:
    values = table.outcomes(column)
    bad = np.isnan(values)
    if bad.any() and not drop:
        complaint = table.complaint(bad, column, NOT_AN_OUTCOME)
        raise InputError(
            f"Query {listing([queries[bad.argmax()]])}: {complaint} --drop-bad-rows leaves such queries out."
        )
    sample = table.find(*_SAMPLES)
    return pd.DataFrame(
        {"query": queries, "model": model, "sample": table.labels(sample, Table.ids) if sample else "", "value": values}
    )


def _wide_models(log: Log, wanted: Sequence[str], notes: list[str]) -> list[ModelLog]:
    columns = [(model_columns(log, name) or [log.table.require(name)])[0] for name in wanted]
    columns = columns or list(log.models.values())
    if not columns:
        columns = outcome_like(log.table)
        others = listing([name for name in log.table.columns if name not in columns], 20)
        notes.append(f"Every 0/1 column is taken as a model, and these are not: {others}. --models chooses.")
    model_of = {column: model for model, column in log.models.items()}
    return [ModelLog(model_of.get(column, column), log, [column], is_wide=True) for column in columns]


def _cost_column(model: ModelLog) -> str | None:
    if model.log.cost_unit:
        return detail_column(model, "cost")
    return None if model.is_wide else model.log.table.find("cost")


def _collect(
    logs: Sequence[Log], wanted: Sequence[str], drop: bool, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """One row for each query, model and sample, and each model's mean cost where the files have it."""
    first = logs[0]
    if not first.model_column and (len(logs) == 1 or not (first.outcomes or first.doubtful)):
        models = _wide_models(stacked(logs), wanted, notes)
    else:
        found = logs_by_model(logs)
        chosen = [named_model(name, found) for name in wanted] or list(found)
        by_task = any(len(found[model]) > 1 for model in chosen)
        models = [own_rows(model, found[model], (), ImportSettings(), by_task=by_task) for model in chosen]
    if not models:
        raise InputError(
            f"{first.table.source} has no 0/1 columns. Name graded ones with --models; "
            "for predictions, import a pair first."
        )
    entries = []
    costs = {}
    for model in models:
        table = model.log.table
        cost = _cost_column(model)
        entries.append(_entries(table, _queries(model.log, wide=model.is_wide), model.name, model.outcomes[0], drop))
        if cost:
            costs[model.name] = float(np.nanmean(table.numbers(cost, blank=True)))
    return pd.concat(entries), costs


def table_matrix(sources: Sequence[Any], wanted: Sequence[str], *, drop: bool, encoding: str | None) -> Matrix:
    logs = read_logs(sources, ImportSettings(encoding=encoding), [*wanted, *_SAMPLES])
    notes = [guess for log in logs for guess in log.guesses]
    fair = [fair_rows(log, ImportSettings()) for log in logs]
    if any(len(kept.table) < len(log.table) for kept, log in zip(fair, logs, strict=True)):
        notes.append("Only the rows of the fair sample are used.")
    entries, costs = _collect(fair, wanted, drop, notes)
    source = logs[0].table.source
    models = list(entries["model"].unique())
    total = entries["query"].nunique()
    entries = entries.dropna(subset="value")
    repeated = entries[entries.duplicated(["query", "model", "sample"])]
    if len(repeated):
        query, model = repeated.iloc[0][["query", "model"]]
        raise InputError(
            f"{source}: the query {query!r} repeats a sample of {model!r}. Number samples in a column `sample`."
        )
    counts = entries.groupby(["query", "model"]).size().unstack(fill_value=0).reindex(columns=models, fill_value=0)
    if counts.empty:
        raise InputError(f"{source} has no usable outcome.")
    k = int(np.bincount(counts.to_numpy().ravel())[1:].argmax()) + 1
    ragged = counts.to_numpy() != k
    can_drop = drop and not ragged.any(axis=1).all()
    if ragged.any() and not can_drop:
        row, column = np.argwhere(ragged)[0]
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
    graded = ~np.isin(outcomes, (0, 1)).all(axis=(1, 2))
    if k > 1 and graded.any():
        raise InputError(f"{source}: the query {ids[graded.argmax()]!r} has samples other than 0 and 1.")
    if total > len(ids):
        notes.append(f"{total - len(ids)} incomplete queries were left out.")
    return Matrix(list(ids), models, outcomes, logs[0].path.stem, costs=costs, notes=notes)
