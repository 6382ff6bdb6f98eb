"""Reads the answers to be graded, each with its prompt and references.

They come from any table with one answer in each row, a server's log or an OpenAI batch. The file of `--inputs` may add
columns, and is joined on the id or the prompt. A "reference" here is a right answer, not the reference model.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.adapters import read_as_table
from router_heads.data.importing.column_names import DETAILS, usual_log
from router_heads.data.importing.formats import answer_log, decision_log, openai_batch
from router_heads.data.importing.formats.mmlu_pro import with_options
from router_heads.data.importing.inputs.input_cells import (
    after_system_prompts,
    chat_cell,
    holds_requests,
    input_texts,
    joined_text,
    system_column,
)
from router_heads.data.importing.inputs.requests import with_reply_texts
from router_heads.data.importing.joining import MOST_STRAY, texts_differ
from router_heads.data.importing.log import Log
from router_heads.data.importing.models import columns_of
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import at_path, cell_text, structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import records_table
from router_heads.data.importing.tables.table import Table
from router_heads.errors import DoubtError, InputError, listing
from router_heads.features.messages import chat_text, last_user_text
from router_heads.storage.documents import plain
from router_heads.storage.lines import DECISION_MARKER, Line
from router_heads.storage.text import counted
from router_heads.traffic.collecting.conversations import SESSION
from router_heads.traffic.collecting.row_requests import ROW_SETTINGS, SERVED_REQUEST, fields_in, whole_rows
from router_heads.traffic.grading.choices import listed_choices, split_choices
from router_heads.wire import chat, replay, responses
from router_heads.wire.logged import is_chat, with_chat_tool_calls

_InputRows = list[int | None]  # for each answer, its row in the inputs
_SAMPLE_MARKS = ("fair", "drawn")
_UNMARKED = "marks_before_limit"  # the column of the marks that a row lost, since `grade` stopped before that row


def _is_true(cell: Any) -> bool:
    return str(cell).casefold() in ("true", "1")  # a CSV file holds it as text


def outside_the_sample(row: Line) -> Line:
    """Return a row that was not judged, with its marks of the random sample, `fair` and `drawn`, set to False.

    The row records which marks it had, so that a later run can restore them.
    """
    marks = [name for name in _SAMPLE_MARKS if _is_true(row.get(name))]
    return row | dict.fromkeys(marks, False) | {_UNMARKED: " ".join(marks) or None}


def _with_marks_restored(row: Line) -> Line:
    """Return a row with the marks of the random sample that `outside_the_sample` took from it."""
    marks = [name for name in _SAMPLE_MARKS if name in str(row.get(_UNMARKED)).split()]
    return chat.without_fields(row, _UNMARKED) | dict.fromkeys(marks, True)


@dataclass(frozen=True)
class Answered:
    """One row of the log: a model's answer, and all that is known of what it was asked."""

    row: Line  # as it is written out again
    prompt: str
    answer: str | None  # None where the call failed
    references: list[str]  # any of which is right
    known: Line  # the row, with the columns of `--inputs`
    listed_reference: str | None = None  # the list of references as one text, since the answer may be that list
    request: str = ""  # the prompt with its system prompt and tool calls, in whichever protocol it was logged
    own_grade: str = ""  # the cell in which the user has graded this answer

    @property
    def model(self) -> str:
        return str(self.row.get("model") or "")

    @property
    def input(self) -> str:
        """The key that all answers to one input share: the input's id, or else its text."""
        return cell_text(self.row.get("id")) or self.request or self.prompt

    @property
    def conversation(self) -> str:
        """The key that all turns of one conversation share: its `session`, or else the input's key."""
        return cell_text(self.row.get(SESSION)) or self.input

    @cached_property
    def demands(self) -> Line:
        """The request's tools, and the format that it asks for, where it has any."""
        holders = [
            self.row,
            *(fields_in(self.row.get(name)) for name in (ROW_SETTINGS, SERVED_REQUEST)),
        ]

        def first(*paths: str) -> Any:
            """Return the first value that is not empty at any of these dotted paths, in the row or its request."""
            values = (plain(at_path(holder, path.split("."))) for holder in holders for path in paths)
            return next(filter(None, values), None)

        values_by_name = {name: first(*paths) for name, paths in replay.SHOWN_TO_A_JUDGE.items()}
        return {name: value for name, value in values_by_name.items() if value}

    @property
    def is_fair(self) -> bool:
        """Whether the row is of the random sample that every model answered."""
        return _is_true(self.row.get("fair"))

    @property
    def is_drawn(self) -> bool:
        """Whether the row is of a random sample, even one that only the reference model was asked about."""
        return self.is_fair or _is_true(self.row.get("drawn"))

    @property
    def lacks_history(self) -> bool:
        """Whether the request continues earlier turns that only its provider has."""
        fields = self.row | chat.object_in(self.row.get(SERVED_REQUEST))
        return responses.held_history(fields | {"input": plain(structure(self.row.get("messages")))}) is not None


