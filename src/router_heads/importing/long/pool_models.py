"""Finds a pool's models: all that the logs have, or those that the user names."""

from collections.abc import Sequence

import numpy as np

from router_heads.errors import DoubtError, InputError, listing, unknown
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.metrics import name_words, says_wrong
from router_heads.importing.logs.usual import outcome_like, sampled_outcomes
from router_heads.importing.long.models import FILE_COLUMN, ModelLog, logs_by_model, named_model, own_rows, stacked
from router_heads.importing.results.details import model_in_column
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


def _refuse_guess(log: Log, columns: dict[str, str], settings: ImportSettings) -> None:
    """A column of numbers in 0-1 among columns of 0 and 1 may be a graded model, or anything else."""
    likely = [model for model, column in columns.items() if not says_wrong(column)]
    if not settings.scale and all(model == column for model, column in columns.items()):
        samples = {model: sampled_outcomes(log.table, columns[model]) for model in likely}
        binary = [model for model, values in samples.items() if np.isin(values[~np.isnan(values)], (0, 1)).all()]
        likely = binary or likely
    others = [model for model in columns if model not in likely]
    if others:
        choices = [["--models", *found] for found in (likely, list(columns)) if len(found) > 1]
        raise DoubtError(
            f"{log.table.source}: {listing(others)} may be outcomes of models, or something else.", choices
        )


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
    if max(map(len, guessed)) < 2 and not (wanted and whole.table.has(*wanted)):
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
    return [own_rows(model, found[model], (), settings, by_task=by_task) for model in chosen]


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
