"""What a log says of each request beside its chat: the tools that it offers, and the format that it asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError
from router_heads.storage.documents import plain
from router_heads.wire import chat, logged
from router_heads.wire.chat import Demands, Document
from router_heads.wire.conversation import tool_names

# What the names of a request's columns may start with. The last is the field in which `collect` keeps a row's settings.
_HOLDERS = ("", "request.", "body.", "row_settings.")


def _nested(cells: Document) -> Document:
    """Turn columns such as `json_schema.name` back into an object."""
    fields: Document = {}
    for column, cell in cells.items():
        if cell is None or cell == "":
            continue
        *outer, name = column.split(".")
        holder = fields
        for step in outer:
            holder = holder.setdefault(step, {})
            if not isinstance(holder, dict):
                return {}
        holder[name] = structure(cell)
    return fields


def _field(table: Table, name: str) -> np.ndarray | None:
    """Return one field of each row's request as JSON, or None if the log has no such field."""
    for holder in _HOLDERS:
        path = holder + name
        parts = [column for column in table.columns if column.startswith(f"{path}.")]
        if parts:
            rows = ({part[len(path) + 1 :]: cell for part, cell in row.items()} for row in table.records(parts))
            return object_array(list(map(_nested, rows)))
        if table.columns.count(path) == 1:
            return table.mapped(path, lambda cell: plain(structure(cell)))
        outer = holder.removesuffix(".")
        if table.columns.count(outer) == 1:
            objects = table.mapped(outer, structure)
            values = object_array([fields.get(name) if isinstance(fields, dict) else None for fields in objects])
            if any(values):
                return values
    return None


def offered_tools(table: Table) -> np.ndarray | None:
    """Return the names of each row's tools, or None if no row has any."""
    tools = _field(table, "tools")
    names = object_array([] if tools is None else list(map(tool_names, tools)))
    return names if any(names) else None


def _as_chat_fields(value: Any, rewrite: Callable[[Any], Document]) -> Document:
    try:
        return rewrite(value) if value else {}
    except InputError:  # what cannot be read demands nothing
        return {}


def row_demands(table: Table) -> list[Demands] | None:
    """Return what each row's request demands of its answer, or None if the log has neither tools nor formats."""
    rewrites = {"tools": logged.chat_tools, "response_format": logged.chat_response_format}
    requests: list[Document] = []
    for name, rewrite in rewrites.items():
        values = _field(table, name)
        if values is None:
            continue
        requests = requests or [{} for _ in values]
        for request, value in zip(requests, values, strict=True):
            request.update(_as_chat_fields(value, rewrite))
    return list(map(chat.demands, requests)) if any(requests) else None
