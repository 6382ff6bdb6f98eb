"""Finds a pair's small and large model: two columns of a wide table, or each model's own rows."""

from collections.abc import Sequence

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.usual import outcome_like
from router_heads.importing.long.models import (
    ModelLog,
    columns_of,
    has_columns,
    logs_by_model,
    named_model,
    own_rows,
    stacked,
)
from router_heads.importing.long.suggestions import could_be_outcome, most_ids_repeat
from router_heads.importing.results.details import detail_column
from router_heads.importing.settings import ImportSettings, Names, names
from router_heads.importing.tables.cells import name_key

_USUAL = (("small", "large"), ("small_correct", "large_correct"), ("weak", "strong"))


def model_columns(log: Log, wanted: Names) -> list[str]:
    """A model may be named by a part of its name, as `mixtral` for `mistralai/mixtral-8x7b-chat`."""
    if has_columns(log.table, wanted):
        return [log.table.require(name) for name in columns_of(log.table, wanted)]
    keys = [name_key(name) for name in names(wanted)]
    alike = [column for model, column in log.models.items() if name_key(model) in keys]
    alike = alike or [column for key in keys for model, column in log.models.items() if key in name_key(model)]
    return alike if len(alike) == 1 else []


def _mean_cost(log: Log, column: str) -> float:
    cost = detail_column(ModelLog(column, log, [column], is_wide=True), "cost")
    return float(np.nanmean(log.table.numbers(str(cost), blank=True)))


def _is_misread(logs: Sequence[Log], columns: list[str], settings: ImportSettings) -> bool:
    """Tell whether two columns only look like models, as two settings do in files that have the same ids."""
    if all(could_be_outcome(column, [log.table for log in logs]) for column in columns):
        return False
    if not all(log.table.has(*columns) for log in logs):
        return True
    return all(most_ids_repeat(stacked(logs), column, settings) for column in columns)


def _default_columns(logs: Sequence[Log], settings: ImportSettings) -> tuple[list[str], list[str]]:
    log = logs[0]
    for small, large in _USUAL:
        if log.table.has(small, large):
            return [small], [large]
    columns = list(log.models.values())
    has_own_rows = settings.outcome and (log.model_column or len(logs) > 1)
    if not columns and not log.outcomes and log.is_plain and not has_own_rows:
        columns = outcome_like(log.table, scale=settings.scale)
        if len(columns) == 2 and _is_misread(logs, columns, settings):
            return [], []
    if log.cost_unit and len(columns) > 1:
        columns.sort(key=lambda column: _mean_cost(log, column))
        log.notes.append("The cheapest model is taken as small and the dearest as large; --small and --large choose.")
    elif len(columns) == 2:
        log.notes.append(f"{columns[0]!r} is taken as the small model because its column comes first.")
    else:
        return [], []
    return columns[:1], columns[-1:]


def _wide(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog] | None:
    first = logs[0]
    if settings.small:
        small = model_columns(first, settings.small)
        large = model_columns(first, settings.large)
    else:
        small, large = _default_columns(logs, settings)
    if not (small and large) or (small == large and len(logs) > 1):
        return None
    if small == large:
        raise InputError(f"--small and --large both name {listing(small)}.")
    for log in logs:
        for column in (*small, *large):
            log.table.require(column)
    log = stacked(logs)
    model_of = {column: model for model, column in first.models.items()}
    return [
        ModelLog(model_of.get(columns[0], columns[0]) if len(columns) == 1 else role, log, columns, is_wide=True)
        for role, columns in (("small", small), ("large", large))
    ]


def _named_models(logs: Sequence[Log], models: dict[str, list[Log]], settings: ImportSettings) -> list[str]:
    """With two models, --small and --large may instead name the outcome columns in their files."""
    tables = [own[0].table for own in models.values()]
    if len(models) == 2 and has_columns(tables[0], settings.small):
        for name in columns_of(tables[1], settings.large):
            tables[1].require(name)
        return list(models)
    found = [model_columns(logs[0], value) for value in (settings.small, settings.large)]
    if len(models) == 1 and any(found):  # one of two columns is misspelt
        for name in columns_of(logs[0].table, settings.large if found[0] else settings.small):
            logs[0].table.require(name)
    return [named_model(names(value)[0], models) for value in (settings.small, settings.large)]


def pair_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    if bool(settings.small) != bool(settings.large):
        raise InputError("Give both --small and --large, or neither.")
    wide = _wide(logs, settings)
    if wide:
        return wide
    models = logs_by_model(logs)
    if len(logs) == 2 and len(models) == 1:
        models = {f"{role} ({next(iter(models))})": [log] for role, log in zip(("small", "large"), logs, strict=True)}
    chosen = _named_models(logs, models, settings) if settings.small else list(models)
    if len(set(chosen)) != 2 or (len(logs) == 1 and not settings.small and not logs[0].is_cheapest_first):
        options = list(models) if len(models) > 1 else list(logs[0].models) or logs[0].table.columns
        raise InputError(
            f"{logs[0].table.source}: say which two models to use, with --small and --large, or keep all with --pool. "
            f"There are {listing(options, 30)}."
        )
    by_task = any(len(models[model]) > 1 for model in chosen)
    all_logs = [log for model in chosen for log in models[model]]
    return [
        own_rows(model, models[model], wanted, settings, by_task=by_task, all_logs=all_logs)
        for model, wanted in zip(chosen, (settings.small, settings.large), strict=True)
    ]