@dataclass(frozen=True)
class Answers:
    """All the answers of a log, with notes for the user on how they were read."""

    rows: list[Answered]
    is_served: bool  # whether it is a server's log, where a router chose which models saw the rows that are not fair
    notes: list[str]


@dataclass(frozen=True)
class Grade:
    """An answer's outcome from 0 to 1, or None, and the rule, function or judge `by` which it was graded."""

    outcome: float | None
    by: str
    why_not: str | None = None  # where there is no outcome


def _has_plain_answers(log: Log, reading: ImportSettings) -> bool:
    """Tell whether the file has a column of answers with any text in it.

    A batch's column `response` holds only the nulls of its failed lines.
    """
    column = log.table.find(reading.answer) if reading.answer else log.table.find(*DETAILS["answer"])
    return column is not None and any(log.table.texts(column))


def _whole_requests(path: Path, table: Table, encoding: str | None) -> dict[int, Line]:
    """Return the requests in a server's log, graded or not, by the number of their line.

    A table splits an object into columns, which keep neither a schema's order nor its nulls.
    """
    is_ours = table.has(DECISION_MARKER) or table.has(answer_log.MARKER)
    if not (is_ours and any(map(_is_part_of_request, table.columns))):
        return {}
    rows = zip(table.lines.tolist(), whole_rows(path, table, encoding), strict=True)
    return {line: row[SERVED_REQUEST] for line, row in rows if isinstance(row.get(SERVED_REQUEST), dict)}


def _is_part_of_request(column: str) -> bool:
    return column.startswith(f"{SERVED_REQUEST}.")


def _with_request(row: Line, request: Line | None) -> Line:
    """Return the row with its whole request in place of the columns that it was split into, if there is one."""
    if request is None:
        return row
    return {name: cell for name, cell in row.items() if not _is_part_of_request(name)} | {SERVED_REQUEST: request}


def _answers_log(path: Path, log: Log, reading: ImportSettings) -> Log:
    """Return the log with one row for each answer. A server's log and a batch's output are unpacked for that."""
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
    elif not reading.answer:
        log = with_reply_texts(log)
    log.text = columns_of(log.table, reading.text) or log.text
    return log


def _inputs_log(path: Path, reading: ImportSettings, is_for_a_batch: bool) -> Log:
    """Read the file of `--inputs`. For a batch's output, it is joined on its `custom_id` if it has one."""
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


def _list_in(cell: Any) -> list[Any] | None:
    """Return the list that a cell holds, or None if it holds a chat or no list."""
    value = structure(cell)
    return list(value) if isinstance(value, list | tuple) and not is_chat(value) else None


def _references(cells: Sequence[Any]) -> list[list[str]]:
    """Return each cell's references. A list holds several, of which any is right.

    But the text `[0, 5]` is an interval or a vector. It is a list only in a column of lists of various lengths.
    """
    lists = [_list_in(cell) for cell in cells]
    filled_lists = [cell_list for cell, cell_list in zip(cells, lists, strict=True) if cell_text(cell)]
    lengths = {len(cell_list) for cell_list in filled_lists if cell_list is not None}
    is_a_column_of_lists = None not in filled_lists and (len(lengths) > 1 or lengths == {1})
    references = []
    for cell, cell_list in zip(cells, lists, strict=True):
        may_be_one_value = isinstance(cell, str) and not all(isinstance(item, str) for item in cell_list or ())
        items = [cell] if cell_list is None or (may_be_one_value and not is_a_column_of_lists) else cell_list
        references.append([text for text in map(cell_text, items) if text])
    return references


