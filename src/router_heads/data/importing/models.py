"""Each model's rows in the logs, and its columns there: outcome, answer, log-probability, cost and tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import (
    DETAILS,
    OUTCOMES,
    POOL_OUTCOMES,
    PREDICTIONS,
    outcome_like,
    says_wrong,
)
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings, Names, names
from router_heads.data.importing.suggestions import could_be_outcome, no_outcome_error
from router_heads.data.importing.tables.cells import at_path, name_key, structure
from router_heads.data.importing.tables.columns import Column
from router_heads.data.importing.tables.table import Table, stack_tables
from router_heads.data.pool import is_without_prefix
from router_heads.errors import InputError, listing, unknown
from router_heads.features.kinds.answer import ROUND_OFF
from router_heads.features.logprobs import KINDS, kind_named_by
from router_heads.protocol.prices import TOKEN_COLUMNS

FILE_COLUMN = "(file)"
_OWN_OUTCOME = "each file's own outcome"

_JOINED = "|_./:"
_OUTCOME_WORDS = "|".join(sorted((*OUTCOMES, *POOL_OUTCOMES), key=len, reverse=True))


@dataclass(frozen=True)
class ModelLog:
    """One model's rows. The models of a wide table hold the same `log`."""

    name: str
    log: Log
    outcomes: list[str]  # a column for each event
    is_wide: bool = False


def columns_of(table: Table, value: Names) -> list[str]:
    """Return the columns that a flag names. `a,b` is two columns, unless one is called that."""
    return [part for name in names(value) for part in ([name] if table.find(name) else name.split(","))]


def has_columns(table: Table, value: Names) -> bool:
    wanted = columns_of(table, value)
    return bool(wanted) and table.has(*wanted)


def stacked(logs: Sequence[Log], *, by_task: bool = False) -> Log:
    """Return several files as one log, with each row's task in `FILE_COLUMN`. `by_task` adds it to a lone file too."""
    first = logs[0]
    if len(logs) == 1 and not by_task:
        return first
    tables = [log.table.with_column(FILE_COLUMN, [log.task] * len(log.table)) for log in logs]
    outcomes = first.outcomes
    if all(log.outcomes for log in logs) and len({name_key(log.outcomes[0]) for log in logs}) > 1:
        outcomes = [_OWN_OUTCOME]  # tasks differ in their metric
        tables = [
            t.with_column(_OWN_OUTCOME, log.table.column(log.outcomes[0])) for t, log in zip(tables, logs, strict=True)
        ]
    tables = [with_columns_of(first, log, table) for log, table in zip(logs, tables, strict=True)]
    token_columns = {role: name for log in logs for role, name in log.details.items() if role in TOKEN_COLUMNS}
    return replace(
        first,
        table=stack_tables(tables),
        details=token_columns | first.details,  # the first file may lack a count, such as that of cached tokens
        category=first.category or (FILE_COLUMN if first.task_is_category else None),
        outcomes=outcomes,
        guesses=[guess for log in logs for guess in log.guesses],
        notes=[note for log in logs for note in log.notes],
    )


def with_columns_of(first: Log, log: Log, table: Table) -> Table:
    """Return `table`, which is `log`'s, with its text and answer also under the names that they have in `first`."""
    alike = list(zip(first.text, log.text, strict=True)) if len(first.text) == len(log.text) else []
    alike += [(name, log.details[role]) for role, name in first.details.items() if role in log.details]
    added: dict[str, Column] = {theirs: table.column(ours) for theirs, ours in alike if theirs not in table.columns}
    for name, column in added.items():
        if name_key(name) not in map(name_key, table.columns):
            table = table.with_column(name, column)
    return table


