"""Finds a pool's models: all that the logs have, or those that the user names."""

from collections.abc import Sequence

import numpy as np

from router_heads.errors import DoubtError, InputError, listing, unknown
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.metrics import name_words, says_no_outcome, says_wrong
from router_heads.importing.logs.usual import outcome_like, sampled_outcomes
from router_heads.importing.long.models import FILE_COLUMN, ModelLog, logs_by_model, named_model, own_rows, stacked
from router_heads.importing.long.suggestions import could_be_outcome, is_constant, most_ids_repeat
from router_heads.importing.results.details import model_in_column
from router_heads.importing.results.outcome_cells import NotOutcomesError, stray_cells
from router_heads.importing.settings import ImportSettings, names
from router_heads.importing.tables.cells import name_key

MAX_MODELS = 200
_NO_MODEL = {"conf", "prob", "probability", "logprob", "logprobs", "token", "tokens", "latency", "seconds", "time"}
_NO_MODEL |= {"price", "temperature", "weight", "difficulty", "split", "fold", "seed", "length", "id"}
_NO_MODEL |= {"response", "answer", "output", "pred", "prediction", "label", "flag", "fair"}
_DERIVED = {"any", "all", "both", "oracle", "majority", "average", "mean", "total"}  # from the models' outcomes


def _may_be_a_model(column: str) -> bool:
    return not (name_words(column) & _NO_MODEL or name_key(column).startswith(("is_", "has_")))


def _marked_columns(log: Log, own: list[str], settings: ImportSettings) -> dict[str, str]:
    """By model, the columns that say that they are outcomes, as `NAME_correct` does. Two for one model are refused."""
    marked: dict[str, list[str]] = {}
    for column in own:
        model = model_in_column(column, settings.outcome)
        if model:
            marked.setdefault(model, []).append(column)
    if len(marked) < 2:
        return {}
    bare = [] if settings.outcome else outcome_like(log.table, log.table.present(*marked), graded=True)
    for model, columns in marked.items():
        if len(columns) > 1 or bare:
            choices = [["--outcome", column.replace(model, "", 1).strip("|_./: ")] for column in columns]
            if bare:
                choices.append(["--models", *bare])
            rivals = listing([*bare[:1], *columns])
            raise DoubtError(f"{log.table.source}: each of {rivals} could be a model's outcome.", choices)
    return {model: columns[0] for model, columns in marked.items()}


def _by_model(columns: list[str]) -> dict[str, str]:
    found = {model_in_column(column) or column: column for column in columns}
    return found if len(found) == len(columns) else {column: column for column in columns}


def _guessed_columns(log: Log, settings: ImportSettings) -> dict[str, str]:
    """By model. Columns that the user names in full are taken as they are."""
    table = log.table
    wanted = names(settings.models)
    if wanted and table.has(*wanted) and not settings.outcome:
        return _by_model(table.present(*wanted))
    own = [name for name in table.columns if not name_words(name) & _DERIVED]
    marked = _marked_columns(log, own, settings)
    if marked:
        return marked
    if log.outcomes or settings.outcome or settings.label:
        return {}
    used = {name_key(name) for name in settings.hints}
    free = [name for name in own if name_key(name) not in used and _may_be_a_model(name)]
    return {column: column for column in outcome_like(table, free, graded=True, scale=settings.scale, share=0.5)}


def _likely_models(log: Log, columns: dict[str, str], settings: ImportSettings) -> list[str]:
    """A column of numbers in 0-1 among columns of 0 and 1 may be a graded model, or anything else."""
    likely = [model for model, column in columns.items() if not says_wrong(column)]
    if settings.scale or any(model != column for model, column in columns.items()):
        return likely
    return [model for model in likely if _is_binary(log, columns[model])] or likely


