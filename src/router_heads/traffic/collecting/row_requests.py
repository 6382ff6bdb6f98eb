"""Reads what a row says about its request beside the prompt: a system prompt, tools, a format and sampling settings.

A "holder" is an object in the row that holds a request or its settings, such as `body`. "Carried" cells are those that
are copied from the row into the log, which must never get a credential.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from router_heads.data.importing.tables.cells import BLANKS, TRUTHS, bare_number, name_key, parse_number, structure
from router_heads.data.importing.tables.files import Reading, nested, open_files
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing
from router_heads.storage.documents import plain
from router_heads.wire import chat, credentials, logged
from router_heads.wire.chat import Document

ROW_SETTINGS = "row_settings"  # the field of a line of `collect` that holds what its row set, as JSON text
# The objects in which batches, gateways and tracing tools keep a request or its settings.
HOLDERS = (
    *("body", "request", "request_body", "payload", "params", "parameters", "input", "inputs", "kwargs", "config"),
    *("model_parameters", "model_params", "model_kwargs", "optional_params", "invocation_params", "sampling_params"),
    *("proxy_server_request", "extra_body", "generation_config", "generation_kwargs", "options", ROW_SETTINGS),
    *("litellm_params", "request_params", "settings"),
)
SERVED_REQUEST = "request"  # the field of the server's log that holds a client's request but for its messages
_PROVIDER_FIELDS = ("web_search_options", "search_parameters", "enable_search", "plugins", "mcp_servers")
_MAY_HOLD_CREDENTIALS = {*HOLDERS, *_PROVIDER_FIELDS, "tools", "metadata", "headers", "extra_headers"}
# These hold nothing but a request. Any other object may hold data too, such as `metadata.answer_key`.
_REQUEST_HOLDERS = {"body", "request", "request_body", "extra_body", "proxy_server_request", ROW_SETTINGS}
_REQUEST_HOLDERS |= {"litellm_params", "request_params", "optional_params", "invocation_params", "model_kwargs"}
_DATA_IN_A_REQUEST = {*HOLDERS, "metadata", "prompt", "contents", "system", "instructions"}
_NOT_SEARCHED = ("messages", "function", "properties", "input_schema", "json_schema")  # their names are the user's
_DEEPEST_NESTING = 5
# Fields that may go unsent without a warning.
_NO_EFFECT_ON_ANSWER = {"model", "messages", "input", "prompt", "contents", "n", "stream", "stream_options", "logprobs"}
_NO_EFFECT_ON_ANSWER |= {
    "top_logprobs",
    "user",
    "metadata",
    "store",
    "include",
    "service_tier",
    "prompt_cache_key",
    "headers",
}
_NO_EFFECT_ON_ANSWER |= {"safety_identifier", "url", "method", "id", "timeout", "max_retries", "anthropic_version"}
NOT_IN_REQUESTS = ("upstream model", "draw", "logprob_kind", "self_check", "protocol")  # of a line's `settings`
_NO_EFFECT_ON_ANSWER |= set(map(name_key, NOT_IN_REQUESTS))
_ALSO_NAMES_OF_DATA = ("seed", "stop", "format")  # as columns, they are settings only beside a chat
_NEVER_LEFT_OUT = ("tools", "tool_choice", "response_format", "system_prompt")
_Reader = Callable[[Any], Document]  # from a cell to fields of the request


def _number(field: str, cell: Any, *, whole: bool = False, maximum: float = math.inf) -> Document:
    """Read a cell as the number in `field`. Refuse one beyond ±`maximum`, or a fraction where it must be `whole`."""
    text = bare_number(str(cell))
    number = parse_number(text, "." if whole or "," not in text else ",")
    if number is None or not math.isfinite(number) or abs(number) > maximum or (whole and not number.is_integer()):
        raise InputError(f"has {listing([cell])}, which is not a valid value for `{field}`")
    if isinstance(cell, int):
        return {field: cell}
    return {field: int(number) if whole else number}


def _token_limit(field: str, cell: Any) -> Document:
    """Read a cell as a token limit. One of 0 or less sets no field, since some servers take -1 for no limit."""
    limit = _number(field, cell, whole=True)
    return limit if limit[field] > 0 else {}


def _switch(field: str, cell: Any) -> Document:
    """Read a cell as the true or false in `field`."""
    truth = (TRUTHS | {"1": 1.0, "0": 0.0}).get(str(cell).strip().casefold())
    if truth is None:
        raise InputError(f"has {listing([cell])}, which is neither true nor false")
    return {field: bool(truth)}


def _as_it_is(field: str, cell: Any) -> Document:
    """Read a cell as the value of `field`, without checking it."""
    return {field: structure(cell)}


def _parsed(read: _Reader, cell: Any) -> Document:
    """Apply `read` to a cell, after parsing any list or object that the cell holds as text."""
    return read(structure(cell))


def _provider_value(cell: Any) -> Any:
    """Return the list, object or True with which a cell turns on a provider's tools, or None if it does not.

    A table holds a switch as a word, and an object as its text. Any other text in such a column is data.
    """
    value = structure(cell)
    return value if isinstance(value, list | dict) else str(value).strip().casefold() in ("true", "1") or None


def _provider_field(field: str, cell: Any) -> Document:
    """Read a cell as a field that turns on a provider's tools, such as `web_search_options`."""
    return logged.chat_provider_field(field, _provider_value(cell))


