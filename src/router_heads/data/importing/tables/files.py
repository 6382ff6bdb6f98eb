"""Opens the files that a user names. Each is read by its content, whatever its extension.

A folder, an archive or a saved dataset is replaced by the tables in it.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from router_heads.data.importing.tables import arrow
from router_heads.data.importing.tables.archives import GZIP, ZIP, Scratch, member_names, reading_as
from router_heads.data.importing.tables.records import Record, array_records, line_records, records_table, table_of
from router_heads.data.importing.tables.spreadsheets import count_named, read_delimited, read_workbook
from router_heads.data.importing.tables.table import Table, stack_tables
from router_heads.data.importing.tables.text import MAX_FILE_BYTES, TextFile
from router_heads.errors import InputError, listing
from router_heads.storage.documents import end_of_json, parse_json, require_file

# By their first bytes, the kinds of file that are refused, each with what the message says of it.
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed twice. Unpack it first",
    b"\x80": "a pickle, which could run code when opened. Save it as Parquet or CSV",
    b"\x93NUM": "an array, not a table. Give a table of outcomes, and the array with --features",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first",
    b"\xfd7zX": "compressed with xz. Unpack it first",
}
_LINES = (".jsonl", ".ndjson")

Source: TypeAlias = str | Path | pd.DataFrame
TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson")
# Tools leave summaries and copies with these endings beside their tables, so a table goes before them.
OTHERS = (".json", ".arrow", ".feather", ".gz", ".zip")
MAX_FOLDER_DEPTH = 3
_ROWS_AT_A_TIME = 256


@dataclass(frozen=True)
class Reading:
    """The options for reading a user's files.

    `hints` are column names that help to tell the header from title rows, and the table's sheet from others.
    """

    hints: Collection[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    lone: Collection[str] = ()  # names that a file's only column may have
    whole: Collection[str] = ()  # endings of archives that are one log, and are not to be unpacked
    every_kind: bool = False  # of a folder's files, and not only the first kind that it has


def nested(cells: dict[str, Any]) -> dict[str, Any]:
    """Turn columns such as `body.tools` back into objects."""
    row: dict[str, Any] = {}
    for column, cell in cells.items():
        *outer, name = column.split(".")
        holder = row
        for step in outer:
            if not isinstance(holder.get(step), dict):
                holder[step] = {}
            holder = holder[step]
        if name not in holder:
            holder[name] = cell
    return row


class UserFile:
    """One file of a user's. Its table or its JSON object is read when it is first asked for."""

    def __init__(self, path: Path, reading: Reading, stored: Path | None = None, owner: object = None) -> None:
        """Prepare to read the file that messages call `path`.

        An unpacked file is `stored` elsewhere, for as long as its `owner` lasts.
        """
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
        """Return a file for a table that is already in memory."""
        file = cls(path, Reading())
        file.table = table
        file.start = arrow.ARROW_FILE  # so that nothing tries to read it as text
        return file

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, position: int) -> "UserFile":
        """Return a file for a DataFrame, whose named index becomes a column. `position` numbers it in messages."""
        if frame.index.name and frame.index.name not in frame:
            frame = frame.reset_index()
        name = f"DataFrame {position + 1}" if position else "the DataFrame"
        return cls.of_table(Path("the DataFrame"), Table.of_frame(frame, name))

    @cached_property
    def start(self) -> bytes:
        """The file's first four bytes, which tell the binary formats apart."""
        with open(self.stored, "rb") as file:
            return file.read(4)

    @property
    def _is_text(self) -> bool:
        return not self.start.startswith((ZIP, arrow.PARQUET, arrow.ARROW_FILE, arrow.ARROW_STREAM, *_UNREAD))

    @cached_property
    def _opening(self) -> str:
        """The start of the file's text, without leading whitespace."""
        return next(filter(str.strip, self._text.blocks()), "").lstrip()[:4096]

    @property
    def _is_json(self) -> bool:
        return self.path.suffix.lower() in (".json", *_LINES) or bool(re.match(r'(\[\s*)?\{\s*"', self._opening))

    @property
    def starts_an_object(self) -> bool:
        """Whether the file is JSON text that begins with `{`."""
        return self._is_text and self._is_json and self._opening.startswith("{")

    @cached_property
    def document(self) -> dict[str, Any] | None:
        """Return the JSON object if the whole file is one, and else None."""
        if not self.starts_an_object:
            return None
        first_line, *second_line = islice(filter(str.strip, self._text.lines()), 2)
        is_lines = self.path.suffix.lower() in _LINES and first_line.strip() != "{"
        # JSON Lines: the extension says so, or the first line is a whole value and another line follows.
        if second_line and (is_lines or end_of_json(first_line.lstrip(), 0) is not None):
            return None
        return dict(parse_json("".join(self._text.blocks()).strip(), self.name))

    @property
    def notes(self) -> list[str]:
        """The notes for the user on an encoding that was guessed."""
        return self._text.notes() if self._is_text else []

    def _document_rows(self, document: dict[str, Any]) -> list[Any]:
        """Return an object's one list of records, or else the object as the only row."""
        list_keys = [key for key, value in document.items() if isinstance(value, list) and value]
        # A list of messages, which have a `role`, is one row's chat.
        record_keys = [
            key for key in list_keys if isinstance(document[key][0], dict) and "role" not in document[key][0]
        ]
        text_keys = [key for key, value in document.items() if isinstance(value, str)]
        is_one_row = self.path.suffix.lower() in _LINES or count_named(text_keys, self._reading.lone)
        if is_one_row or not record_keys:
            return [document]
        if len(record_keys) > 1:
            raise InputError(
                f"{self.name} has lists of records under {listing(record_keys)}. Save the list that you want as a "
                "separate file."
            )
        return list(document[record_keys[0]])

    def _binary_table(self) -> Table:
        """Read a workbook, a Parquet file or an Arrow file, and refuse the binary formats that are not read."""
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
        """The file's table, in whichever format it is stored."""
        if not self._is_text:
            return self._binary_table()
        if self.document is not None:
            return table_of(self._document_rows(self.document), self.name)
        if not self._is_json:
            return read_delimited(self._text, self._reading.hints, self._reading.lone)
        return records_table(self.records(), self.name)

    def _table_records(self) -> Iterator[Record]:
        """Yield the table's rows a few at a time, since a caller may want only the first."""
        for start in range(0, len(self.table), _ROWS_AT_A_TIME):
            part = self.table.take(np.arange(start, min(start + _ROWS_AT_A_TIME, len(self.table))))
            yield from map(Record, part.lines.tolist(), map(nested, part.records(part.columns)))

    def records(self) -> Iterator[Record]:
        """Yield each row as an object. Those of JSON stay as they are written, which a table's rows do not."""
        if not (self._is_text and self._is_json):
            yield from self._table_records()
        elif self.document is None:
            yield from array_records(self._text) if self._opening.startswith("[") else line_records(self._text)
        else:
            yield from (Record(line, row) for line, row in enumerate(self._document_rows(self.document), 1))


