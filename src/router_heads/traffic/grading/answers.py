"""The answers to be graded, each with its prompt and references.

They come from any table that has one in each row, a server's log or an OpenAI batch. The file of `--inputs` may add
columns, and is joined on the id or the prompt.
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

_Places = list[int | None]  # for each answer, its row in the inputs
_SAMPLE_MARKS = ("fair", "drawn")
_UNMARKED = "marks_before_limit"  # a column: those marks of a row that `grade` took away, since it stopped before it


def _is_true(cell: Any) -> bool:
    return str(cell).casefold() in ("true", "1")  # a CSV file holds it as text


def outside_the_sample(row: Line) -> Line:
    """Return a row that was not judged without its marks of the random sample, which `_with_marks` restores."""
    marks = [name for name in _SAMPLE_MARKS if _is_true(row.get(name))]
    return row | dict.fromkeys(marks, False) | {_UNMARKED: " ".join(marks) or None}


def _with_marks(row: Line) -> Line:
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
        """What is equal for all answers to one input: its id, or else its text."""
        return cell_text(self.row.get("id")) or self.request or self.prompt

    @property
    def conversation(self) -> str:
        return cell_text(self.row.get(SESSION)) or self.input

    @cached_property
    def demands(self) -> Line:
        """The request's tools, and the format that it asks for, where it has any."""
        holders = [
            self.row,
            *(fields_in(self.row.get(name)) for name in (ROW_SETTINGS, SERVED_REQUEST)),
        ]

        def first(*paths: str) -> Any:
            values = (plain(at_path(holder, path.split("."))) for holder in holders for path in paths)
            return next(filter(None, values), None)

        found = {name: first(*paths) for name, paths in replay.SHOWN_TO_A_JUDGE.items()}
        return {name: value for name, value in found.items() if value}

    @property
    def is_fair(self) -> bool:
        return _is_true(self.row.get("fair"))

    @property
    def is_drawn(self) -> bool:
        """Whether it is of a random sample, though perhaps of one that only the reference was asked about."""
        return self.is_fair or _is_true(self.row.get("drawn"))

    @property
    def lacks_history(self) -> bool:
        """Whether the request goes on from earlier turns that only its provider has."""
        fields = self.row | chat.object_in(self.row.get(SERVED_REQUEST))
        return responses.held_history(fields | {"input": plain(structure(self.row.get("messages")))}) is not None


@dataclass(frozen=True)
class Answers:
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
    if request is None:
        return row
    return {name: cell for name, cell in row.items() if not _is_part_of_request(name)} | {SERVED_REQUEST: request}


def _answers_log(path: Path, log: Log, reading: ImportSettings) -> Log:
    """Return the file with a row for each answer."""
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
    column = table.require(named) if named else log.details.get("answer") or table.find(*DETAILS["answer"])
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


def _with_steps(cell: Any) -> str:
    return chat_cell(cell, lambda turns: chat_text(with_chat_tool_calls(turns)))


def _requests_as_text(log: Log) -> np.ndarray:
    """Return all that each row's model saw. In our own logs, the chat holds any system prompt that was sent."""
    table = log.table
    column = log.text[0]
    if len(log.text) > 1 or not holds_requests(table, column):
        return _whole_prompts(log)
    system = None if table.has(answer_log.MARKER) else system_column(table, column)
    return after_system_prompts(table, system, table.mapped(column, _with_steps))