def _system(cell: Any) -> Document:
    """Read a system prompt. A text that only looks like a list, and holds no blocks of text, is sent as it is."""
    value = structure(cell)
    has_parts = isinstance(value, dict) and "parts" in value
    is_blocks = isinstance(value, list) and all(isinstance(block, dict) and "text" in block for block in value)
    if isinstance(cell, str) and not (has_parts or is_blocks):
        return {"system": cell}
    if not (has_parts or isinstance(value, list)):
        raise InputError(f"has {listing([cell])}, which is not a system prompt")
    return {"system": logged.text_alone(value["parts"] if has_parts else value)}


def _json_schema(cell: Any) -> Document:
    """Read a cell as the JSON schema that the answer must follow."""
    schema = structure(cell)
    if not isinstance(schema, dict):
        raise InputError(f"has {listing([cell])}, which is not a JSON schema")
    return logged.chat_json_schema(schema)


def _refuse(cause: str, cell: Any) -> Document:
    """Refuse any cell, in a column that cannot be sent."""
    raise InputError(cause)


_SYSTEM_NAMES = ("system", "system_prompt", "system_message", "system_instruction", "instructions", "developer_prompt")
_MEDIA_NAMES = ("images", "image_1", "image_url", "image_urls", "audio", "video")
_SENT_AS_THEY_ARE = ("stop", "logit_bias", "reasoning_effort", "verbosity", "chat_template_kwargs")
# By the name of a column, what reads its cell into fields of the request.
_READERS: dict[str, _Reader] = {
    **dict.fromkeys(_SYSTEM_NAMES, _system),
    "tools": partial(_parsed, logged.chat_tools),
    "tool_choice": partial(_parsed, logged.chat_tool_choice),
    "parallel_tool_calls": partial(_switch, "parallel_tool_calls"),
    **dict.fromkeys(("functions", "function"), partial(_parsed, logged.chat_functions)),
    "function_call": partial(_parsed, logged.chat_function_call),
    "response_format": partial(_parsed, logged.chat_response_format),
    **dict.fromkeys(("json_schema", "output_schema", "guided_json"), _json_schema),
    **dict.fromkeys(("format", "output_format"), partial(_parsed, logged.chat_output_format)),
    **dict.fromkeys(("text", "reasoning", "output_config"), partial(_parsed, logged.chat_output_options)),
    "temperature": partial(_number, "temperature", maximum=2),
    **{name: partial(_number, name, maximum=1) for name in ("top_p", "min_p")},
    **{name: partial(_number, name) for name in ("frequency_penalty", "presence_penalty", "repetition_penalty")},
    **{name: partial(_number, name, whole=True) for name in ("top_k", "seed")},
    **dict.fromkeys(
        ("max_tokens", "max_output_tokens", "max_new_tokens", "num_predict"), partial(_token_limit, "max_tokens")
    ),
    "max_completion_tokens": partial(_token_limit, "max_completion_tokens"),
    **{name: partial(_as_it_is, name) for name in _SENT_AS_THEY_ARE},
    **{name: partial(_provider_field, name) for name in _PROVIDER_FIELDS},
    "stop_sequences": partial(_as_it_is, "stop"),
    "thinking": partial(_parsed, logged.refuse_thinking),
    "prompt": logged.refuse_stored_prompt,
    "url": logged.refuse_other_endpoint,
    **dict.fromkeys(
        ("previous_response_id", "cached_content"),
        partial(_refuse, "refers to a history that only its provider has"),
    ),
    **dict.fromkeys(
        ("tool_config", "response_schema", "response_json_schema", "response_mime_type"),
        partial(_refuse, "is a setting that cannot be sent to Chat Completions"),
    ),
    **dict.fromkeys(_MEDIA_NAMES, partial(_refuse, "would not be sent; --image names a column of local images")),
}


