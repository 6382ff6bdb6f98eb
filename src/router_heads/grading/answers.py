"""The answers to be graded, from any table that has one in each row, or from a server's log."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, listing
from router_heads.features.messages import is_chat, last_user_text
from router_heads.importing.formats import answer_log, decision_log
from router_heads.importing.inputs.cells import chat_cell, input_texts, joined_text
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_as_table
from router_heads.importing.logs.usual import DETAILS
from router_heads.importing.long.models import columns_of
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.records import records_table
from router_heads.storage.lines import Line


@dataclass(frozen=True)
class Answered:
    row: Line  # as it is written out again
    prompt: str
    answer: str | None  # None where the call failed
    references: list[str]  # any of which is right
    known: Line  # the row, with the columns of `--inputs`


@dataclass(frozen=True)
class Grade:
    outcome: float | None
    by: str
    why_not: str | None = None  # where there is no outcome


def _answers_log(path: Path, reading: ImportSettings) -> Log:
    log = read_as_table(path, reading)
    if decision_log.is_decision_log(log.table):
        calls = decision_log.call_rows(log.table, "correct")
        marker = {answer_log.MARKER: answer_log.VERSION}
        log.table = records_table((call._replace(value=marker | call.value) for call in calls), log.table.source)
        if not log.table.find("response"):
            raise InputError(f"{path} holds no answers to grade. The server logs them only with --log-text.")
    return log


def _joining_keys(log: Log, columns: Sequence[str]) -> list[str]:
    parts = [log.table.mapped(name, lambda cell: chat_cell(cell, last_user_text)) for name in columns]
    return list(joined_text(parts))


def _inputs_rows(log: Log, texts: Sequence[str], inputs: Log) -> list[int | None]:
    """For each answer, its row in `inputs`: by the id if they share any, and else by the prompt."""
    ways = []
    if log.id and inputs.id:
        ways.append((list(log.table.ids(log.id)), list(inputs.table.ids(inputs.id))))
    if texts and inputs.text:
        ways.append((_joining_keys(log, texts), _joining_keys(inputs, inputs.text)))
    for ours, theirs in ways:
        rows = {key: row for row, key in enumerate(theirs) if key}
        if not rows.keys().isdisjoint(ours):
            return [rows.get(key) for key in ours]
    raise InputError(f"{inputs.table.source} shares no id and no prompt with {log.table.source}.")


def _references(cell: Any) -> list[str]:
    listed = structure(cell)
    if not isinstance(listed, list | tuple) or is_chat(listed):
        listed = [cell]
    return [text for text in map(cell_text, listed) if text]


def _answer_texts(log: Log, named: str | None) -> list[str | None]:
    """A blank cell is a failed call, unless a finish reason shows that the model gave an empty answer."""
    table = log.table
    column = table.require(named) if named else table.find(*DETAILS["answer"])
    if column is None:
        raise InputError(f"{table.source}: name its answers with --answer. It has {listing(table.columns, 30)}.")
    finished = table.texts_or_blank("finish_reason") != ""
    cells = table.raw_cells(column)
    texts = table.texts(column)
    answers: list[str | None] = []
    for cell, text, has_ended in zip(cells, texts, finished, strict=True):
        if text or has_ended:
            answers.append(cell if isinstance(cell, str) else text)
        else:
            answers.append(None)
    return answers


def read_answers(path: Path, reading: ImportSettings, reference: str | None) -> list[Answered]:
    """`reading` may name the `answer` and `text` columns, and a file of `inputs` with further ones."""
    log = _answers_log(path, reading)
    table = log.table
    texts = columns_of(log.table, reading.text) or log.text
    rows = table.records(table.columns)
    known = rows
    prompts = joined_text([input_texts(table, name) for name in texts]) if texts else [""] * len(table)
    cells: Sequence[Any] = [None] * len(table)
    if reading.inputs is not None:
        inputs = read_as_table(reading.inputs, ImportSettings(pool=True, encoding=reading.encoding))
        places = _inputs_rows(log, texts, inputs)
        theirs = inputs.table.records(inputs.table.columns)
        known = [row if at is None else theirs[at] | row for row, at in zip(rows, places, strict=True)]
        if reference and inputs.table.find(reference):
            column = inputs.table.raw_cells(reference)
            cells = [None if at is None else column[at] for at in places]
            reference = None
    if reference:
        if not table.find(reference):
            raise InputError(
                f"{table.source} has no column {reference!r} of right answers. If your file of prompts has it, name "
                f"that file with --inputs. The columns here are {listing(table.columns, 30)}."
            )
        cells = list(table.raw_cells(reference))
    answers = _answer_texts(log, reading.answer)
    references = [_references(cell) for cell in cells]
    return list(map(Answered, rows, prompts, answers, references, known))
