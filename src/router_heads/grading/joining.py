"""Finds each answer's row in the file of `--inputs`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from router_heads.errors import DoubtError, InputError, listing
from router_heads.features.messages import last_user_text
from router_heads.grading.lettering import listed_choices, split_choices
from router_heads.importing.formats.mmlu_pro import with_options
from router_heads.importing.inputs.cells import chat_cell, input_texts, joined_text
from router_heads.importing.logs.log import Log
from router_heads.importing.long.agreement import MOST_STRAY, texts_differ
from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.columns import object_array
from router_heads.storage.lines import Line
from router_heads.storage.text import counted

Places = list[int | None]  # for each answer, its row in the inputs


@dataclass(frozen=True)
class Join:
    places: Places
    notes: list[str]


def _whole_prompts(log: Log) -> np.ndarray:
    return joined_text([input_texts(log.table, name) for name in log.text])


def _last_questions(log: Log) -> np.ndarray:
    """A server logs a chat, with a system prompt, where the file of inputs may have only the question."""
    return joined_text([log.table.mapped(name, lambda cell: chat_cell(cell, last_user_text)) for name in log.text])


def _look_up(keys: Sequence[str], their_keys: Sequence[str], contents: Sequence[object]) -> Places:
    """A key that stands on several rows finds none of them, unless they have the same content."""
    places: dict[str, int | None] = {}
    for row, key in enumerate(" ".join(key.split()) for key in their_keys):
        first = places.setdefault(key, row)
        if not key or (first is not None and contents[first] != contents[row]):
            places[key] = None
    return [places.get(" ".join(key.split())) for key in keys]


def _first_found(*ways: Places) -> Places:
    return [next((place for place in places if place is not None), None) for places in zip(*ways, strict=True)]


def _by_prompt(log: Log, inputs: Log, input_rows: Sequence[Line], contents: Sequence[object]) -> Places:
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


def _rows_with_other_prompts(log: Log, inputs: Log, by_id: Places) -> list[int]:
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


def join(log: Log, inputs: Log, input_rows: Sequence[Line], references: np.ndarray | None, trust_ids: bool) -> Join:
    """Join on the id where the prompts bear it out, and else on the prompt. `references` is a column of `inputs`."""
    contents: Sequence[object] = [row | {inputs.id or "": None} for row in input_rows]
    if references is not None:
        contents = list(map(cell_text, references))
    by_id: Places = [None] * len(log.table)
    if log.id and inputs.id:
        by_id = _look_up(list(log.table.ids(log.id)), list(inputs.table.ids(inputs.id)), contents)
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
    return Join(places, notes)
