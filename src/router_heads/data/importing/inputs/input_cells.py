"""Reads the texts, chats and images of a table's rows, for importing and for routing alike."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.tables.cells import cell_text, name_key, structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError
from router_heads.features.messages import chat_text, request_text, with_system_prompt
from router_heads.features.spelling import clean_text
from router_heads.wire.chat import content_text
from router_heads.wire.logged import is_chat

_SYSTEM_PROMPTS = ("system", "system_prompt", "system_message", "instructions")


def _is_chat(cell: Any) -> bool:
    return is_chat(structure(cell))


def holds_chats(table: Table, column: str) -> bool:
    """Tell whether any cell of a column is a chat. The others may be plain prompts."""
    cells = table.column(column).cells
    return not cells.values.is_numeric and bool(cells.values.derived(_is_chat)[cells.codes].any())


def _is_named(column: str, name: str) -> bool:
    """Tell whether the last part of a dotted column name is `name`, whatever its case and spacing."""
    return name_key(column.rpartition(".")[2]) == name


def holds_requests(table: Table, column: str) -> bool:
    """Tell whether a column holds chats, or is the `input` of Responses requests that have `instructions`.

    Such an `input` may be a plain text.
    """
    if holds_chats(table, column):
        return True
    system = system_column(table, column) if _is_named(column, "input") else None
    return system is not None and _is_named(system, "instructions")


def chat_cell(cell: Any, read: Callable[[Any], str] = chat_text) -> str:
    """Return a cell's text, with a chat written out by `read`. A broken chat gives an empty text."""
    value = structure(cell)
    if not is_chat(value):
        return "" if isinstance(value, list) and not value else cell_text(cell)
    try:
        return read(value)
    except InputError:
        return ""


def input_texts(table: Table, column: str) -> np.ndarray:
    """Return a column's texts, with each chat written out."""
    if not holds_chats(table, column):
        return table.texts(column)
    cells = table.column(column).cells
    return cells.values.derived(chat_cell)[cells.codes]


def _request_cell(cell: Any) -> str:
    """Return a cell's text, with a chat written out as the server reads a request."""
    return chat_cell(cell, request_text)


def _system_cell(cell: Any) -> str:
    """Return the text of a system prompt, which may be a list of text blocks."""
    value = structure(cell)
    is_blocks = isinstance(value, list) and all(isinstance(block, Mapping) for block in value)
    return clean_text(content_text(value)) if is_blocks else cell_text(cell)


def system_column(table: Table, chat_column: str) -> str | None:
    """Return the column beside the chats that holds their system prompts, as Anthropic's requests have one.

    A column of single words is taken for the name of a system.
    """
    outer, dot, _ = chat_column.rpartition(".")
    for name in _SYSTEM_PROMPTS:
        column = next((column for column in table.columns if name_key(column) == name_key(outer + dot + name)), None)
        if column is None and outer:  # the request may be an object in one cell
            column = table.find(outer + dot + name)
        if column and table.columns.count(column) <= 1:
            cells = table.column(column).cells
            if any(" " in text or not text.isascii() for text in cells.values.derived(_system_cell)):
                return column
    return None


def _after_instructions(instructions: str, text: str) -> str:
    """Return a chat's text with a Responses request's `instructions` before it.

    They come before any system message in its `input`, and not in place of it.
    """
    opening = f"system: {instructions}\n"
    if instructions and text.startswith("system: ") and not text.startswith(opening):
        return opening + text
    return with_system_prompt(instructions, text)


def after_system_prompts(table: Table, system: str | None, texts: np.ndarray) -> np.ndarray:
    """Return the text of each row's chat, with the system prompt of the column `system` before it."""
    if system is None:
        return texts
    join = _after_instructions if _is_named(system, "instructions") else with_system_prompt
    return object_array(list(map(cache(join), table.mapped(system, _system_cell), texts)))


def request_texts(table: Table, column: str, system: str | None) -> np.ndarray:
    """Return each row's chat as the server would read it."""
    cells = table.column(column).cells
    return after_system_prompts(table, system, cells.values.derived(_request_cell)[cells.codes])


def joined_text(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's cells as one text, with a line for each."""
    if len(columns) == 1:
        return columns[0]
    return object_array(["\n".join(filter(None, cells)) for cells in zip(*columns, strict=True)])


def _image(cell: Any) -> Any:
    """Return a cell that holds bytes or a PIL image as it is, and any other as text."""
    return cell if isinstance(cell, bytes) or hasattr(cell, "getpixel") else cell_text(cell)


def image_sources(table: Table, column: str, root: str | Path | None) -> list[tuple[Any, Path] | None]:
    """Return each row's image and the folder that its path starts from, or None for a blank cell."""
    folders = [Path(root) if root else Path(source).parent for source in table.sources]
    values = table.mapped(column, _image)
    return [(value, folders[file]) if value != "" else None for value, file in zip(values, table.files, strict=True)]
