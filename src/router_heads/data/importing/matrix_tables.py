"""The ceiling's input from tables: a user's logs, or the train and validation rows of a stored pair or pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.column_names import outcome_like
from router_heads.data.importing.formats.answer_log import require_graded_alike
from router_heads.data.importing.log import Log
from router_heads.data.importing.long_table import fair_rows
from router_heads.data.importing.matrix import Matrix
from router_heads.data.importing.models import (
    FILE_COLUMN,
    ModelLog,
    detail_column,
    logs_by_model,
    named_model,
    own_rows,
    stacked,
)
from router_heads.data.importing.pair import model_columns
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.table import NOT_AN_OUTCOME, Table
from router_heads.data.manifest import FAIR
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool, flags
from router_heads.errors import InputError, listing
from router_heads.protocol.outcomes import BOTH_CORRECT, HARM, RESCUE

_SAMPLES = ("sample", "sample_index", "repeat", "trial")


def _query_ids(log: Log, *, wide: bool) -> np.ndarray:
    """Return the id of each row's query. Without ids, a wide table uses the row's place and a long one its text."""
    table = log.table
    column = log.id
    if not wide:
        if table.find(*_SAMPLES) and not log.id:
            column = table.find("query")
        column = column or next(iter(log.text), None)
    if column:
        by_task = table.find(FILE_COLUMN) and log.ids_restart
        ids = table.labels(column, Table.ids)
        return table.texts(FILE_COLUMN) + "/" + ids if by_task else ids
    if not wide:
        raise InputError(f"{table.source} needs a column `query` or `id`.")
    return np.array([table.place(row) for row in range(len(table))], dtype=object)


def _entries(table: Table, queries: np.ndarray, model: str, column: str, drop: bool) -> pd.DataFrame:
    """Return one model's outcomes as a frame with the columns `query`, `model`, `sample` and `value`.

    A cell that is no outcome is refused or, with `drop`, becomes NaN.
    """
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
    """Return the models of a wide table: the `wanted` ones, else those that its format names, else every 0/1 column."""
    columns = [(model_columns(log, name) or [log.table.require(name)])[0] for name in wanted]
    columns = columns or list(log.models.values())
    if not columns:
        columns = outcome_like(log.table)
        other_columns = listing([name for name in log.table.columns if name not in columns], 20)
        notes.append(
            f"Every 0/1 column is taken as a model. These columns are not: {other_columns}. Choose the models with "
            "--models."
        )
    model_of = {column: model for model, column in log.models.items()}
    return [ModelLog(model_of.get(column, column), log, [column], is_wide=True) for column in columns]


def _cost_column(model: ModelLog) -> str | None:
    """Return a model's column of costs: the one that its format defines, or a long table's `cost`, or else None."""
    if model.log.cost_unit:
        return detail_column(model, "cost")
    return None if model.is_wide else model.log.table.find("cost")


def _all_entries(
    logs: Sequence[Log], wanted: Sequence[str], drop: bool, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return one row for each query, model and sample, and each model's mean cost where the files have it."""
    first = logs[0]
    if not first.model_column and (len(logs) == 1 or not (first.outcomes or first.doubtful)):
        models = _wide_models(stacked(logs), wanted, notes)
    else:
        model_logs = logs_by_model(logs)
        chosen = [named_model(name, model_logs) for name in wanted] or list(model_logs)
        by_task = any(len(model_logs[model]) > 1 for model in chosen)
        models = [own_rows(model, model_logs[model], (), ImportSettings(), by_task=by_task) for model in chosen]
    if not models:
        raise InputError(
            f"{first.table.source} has no 0/1 columns. If the outcomes are grades between 0 and 1, name their columns "
            "with --models. If they are predictions, import a pair first."
        )
    entries = []
    costs = {}
    for model in models:
        table = model.log.table
        cost = _cost_column(model)
        entries.append(_entries(table, _query_ids(model.log, wide=model.is_wide), model.name, model.outcomes[0], drop))
        if cost:
            costs[model.name] = float(np.nanmean(table.numbers(cost, blank=True)))
    return pd.concat(entries), costs