def _answer_texts(log: Log, answer_column: str | None) -> list[str | None]:
    """Return each row's answer, or None where the call failed.

    A blank cell is a failed call, unless a finish reason shows that the model gave an empty answer.
    """
    table = log.table
    column = (
        table.require(answer_column) if answer_column else log.details.get("answer") or table.find(*DETAILS["answer"])
    )
    if column is None:
        raise InputError(f"{table.source}: name its answers with --answer. It has {listing(table.columns, 30)}.")
    reasons = table.texts_or_blank("finish_reason")
    answers: list[str | None] = []
    for cell, text, reason in zip(table.raw_cells(column), table.texts(column), reasons, strict=True):
        if chat.means_failure(reason) or (not text and (not reason or chat.means_moderation(reason))):
            answers.append(None)
        else:
            answers.append(cell if isinstance(cell, str) else text)
    return answers


def _text_with_tool_calls(cell: Any) -> str:
    """Return a cell's chat as text, including its calls of tools."""
    return chat_cell(cell, lambda turns: chat_text(with_chat_tool_calls(turns)))


def _requests_as_text(log: Log) -> np.ndarray:
    """Return all that each row's model saw. In our own logs, the chat holds any system prompt that was sent."""
    table = log.table
    column = log.text[0]
    if len(log.text) > 1 or not holds_requests(table, column):
        return _whole_prompts(log)
    system = None if table.has(answer_log.MARKER) else system_column(table, column)
    return after_system_prompts(table, system, table.mapped(column, _text_with_tool_calls))


def read_answers(
    path: Path,
    reading: ImportSettings,
    reference: str | None,
    own_grades: str | None = None,
    against: str | None = None,
) -> Answers:
    """Read a log's answers, with their prompts, references and any grades that the user gave.

    `reading` may name the `answer` and `text` columns, and a file of `inputs` with further ones. `reference` and
    `own_grades` name columns of either file. `against` is the model that the others are compared with.
    """
    log = read_as_table(path, reading)
    requests = _whole_requests(path, log.table, reading.encoding)
    log = _answers_log(path, log, reading)
    table = log.table
    records = map(_with_marks_restored, table.records(table.columns))
    rows = known = list(map(_with_request, records, map(requests.get, table.lines.tolist())))
    prompts = list(_whole_prompts(log)) if log.text else [""] * len(table)
    request_texts = list(_requests_as_text(log)) if log.text else list(prompts)
    reference_cells: Sequence[Any] = [None] * len(table)
    notes: list[str] = []
    user_grade_cells = [""] * len(table)
    if reading.inputs is not None:
        is_a_batch = log.format == openai_batch.FORMAT
        inputs = _inputs_log(reading.inputs, reading, is_a_batch)
        input_reference_column = inputs.table.find(reference) if reference else None
        input_rows = inputs.table.records(inputs.table.columns)
        input_references = inputs.table.raw_cells(input_reference_column) if input_reference_column else None
        joined_rows, notes = _join(log, inputs, input_rows, input_references, reading.trust_ids)
        known = [
            row if input_row is None else input_rows[input_row] | row
            for row, input_row in zip(rows, joined_rows, strict=True)
        ]
        if own_grades and inputs.table.find(own_grades):
            user_grade_cells = _own_grades_in(inputs, own_grades, log, joined_rows, against)
            own_grades = None  # so that the log's columns are not searched too
            notes = notes if input_reference_column else []  # few answers are expected to have one
        if input_references is not None:
            reference_cells = [None if input_row is None else input_references[input_row] for input_row in joined_rows]
            reference = None  # so that the log's columns are not searched too
        if is_a_batch and inputs.text and not log.text:  # a batch's output has no prompts of its own
            input_prompts = input_texts(inputs.table, inputs.text[0])
            input_requests = _requests_as_text(inputs)
            for row, input_row in enumerate(joined_rows):
                if input_row is not None:
                    prompts[row] = input_prompts[input_row]
                    request_texts[row] = input_requests[input_row]
                    rows[row] |= _prompt_fields(inputs, input_rows[input_row])
    if reference:
        if not table.find(reference):
            raise InputError(
                f"{table.source} has no column {reference!r} of right answers. If your file of prompts has it, name "
                f"that file with --inputs. The columns here are {listing(table.columns, 30)}."
            )
        reference_cells = list(table.raw_cells(reference))
    if own_grades:
        user_grade_cells = list(table.texts(table.require(own_grades)))
    answers = _answer_texts(log, reading.answer)
    whole_lists = [cell_text(cell) if _list_in(cell) is not None else None for cell in reference_cells]
    is_served = table.has(answer_log.MARKER, "fair") and not table.find("input_digest")
    answered = list(
        map(
            Answered,
            rows,
            prompts,
            answers,
            _references(reference_cells),
            known,
            whole_lists,
            request_texts,
            user_grade_cells,
        )
    )
    return Answers(answered, is_served, notes)