def _file_models(logs: Sequence[Log]) -> list[str]:
    """Return the name of each file's model. Two runs of one model get different names.

    It is the name that the file states, or else its folder's where the files' names repeat, or else the file's own.
    """
    folders = [log.path.resolve().parent for log in logs]
    while len(set(folders)) > 1 and len({folder.name for folder in folders}) == 1:  # as in `MODEL/results/`
        folders = [folder.parent for folder in folders]
    repeats = len({log.task for log in logs}) < len(logs)
    found = []
    for log, folder in zip(logs, folders, strict=True):
        if log.model:
            found.append(log.model)
        elif repeats and len(set(folders)) > 1:
            found.append(folder.name)
        else:
            found.append(log.run if repeats and log.run else log.path.stem)
    counts = pd.Series([(name, log.task) for name, log in zip(found, logs, strict=True)]).value_counts()
    twice = {name for (name, _), count in counts.items() if count > 1}
    return [f"{name} {log.run}" if name in twice and log.run else name for name, log in zip(found, logs, strict=True)]


def logs_by_model(logs: Sequence[Log]) -> dict[str, list[Log]]:
    """Return each model's logs. A file with several models is cut into one log for each."""
    found: dict[str, list[Log]] = {}
    for log, name in zip(logs, _file_models(logs), strict=True):
        if not log.model_column:
            found.setdefault(name, []).append(log)
            continue
        codes, models = pd.factorize(log.table.labels(log.model_column, Table.names))
        for code, model in enumerate(models):
            found.setdefault(model, []).append(replace(log, table=log.table.take(np.flatnonzero(codes == code))))
    return found


def named_model(wanted: str, models: dict[str, list[Log]]) -> str:
    """Find a model by its name or its file's, or by a part of one that no other model has."""
    key = name_key(wanted)
    files = {model: {name_key(log.path.stem) for log in logs} | {name_key(model)} for model, logs in models.items()}
    folders = {model: {name_key(log.path.resolve().parent.name) for log in logs} for model, logs in models.items()}
    for found in (
        [model for model in models if key == name_key(model)],
        [model for model in models if key in files[model]],
        [model for model in models if is_without_prefix(key, name_key(model))],
        [model for model in models if any(key in alias for alias in files[model])],
        [model for model in models if key in name_key(model)],
        [model for model in models if any(key in alias for alias in folders[model])],
    ):
        if len(found) == 1:
            return found[0]
    alike = [model for model in models if key in name_key(model)]
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could be {listing(alike)}. Name one in full.")
    columns = [name for logs in models.values() for name in logs[0].table.columns]
    raise unknown("column or model", wanted, dict.fromkeys([*(models if len(models) > 1 else ()), *columns]))


def _default_outcome(logs: Sequence[Log], log: Log, all_logs: Sequence[Log], settings: ImportSettings) -> str:
    """Return the outcome column of a model for which the user named none.

    A pair takes a plain table's only 0/1 column, unless its name speaks against that.
    """
    unsure = next((part for part in logs if not part.outcomes and not part.is_plain), log)
    if unsure.outcomes:
        return log.outcomes[0]
    candidates = unsure.doubtful
    if unsure.is_plain:
        binary = outcome_like(unsure.table, scale=settings.scale)
        if len(binary) == 1 and not settings.pool and not says_wrong(binary[0]):
            log.notes.append(f"{binary[0]!r} is the only column of outcomes, and is read as right where it is high.")
            return binary[0]
        has_plausible = any(could_be_outcome(name, [part.table for part in all_logs]) for name in binary)
        candidates = binary if has_plausible else [*binary, *outcome_like(unsure.table, graded=True)]
    raise no_outcome_error(unsure, candidates, all_logs, settings)


def own_rows(
    model: str,
    logs: Sequence[Log],
    wanted: Names,
    settings: ImportSettings,
    *,
    by_task: bool,
    all_logs: Sequence[Log] = (),
) -> ModelLog:
    """Return a model that has rows of its own. `wanted` may name its outcomes, and `all_logs` are every model's."""
    log = stacked(logs, by_task=by_task)
    if has_columns(log.table, wanted):
        columns = columns_of(log.table, wanted)
    elif settings.outcome:
        columns = [settings.outcome]
    elif settings.label:
        columns = [log.table.find(*PREDICTIONS) or log.details.get("answer") or _response(log.table)]
    else:
        columns = [_default_outcome(logs, log, all_logs or logs, settings)]
    return ModelLog(model, log, [log.table.require(name) for name in columns])


