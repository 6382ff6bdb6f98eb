"""Reads what a log says of each request beside its chat, in any protocol: its tools, format and whole reply."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from router_heads.data.importing.column_names import REQUEST_HOLDERS
from router_heads.data.importing.log import Log
from router_heads.data.importing.tables.cells import at_path, structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError
from router_heads.features.spelling import clean_text
from router_heads.storage.documents import plain
from router_heads.wire import chat, logged, replay
from router_heads.wire.chat import Demands, Document
from router_heads.wire.conversation import tool_names

# What the names of a request's columns may start with. The first is where `collect` keeps a row's settings.
_HOLDERS = ("row_settings.", "", *(f"{holder}." for holder in REQUEST_HOLDERS))
_REPLY_HOLDERS = ("response", "response.body", "result.message")
_REPLY_TEXT = "response_text"


def _nested(cells: Document) -> Document:
    """Turn columns such as `json_schema.name` back into an object, which is empty if two of them conflict."""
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


def _values_at(table: Table, path: str) -> np.ndarray | None:
    """Return the JSON value that each row holds at a dotted path, or None if no column covers that path.

    The value may be spread over several columns, fill one column, or lie inside one column's cells.
    """
    parts = [column for column in table.columns if column.startswith(f"{path}.")]
    if parts:
        rows = ({part[len(path) + 1 :]: cell for part, cell in row.items()} for row in table.records(parts))
        return object_array(list(map(_nested, rows)))
    steps = path.split(".")
    for depth in range(len(steps), 0, -1):
        column = ".".join(steps[:depth])
        if table.columns.count(column) == 1:
            return table.mapped(column, partial(_inside, steps=steps[depth:]))
    return None


def _inside(cell: Any, steps: list[str]) -> Any:
    """Return the value at a path inside a cell, in JSON's own types."""
    return plain(structure(at_path(cell, steps)))


def _field(table: Table, name: str) -> np.ndarray | None:
    """Return one field of each row's request as JSON, or None if no row has it.

    Each row takes the value under the first prefix of `_HOLDERS` at which it has one.
    """
    by_holder = [values for holder in _HOLDERS if (values := _values_at(table, holder + name)) is not None]
    values = object_array([next(filter(None, candidates), None) for candidates in zip(*by_holder, strict=True)])
    return values if any(values) else None


def offered_tools(table: Table) -> np.ndarray | None:
    """Return the names of each row's tools, or None if no row has any."""
    tools = _field(table, "tools")
    names = object_array([] if tools is None else list(map(tool_names, tools)))
    return names if any(names) else None


def _as_chat_fields(value: Any, rewrite: Callable[[Any], Document]) -> Document:
    """Return a logged value as fields of a Chat Completions request, or no fields if it is empty or unreadable."""
    try:
        return rewrite(value) if value else {}
    except InputError:  # what cannot be read demands nothing
        return {}


def _demands(cells: Document) -> Demands:
    """Return what one row's request demands of its answer, in whichever protocol it was written."""
    request = _nested(cells)
    protocol = replay.protocol_by_shape(request)
    if protocol is not None and protocol is not chat:
        return protocol.demands(request)
    rewrites = {"tools": logged.chat_tools, "response_format": logged.chat_response_format}
    fields: Document = {}
    for name, rewrite in rewrites.items():
        fields |= _as_chat_fields(request.get(name), rewrite)
    return chat.demands(fields)


def row_demands(table: Table) -> list[Demands] | None:
    """Return what each row's request demands of its answer, or None if the log has neither tools nor formats."""
    fields = {name: values for name in replay.PATHS_THAT_DEMAND if (values := _field(table, name)) is not None}
    demands = [_demands(dict(zip(fields, cells, strict=True))) for cells in zip(*fields.values(), strict=True)]
    return demands if any(row.answer_schema is not None or row.tool_schemas for row in demands) else None


def _reply_text(completion: Document | None) -> str:
    """Return a reply's text and tool calls, or else its refusal. A missing or failed reply gives an empty text."""
    if completion is None or chat.has_failed(completion):
        return ""
    message = chat.answer_message(completion)
    return clean_text(chat.message_text(message)) or str(message.get("refusal") or "")


def with_reply_texts(log: Log) -> Log:
    """Return the log with columns for each reply's text and tool calls, and for why it ended.

    The log is unchanged unless its rows hold a provider's whole reply.
    """
    table = log.table
    for holder in _REPLY_HOLDERS:
        reply_columns = table.present(*(f"{holder}.{name}" for name in replay.REPLY_FIELDS))
        if not any(isinstance(structure(cell), list) for column in reply_columns for cell in table.first_cells(column)):
            continue
        replies = _values_at(table, holder)
        completions = [] if replies is None else list(map(replay.reply_view, replies))
        texts = list(map(_reply_text, completions))
        if not any(texts):
            continue
        if not table.find("finish_reason"):
            reasons = [completion and chat.finish_reason(completion) for completion in completions]
            table = table.with_column("finish_reason", reasons)
        return replace(log, table=table.with_column(_REPLY_TEXT, texts), details=log.details | {"answer": _REPLY_TEXT})
    return log
