"""Finds the choices of a multiple-choice question, and which of them a reference names by letter, text or index.

A "reading" is one such way of interpreting the references.
"""

import math
import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any

from router_heads.data.importing.tables.cells import cell_text, structure
from router_heads.errors import InputError, listing
from router_heads.features.spelling import spelling_key
from router_heads.storage.lines import Line
from router_heads.traffic.collecting.prompt_columns import is_choices

LEAST_FITTING = 0.9  # the share of references that must be valid indexes; the rest are taken for slips
MOST_COINCIDENCE = 0.05  # the chance that indexes would all be the texts of their own choices
USE_LETTERS = "Write the references as letters, or grade by --rule numeric if the answers are numbers."

Choices = Sequence[str]
Reading = Callable[[str, Choices], int | None]  # gives the position of the choice that a reference names
_LETTERED_LINE = re.compile(r"^ {0,4}\(?([A-Z])[.):] ", re.MULTILINE)
_NUMBERED_LINE = re.compile(r"^ {0,4}\(?(\d\d?)[.):] (.*)", re.MULTILINE)


def split_choices(prompt: str) -> tuple[str, list[str]]:
    """Return a prompt up to its last run of lines that begin `A. `, `B. ` and so on, and the choices in those."""
    run: list[re.Match[str]] = []
    for line in _LETTERED_LINE.finditer(prompt):
        if line[1] == "A":
            run = [line]
        elif run and ascii_uppercase.index(line[1]) == len(run):
            run.append(line)
    if len(run) < 2:
        return prompt, []
    ends = [line.start() for line in run[1:]]
    choices = [prompt[line.end() : end].strip() for line, end in zip(run, ends, strict=False)]
    last_choice = prompt[run[-1].end() :].partition("\n")[0].strip()  # an instruction may follow
    return prompt[: run[0].start()].strip(), [*choices, last_choice]


def numbered_lines(prompt: str) -> list[str]:
    """Return the texts of a prompt's last run of lines that begin `1. `, `2. ` and so on. They may be steps."""
    run: list[str] = []
    for number, text in _NUMBERED_LINE.findall(prompt):
        if number == "1":
            run = []
        if int(number) == len(run) + 1:
            run.append(text.strip())
    return run if 1 < len(run) <= len(ascii_uppercase) else []


def appear_in_columns(lines: Choices, row: Line) -> bool:
    """Tell whether each of a prompt's lines is a cell of its row, or an item of one."""
    cells = map(structure, row.values())
    return set(lines) <= {cell_text(item) for cell in cells for item in (cell if isinstance(cell, list) else [cell])}


def repeated_line(answer: str, lines: Choices) -> int | None:
    """Return the position of the numbered line that an answer such as `2. Paris` repeats, or None."""
    line = re.fullmatch(r"(?i)(?:option )?\(?(\d\d?)[.):] (.+)", answer)
    position = by_text(line[2], lines) if line else None
    return position if line and position == int(line[1]) - 1 else None


def listed_choices(row: Line) -> list[str]:
    """Return the choices in the row's first column that lists them, or an empty list. At most 26 are kept."""
    cells: list[Any] = [structure(cell) for name, cell in row.items() if is_choices(name)]
    lists = [cell for cell in cells if isinstance(cell, list) and not any(isinstance(item, dict) for item in cell)]
    return [cell_text(choice) for choice in lists[0]][: len(ascii_uppercase)] if lists else []


def choices_of(prompt: str, row: Line) -> list[str]:
    """Return the row's list of choices, or else those that its prompt letters.

    The list is empty if the prompt has the same choices in another order.
    """
    listed = listed_choices(row)
    lettered = split_choices(prompt)[1]
    is_shuffled = listed != lettered and sorted(listed) == sorted(lettered)
    return [] if is_shuffled else listed or lettered


def by_text(reference: str, choices: Choices) -> int | None:
    """Return the position of the choice whose text is the reference, exactly or but for its spelling, or None."""
    if reference in choices:
        return choices.index(reference)
    keys = [spelling_key(choice) for choice in choices]
    return keys.index(spelling_key(reference)) if spelling_key(reference) in keys else None