def _response(table: Table) -> str:
    return table.find(*DETAILS["answer"]) or PREDICTIONS[0]


def model_in_column(column: str, word: str | None = None) -> str | None:
    """Return `NAME` from `NAME_correct`, `NAME.score`, `scores.NAME` and the like. `word` replaces the usual ones."""
    words = re.escape(word) if word else _OUTCOME_WORDS
    found = re.fullmatch(rf"(.+?)[{_JOINED} ](?:{words})|(?:{words})s?[{_JOINED} ](.+)", column, re.IGNORECASE)
    return (found[1] or found[2]) if found else None


def model_spellings(model: ModelLog) -> list[str]:
    """Return the names under which a model may stand in other columns, or in a price list."""
    spellings = [model.name, *map(model_in_column, model.outcomes[:1])]  # a log that is replayed has no outcomes
    return list(dict.fromkeys(filter(None, spellings)))


def detail_column(model: ModelLog, role: str, named: str | None = None) -> str | None:
    """Return the column of a model's answer, cost or other `role` in `DETAILS`, or None if it has none.

    In a wide table, the column's name joins the model's to the usual one or to `named`, in either order.
    """
    table = model.log.table
    if not model.is_wide:
        return table.find(named) if named else model.log.details.get(role) or table.find(*DETAILS[role])
    words = [named] if named else [*DETAILS[role], *(["answer"] if role == "answer" else [])]
    return next(iter(wide_columns(model, words).values()), None)


def wide_columns(model: ModelLog, words: Sequence[str]) -> dict[str, str]:
    """Return the column that joins a model's name to each of the words, for those that the wide table has."""
    table = model.log.table
    keys = set(map(name_key, table.columns))
    found = {}
    for word, name, mark in product(words, model_spellings(model), _JOINED):
        for column in (f"{name}{mark}{word}", f"{word}{mark}{name}", f"{word}s{mark}{name}"):
            if word not in found and name_key(column) in keys:
                found[word] = table.require(column)
    return found


def read_amounts(table: Table, column: str, *, blank: bool) -> np.ndarray:
    """Read costs or counts of tokens, which may not be negative."""
    values = table.numbers(column, blank=blank)
    table.refuse(values < 0, column, "is a negative cost")
    return values


def _holds_tokens(table: Table, column: str) -> bool:
    return bool(table.mapped(column, lambda cell: isinstance(structure(cell), list)).any())


def _mean_logprob(cell: Any) -> float:
    """Return the mean of a list of numbers, or of tokens as OpenAI's API gives them. Any other cell gives infinity."""
    tokens = structure(cell)
    if tokens is None or tokens == "" or tokens == []:
        return np.nan
    try:
        values = [at_path(token, ["logprob"]) if isinstance(token, dict) else token for token in tokens]
        known = [float(value) for value in values if value is not None]
        return fmean(known) if known else np.nan
    except (TypeError, ValueError, OverflowError):
        return np.inf


def stated_logprob_kind(table: Table) -> str | None:
    """Return the kind that one model's rows state in a column `logprob_kind`, or None if they state none."""
    if not table.find("logprob_kind"):
        return None
    stated = table.texts("logprob_kind")
    kinds = stated[np.isin(stated, KINDS)]
    if not len(kinds):
        return None
    table.refuse(np.isin(stated, KINDS) & (stated != kinds[0]), "logprob_kind", f"is not {kinds[0]!r}, as others are")
    return str(kinds[0])


def read_logprobs(table: Table, column: str) -> tuple[np.ndarray, str]:
    """Return the values, which may be minus infinity or NaN, and which kind they are. A list counts as its mean."""
    if not table.column(column).cells.values.is_numeric and _holds_tokens(table, column):
        values = table.mapped(column, _mean_logprob).astype(np.float64)
        kind = "mean"
        unreadable = np.zeros(len(table), dtype=bool)
    else:
        values, unreadable = table.parse(column)
        kind = kind_named_by(name_key(column))
    table.refuse(unreadable | (values > ROUND_OFF), column, "is not a log-probability, which is 0 or less")
    return np.minimum(values, 0), kind