def read_answers(
    path: Path,
    reading: ImportSettings,
    reference: str | None,
    own_grades: str | None = None,
    against: str | None = None,
) -> Answers:
    """Read a log. `reading` may name the `answer` and `text` columns, and a file of `inputs` with further ones.

    `reference` and `own_grades` name columns of either file. `against` is the model that the others are compared with.
    """
    log = read_as_table(path, reading)
    requests = _whole_requests(path, log.table, reading.encoding)
    log = _answers_log(path, log, reading)
    table = log.table
    records = map(_with_marks, table.records(table.columns))
    rows = known = list(map(_with_request, records, map(requests.get, table.lines.tolist())))
    prompts = list(_whole_prompts(log)) if log.text else [""] * len(table)
    asked = list(_requests_as_text(log)) if log.text else list(prompts)
    cells: Sequence[Any] = [None] * len(table)
    notes: list[str] = []
    own_cells = [""] * len(table)
    if reading.inputs is not None:
        is_a_batch = log.format == openai_batch.FORMAT
        inputs = _inputs_log(reading.inputs, reading, is_a_batch)
        their_reference = inputs.table.find(reference) if reference else None
        input_rows = inputs.table.records(inputs.table.columns)
        their_cells = inputs.table.raw_cells(their_reference) if their_reference else None
        places, notes = _join(log, inputs, input_rows, their_cells, reading.trust_ids)
        known = [row if place is None else input_rows[place] | row for row, place in zip(rows, places, strict=True)]
        if own_grades and inputs.table.find(own_grades):
            own_cells = _own_grades_in(inputs, own_grades, log, places, against)
            own_grades = None
            notes = notes if their_reference else []  # few answers are expected to have one
        if their_cells is not None:
            cells = [None if place is None else their_cells[place] for place in places]
            reference = None
        if is_a_batch and inputs.text and not log.text:  # a batch's output has no prompts of its own
            their_prompts = input_texts(inputs.table, inputs.text[0])
            their_requests = _requests_as_text(inputs)
            for row, place in enumerate(places):
                if place is not None:
                    prompts[row] = their_prompts[place]
                    asked[row] = their_requests[place]
                    rows[row] |= _prompt_fields(inputs, input_rows[place])
    if reference:
        if not table.find(reference):
            raise InputError(
                f"{table.source} has no column {reference!r} of right answers. If your file of prompts has it, name "
                f"that file with --inputs. The columns here are {listing(table.columns, 30)}."
            )
        cells = list(table.raw_cells(reference))
    if own_grades:
        own_cells = list(table.texts(table.require(own_grades)))
    answers = _answer_texts(log, reading.answer)
    whole_lists = [cell_text(cell) if _listed(cell) is not None else None for cell in cells]
    is_served = table.has(answer_log.MARKER, "fair") and not table.find("input_digest")
    answered = list(map(Answered, rows, prompts, answers, _references(cells), known, whole_lists, asked, own_cells))
    return Answers(answered, is_served, notes)


# Joining the answers with the file of `--inputs`


def _own_grades_in(inputs: Log, column: str, log: Log, places: _Places, against: str | None) -> list[str]:
    """Return each answer's cell of the user's grades. A row without a model grades the only one that it can mean."""
    cells = inputs.table.texts(column)
    models = log.table.texts_or_blank("model")
    their_models = inputs.table.texts_or_blank("model")
    graded = sorted(set(models) - {against})
    if len(graded) > 1 and ((their_models == "") & (cells != "")).any():
        raise InputError(
            f"{inputs.table.source} needs a column `model`, to say which of {listing(graded)} a grade is of."
        )
    only = next(iter(graded), None)
    return [
        cells[place] if place is not None and (their_models[place] or only) == model else ""
        for place, model in zip(places, models, strict=True)
    ]


def _whole_prompts(log: Log) -> np.ndarray:
    return joined_text([input_texts(log.table, name) for name in log.text])


def _last_questions(log: Log) -> np.ndarray:
    """A server logs a chat, with a system prompt, where the file of inputs may have only the question."""
    return joined_text([log.table.mapped(name, lambda cell: chat_cell(cell, last_user_text)) for name in log.text])


def _look_up(keys: Sequence[str], their_keys: Sequence[str], contents: Sequence[object]) -> _Places:
    """A key that stands on several rows finds none of them, unless they have the same content."""
    places: dict[str, int | None] = {}
    for row, key in enumerate(" ".join(key.split()) for key in their_keys):
        first = places.setdefault(key, row)
        if not key or (first is not None and contents[first] != contents[row]):
            places[key] = None
    return [places.get(" ".join(key.split())) for key in keys]


def _first_found(*ways: _Places) -> _Places:
    return [next((place for place in places if place is not None), None) for places in zip(*ways, strict=True)]


def _by_prompt(log: Log, inputs: Log, input_rows: Sequence[Line], contents: Sequence[object]) -> _Places:
    questions = list(_last_questions(log))
    their_questions = list(_last_questions(inputs))
    lettered = list(map(with_options, their_questions, map(listed_choices, input_rows)))
    return _first_found(
        _look_up(list(_whole_prompts(log)), list(_whole_prompts(inputs)), contents),
        _look_up(questions, lettered, contents),
        _look_up(questions, their_questions, contents),
        _look_up([split_choices(question)[0] for question in questions], their_questions, contents),
    )


