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
_FILE_OUTCOME = "each file's own outcome"

_SEPARATORS = "|_./:"  # may come between a model's name and a word, as in `NAME_correct`
_OUTCOME_WORDS = "|".join(sorted((*OUTCOMES, *POOL_OUTCOMES), key=len, reverse=True))


@dataclass(frozen=True)
class ModelLog:
    """One model's rows. The models of a wide table hold the same `log`."""

    name: str
    log: Log
    outcomes: list[str]  # a column for each event
    is_wide: bool = False  # whether the model is a set of columns in a table that has a row for each input


def columns_of(table: Table, value: Names) -> list[str]:
    """Return the columns that a flag names. `a,b` is two columns, unless one is called that."""
    return [part for name in names(value) for part in ([name] if table.find(name) else name.split(","))]


def has_columns(table: Table, value: Names) -> bool:
    """Return whether a flag names at least one column, and the table has all that it names."""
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
        outcomes = [_FILE_OUTCOME]  # tasks differ in their metric
        tables = [
            file_table.with_column(_FILE_OUTCOME, log.table.column(log.outcomes[0]))
            for file_table, log in zip(tables, logs, strict=True)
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
    """Return `table`, which holds rows of `log`, with its text and details also under their names in `first`."""
    name_pairs = list(zip(first.text, log.text, strict=True)) if len(first.text) == len(log.text) else []
    name_pairs += [(name, log.details[role]) for role, name in first.details.items() if role in log.details]
    added: dict[str, Column] = {
        first_name: table.column(log_name) for first_name, log_name in name_pairs if first_name not in table.columns
    }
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
    tasks_repeat = len({log.task for log in logs}) < len(logs)
    model_names = []
    for log, folder in zip(logs, folders, strict=True):
        if log.model:
            model_names.append(log.model)
        elif tasks_repeat and len(set(folders)) > 1:
            model_names.append(folder.name)
        else:
            model_names.append(log.run if tasks_repeat and log.run else log.path.stem)
    counts = pd.Series([(name, log.task) for name, log in zip(model_names, logs, strict=True)]).value_counts()
    run_twice = {name for (name, _), count in counts.items() if count > 1}
    return [
        f"{name} {log.run}" if name in run_twice and log.run else name
        for name, log in zip(model_names, logs, strict=True)
    ]


def logs_by_model(logs: Sequence[Log]) -> dict[str, list[Log]]:
    """Return each model's logs. A file with several models is cut into one log for each."""
    by_model: dict[str, list[Log]] = {}
    for log, name in zip(logs, _file_models(logs), strict=True):
        if not log.model_column:
            by_model.setdefault(name, []).append(log)
            continue
        codes, models = pd.factorize(log.table.labels(log.model_column, Table.names))
        for code, model in enumerate(models):
            by_model.setdefault(model, []).append(replace(log, table=log.table.take(np.flatnonzero(codes == code))))
    return by_model


def named_model(wanted: str, models: dict[str, list[Log]]) -> str:
    """Return the model that `wanted` names: by its name, its file's or its folder's, or by a part that only it has."""
    key = name_key(wanted)
    files = {model: {name_key(log.path.stem) for log in logs} | {name_key(model)} for model, logs in models.items()}
    folders = {model: {name_key(log.path.resolve().parent.name) for log in logs} for model, logs in models.items()}
    for matches in (  # from the strictest match to the loosest
        [model for model in models if key == name_key(model)],
        [model for model in models if key in files[model]],
        [model for model in models if is_without_prefix(key, name_key(model))],
        [model for model in models if any(key in alias for alias in files[model])],
        [model for model in models if key in name_key(model)],
        [model for model in models if any(key in alias for alias in folders[model])],
    ):
        if len(matches) == 1:
            return matches[0]
    partial_matches = [model for model in models if key in name_key(model)]
    if len(partial_matches) > 1:
        raise InputError(f"{wanted!r} could be {listing(partial_matches)}. Name one in full.")
    columns = [name for logs in models.values() for name in logs[0].table.columns]
    raise unknown("column or model", wanted, dict.fromkeys([*(models if len(models) > 1 else ()), *columns]))


def _default_outcome(logs: Sequence[Log], log: Log, all_logs: Sequence[Log], settings: ImportSettings) -> str:
    """Return the outcome column of a model for which the user named none, or refuse the log if none is certain.

    `logs` are the model's files, `log` is those stacked, and `all_logs` are every model's.

    A pair takes a plain table's only 0/1 column, unless its name speaks against that.
    """
    log_to_check = next((part for part in logs if not part.outcomes and not part.is_plain), log)
    if log_to_check.outcomes:
        return log.outcomes[0]
    candidates = log_to_check.doubtful
    if log_to_check.is_plain:
        binary = outcome_like(log_to_check.table, scale=settings.scale)
        if len(binary) == 1 and not settings.pool and not says_wrong(binary[0]):
            log.notes.append(
                f"{binary[0]!r} is the only column of outcomes, and a high value in it is read as a right answer."
            )
            return binary[0]
        has_plausible = any(could_be_outcome(name, [part.table for part in all_logs]) for name in binary)
        candidates = binary if has_plausible else [*binary, *outcome_like(log_to_check.table, graded=True)]
    raise no_outcome_error(log_to_check, candidates, all_logs, settings)


def own_rows(
    model: str,
    logs: Sequence[Log],
    wanted: Names,
    settings: ImportSettings,
    *,
    by_task: bool,
    all_logs: Sequence[Log] = (),
) -> ModelLog:
    """Return the `ModelLog` of a model that has separate rows: its `logs` stacked, and its columns of outcomes.

    `wanted` may name those columns, and `all_logs` are every model's.
    """
    log = stacked(logs, by_task=by_task)
    if has_columns(log.table, wanted):
        columns = columns_of(log.table, wanted)
    elif settings.outcome:
        columns = [settings.outcome]
    elif settings.label:
        columns = [log.table.find(*PREDICTIONS) or log.details.get("answer") or _answer_column(log.table)]
    else:
        columns = [_default_outcome(logs, log, all_logs or logs, settings)]
    return ModelLog(model, log, [log.table.require(name) for name in columns])


def _answer_column(table: Table) -> str:
    """Return the column of the model's answers or, if there is none, the usual name for the refusal to cite."""
    return table.find(*DETAILS["answer"]) or PREDICTIONS[0]


def model_in_column(column: str, word: str | None = None) -> str | None:
    """Return `NAME` from `NAME_correct`, `NAME.score`, `scores.NAME` and the like. `word` replaces the usual ones."""
    words = re.escape(word) if word else _OUTCOME_WORDS
    match = re.fullmatch(rf"(.+?)[{_SEPARATORS} ](?:{words})|(?:{words})s?[{_SEPARATORS} ](.+)", column, re.IGNORECASE)
    return (match[1] or match[2]) if match else None


def model_spellings(model: ModelLog) -> list[str]:
    """Return the names under which a model may appear in other columns, or in a price list."""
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
    """Return, by word, the wide table's column that joins the model's name to that word, where there is one."""
    table = model.log.table
    keys = set(map(name_key, table.columns))
    columns = {}
    for word, name, separator in product(words, model_spellings(model), _SEPARATORS):
        for column in (f"{name}{separator}{word}", f"{word}{separator}{name}", f"{word}s{separator}{name}"):
            if word not in columns and name_key(column) in keys:
                columns[word] = table.require(column)
    return columns


def read_amounts(table: Table, column: str, *, blank: bool, what: str = "cost") -> np.ndarray:
    """Read costs or counts of tokens, which may not be negative. `what` says which they are, for the refusal."""
    values = table.numbers(column, blank=blank)
    table.refuse(values < 0, column, f"is a negative {what}")
    return values


def _holds_token_lists(table: Table, column: str) -> bool:
    """Return whether any cell of the column is a list, as the log-probabilities of an answer's tokens are."""
    return bool(table.mapped(column, lambda cell: isinstance(structure(cell), list)).any())


def _mean_logprob(cell: Any) -> float:
    """Return the mean of a list of numbers, or of tokens as OpenAI's API gives them.

    A blank cell or an empty list gives NaN. Any other cell gives infinity, which the caller refuses.
    """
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
    table.refuse(
        np.isin(stated, KINDS) & (stated != kinds[0]), "logprob_kind", f"is not {kinds[0]!r}, as it is in other rows"
    )
    return str(kinds[0])


def read_logprobs(table: Table, column: str) -> tuple[np.ndarray, str]:
    """Return a column's log-probabilities (minus infinity and NaN occur) and their kind. A list gives its mean."""
    if not table.column(column).cells.values.is_numeric and _holds_token_lists(table, column):
        values = table.mapped(column, _mean_logprob).astype(np.float64)
        kind = "mean"
        unreadable = np.zeros(len(table), dtype=bool)
    else:
        values, unreadable = table.parse(column)
        kind = kind_named_by(name_key(column))
    table.refuse(unreadable | (values > ROUND_OFF), column, "is not a log-probability, which is 0 or less")
    return np.minimum(values, 0), kind
