"""The texts, chats and images of a table's rows, for importing and for routing alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.features.messages import chat_text, is_chat
from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.columns import object_array
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.table import Table


def _is_chat(cell: Any) -> bool:
    return is_chat(structure(cell))


def holds_chats(table: Table, column: str) -> bool:
    """Other cells may be plain prompts."""
    cells = table.column(column).cells
    return not cells.values.is_numeric and bool(cells.values.derived(_is_chat)[cells.codes].any())


def chat_cell(cell: Any, read: Callable[[Any], str] = chat_text) -> str:
    """A broken chat is no text."""
    value = structure(cell)
    if not is_chat(value):
        return "" if isinstance(value, list) and not value else cell_text(cell)
    try:
        return read(value)
    except InputError:
        return ""


def input_texts(table: Table, column: str) -> np.ndarray:
    """A column's texts, with each chat written out."""
    if not holds_chats(table, column):
        return table.texts(column)
    cells = table.column(column).cells
    return cells.values.derived(chat_cell)[cells.codes]


def joined_text(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's cells, a line each."""
    if len(columns) == 1:
        return columns[0]
    return object_array(["\n".join(filter(None, cells)) for cells in zip(*columns, strict=True)])


def _image(cell: Any) -> Any:
    return cell if isinstance(cell, bytes) or hasattr(cell, "getpixel") else cell_text(cell)


def image_sources(table: Table, column: str, root: str | Path | None) -> list[tuple[Any, Path] | None]:
    """Each row's image and the folder that its path starts from, or None for a blank cell."""
    folders = [Path(root) if root else Path(source).parent for source in table.sources]
    values = table.mapped(column, _image)
    return [(value, folders[file]) if value != "" else None for value, file in zip(values, table.files, strict=True)]