def _differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Each file may wrap its prompts in a template. But where only numbers vary, the template is the question."""
    if len({re.sub(r"[\d\W]+", "", text) for text in ours}) > 1:
        return texts_differ(ours, theirs)
    pairs = zip(ours, theirs, strict=True)
    return np.array([texts_differ(object_array([our]), object_array([their]))[0] for our, their in pairs], dtype=bool)


def _rows_with_other_prompts(log: Log, inputs: Log, by_id: _Places) -> list[int]:
    rows = np.array([row for row, place in enumerate(by_id) if place is not None], dtype=int)
    places = np.array([by_id[row] for row in rows], dtype=int)
    differ = _differ(_last_questions(log)[rows], _last_questions(inputs)[places])
    if differ.any():
        differ &= _differ(_whole_prompts(log)[rows], _whole_prompts(inputs)[places])
    return list(rows[differ])


def _why_nothing_joins(log: Log, inputs: Log) -> str:
    keys = {}
    if log.id and inputs.id:
        keys["id"] = (log.table.ids(log.id), inputs.table.ids(inputs.id))
    if log.text and inputs.text:
        keys["prompt"] = (_last_questions(log), _last_questions(inputs))
    for name, (ours, theirs) in keys.items():
        if shared := sorted(set(ours) & set(theirs) - {""}):
            return (
                f"Each {name} that {inputs.table.source} shares with {log.table.source} stands there on several rows "
                f"that differ ({listing(shared)}). Keep one row for each {name}."
            )
    return f"{inputs.table.source} shares no id and no prompt with {log.table.source}."


def _join(
    log: Log, inputs: Log, input_rows: Sequence[Line], references: np.ndarray | None, trust_ids: bool
) -> tuple[_Places, list[str]]:
    """Return each answer's row in the inputs, and notes for the user. `references` is a column of `inputs`.

    The join is on the id where the prompts bear it out, and else on the prompt.
    """
    contents: Sequence[object] = [row | {inputs.id or "": None} for row in input_rows]
    if references is not None:
        contents = list(map(cell_text, references))
    by_id: _Places = [None] * len(log.table)
    if log.id and inputs.id:
        by_id = _look_up(list(log.table.ids(log.id)), list(inputs.table.ids(inputs.id)), contents)
        if log.table.has("model") and inputs.table.has("model"):  # which may have a row for each model's answer
            ours, theirs = (
                list(each.table.ids(str(each.id)) + " " + each.table.texts("model")) for each in (log, inputs)
            )
            by_id = _first_found(_look_up(ours, theirs, contents), by_id)
    places = by_id
    notes = []
    if log.text and inputs.text:
        by_prompt = _by_prompt(log, inputs, input_rows, contents)
        strays = [] if trust_ids else _rows_with_other_prompts(log, inputs, by_id)
        shared = sum(place is not None for place in by_id)
        distrusted = set(range(len(by_id)) if len(strays) > max(1, MOST_STRAY * shared) else strays)
        trusted = [None if row in distrusted else place for row, place in enumerate(by_id)]
        places = _first_found(trusted, by_prompt)
        if strays:
            row = strays[0]
            example = [_last_questions(log)[row], _last_questions(inputs)[by_id[row]]]
            cause = (
                f"In {inputs.table.source} the ids stand for other prompts than in {counted(len(strays), 'answer')}, "
                f"such as {log.table.place(row)} ({listing(example)})."
            )
            if all(place is None for place in places):
                advice = "No prompt is in both. Name the right file, or trust the ids if only the wording differs."
                raise DoubtError(f"{cause} {advice}", [["--trust-ids"]])
            notes.append(f"{cause} They are joined on the prompt instead.")
    unjoined = places.count(None)
    if unjoined == len(places):
        raise InputError(_why_nothing_joins(log, inputs))
    if unjoined:
        notes.append(f"{inputs.table.source} has no row, or several that differ, for {counted(unjoined, 'answer')}.")
    return places, notes