@cache
def field_key(name: str) -> str:
    """Return one spelling for `topP`, `Top P` and `top_p`."""
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def _is_blank(cell: Any, key: str) -> bool:
    """Tell whether a cell sets nothing. What looks blank is a value for some fields, such as "none" for a choice."""
    if key == "web_search_options" and structure(cell) == {}:  # which turns the search on
        return False
    if not isinstance(cell, str):
        return cell is None or cell == [] or cell == {}
    if key == "stop":
        return not cell
    is_a_value = cell == "none" and key in ("tool_choice", "function_call", "reasoning_effort")
    return not is_a_value and cell.strip().casefold() in (*BLANKS, "[]", "{}")


def value_in(cell: Any) -> Any:
    """Return the list or object that a cell holds, whether as itself or as JSON text. Other cells stay as they are."""
    return plain(structure(cell))


def fields_in(cell: Any) -> Document:
    """Return the object that a cell holds, or an empty one."""
    return chat.object_in(value_in(cell))


def typed_cell(name: str, cell: Any) -> Any:
    """Return a column's cell as JSON would hold it, or None if it is blank. A table may hold anything as text."""
    if _is_blank(cell, name):
        return None
    value = value_in(cell)
    if name in _SYSTEM_NAMES:
        return value if chat.are_objects(value) and all("text" in block for block in value) else cell
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value.lower())
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, list | dict | int | float) else cell


def whole_rows(path: Path, table: Table, encoding: str | None) -> Iterator[Document]:
    """Yield each row of the file's `table` as an object.

    JSON is read again, since a table keeps neither the order of a schema's properties, nor its nulls, nor a dot in a
    property's name, and all of those shape an answer.
    """
    if not {".json", ".jsonl", ".ndjson"}.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:]):
        file = open_files(path, Reading(encoding=encoding))[0]
        if file.document is None:
            yield from (plain(record.value) for record in file.records())
            return
        if ".jsonl" in path.suffixes:
            yield plain(file.document)
            return
    yield from (nested(logged.without_nulls(cells)) for cells in table.records(table.columns))


@cache
def _may_hold_credentials(column: str) -> bool:
    """Tell whether any part of a column's dotted name is a request, or an object that may hold its credentials."""
    return any(field_key(name) in _MAY_HOLD_CREDENTIALS for name in column.split("."))


