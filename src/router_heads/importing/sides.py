"""Finds the small and the large model among the files: two columns of a wide table, or each model's own rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.importing.formats import Log, outcome_like
from router_heads.importing.settings import ImportSettings, Names, names
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.table import Table, stack_tables

FILE_COLUMN = "(file)"
_USUAL = (("small", "large"), ("small_correct", "large_correct"), ("weak", "strong"))
_PREDICTIONS = ("prediction", "pred", "model_answer")


@dataclass(frozen=True)
class Side:
    """One model's rows. Both sides of a wide table hold the same `log`."""

    model: str
    log: Log
    columns: list[str]
    cost: str | None = None


def columns_of(table: Table, value: Names) -> list[str]:
    """`a,b` is two columns, unless one is called that."""
    return [part for name in names(value) for part in ([name] if table.find(name) else name.split(","))]


def _has(table: Table, value: Names) -> bool:
    return bool(wanted := columns_of(table, value)) and all(map(table.find, wanted))


def _part_name(log: Log) -> str:
    """The file's name without what the harnesses add to a task's."""
    return re.sub(r"^(.*_)?samples_|_\d{4}-\d\d-\d\dT.*$", "", log.path.stem) if "eval" in log.format else log.path.stem


def stacked(logs: Sequence[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    tables = [log.table.with_column(FILE_COLUMN, [_part_name(log)] * len(log.table)) for log in logs]
    outcomes = logs[0].outcomes
    if all(log.outcomes for log in logs) and len({name_key(log.outcomes[0]) for log in logs}) > 1:
        outcomes = ["each file's own outcome"]  # tasks differ in their metric
        tables = [t.with_column(outcomes[0], t.texts(log.outcomes[0])) for t, log in zip(tables, logs, strict=True)]
    by_file = FILE_COLUMN if logs[0].format in ("RouteLLM", "lm-evaluation-harness", "lmms-eval") else None
    return replace(logs[0], table=stack_tables(tables), category=logs[0].category or by_file, outcomes=outcomes)


def model_columns(log: Log, wanted: Names) -> list[str]:
    """A model may be named by a part of its column's name, as `mixtral` for `mistralai/mixtral-8x7b-chat`."""
    if _has(log.table, wanted):
        return [log.table.require(name) for name in columns_of(log.table, wanted)]
    alike = [model for name in names(wanted) for model in log.models if name_key(name) in name_key(model)]
    return alike if len(alike) == 1 else []


def _default_columns(log: Log) -> tuple[list[str], list[str]] | None:
    for small, large in _USUAL:
        if _has(log.table, [small, large]):
            return [small], [large]
    models = log.models or ([] if log.outcomes else outcome_like(log.table))
    if log.format == "RouterBench" and len(models) > 1:
        models = sorted(models, key=lambda model: np.nanmean(log.table.numbers(f"{model}|total_cost", blank=True)))
        log.notes.append("The cheapest model is taken as small and the dearest as large; --small and --large choose.")
    elif len(models) == 2:
        log.notes.append(f"{models[0]!r} is taken as the small model because its column comes first.")
    else:
        return None
    return models[:1], models[-1:]


def _wide(logs: Sequence[Log], settings: ImportSettings) -> tuple[Side, Side] | None:
    first = logs[0]
    if settings.small or settings.large:
        small, large = model_columns(first, settings.small), model_columns(first, settings.large)
    else:
        small, large = _default_columns(first) or ([], [])
    if not (small and large) or (small == large and len(logs) > 1):
        return None
    if small == large:
        raise InputError(f"--small and --large both name {listing(small)}.")
    for log in logs:
        for column in (*small, *large):
            log.table.require(column)
    log = stacked(logs)
    sides = [
        Side(c[0] if len(c) == 1 else n, log, c, log.cost_column(c[0])) for n, c in (("small", small), ("large", large))
    ]
    return sides[0], sides[1]


def logs_by_model(logs: Sequence[Log]) -> dict[str, list[Log]]:
    """A model is told by a `model` column, or else by the file's name or, where those repeat, its folder's."""
    found: dict[str, list[Log]] = {}
    folders = {log.path.resolve().parent for log in logs}
    by_folder = len(folders) > 1 and len({_part_name(log) for log in logs}) < len(logs)
    for log in logs:
        if log.table.find("model"):
            column = log.table.labels("model", Table.names)
            for model in dict.fromkeys(column):
                found.setdefault(model, []).append(replace(log, table=log.table.take(np.flatnonzero(column == model))))
        else:
            found.setdefault(log.path.resolve().parent.name if by_folder else log.path.stem, []).append(log)
    return found


def named_model(wanted: str, models: dict[str, list[Log]]) -> str:
    aliases = {model: {name_key(model), *(name_key(log.path.stem) for log in own)} for model, own in models.items()}
    exact = [model for model in models if name_key(wanted) in aliases[model]]
    found = exact or [model for model in models if any(name_key(wanted) in alias for alias in aliases[model])]
    if len(found) != 1:
        columns = [name for own in models.values() for name in own[0].table.columns]
        raise unknown("column or model", wanted, dict.fromkeys([*(models if len(models) > 1 else ()), *columns]))
    return found[0]


def own_side(model: str, logs: Sequence[Log], wanted: Names, settings: ImportSettings) -> Side:
    log = stacked(logs)
    if _has(log.table, wanted):
        columns = columns_of(log.table, wanted)
    elif settings.outcome or settings.label:
        columns = [settings.outcome or log.table.find(*_PREDICTIONS) or _PREDICTIONS[0]]
    elif not (columns := (log.outcomes or outcome_like(log.table))[:1]) or (
        not log.outcomes and outcome_like(log.table)[1:]
    ):
        raise InputError(
            f"{log.table.source}: name its outcome column with --outcome. It has {listing(log.table.columns, 30)}."
        )
    return Side(model, log, [log.table.require(name) for name in columns])


def find_sides(logs: Sequence[Log], settings: ImportSettings) -> tuple[Side, Side]:
    if bool(settings.small) != bool(settings.large):
        raise InputError("Give both --small and --large, or neither.")
    if wide := _wide(logs, settings):
        return wide
    models = logs_by_model(logs)
    if len(logs) == 2 and len(models) == 1:
        models = {f"{name} ({next(iter(models))})": [log] for name, log in zip(("small", "large"), logs, strict=True)}
    chosen = list(models)
    if settings.small and not (len(chosen) == 2 and _has(models[chosen[0]][0].table, settings.small)):
        wanted = [model_columns(logs[0], value) for value in (settings.small, settings.large)]
        if len(chosen) == 1 and any(wanted):  # one of two columns is misspelt
            for name in columns_of(logs[0].table, settings.large if wanted[0] else settings.small):
                logs[0].table.require(name)
        chosen = [named_model(names(value)[0], models) for value in (settings.small, settings.large)]
    elif settings.small:
        for name in columns_of(table := models[chosen[1]][0].table, settings.large):
            table.require(name)
    if len(set(chosen)) != 2 or (len(logs) == 1 and not settings.small):
        options = list(models) if len(models) > 1 else logs[0].models or logs[0].table.columns
        raise InputError(
            f"{logs[0].table.source}: say which two models to use, with --small and --large. "
            f"There are {listing(options, 30)}."
        )
    small, large = (
        own_side(m, models[m], w, settings) for m, w in zip(chosen, (settings.small, settings.large), strict=True)
    )
    return small, large
