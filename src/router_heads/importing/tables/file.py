"""One file of a user's, read by what it holds, whatever its name ends in."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.tables import arrow
from router_heads.importing.tables.archives import ZIP, reading_as
from router_heads.importing.tables.delimited import read_delimited
from router_heads.importing.tables.grids import count_named
from router_heads.importing.tables.records import array_records, line_records, records_table, table_of
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import TextFile
from router_heads.importing.tables.workbooks import read_workbook
from router_heads.storage.documents import end_of_json, parse_json

_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed twice. Unpack it first",
    b"\x80": "a pickle, which could run code when opened. Save it as Parquet or CSV",
    b"\x93NUM": "an array, not a table. Give a table of outcomes, and the array with --features",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first",
    b"\xfd7zX": "compressed with xz. Unpack it first",
}
_LINES = (".jsonl", ".ndjson")


@dataclass(frozen=True)
class Reading:
    """`hints` are column names that help to tell the header from title rows, and the table's sheet from others."""

    hints: Collection[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    lone: Collection[str] = ()  # names that a file's only column may have
    whole: Collection[str] = ()  # endings of archives that are one log, and are not to be unpacked
    every_kind: bool = False  # of a folder's files, and not only the first kind that it has


class UserFile:
    def __init__(self, path: Path, reading: Reading, stored: Path | None = None, owner: object = None) -> None:
        """`path` is what messages call it. An unpacked file is `stored` elsewhere, for as long as its `owner` lasts."""
        self.path = path
        self.name = str(path)
        self.stored = stored or path
        self._reading = reading
        self._owner = owner
        self._text = TextFile(self.stored, self.name, reading.encoding)
        self.is_named = True  # by the user, and not only found in a folder
        self.passed_over: list[str] = []  # files beside it that may be logs too

    @classmethod
    def of_table(cls, path: Path, table: Table) -> "UserFile":
        file = cls(path, Reading())
        file.table = table
        file.start = arrow.ARROW_FILE
        return file

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, position: int) -> "UserFile":
        if frame.index.name and frame.index.name not in frame:
            frame = frame.reset_index()
        name = f"DataFrame {position + 1}" if position else "the DataFrame"
        return cls.of_table(Path("the DataFrame"), Table.of_frame(frame, name))

    @cached_property
    def start(self) -> bytes:
        with open(self.stored, "rb") as file:
            return file.read(4)

    @property
    def _is_text(self) -> bool:
        return not self.start.startswith((ZIP, arrow.PARQUET, arrow.ARROW_FILE, arrow.ARROW_STREAM, *_UNREAD))

    @cached_property
    def _opening(self) -> str:
        return next(filter(str.strip, self._text.blocks()), "").lstrip()[:4096]

    @property
    def _is_json(self) -> bool:
        return self.path.suffix.lower() in (".json", *_LINES) or bool(re.match(r'(\[\s*)?\{\s*"', self._opening))

    @property
    def starts_an_object(self) -> bool:
        return self._is_text and self._is_json and self._opening.startswith("{")

    @cached_property
    def document(self) -> dict[str, Any] | None:
        """The JSON object, if the whole file is one."""
        if not self.starts_an_object:
            return None
        first, *more = islice(filter(str.strip, self._text.lines()), 2)
        is_lines = self.path.suffix.lower() in _LINES and first.strip() != "{"
        if more and (is_lines or end_of_json(first.lstrip(), 0) is not None):
            return None
        return dict(parse_json("".join(self._text.blocks()).strip(), self.name))

    @property
    def notes(self) -> list[str]:
        return self._text.notes() if self._is_text else []

    def _document_table(self, document: dict[str, Any]) -> Table:
        """Its one list of records, or else the object as one row."""
        lists = [key for key, value in document.items() if isinstance(value, list) and value]
        records = [key for key in lists if isinstance(document[key][0], dict) and "role" not in document[key][0]]
        texts = [key for key, value in document.items() if isinstance(value, str)]
        is_one_row = self.path.suffix.lower() in _LINES or count_named(texts, self._reading.lone)
        if is_one_row or not records:
            return table_of([document], self.name)
        if len(records) > 1:
            raise InputError(f"{self.name} has lists of records under {listing(records)}. Save the one to read alone.")
        return table_of(document[records[0]], self.name)

    def _binary_table(self) -> Table:
        for magic, what in _UNREAD.items():
            if self.start.startswith(magic):
                raise InputError(f"{self.name} is {what}.")
        if self.start == ZIP:
            with reading_as("xlsx workbook or zip archive", self.name):
                return read_workbook(self.stored, self.name, self._reading.hints, self._reading.sheet)
        if self.start == arrow.PARQUET:
            with reading_as("Parquet file", self.name):
                return arrow.read_parquet(self.stored, self.name).kept_with(self._owner)
        with reading_as("Arrow file", self.name):
            table = arrow.read_arrow(self.stored, self.name)
        return table.kept_with(self._owner)

    @cached_property
    def table(self) -> Table:
        if not self._is_text:
            return self._binary_table()
        if self.document is not None:
            return self._document_table(self.document)
        if not self._is_json:
            return read_delimited(self._text, self._reading.hints, self._reading.lone)
        records = array_records(self._text) if self._opening.startswith("[") else line_records(self._text)
        return records_table(records, self.name)
