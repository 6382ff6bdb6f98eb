"""Reads what benchmarks' tables often have beyond the usual columns: rarer names, turns, whole runs and trials.

Each step adds only what the usual reading of a plain table did not find.
"""

from dataclasses import replace
from typing import Any

import pandas as pd

from router_heads.data.importing.column_names import DETAILS
from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.features.messages import last_user_text
from router_heads.wire.conversation import History
from router_heads.wire.logged import is_chat

TURN = "turn"  # the column that numbers the turns of a question, from 1
_TURNS = "turns"  # the column that lists a question's prompts
_IDS = ("instance_id", "task_id", "problem_id")
_TEXTS = ("problem_statement", "question_content")
_OUTCOMES = ("resolved", "reward", "pass@1")
_WHOLE_RUNS = ("traj", "trajectory")
_TRIALS = ("trial", "epoch", "repeat", "repetition", "rollout")
# The columns that this module adds.
_FIRST_PROMPT = "first prompt"
_PROMPT_OF_TURN = "prompt of the turn"


def _has_repeats(table: Table, columns: list[str]) -> bool:
    """Return whether two rows are equal in all of these columns."""
    return bool(pd.DataFrame({name: table.ids(name) for name in columns}).duplicated().any())


def _key_columns(log: Log) -> list[str]:
    """Return the columns that should tell a log's rows apart."""
    return [name for name in (log.id, log.model_column) if name]


def _with_rarer_names(log: Log, *, has_own_rows: bool) -> Log:
    """Return the log with a missing id, text or outcome looked up under the names that benchmarks use.

    An outcome is looked up only if `has_own_rows`, which means that each row belongs to one model.
    """
    table = log.table
    outcomes = log.outcomes or (table.present(*_OUTCOMES) if has_own_rows else [])
    return replace(log, id=log.id or table.find(*_IDS), text=log.text or table.present(*_TEXTS)[:1], outcomes=outcomes)


def _with_joint_id(log: Log, columns: list[str]) -> Log:
    """Return the log with a new id column that joins the values of `columns`. Its name is theirs, with commas."""
    parts = zip(*(log.table.labels(name, Table.ids) for name in columns), strict=True)
    name = ",".join(columns)
    table = log.table.with_column(name, object_array(list(map("/".join, parts))))
    return replace(log, table=table, id=name)


def _with_named_id(log: Log, named: str) -> Log:
    """Return the log with the id that `--id` names, which may be several columns with commas between them.

    A log that lacks some of those takes the first. A file of inputs, for example, has one row for all turns of a
    question.
    """
    columns = named.split(",")
    if log.table.find(named) or not log.table.has(*columns):
        return replace(log, id=log.table.find(named, columns[0]) or log.id)
    return _with_joint_id(log, columns)


def _with_turns_apart(log: Log) -> Log:
    """Where a question has a row for each turn, make each turn an input, and the question their conversation."""
    turn = log.table.find(TURN)
    if not (log.id and turn) or len(set(log.table.ids(turn))) < 2 or not _has_repeats(log.table, _key_columns(log)):
        return log
    if not log.table.find("conversation_id"):
        log = replace(log, table=log.table.with_column("conversation_id", log.table.column(log.id)))
    note = f"Each input is identified by its {log.id!r} and its {turn!r}."
    return _with_joint_id(replace(log, notes=[*log.notes, note]), [str(log.id), turn])


def _first_prompt(run: Any) -> str | None:
    """Return the user's opening prompt in a run's chat, or None if the cell holds no chat."""
    chat = structure(run)
    return last_user_text(History.of(chat).opening) if is_chat(chat) else None


def _with_first_prompts(log: Log) -> Log:
    """Where a row holds a whole run, take its first user turn for the input. All that follows depends on the model."""
    column = log.table.find(*_WHOLE_RUNS)
    if log.text or column is None:
        return log
    prompts = pd.Series(log.table.mapped(column, _first_prompt))
    if log.id:  # a run that crashed may be empty
        prompts = prompts.groupby(log.table.ids(log.id)).transform("first")
    table = log.table.with_column(_FIRST_PROMPT, prompts.to_numpy(object))
    note = f"The input is the first user turn of {column!r}."
    # A simulated user words the same task anew in each run.
    return replace(log, table=table, text=[_FIRST_PROMPT], compared=[], notes=[*log.notes, note])


def _with_first_chats(log: Log) -> Log:
    """Where the text is a list with a chat for each turn, take the first."""
    first = log.table.find(f"{log.text[0]}.0") if len(log.text) == 1 else None
    if first and all(is_chat(structure(cell)) for cell in log.table.first_cells(first)):
        return replace(log, text=[first])
    return log


def _with_trials_averaged(log: Log, settings: ImportSettings) -> Log:
    """Where a model has several numbered trials of an input, replace them by one row with their means."""
    table = log.table
    trial = table.find(*_TRIALS)
    outcomes = table.present(settings.outcome) if settings.outcome else log.outcomes
    if not (log.id and trial and outcomes) or settings.label:
        return log
    if not _has_repeats(table, _key_columns(log)) or _has_repeats(table, [*_key_columns(log), trial]):
        return log
    amounts = {role: table.find(*DETAILS[role]) for role in ("cost", "input_tokens", "output_tokens")}
    amounts["cost"] = table.find(settings.cost) if settings.cost else amounts["cost"]
    details = {role: column for role, column in amounts.items() if column} | log.details
    return average_repeats(replace(log, outcomes=outcomes, details=details, notes=list(log.notes)), _key_columns(log))


def as_results(logs: list[Log], settings: ImportSettings) -> list[Log]:
    """Return the logs of models' results, with a row for each input and model."""
    results = []
    for log in logs:
        if log.is_plain:
            log = _with_rarer_names(log, has_own_rows=len(logs) > 1 or bool(log.model_column))
        if settings.id:
            log = _with_named_id(log, settings.id)
        if log.is_plain:
            log = log if settings.id else _with_turns_apart(log)
            log = _with_trials_averaged(_with_first_chats(_with_first_prompts(log)), settings)
        results.append(log)
    return results


def as_inputs(log: Log, settings: ImportSettings) -> Log:
    """Return the log of `--inputs`, with its id and text found by the same rules as in the logs of results."""
    if log.is_plain:
        log = _with_first_chats(_with_rarer_names(log, has_own_rows=False))
    return _with_named_id(log, settings.id) if settings.id else log


def with_prompts_of_turns(inputs: Log, joined: Table, results: Table) -> tuple[Log, Table]:
    """Return `inputs` and its `joined` rows, with a column of prompts added if they only list a question's turns.

    `results` has the same rows, and may number their turns. If it does not, each is a first turn.
    """
    column = joined.find(_TURNS)
    if inputs.text or not column or not all(isinstance(structure(cell), list) for cell in joined.first_cells(column)):
        return inputs, joined
    numbers = results.numbers(TURN) if results.find(TURN) else [1] * len(results)
    by_number = (dict(enumerate(structure(cell) or (), 1)) for cell in joined.raw_cells(column))
    prompts = object_array([turns.get(number) for turns, number in zip(by_number, numbers, strict=True)])
    if results.find(TURN):
        results.refuse(pd.isna(prompts), TURN, f"is not a turn of its question in {joined.source}, counted from 1")
    return replace(inputs, text=[_PROMPT_OF_TURN]), joined.with_column(_PROMPT_OF_TURN, prompts)
