"""JSON Lines and JSON arrays: records with named fields. A nested field is called `outer.inner`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from router_heads.errors import InputError
from router_heads.importing.tables.packing import BATCH_BYTES, CELL_BYTES, Packer
from router_heads.importing.tables.table import Table, require_size
from router_heads.importing.tables.text import TextFile
from router_heads.storage.documents import end_of_json, parse_json

_SPACE = re.compile(r"\s*")


class Record(NamedTuple):
    line: int
    value: Any
    size: int = 1000  # about how many characters it took


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def records_table(records: Iterable[Record], source: str) -> Table:
    packer = Packer()
    lines: list[int] = []
    batch: list[dict[str, Any]] = []
    size = 0
    names: dict[str, None] = {}

    def pack() -> None:
        for fields in batch:
            if not fields.keys() <= names.keys():
                names.update(dict.fromkeys(fields))
        require_size(source, len(lines), len(names))
        packer.add(len(batch), {name: [fields.get(name) for fields in batch] for name in names})
        batch.clear()

    for record in records:
        if not isinstance(record.value, dict):
            raise InputError(f"{source}, row {record.line}: expected a JSON object with named fields.")
        lines.append(record.line)
        batch.append(dict(_fields(record.value)))
        size += record.size + CELL_BYTES * max(len(batch[-1]), len(names))
        if size > BATCH_BYTES:
            pack()
            size = 0
    pack()
    return Table.of([(name, packer.column(name)) for name in packer.keys], source, lines)


def table_of(values: Iterable[Any], source: str) -> Table:
    """For records that are already read. Rows count from 1."""
    return records_table((Record(line, value) for line, value in enumerate(values, 1)), source)


def line_records(file: TextFile) -> Iterator[Record]:
    for line, content in enumerate(file.lines(), 1):
        content = content.strip()
        if content:
            yield Record(line, parse_json(content, f"{file.name}, row {line}"), len(content))


class _Window:
    """The part of a file's text that is being read."""

    def __init__(self, file: TextFile) -> None:
        self._blocks = file.blocks()
        self.text = ""
        self.at = 0

    def widen(self) -> bool:
        """At least double what is left, so that a long value is parsed only a few times. False at the file's end."""
        parts = [self.text[self.at :]]
        for block in self._blocks:
            parts.append(block)
            if sum(map(len, parts)) > 2 * len(parts[0]):
                break
        self.text = "".join(parts)
        self.at = 0
        return len(parts) > 1

    def next_character(self) -> str:
        """After any space; empty at the file's end."""
        while True:
            space = _SPACE.match(self.text, self.at)
            self.at = space.end() if space else self.at
            if self.at < len(self.text) or not self.widen():
                return self.text[self.at : self.at + 1]

    def take(self, expected: str) -> bool:
        found = self.next_character() == expected
        self.at += found
        return found

    def value_text(self) -> str:
        """The next value, or all that is left if no whole value follows."""
        self.next_character()
        while (end := end_of_json(self.text, self.at)) is None or end == len(self.text):
            if not self.widen():
                end = len(self.text)
                break
        start = self.at
        self.at = end
        return self.text[start:end]


def array_records(file: TextFile) -> Iterator[Record]:
    """One item at a time, so that the array is never in memory whole."""
    window = _Window(file)
    line = 0
    window.take("[")
    while not window.take("]"):
        if line and not window.take(","):
            raise InputError(
                f"{file.name}: not valid JSON (after row {line}, the array is cut short or lacks a comma)."
            )
        line += 1
        content = window.value_text()
        yield Record(line, parse_json(content, f"{file.name}, row {line}"), len(content))
    if window.next_character():
        raise InputError(f"{file.name}: not valid JSON (there is more after the array's end).")