def by_letter(reference: str, choices: Choices) -> int | None:
    """Return the position of the choice whose letter is the reference, or None."""
    letter = reference.strip("(). ").upper()
    return ascii_uppercase.index(letter) if letter in tuple(ascii_uppercase[: len(choices)]) else None


def _index(reference: str) -> int | None:
    """Return the number that a reference of one or two digits gives, or None.

    A column with a blank cell is often saved with `2.0` for 2.
    """
    return int(float(reference)) if re.fullmatch(r"\d{1,2}(?:\.0)?", reference) else None


def _by_index(first: int) -> Reading:
    """Return the reading that takes a reference for an index into the choices, counted from `first`."""

    def position(reference: str, choices: Choices) -> int | None:
        index = _index(reference)
        return index - first if index is not None and 0 <= index - first < len(choices) else None

    return position


def _index_reading(questions: Sequence[tuple[str, Choices]], are_numbered: bool) -> Reading:
    """Return the reading by index from 0 or from 1, or refuse references that do not show which is meant.

    A 0 shows that the count starts at 0, and an index as high as the number of choices that it starts at 1. With
    neither, numbered choices count from 1.
    """
    reaches_zero = any(_index(reference) == 0 for reference, _ in questions)
    reaches_the_count = any(_index(reference) == len(choices) for reference, choices in questions)
    if reaches_zero == reaches_the_count and (reaches_zero or not are_numbered):
        seen = sorted({reference for reference, _ in questions})
        raise InputError(
            f"The references ({listing(seen)}) look like indexes into the choices, but do not show whether the first "
            f"choice is 0 or 1. {USE_LETTERS}"
        )
    return _by_index(0 if reaches_zero else 1)


def _chance_of_being_texts(questions: Sequence[tuple[str, Choices]], reading: Reading) -> float:
    """Return the chance that random indexes would each be the text of one of their own question's choices."""
    return math.prod(
        sum(reading(choice, choices) is not None for choice in choices) / len(choices) for _, choices in questions
    )


def reading_of(questions: Sequence[tuple[str, Choices]], are_numbered: bool) -> Reading:
    """Return how a column's references name their choices, given each distinct question's reference and choices.

    It is settled from the whole column, since the reference `3` may be a choice's text or either kind of index.
    `are_numbered` says that the prompts count the choices from 1.
    """
    # Data sets mark a question that has no label with -1.
    questions = [question for question in questions if question[0] not in ("-1", "-1.0") or "-1" in question[1]]

    def fitting(reading: Reading, among: Sequence[tuple[str, Choices]] = questions) -> int:
        """Count the questions whose reference names a choice under this reading."""
        return sum(reading(reference, choices) is not None for reference, choices in among)

    if fitting(by_letter) >= max(fitting(by_text), 1) and fitting(by_letter) >= LEAST_FITTING * len(questions):
        return by_letter
    has_letters = fitting(by_text) < len(questions)  # ARC mixes letters with numbers
    # The references that are not letters decide between texts and indexes.
    others = [question for question in questions if not (has_letters and by_letter(*question) is not None)]
    best_index = max(_by_index(0), _by_index(1), key=lambda reading: fitting(reading, others))
    possible_indexes = [
        question for question in others if any(_by_index(first)(*question) is not None for first in (0, 1))
    ]
    reading: Reading = by_text
    if possible_indexes and len(possible_indexes) >= LEAST_FITTING * len(others):
        if fitting(by_text, others) < len(possible_indexes):  # more references fit as indexes than as texts
            reading = _index_reading(others, are_numbered)
        elif fitting(best_index, others) == len(others):
            # Both readings fit. Texts win, unless chance explains their fit and the two name different choices.
            may_be_indexes = _chance_of_being_texts(others, best_index) > MOST_COINCIDENCE
            index_readings = [_by_index(first) for first in (0, 1) if fitting(_by_index(first), others) == len(others)]
            differs = any(index(*question) != by_text(*question) for index in index_readings for question in others)
            if may_be_indexes and differs:
                raise InputError(
                    f"The reference {others[0][0]!r} may be the text of one of the choices {listing(others[0][1])}, "
                    f"or an index into them, and so may all the others. {USE_LETTERS}"
                )

    def position(reference: str, choices: Choices) -> int | None:
        named_position = reading(reference, choices)
        return by_letter(reference, choices) if named_position is None else named_position

    return position
