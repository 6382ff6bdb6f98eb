"""Finds the columns that make up a file's prompts: the question or chat, what comes before it, and its options."""

import logging
import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from string import ascii_uppercase

import numpy as np

from router_heads.data.importing.formats.mmlu_pro import with_options
from router_heads.data.importing.inputs.input_cells import input_texts
from router_heads.data.importing.log import Log
from router_heads.data.importing.tables.cells import name_key, parse_number, structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.errors import DoubtError, InputError, listing
from router_heads.traffic.collecting.row_requests import HOLDERS
from router_heads.wire.logged import is_any_chat

log = logging.getLogger(__name__)
_CHOICES = ("choices", "options")
_OTHER_CHOICES = (
    *("choices.text", "question.choices", "mc1_targets.choices"),
    *("endings", "answer_choices", "answer_options", "alternatives", "multiple_choice_targets"),
)
_PASSAGES = ("context", "contexts", "passage", "article", "document", "documents")
_BEFORE_A_PROMPT = ("history", "instruction", *_PASSAGES, "hint")
_CHATS = ("messages", "conversation", "conversations", "chat", "contents")
_OPTION = re.compile(r"(?P<word>(?:options?|opt|choices?|ending|sol|answer|ans)[._]?|op|)(?P<label>[a-z]|\d\d?)")
_ANSWERS = ("ans", "sol")  # `answer_a` and `sol1` may be options, but also references or the answers of models


def is_ignored(column: str, ignored: Collection[str]) -> bool:
    """Tell whether `--ignore` names the column, or the object that it is a part of."""
    return any(f"{name_key(column)}.".startswith(f"{name_key(name)}.") for name in ignored)


def _holds_chats(table: Table, column: str) -> bool:
    """Tell whether any of a column's first cells is a chat."""
    return any(is_any_chat(structure(cell)) for cell in table.first_cells(column))


def _usual_prompt(source: Log) -> list[str]:
    """Return the column that most likely holds the prompt, as a list of one, or an empty list.

    Beside the columns that import takes for a prompt, look in a request that the row holds as an object.
    """
    table = source.table
    nested_chats = [f"{column}.messages" for column in source.text]
    in_requests = [f"{holder}.{name}" for holder in HOLDERS for name in ("messages", "input", "contents", "prompt")]
    chats = [column for column in table.present(*_CHATS) if _holds_chats(table, column)]
    return (table.present(*nested_chats) or source.text or chats or table.present(*in_requests))[:1]


def _chat_that_says_more(table: Table, prompt: str, ignored: Collection[str]) -> str | None:
    """Return a column of chats whose text differs from that of the `prompt` column, or None.

    A file may have the last question in one column, and the whole chat in another.
    """
    for column in table.present(*_CHATS, *(f"{holder}.messages" for holder in HOLDERS)):
        if column == prompt or is_ignored(column, ignored):
            continue
        if _holds_chats(table, column) and (input_texts(table, column) != input_texts(table, prompt)).any():
            return column
    return None


def _text_flags(columns: Sequence[str]) -> list[str]:
    """Return the command-line arguments that name these columns with `--text`."""
    return [word for column in columns for word in ("--text", column)]


def prompt_columns(source: Log, named: Sequence[str], ignored: Collection[str]) -> list[str]:
    """Return the columns to join into a prompt, which are those `named` by `--text` if there are any.

    Otherwise, raise a DoubtError if several columns may belong to the prompt: a question that is sent without its
    passage or its choices would be paid for all the same.
    """
    table = source.table

    def filled(*names: str) -> list[str]:
        """Return those of these columns that exist, are not ignored, and are not empty."""
        wanted = [name for name in table.present(*names) if not is_ignored(name, ignored)]
        return [name for name in wanted if {*table.texts(name)} - {"", "[]"}]

    columns = [table.require(name) for name in named] or _usual_prompt(source)
    if not columns:
        raise InputError(f"{table.source}: name its prompts with --text. It has {listing(table.columns, 30)}.")
    families = _option_families(table, ignored)
    answer_columns = []
    if families and all(word.startswith(_ANSWERS) for word in families):
        answer_columns = filled(*next(iter(families.values())))
    parts = list(
        dict.fromkeys([*filled(*_BEFORE_A_PROMPT), *columns, *filled(*_CHOICES, *_OTHER_CHOICES), *answer_columns])
    )
    if named:
        left_out = [name for name in parts if name not in columns]
        if left_out:
            log.warning("--text does not name %s, so the models do not see that.", listing(left_out))
        return columns
    if len(parts) > 1:
        choices = [_text_flags(parts), _text_flags(columns)]
        raise DoubtError(f"{table.source}: each of {listing(parts)} may be a part of the prompt.", choices)
    chat_column = _chat_that_says_more(table, columns[0], ignored)
    if chat_column:
        choices = [_text_flags([chat_column]), _text_flags(columns)]
        raise DoubtError(f"{table.source}: either {chat_column!r} or {columns[0]!r} may be the prompt.", choices)
    return columns