def table_matrix(sources: Sequence[Any], wanted: Sequence[str], *, drop: bool, encoding: str | None) -> Matrix:
    """Return the matrix from a long table, a wide one, or a file for each model. Only the fair sample is used.

    `wanted` names the models, and by default all are taken. With `drop`, incomplete queries are left out and not
    refused.
    """
    logs = read_logs(sources, ImportSettings(encoding=encoding), [*wanted, *_SAMPLES])
    for log in logs:
        require_graded_alike(log)
    notes = [guess for log in logs for guess in log.guesses]
    fair_logs = [fair_rows(log, ImportSettings()) for log in logs]
    if any(len(kept.table) < len(log.table) for kept, log in zip(fair_logs, logs, strict=True)):
        notes.append("Only the rows of the fair sample are used.")
    entries, costs = _all_entries(fair_logs, wanted, drop, notes)
    source = logs[0].table.source
    models = list(entries["model"].unique())
    query_count = entries["query"].nunique()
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
    # Every query needs the same number of samples from each model: the most common number, other than 0.
    sample_count = int(np.bincount(counts.to_numpy().ravel())[1:].argmax()) + 1
    ragged = counts.to_numpy() != sample_count
    can_drop = drop and not ragged.any(axis=1).all()
    if ragged.any() and not can_drop:
        row, column = np.argwhere(ragged)[0]
        raise InputError(
            f"{source}: the query {counts.index[row]!r} has {counts.iat[row, column]} samples of {models[column]!r}, "
            f"but K, the number of samples for each query and model, is {sample_count}. --drop-bad-rows leaves such "
            "queries out."
        )
    ids = counts.index[~ragged.any(axis=1)]
    entries = entries[entries["query"].isin(ids)]
    keys = (  # they sort by query, then by model, then by sample
        pd.factorize(entries["sample"], sort=True)[0],
        pd.Index(models).get_indexer(entries["model"]),
        ids.get_indexer(entries["query"]),
    )
    outcomes = entries["value"].to_numpy()[np.lexsort(keys)].reshape(len(ids), len(models), sample_count)
    graded = ~np.isin(outcomes, (0, 1)).all(axis=(1, 2))
    if sample_count > 1 and graded.any():
        raise InputError(f"{source}: the query {ids[graded.argmax()]!r} has samples other than 0 and 1.")
    if query_count > len(ids):
        notes.append(f"{query_count - len(ids)} incomplete queries were left out.")
    return Matrix(list(ids), models, outcomes, logs[0].path.stem, costs=costs, notes=notes)


def _stored_ids(dataset: Pair | Pool) -> np.ndarray:
    """Return the ids of the training rows, followed by those of the validation rows."""
    return np.concatenate([np.asarray(split.column("id")) for split in (dataset.train, dataset.validation)])


def _stored_notes(dataset: Pair | Pool) -> list[str]:
    """Return the notes that go with a ceiling of a stored pair or pool."""
    notes = ["Test and calibration rows are left out.", *dataset.warnings]
    if "group" in dataset.columns:
        notes.append(
            "The intervals resample single rows, so they are too narrow where rows are related, as turns and "
            "duplicates are."
        )
    return notes


def pair_matrix(pair: Pair) -> Matrix:
    """Return the outcomes of a pair's train and validation rows."""
    states = np.vstack([split.outcomes.states for split in (pair.train, pair.validation)])
    outcomes = states[:, [BOTH_CORRECT], None] + states[:, [HARM, RESCUE], None]
    small = pair.about.small
    large = pair.about.large
    models = [small, f"{large} (large)" if large == small else large]
    costs = [dict(zip(models, (unit_costs.small, unit_costs.large), strict=True)) for unit_costs in pair.costs.values()]
    notes = _stored_notes(pair)
    if len(pair.about.events) > 1:
        notes.append("A row's outcome is the share of its events that are right.")
    return Matrix(_stored_ids(pair).tolist(), models, outcomes, pair.name, costs=next(iter(costs), {}), notes=notes)


def pool_matrix(pool: Pool, wanted: Sequence[str]) -> Matrix:
    """Return the outcomes of a pool's fair train and validation inputs on which all the chosen models have one."""
    positions = list(dict.fromkeys(map(pool.position, wanted))) or list(range(len(pool.models)))
    models = [pool.models[index] for index in positions]
    names = [model.name for model in models]
    outcomes = np.vstack([pool.outcomes(split) for split in (pool.train, pool.validation)])[:, positions]
    drawn = np.concatenate([flags(split, FAIR) for split in (pool.train, pool.validation)])
    complete = drawn & ~np.isnan(outcomes).any(axis=1)
    if not complete.any():
        raise InputError(
            f"No input of {pool.name!r} has an outcome for every one of {listing(names)}. Choose fewer with --models."
        )
    notes = _stored_notes(pool)
    if not complete.all():
        notes.append(
            f"{(~complete).sum():,} inputs are left out, since they lack some model's outcome or are not marked as "
            "fair."
        )
    costs = {model.name: model.cost for model in models if model.cost is not None}
    return Matrix(
        _stored_ids(pool)[complete].tolist(), names, outcomes[complete, :, None], pool.name, costs=costs, notes=notes
    )