def _carried_fields(fields: Document, holder: str) -> Document:
    """Return an object of a row without its credentials. `holder` is the object's name.

    A request's fields are cleaned as they are for sending. What may be data loses only what is certainly a credential.
    """
    if credentials.mcp_url_fields(fields):
        return credentials.without_credentials(fields)
    kept = {}
    for name, value in fields.items():
        key = field_key(str(name))
        is_a_setting = holder in _REQUEST_HOLDERS and key not in _DATA_IN_A_REQUEST
        if key in _NOT_SEARCHED:
            kept[name] = value
        elif is_a_setting or key in ("tools", *_PROVIDER_FIELDS):
            cleaned = credentials.without_credentials({key: value})
            if key in cleaned:
                kept[name] = cleaned[key]
        elif not credentials.is_certainly_a_credential(name, value):
            kept[name] = _carried_value(value, key)
    return kept


def _carried_value(value: Any, holder: str) -> Any:
    """Return a value without the credentials in any object within it. `holder` is the name of the value's field."""
    if isinstance(value, list):
        return [_carried_value(item, holder) for item in value]
    return _carried_fields(value, holder) if isinstance(value, dict) else value


def _carried_in_column(column: str, value: Any) -> Any:
    """Return a column's value without its credentials, or None if the value is itself a credential."""
    names = column.split(".")
    for name in reversed(names):  # nest it as the row did, since what is a credential depends on its holder
        value = {name: value}
    kept: Any = _carried_fields(value, "")
    for name in names:
        kept = (kept or {}).get(name)
    return kept


@cache
def is_credential_column(column: str) -> bool:
    """Tell whether a column is a request's credential. Outside a request, `password` and the like may be data."""
    is_a_key = field_key(column).endswith(("api_key", "authorization_token"))
    # The 0 is a placeholder for any cell: a column that would lose even a number is a credential by its name alone.
    return is_a_key or (_may_hold_credentials(column) and _carried_in_column(column, 0) is None)


def _without_credentials(column: str, cell: Any) -> Any:
    """Return a cell without any credentials of a request. A cell that held JSON as text stays text."""
    if not _may_hold_credentials(column):
        return cell
    value = structure(cell)
    kept = _carried_in_column(column, value)
    if kept == value:
        return cell
    was_json_text = isinstance(cell, str) and isinstance(kept, list | dict)
    return json.dumps(kept, ensure_ascii=False, default=str) if was_json_text else kept


def carried_cells(table: Table, columns: Sequence[str]) -> list[Document]:
    """Return each row's cells in these columns as a log may hold them, which is without a request's credentials."""
    rows = table.records([column for column in columns if not is_credential_column(column)])
    return [{column: _without_credentials(column, cell) for column, cell in row.items()} for row in rows]


@dataclass(frozen=True)
class _Cell:
    """One value of a row, at any depth of nesting, that may set a field of the request."""

    column: str  # with dots between nested names
    key: str  # the last of those names, as `field_key` spells it
    value: Any
    is_in_the_request: bool  # and not in an object such as `metadata` or `response`