def _is_binary(log: Log, column: str) -> bool:
    values = sampled_outcomes(log.table, column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _has_strays(log: Log, column: str, settings: ImportSettings) -> bool:
    """Tell whether import would refuse the column for cells that are no outcome."""
    try:
        strays = stray_cells(log.table, column, log.table.outcomes(column, settings.scale), settings)
    except NotOutcomesError:
        return True
    return bool(strays.any()) and not settings.drop_bad_rows


def _no_models(logs: Sequence[Log], log: Log, columns: dict[str, str], settings: ImportSettings) -> set[str]:
    """Return the guessed columns that are settings, counters and the like, if they would get the log refused.

    `log` is the `logs` stacked. One that imports with such columns keeps them and gets a warning, so that its command
    keeps giving the same pool.
    """
    suspects = {column for column in columns.values() if not could_be_outcome(column, [log.table])}
    in_every_file = {column for column in suspects if all(part.table.find(column) for part in logs)}
    if any(most_ids_repeat(log, column, settings) for column in in_every_file):  # the rows are each model's own
        return in_every_file
    is_in_doubt = len(_likely_models(log, columns, settings)) < len(columns)
    if is_in_doubt or any(_has_strays(log, column, settings) for column in suspects):
        # A column that is always 0 or always 1 may still be a model's.
        return {column for column in suspects if says_no_outcome(column) or not _is_binary(log, column)}
    return set()


def _refuse_guess(log: Log, columns: dict[str, str], settings: ImportSettings) -> None:
    likely = _likely_models(log, columns, settings)
    others = [model for model in columns if model not in likely]
    if not others:
        return
    cause = f"{log.table.source}: {listing(others)} may be outcomes of models, or something else."
    constant = [model for model, column in columns.items() if is_constant(log.table, column)]
    if constant:
        cause += f" {listing(constant)} never changes; if it is a model too, add it to --models."
    offers = ([model for model in models if model not in constant] for models in (likely, columns))
    raise DoubtError(cause, [["--models", *models] for models in dict.fromkeys(map(tuple, offers)) if len(models) > 1])


def _named_columns(log: Log, found: dict[str, str], wanted: list[str]) -> dict[str, str]:
    named = {}
    for name in wanted:
        key = name_key(name)
        alike = [model for model in found if key in (name_key(model), name_key(found[model]))]
        if not alike and (column := log.table.find(name)):
            named[column] = column
            continue
        alike = alike or [model for model in found if key in name_key(model)]
        if len(alike) > 1:
            raise InputError(f"{name!r} could be {listing(alike)}. Name one in full.")
        named |= {model: found[model] for model in alike}
        if not alike:
            raise unknown("column or model", name, dict.fromkeys([*found, *log.table.columns]))
    return named


def _models_note(log: Log, columns: dict[str, str]) -> str:
    known = {*columns.values(), log.id, *log.text, log.category, log.fair, FILE_COLUMN}
    others = [name for name in log.table.columns if name not in known and not any(model in name for model in columns)]
    but = f", and {listing(others, 12)} are not" if others else ""
    return f"Each column of outcomes is taken as a model{but}; --models chooses."


def _wide(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog] | None:
    """Files that have the same models are stacked, and others are joined."""
    if any(log.model_column or log.model or (log.outcomes and len(logs) > 1) for log in logs):
        return None
    wanted = names(settings.models)
    whole = stacked(logs)
    guessed = [log.models or _guessed_columns(log, settings) for log in logs]
    columns = {model: column for own in guessed for model, column in own.items()}
    if not wanted and not logs[0].models:
        no_models = _no_models(logs, whole, columns, settings)
        columns = {model: column for model, column in columns.items() if column not in no_models}
    if max(len(own.keys() & columns) for own in guessed) < 2 and not (wanted and whole.table.has(*wanted)):
        return None
    if wanted:
        columns = _named_columns(whole, columns, wanted)
    elif not logs[0].models:
        _refuse_guess(whole, columns, settings)
        whole.notes.append(_models_note(whole, columns))
    shared = {tuple(range(len(logs))): whole}
    models = []
    for model, column in columns.items():
        holders = tuple(at for at, log in enumerate(logs) if log.table.find(column))
        if holders not in shared:
            shared[holders] = stacked([logs[at] for at in holders])
        models.append(ModelLog(model, shared[holders], [column], is_wide=True))
    return models


def _refuse_table_of_inputs(logs: Sequence[Log], settings: ImportSettings) -> None:
    """Among the models' files, the one with the texts and no outcomes is no model."""
    with_text = [log for log in logs if log.text]
    others_have_outcomes = all(log.outcomes for log in logs if not log.text)
    if (
        len(logs) > 2
        and len(with_text) == 1
        and others_have_outcomes
        and not with_text[0].outcomes
        and not settings.models
    ):
        path = with_text[0].path
        raise DoubtError(f"{path} has texts and no outcomes, so it may hold the inputs.", [["--inputs", str(path)]])


def _own(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    _refuse_table_of_inputs(logs, settings)
    found = logs_by_model(logs)
    chosen = list(dict.fromkeys(named_model(name, found) for name in names(settings.models))) or list(found)
    if len(chosen) < 2:
        return []
    _require_few(chosen)
    by_task = any(len(found[model]) > 1 for model in chosen)
    all_logs = [log for model in chosen for log in found[model]]
    return [own_rows(model, found[model], (), settings, by_task=by_task, all_logs=all_logs) for model in chosen]


def _require_few(models: Sequence[str]) -> None:
    if len(models) > MAX_MODELS:
        raise InputError(f"A pool takes at most {MAX_MODELS} models; choose among {listing(models)} with --models.")


def pool_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    models = _wide(logs, settings) or _own(logs, settings)
    if len(models) < 2:
        table = logs[0].table
        raise InputError(
            f"{table.source}: a pool needs two models or more. Give a file for each, the column that names them with "
            "--model-column, or their outcome columns with --models; ratings also need --scale LOW HIGH. It has "
            f"{listing(table.columns, 30)}."
        )
    _require_few([model.name for model in models])
    return models
