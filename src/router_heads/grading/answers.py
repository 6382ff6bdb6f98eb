"""The answers to be graded, from any table that has one in each row, a server's log or an OpenAI batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, listing
from router_heads.features.messages import is_chat
from router_heads.grading.joining import join
from router_heads.importing.formats import answer_log, decision_log, openai_batch
from router_heads.importing.inputs.cells import input_texts, joined_text
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_as_table
from router_heads.importing.logs.usual import DETAILS, usual_log
from router_heads.importing.long.models import columns_of
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.file import UserFile
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.records import records_table
from router_heads.storage.lines import Line
from router_heads.upstreams.completions import has_failed, is_moderated


@dataclass(frozen=True)
class Answered:
    row: Line  # as it is written out again
    prompt: str
    answer: str | None  # None where the call failed
    references: list[str]  # any of which is right
    known: Line  # the row, with the columns of `--inputs`
    listed_reference: str | None = None  # the list of references as one text, since the answer may be that list


@dataclass(frozen=True)
class AnswerLog:
    rows: list[Answered]
    is_served: bool  # so that a router chose which models saw the rows that are not fair
    notes: list[str]


@dataclass(frozen=True)
class Grade:
    outcome: float | None
    by: str
    why_not: str | None = None  # where there is no outcome


def _has_plain_answers(log: Log, reading: ImportSettings) -> bool:
    """A batch's column `response` holds only the nulls of its failed lines."""
    column = log.table.find(reading.answer) if reading.answer else log.table.find(*DETAILS["answer"])
    return column is not None and any(log.table.texts(column))


def _answers_log(path: Path, reading: ImportSettings) -> Log:
    log = read_as_table(path, reading)
    file = UserFile.of_table(path, log.table)
    if decision_log.is_decision_log(log.table):
        calls = decision_log.call_rows(log.table, "correct")
        marker = {answer_log.MARKER: answer_log.VERSION}
        log.table = records_table((call._replace(value=marker | call.value) for call in calls), log.table.source)
        if not log.table.find("response"):
            raise InputError(f"{path} holds no answers to grade. The server logs them only with --log-text.")
    elif not _has_plain_answers(log, reading) and (batch := openai_batch.from_table(file, reading)):
        if batch.is_inputs_only:
            raise InputError(f"{path} holds a batch's requests. Grade its output, and name this file with --inputs.")
        answers = records_table(openai_batch.answer_rows(batch), log.table.source)
        log = usual_log(UserFile.of_table(path, answers), reading, openai_batch.FORMAT)
    log.text = columns_of(log.table, reading.text) or log.text
    return log


def _inputs_log(path: Path, reading: ImportSettings, is_for_a_batch: bool) -> Log:
    settings = ImportSettings(pool=True, encoding=reading.encoding)
    inputs = read_as_table(path, settings)
    inputs = openai_batch.from_table(UserFile.of_table(path, inputs.table), settings) or inputs
    if is_for_a_batch:
        inputs.id = inputs.table.find("custom_id") or inputs.id
    return inputs


def _prompt_fields(inputs: Log, row: Line) -> Line:
    """Return a row's prompt under the name that import reads."""
    cell = structure(row[inputs.text[0]])
    return {"messages": cell} if is_chat(cell) else {"prompt": row[inputs.text[0]]}


def _listed(cell: Any) -> list[Any] | None:
    listed = structure(cell)
    return list(listed) if isinstance(listed, list | tuple) and not is_chat(listed) else None


def _references(cells: Sequence[Any]) -> list[list[str]]:
    """Return each cell's references. A list holds several, of which any is right.

    But the text `[0, 5]` is an interval or a vector. It is a list only in a column of lists of various lengths.
    """
    lists = [_listed(cell) for cell in cells]
    filled = [listed for cell, listed in zip(cells, lists, strict=True) if cell_text(cell)]
    lengths = {len(listed) for listed in filled if listed is not None}
    is_a_column_of_lists = None not in filled and (len(lengths) > 1 or lengths == {1})
    references = []
    for cell, listed in zip(cells, lists, strict=True):
        is_a_value = isinstance(cell, str) and not all(isinstance(item, str) for item in listed or ())
        items = [cell] if listed is None or (is_a_value and not is_a_column_of_lists) else listed
        references.append([text for text in map(cell_text, items) if text])
    return references


def _answer_texts(log: Log, named: str | None) -> list[str | None]:
    """Return None for a failed call. A blank cell is one, unless a finish reason shows an empty answer."""
    table = log.table
    column = table.require(named) if named else table.find(*DETAILS["answer"])
    if column is None:
        raise InputError(f"{table.source}: name its answers with --answer. It has {listing(table.columns, 30)}.")
    reasons = table.texts_or_blank("finish_reason")
    answers: list[str | None] = []
    for cell, text, reason in zip(table.raw_cells(column), table.texts(column), reasons, strict=True):
        ending = {"choices": [{"finish_reason": reason}]}
        if has_failed(ending) or (not text and (not reason or is_moderated(ending))):
            answers.append(None)
        else:
            answers.append(cell if isinstance(cell, str) else text)
    return answers


def read_answers(path: Path, reading: ImportSettings, reference: str | None) -> AnswerLog:
    """`reading` may name the `answer` and `text` columns, and a file of `inputs` with further ones."""
    log = _answers_log(path, reading)
    table = log.table
    rows = known = table.records(table.columns)
    prompts = list(joined_text([input_texts(table, name) for name in log.text])) if log.text else [""] * len(table)
    cells: Sequence[Any] = [None] * len(table)
    notes = []
    if reading.inputs is not None:
        is_a_batch = log.format == openai_batch.FORMAT
        inputs = _inputs_log(reading.inputs, reading, is_a_batch)
        their_reference = inputs.table.find(reference) if reference else None
        input_rows = inputs.table.records(inputs.table.columns)
        their_cells = inputs.table.raw_cells(their_reference) if their_reference else None
        joined = join(log, inputs, input_rows, their_cells, reading.trust_ids)
        notes = joined.notes
        known = [row if at is None else input_rows[at] | row for row, at in zip(rows, joined.places, strict=True)]
        if their_cells is not None:
            cells = [None if place is None else their_cells[place] for place in joined.places]
            reference = None
        if is_a_batch and inputs.text and not log.text:  # a batch's output has no prompts of its own
            their_prompts = input_texts(inputs.table, inputs.text[0])
            for row, place in enumerate(joined.places):
                if place is not None:
                    prompts[row] = their_prompts[place]
                    rows[row] |= _prompt_fields(inputs, input_rows[place])
    if reference:
        if not table.find(reference):
            raise InputError(
                f"{table.source} has no column {reference!r} of right answers. If your file of prompts has it, name "
                f"that file with --inputs. The columns here are {listing(table.columns, 30)}."
            )
        cells = list(table.raw_cells(reference))
    answers = _answer_texts(log, reading.answer)
    whole_lists = [cell_text(cell) if _listed(cell) is not None else None for cell in cells]
    is_served = table.has(answer_log.MARKER, "fair") and not table.find("input_digest")
    answered = list(map(Answered, rows, prompts, answers, _references(cells), known, whole_lists))
    return AnswerLog(answered, is_served, notes)