# Joining the answers with the file of `--inputs`


def _own_grades_in(inputs: Log, column: str, log: Log, joined_rows: _InputRows, against: str | None) -> list[str]:
    """Return the user's grade of each answer from a column of the inputs, or "" where there is none.

    A row of the inputs that names no model grades the only model that it can mean, and is refused if there are several.
    """
    cells = inputs.table.texts(column)
    models = log.table.texts_or_blank("model")
    input_models = inputs.table.texts_or_blank("model")
    graded_models = sorted(set(models) - {against})
    if len(graded_models) > 1 and ((input_models == "") & (cells != "")).any():
        raise InputError(
            f"{inputs.table.source} needs a column `model`, to say which of {listing(graded_models)} each grade "
            "belongs to."
        )
    only_model = next(iter(graded_models), None)
    return [
        cells[input_row] if input_row is not None and (input_models[input_row] or only_model) == model else ""
        for input_row, model in zip(joined_rows, models, strict=True)
    ]


def _whole_prompts(log: Log) -> np.ndarray:
    """Return each row's text columns, joined into one prompt."""
    return joined_text([input_texts(log.table, name) for name in log.text])


def _last_questions(log: Log) -> np.ndarray:
    """Return each row's prompt, with a chat reduced to the user's last message.

    A server logs a chat, with a system prompt, where the file of inputs may have only the question.
    """
    return joined_text([log.table.mapped(name, lambda cell: chat_cell(cell, last_user_text)) for name in log.text])


def _look_up(keys: Sequence[str], input_keys: Sequence[str], contents: Sequence[object]) -> _InputRows:
    """Return for each key the row of the inputs that has it, whatever its white space, or None.

    A key that appears on several rows finds none of them, unless those rows have the same `contents`.
    """
    row_by_key: dict[str, int | None] = {}
    for row, key in enumerate(" ".join(key.split()) for key in input_keys):
        first_row = row_by_key.setdefault(key, row)
        if not key or (first_row is not None and contents[first_row] != contents[row]):
            row_by_key[key] = None
    return [row_by_key.get(" ".join(key.split())) for key in keys]


def _first_matches(*joins: _InputRows) -> _InputRows:
    """Return for each answer its row in the first of these joins that finds one, or None."""
    return [next((row for row in candidates if row is not None), None) for candidates in zip(*joins, strict=True)]


def _by_prompt(log: Log, inputs: Log, input_rows: Sequence[Line], contents: Sequence[object]) -> _InputRows:
    """Return each answer's row in the inputs, by matching prompts.

    Whole prompts are tried first, and then the last questions: with the inputs' choices appended, as they are, and with
    the log's choices removed.
    """
    questions = list(_last_questions(log))
    input_questions = list(_last_questions(inputs))
    lettered_questions = list(map(with_options, input_questions, map(listed_choices, input_rows)))
    return _first_matches(
        _look_up(list(_whole_prompts(log)), list(_whole_prompts(inputs)), contents),
        _look_up(questions, lettered_questions, contents),
        _look_up(questions, input_questions, contents),
        _look_up([split_choices(question)[0] for question in questions], input_questions, contents),
    )


def _prompts_differ(log_texts: np.ndarray, inputs_texts: np.ndarray) -> np.ndarray:
    """Flag the pairs of texts that are different prompts, although each file may wrap its prompts in a template.

    Where only numbers vary, the template is the question. Each pair is then compared alone, so that no template is
    removed.
    """
    if len({re.sub(r"[\d\W]+", "", text) for text in log_texts}) > 1:
        return texts_differ(log_texts, inputs_texts)
    pairs = zip(log_texts, inputs_texts, strict=True)
    return np.array(
        [texts_differ(object_array([log_text]), object_array([input_text]))[0] for log_text, input_text in pairs],
        dtype=bool,
    )


