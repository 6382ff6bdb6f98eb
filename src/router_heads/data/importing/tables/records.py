"""JSON Lines and JSON arrays: records with named fields. A nested field is called `outer.inner`."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import ijson

from router_heads.data.importing.tables.columns import CELL_BYTES, ColumnStore, batch_bytes
from router_heads.data.importing.tables.table import Table, require_size
from router_heads.data.importing.tables.text import TextFile
from router_heads.errors import InputError
from router_heads.storage.documents import MAX_DEPTH, end_of_json, parse_json
from router_heads.storage.lines import DECISION_MARKER

log = logging.getLogger(__name__)
_SCALAR_BYTES = 20
_CONTAINER_BYTES = 250
_FED_CHARACTERS = 1 << 16  # ijson builds all the items of a piece before it yields the first
_HALF_A_PAIR = re.compile(r"\\u[dD][89abAB]..(?!\\u[dD][c-fC-F]).{4}", re.DOTALL)
# What ijson says of NaN and Infinity, of a number beyond 64 bits, and of half a surrogate pair.
_BEYOND_IJSON = re.compile(r"invalid char in|after the minus sign|overflow|can't decode|surrogate")
_BEFORE_ITEM = re.compile(r"(\A\[|\s*,)\s*")
_PLAIN_CAUSES = {
    "premature EOF": "the array is cut short",
    "after array element": "the array lacks a comma",
    "trailing garbage": "there is more after the array's end",
}


class Record(NamedTuple):
    """One row of a file as a JSON value, with its line or position in that file."""

    line: int
    value: Any
    size: int = 1000  # about how many bytes it takes


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field's dotted name and value, descending into nested objects."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def records_table(records: Iterable[Record], source: str) -> Table:
    """Return a table with a column for each field that any record has."""
    store = ColumnStore()
    lines: list[int] = []
    batch: list[dict[str, Any]] = []
    size = 0
    names: dict[str, None] = {}

    def pack() -> None:
        """Move the batch into the store, with a column for every field seen so far."""
        for fields in batch:
            if not fields.keys() <= names.keys():
                names.update(dict.fromkeys(fields))
        require_size(source, len(lines), len(names))
        store.add(len(batch), {name: [fields.get(name) for fields in batch] for name in names})
        batch.clear()

    for record in records:
        if not isinstance(record.value, dict):
            raise InputError(f"{source}, row {record.line}: expected a JSON object with named fields.")
        lines.append(record.line)
        batch.append(dict(_fields(record.value)))
        size += record.size + CELL_BYTES * max(len(batch[-1]), len(names))
        if size > batch_bytes(len(names)):
            pack()
            size = 0
    pack()
    return Table.of([(name, store.column(name)) for name in store.keys], source, lines)


def table_of(values: Iterable[Any], source: str) -> Table:
    """Return a table of records that are already in memory. Its rows count from 1."""
    return records_table((Record(line, value) for line, value in enumerate(values, 1)), source)


def _is_torn(content: str) -> bool:
    """Tell whether a line of invalid JSON starts like the server's, as after a crash or during a write."""
    return content.startswith(f'{{"{DECISION_MARKER}": ')


@cache  # a command may read a file twice
def _warn_of_torn_line(name: str, line: int) -> None:
    log.warning("%s, row %d, is left out: the server did not finish writing it.", name, line)


def line_records(file: TextFile) -> Iterator[Record]:
    """Yield the records of a JSON Lines file."""
    for line, content in enumerate(file.lines(), 1):
        content = content.strip()
        if not content:
            continue
        try:
            value = parse_json(content, f"{file.name}, row {line}")
        except InputError:
            if not _is_torn(content):
                raise
            _warn_of_torn_line(file.name, line)
        else:
            yield Record(line, value, len(content))


class _Object(dict[str, Any]):
    """A JSON object that notes a repeated key. It cannot raise, since ijson does not look for an error here."""

    repeated_key: str | None = None

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.repeated_key = key
        self.setdefault(key, value)


def _checked_size(value: Any, levels: int = MAX_DEPTH) -> int:
    """Return about how many bytes a value takes. Deep nesting and repeated keys are refused, as in `parse_json`."""
    if type(value) is _Object:
        if value.repeated_key is not None:
            raise ijson.JSONError(f"the key {value.repeated_key[:60]!r} appears twice in one object")
        value = value.values()
    elif type(value) is not list:
        return _SCALAR_BYTES
    if not levels:
        raise ijson.JSONError(f"it is nested more than {MAX_DEPTH} levels deep")
    size = _CONTAINER_BYTES
    for item in value:
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind is _Object or kind is list:
            size += _checked_size(item, levels - 1)
        else:
            size += _SCALAR_BYTES
    return size


def _utf8_blocks(file: TextFile) -> Iterator[bytes]:
    """Yield the file's text as small pieces of UTF-8 for ijson."""
    for block in file.blocks():
        if _HALF_A_PAIR.search(block):  # ijson would join it with whichever character follows
            raise ijson.JSONError("half a surrogate pair")
        for start in range(0, len(block), _FED_CHARACTERS):
            yield block[start : start + _FED_CHARACTERS].encode()


def _item_texts(file: TextFile) -> Iterator[str]:
    """Yield the text of each item of an array that ijson cannot read. The file's text is held in memory for this."""
    text = "".join(file.blocks()).strip()
    end = 0
    while (before := _BEFORE_ITEM.match(text, end)) and (item_end := end_of_json(text, before.end())):
        yield text[before.end() : item_end]
        end = item_end
    if text[end:].lstrip() != "]":
        parse_json(text, file.name)  # which says what is wrong, and where


def array_records(file: TextFile) -> Iterator[Record]:
    """Yield the items of a JSON array one at a time, so that it is never in memory whole.

    ijson refuses some values that Python's `json` writes, such as NaN. From there on, `json` reads the items.
    """
    rows_read = 0
    try:
        for value in ijson.items(ijson.from_iter(_utf8_blocks(file)), "item", use_float=True, map_type=_Object):
            yield Record(rows_read + 1, value, _checked_size(value))
            rows_read += 1
        return
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0]
    if not _BEYOND_IJSON.search(cause):
        cause = next((plain_words for ijson_words, plain_words in _PLAIN_CAUSES.items() if ijson_words in cause), cause)
        raise InputError(f"{file.name}, row {rows_read + 1}: not valid JSON ({cause}).")
    for line, content in islice(enumerate(_item_texts(file), 1), rows_read, None):
        yield Record(line, parse_json(content, f"{file.name}, row {line}"), len(content))