def _are_data(table: Table, letter_columns: Sequence[str]) -> bool:
    """Tell whether columns that are named by bare letters hold data, and not a question's options.

    They may be models' outcomes, or the operands or the two texts of a question.
    """
    cells = {cell for column in letter_columns for cell in table.texts(column) if cell}
    if cells <= {"0", "1"}:
        return True
    are_numbers = all(parse_number(cell, ".") is not None for cell in cells)
    return letter_columns[0].islower() and len(letter_columns) < (4 if are_numbers else 3)


def _option_families(table: Table, ignored: Collection[str]) -> dict[str, dict[str, str]]:
    """Return each run of columns that are named like options, as `{shared word: {column: label}}`.

    For example, `option_a` and `option_b` share the word `option_`, and have the labels `A` and `B`.
    """
    by_word: dict[str, dict[str, str]] = {}
    for column in table.columns:
        match = _OPTION.fullmatch(name_key(column))
        if match and (match["word"] or match["label"].isalpha()) and not is_ignored(column, ignored):
            by_word.setdefault(match["word"], {})[match["label"].upper()] = column
    numbers = [str(number) for number in range(len(ascii_uppercase) + 1)]
    families = {}
    for word, columns in by_word.items():
        # The labels must run without a gap from A, from 0 or from 1.
        runs = [list(takewhile(columns.__contains__, order)) for order in (ascii_uppercase, numbers[:-1], numbers[1:])]
        labels = {columns[label]: label for label in max(runs, key=len)}
        if len(labels) > 1:
            families[word] = labels
    return families


def option_labels(table: Table, named: Collection[str], ignored: Collection[str]) -> dict[str, str]:
    """Return the columns that each hold one option of a question, with their labels: `A` for `A`, `1` for `option_1`.

    Columns that may as well be data count only if one of them is among those `named` by `--text`.
    """
    for word, labels in _option_families(table, ignored).items():
        if labels.keys() & named:
            return labels
        if word.startswith(_ANSWERS):
            continue
        if word or not _are_data(table, list(labels)):
            return labels
        log.warning(
            "The columns %s are treated as data, and are not sent. If they are the options of a question, name them "
            "with --text.",
            listing(labels),
        )
    return {}


def is_choices(column: str) -> bool:
    """Tell whether a column is named like a list of a question's choices."""
    return name_key(column) in (*_CHOICES, *_OTHER_CHOICES)


def part_texts(table: Table, column: str, letter: str | None = None) -> np.ndarray:
    """Return a column's part of each prompt. A list of choices is lettered, and a single option gets its `letter`."""
    texts = input_texts(table, column)
    if letter:
        return object_array([text and f"{letter}. {text}" for text in texts])
    if not is_choices(column):
        return texts
    cells = zip(table.mapped(column, structure), texts, strict=True)
    return object_array([with_options("", cell).strip() if isinstance(cell, list) else text for cell, text in cells])


def part_texts_of_0_2(table: Table, column: str) -> np.ndarray:
    """Return a column's part of each prompt as release 0.2 sent it, which lettered lists under fewer names."""
    return part_texts(table, column) if name_key(column) in _CHOICES else input_texts(table, column)


def unstated_options(question: str, options: dict[str, str]) -> str:
    """Return the options a line each, lettered, unless the question already states them all.

    `options` has them under their columns' labels, which the question may use in place of letters.
    """
    lettered = zip(ascii_uppercase, options.items(), strict=False)
    filled = [(letter, label, text) for letter, (label, text) in lettered if text]
    patterns = (rf"(?i)\b({letter}|{label})\W{{1,4}}{re.escape(text)}" for letter, label, text in filled)
    if all(re.search(pattern, question) for pattern in patterns):
        return ""
    return "\n".join(f"{letter}. {text}" for letter, _, text in filled)


def unused_columns(table: Table, used: Collection[str]) -> list[str]:
    """Return the columns of which no part is `used`. An object with no used part is named once, as a whole."""
    unused: dict[str, None] = {}
    for column in table.columns:
        steps = column.split(".")
        paths = (".".join(steps[:depth]) for depth in range(1, len(steps) + 1))
        outermost = next((path for path in paths if not any(is_ignored(name, [path]) for name in used)), None)
        if outermost and not is_ignored(column, used):
            unused[outermost] = None
    return list(unused)