class RowRequests:
    """Reads the request's fields from each row of a file, and records which columns are `sent` and which `unsent`."""

    def __init__(self, prompt_columns: Sequence[str], ignored: Collection[str], *, is_served: bool) -> None:
        """Prepare to read all columns but the prompt's and the `ignored` ones.

        With `is_served`, the file is our server's log, whose requests are sent as its clients wrote them.
        """
        self._is_served = is_served
        self._prompt_columns = [name_key(name) for name in prompt_columns]
        self._left_out = {*self._prompt_columns, *map(name_key, ignored)}
        self.sent: dict[str, None] = {}  # this and `unsent` are ordered sets of columns
        self.unsent: dict[str, None] = {}

    def _cells(self, fields: Document, prefix: str = "", is_in_the_request: bool = True) -> Iterator[_Cell]:
        """Yield the cells of a row, or of the object at `prefix` in it, that are neither blank nor left out.

        Nested objects are opened, unless the whole object is the value of a known field.
        """
        for name, value in fields.items():
            column = prefix + name
            key = field_key(name)
            column_key = name_key(column)
            if column_key in self._left_out or _is_blank(value, key):
                continue
            is_holder = key in HOLDERS or any(path.startswith(f"{column_key}.") for path in self._prompt_columns)
            inner = structure(value) if is_holder else value
            if isinstance(inner, dict) and (is_holder or key not in _READERS) and column.count(".") < _DEEPEST_NESTING:
                yield from self._cells(inner, f"{column}.", is_in_the_request and is_holder)
            else:
                yield _Cell(column, key, value, is_in_the_request)

    def _served_fields(self, row: Document) -> Document:
        """Return the fields of the client's request in a line of our server's log, except for the ignored ones."""
        request = structure(row.get(SERVED_REQUEST))
        if not isinstance(request, dict) or SERVED_REQUEST in self._left_out:
            return {}
        fields = logged.replayed_fields(request)
        return {name: fields[name] for name in fields if name_key(f"{SERVED_REQUEST}.{name}") not in self._left_out}

    def provider_tools(self, row: Document) -> list[str]:
        """Return the tools that the provider would run for a row, even if the row cannot be sent."""
        if self._is_served:
            return chat.provider_tools(self._served_fields(row))
        cells = [cell for cell in self._cells(row) if cell.is_in_the_request]
        fields = [(cell.key, _provider_value(cell.value)) for cell in cells if cell.key in ("tools", *_PROVIDER_FIELDS)]
        return [name for field, value in fields for name in logged.provider_tools_in(field, value)]

    def sets_any_field(self, row: Document) -> bool:
        """Tell whether the row's columns set any field of its request, even to a value that cannot be sent."""
        try:
            return any(self._fields(cell, {}, is_chat=False) for cell in self._cells(row) if cell.is_in_the_request)
        except InputError:
            return True

    def read(self, row: Document, place: str, *, is_chat: bool) -> Document:
        """Return the request's fields that the row sets, with its system prompt as `system`.

        A value that cannot be sent, or two columns that disagree, raise an InputError that names the row's `place`.
        """
        if self._is_served:
            served = self._served_fields(row)
            self.sent |= dict.fromkeys(f"{SERVED_REQUEST}.{name}" for name in served)
            return served
        request: Document = {}
        sources: dict[str, str] = {}
        # The request's cells come first, since whether the others are refused depends on what those set.
        for cell in sorted(self._cells(row), key=lambda cell: not cell.is_in_the_request):
            try:
                fields = self._fields(cell, request, is_chat=is_chat)
                for field, value in fields.items():
                    if request.setdefault(field, value) != value:
                        raise InputError(f"sets `{field}` differently from {sources[field]!r}")
                    sources.setdefault(field, cell.column)
            except InputError as error:
                raise InputError(
                    f"{place}: {cell.column!r} {error}. --ignore {cell.column!r} asks the models without it."
                ) from None
            if fields:
                self.sent[cell.column] = None
        return request

    def _fields(self, cell: _Cell, request: Document, *, is_chat: bool) -> Document:
        """Return the fields that one cell sets, or record it as unsent if it looks like a setting and sets none.

        `request` has the fields read so far. A cell outside the request is refused if it looks like a vital part, such
        as `tools`, that the request lacks.
        """
        is_nested = "." in cell.column
        if not cell.is_in_the_request:
            if cell.key in _NEVER_LEFT_OUT and cell.key.removesuffix("_prompt") not in request:
                raise InputError(f"may be a part of the request; if it is, move it to a column {cell.key!r}")
            if cell.key in _SYSTEM_NAMES and "system" not in request:
                self.unsent[cell.column] = None
            return {}
        if cell.key in _READERS and (is_nested or is_chat or cell.key not in _ALSO_NAMES_OF_DATA):
            return _READERS[cell.key](cell.value)
        if cell.key in _READERS or (is_nested and cell.key not in _NO_EFFECT_ON_ANSWER):
            self.unsent[cell.column] = None
        return {}