def _visible(name: str) -> bool:
    """Tell whether a name is not that of a hidden file, a lock or backup file, or macOS's metadata."""
    return name[0] not in ".~" and name != "__MACOSX"


def _by_kind(names: list[str], reading: Reading) -> tuple[list[str], list[str]]:
    """Return the file names to read, and the names of the other files that may be logs.

    Only the first kind that is present is read (tables, whole archives, then the rest), unless `every_kind` is set.
    """
    kinds = [
        [name for name in names if PurePosixPath(name).suffix.lower() in suffixes]
        for suffixes in (TABLES, reading.whole, OTHERS)
    ]
    readable = sorted(name for kind in kinds for name in kind)
    chosen = readable if reading.every_kind else next(filter(None, kinds), [])
    return chosen, [name for name in readable if name not in chosen]


def _is_summary(path: Path) -> bool:
    """Tell whether a file is a .json file that starts with an object, as tools' summaries do."""
    try:
        return path.suffix.lower() == ".json" and UserFile(path, Reading()).starts_an_object
    except InputError:
        return False


def _saved_dataset(folder: Path, reading: Reading) -> Table | None:
    """Read what Hugging Face's `save_to_disk` wrote, or return None for another folder.

    The name of each part of a `DatasetDict` goes in a column `split`.
    """
    if (folder / "dataset_dict.json").is_file():
        parts = {path.name: _saved_dataset(path, reading) for path in sorted(folder.iterdir()) if path.is_dir()}
        tables = [
            table if table.find("split") else table.with_column("split", [name] * len(table))
            for name, table in parts.items()
            if table
        ]
    elif (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        shards = [path for path in sorted(folder.glob("*.arrow")) if not path.name.startswith("cache-")]
        tables = [UserFile(path, reading).table for path in shards]
    else:
        return None
    return stack_tables(tables) if tables else None


def _in_folder(folder: Path, reading: Reading, depth: int) -> list[UserFile]:
    """Return a folder's files to read. Its subfolders are searched only if it has none itself."""
    dataset = _saved_dataset(folder, reading)
    if dataset:
        return [UserFile.of_table(folder, dataset)]
    entries = [path for path in sorted(folder.iterdir()) if _visible(path.name)]
    names, passed_over = _by_kind([path.name for path in entries if path.is_file()], reading)
    files = [file for name in names for file in _in_file(folder / name, reading)]
    if files:
        files[0].passed_over = [str(folder / name) for name in passed_over if not _is_summary(folder / name)]
    if files or depth == MAX_FOLDER_DEPTH:
        return files
    return [file for path in entries if path.is_dir() for file in _in_folder(path, reading, depth + 1)]


def _in_zip(path: Path, reading: Reading) -> list[UserFile]:
    """Return the tables of a zip, unpacked to temporary files. An xlsx workbook, which is a zip too, stays whole."""
    names = member_names(path)
    if any(name.startswith("xl/") for name in names):
        return [UserFile(path, reading)]
    if names and all(name.endswith(".npy") for name in names):
        raise InputError(
            f"{path} holds the arrays {listing(name[:-4] for name in names)}, and no table. Give the outcomes as a "
            "table with a named column for each model, and an array with --features."
        )
    visible = [name for name in names if not name.endswith("/") and all(map(_visible, PurePosixPath(name).parts))]
    members = sorted(_by_kind(visible, reading)[0]) or (visible if len(visible) == 1 else [])
    if not members:
        raise InputError(f"The archive {path} holds no table; it has {listing(names)}.")
    scratch = Scratch()
    files = []
    for member, stored in zip(members, scratch.unzip(path, str(path), members, MAX_FILE_BYTES), strict=True):
        files.append(UserFile(Path(f"{path}/{member}"), reading, stored, scratch))
        files[-1].is_named = len(members) == 1
    return files


def _in_file(path: Path, reading: Reading) -> list[UserFile]:
    """Return the files to read for one path: the file itself, or what it holds if it is a gzip or zip archive."""
    require_file(path, MAX_FILE_BYTES)
    file = UserFile(path, reading)
    if file.start.startswith(GZIP):
        scratch = Scratch()
        with reading_as("gzip file", str(path)):
            stored = scratch.gunzip(path, str(path), MAX_FILE_BYTES)
        file = UserFile(path, reading, stored, scratch)
        file.path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    elif file.start == ZIP and path.suffix.lower() not in reading.whole:
        with reading_as("xlsx workbook or zip archive", str(path)):
            return _in_zip(path, reading)
    return [file]


def open_files(source: Source, reading: Reading, position: int = 0) -> list[UserFile]:
    """Return the files to read for a path or a DataFrame. Its `position` among the sources tells DataFrames apart."""
    if isinstance(source, pd.DataFrame):
        return [UserFile.of_frame(source, position)]
    if not Path(source).is_dir():
        return _in_file(Path(source), reading)
    files = _in_folder(Path(source), reading, 0)
    if not files:
        raise InputError(f"The folder {source} holds no table ({', '.join((*TABLES, *reading.whole, *OTHERS))}).")
    for file in files:
        file.is_named = False
    return files


def read_table(source: Source, hints: Collection[str] = ()) -> Table:
    """Read a file or DataFrame as one table. `hints` are column names that help to find its header."""
    if not isinstance(source, pd.DataFrame):
        require_file(Path(source), MAX_FILE_BYTES)
    return stack_tables([file.table for file in open_files(source, Reading(hints, lone=hints))])