def _rows_with_other_prompts(log: Log, inputs: Log, by_id: _InputRows) -> list[int]:
    """Return the rows of the log whose id finds a row of the inputs with a different prompt."""
    rows = np.array([row for row, input_row in enumerate(by_id) if input_row is not None], dtype=int)
    input_rows = np.array([by_id[row] for row in rows], dtype=int)
    differ = _prompts_differ(_last_questions(log)[rows], _last_questions(inputs)[input_rows])
    if differ.any():
        differ &= _prompts_differ(_whole_prompts(log)[rows], _whole_prompts(inputs)[input_rows])
    return list(rows[differ])


def _why_nothing_joins(log: Log, inputs: Log) -> str:
    """Return the message for a file of inputs in which no answer finds its row."""
    keys = {}
    if log.id and inputs.id:
        keys["id"] = (log.table.ids(log.id), inputs.table.ids(inputs.id))
    if log.text and inputs.text:
        keys["prompt"] = (_last_questions(log), _last_questions(inputs))
    for name, (log_keys, input_keys) in keys.items():
        if shared := sorted(set(log_keys) & set(input_keys) - {""}):
            return (
                f"Each {name} that {inputs.table.source} shares with {log.table.source} appears there on several rows "
                f"that differ ({listing(shared)}). Keep one row for each {name}."
            )
    return f"{inputs.table.source} shares no id and no prompt with {log.table.source}."


def _join(
    log: Log, inputs: Log, input_rows: Sequence[Line], references: np.ndarray | None, trust_ids: bool
) -> tuple[_InputRows, list[str]]:
    """Return each answer's row in the inputs, and notes for the user. `references` is a column of `inputs`.

    The join is on the id where the prompts confirm it, and else on the prompt.
    """
    # Rows of the inputs with the same key are interchangeable if their references, or else all but their ids, agree.
    contents: Sequence[object] = [row | {inputs.id or "": None} for row in input_rows]
    if references is not None:
        contents = list(map(cell_text, references))
    by_id: _InputRows = [None] * len(log.table)
    if log.id and inputs.id:
        by_id = _look_up(list(log.table.ids(log.id)), list(inputs.table.ids(inputs.id)), contents)
        if log.table.has("model") and inputs.table.has("model"):  # which may have a row for each model's answer
            log_keys, input_keys = (
                list(file.table.ids(str(file.id)) + " " + file.table.texts("model")) for file in (log, inputs)
            )
            by_id = _first_matches(_look_up(log_keys, input_keys, contents), by_id)
    joined_rows = by_id
    notes = []
    if log.text and inputs.text:
        by_prompt = _by_prompt(log, inputs, input_rows, contents)
        strays = [] if trust_ids else _rows_with_other_prompts(log, inputs, by_id)
        joined_by_id = sum(input_row is not None for input_row in by_id)
        # A few mismatches discredit only their rows' ids. Many discredit all the ids.
        distrusted = set(range(len(by_id)) if len(strays) > max(1, MOST_STRAY * joined_by_id) else strays)
        trusted = [None if row in distrusted else input_row for row, input_row in enumerate(by_id)]
        joined_rows = _first_matches(trusted, by_prompt)
        if strays:
            row = strays[0]
            example = [_last_questions(log)[row], _last_questions(inputs)[by_id[row]]]
            cause = (
                f"In {inputs.table.source} the ids belong to different prompts than in the log. That affects "
                f"{counted(len(strays), 'answer')}, such as {log.table.place(row)} ({listing(example)})."
            )
            if all(input_row is None for input_row in joined_rows):
                advice = (
                    "No prompt is in both files. Name the right file, or trust the ids if only the wording differs."
                )
                raise DoubtError(f"{cause} {advice}", [["--trust-ids"]])
            notes.append(f"{cause} They are joined on the prompt instead.")
    unjoined = joined_rows.count(None)
    if unjoined == len(joined_rows):
        raise InputError(_why_nothing_joins(log, inputs))
    if unjoined:
        notes.append(f"{inputs.table.source} has no row, or several that differ, for {counted(unjoined, 'answer')}.")
    return joined_rows, notes
