"""CSV, TSV and xlsx files: rows of cells, with the header somewhere near the top."""

import csv
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from router_heads.data.importing.tables.archives import require_modest_archive
from router_heads.data.importing.tables.cells import cell_text, name_key
from router_heads.data.importing.tables.columns import CELL_BYTES, ColumnStore, batch_bytes
from router_heads.data.importing.tables.table import Table, require_size
from router_heads.data.importing.tables.text import TextFile
from router_heads.errors import InputError, listing, unknown

_HEADER_WITHIN = 50  # rows from the top
_Row = tuple[int, list[str]]  # its number in the file, and its cells

MAX_CELL_CHARACTERS = 16 << 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\uffff"  # no character of any text
_HEADER_CHARACTERS = 10_000
_SAMPLED_LINES = 500

MAX_SHEET_ROWS = 1 << 20


def count_named(cells: Iterable[str], hints: Collection[str]) -> int:
    """Return how many of the `hints` these cells name."""
    return len({name_key(hint) for hint in hints} & {name_key(cell[:200]) for cell in cells})


def _header_position(top: list[_Row], hints: Collection[str]) -> int:
    """Return the position of the header among the first rows.

    Title rows have fewer cells than the table, so by default the header is the first row with nearly enough. A row that
    names some of the `hints` can win over that.
    """
    filled_counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    enough = min(max(filled_counts), max(2, 0.6 * max(filled_counts)))
    full_rows = [row for row, count in enumerate(filled_counts) if count >= enough]
    named_counts = [count_named(cells, hints) for _, cells in top]
    # Take the earliest row that names the most columns. A short row counts only if it names at least two.
    best = max(
        range(len(top)), key=lambda row: (named_counts[row] if row in full_rows or named_counts[row] > 1 else 0, -row)
    )
    beats_first_full_row = named_counts[best] > 1 or (
        named_counts[best] == 1 and filled_counts[best] > filled_counts[full_rows[0]]
    )
    return best if beats_first_full_row else full_rows[0]


def _grid_table(rows: Iterable[_Row], source: str, hints: Collection[str], semicolons: bool = False) -> Table:
    """Return the table in rows of cells, without blank rows, titles above the header, and repeats of the header."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    top = list(islice(rows, _HEADER_WITHIN))
    if not top:
        raise InputError(f"{source} is empty.")
    header_index = _header_position(top, hints)
    header_line, header = top[header_index]
    width = len(header)
    require_size(source, 1, width)
    store = ColumnStore()
    lines: list[int] = []
    batch: list[list[str]] = []
    size = 0

    def pack() -> None:
        """Move the batch into the store, column by column."""
        require_size(source, len(lines), width)
        store.add(len(batch), dict(enumerate(zip(*batch, strict=True))))
        batch.clear()

    for line, cells in chain(top[header_index + 1 :], rows):
        if len(cells) != width:
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{source}, row {line}: {len(cells)} cells under a header of {width} (row {header_line}). Give "
                    "every column a name, and put quotes around text that holds the separator."
                )
            cells = (cells + [""] * width)[:width]
        if cells == header:  # files that were joined end to end repeat it
            continue
        lines.append(line)
        batch.append(cells)
        size += sum(map(len, cells)) + CELL_BYTES * width
        if size > batch_bytes(width):
            pack()
            size = 0
    pack()
    return Table.of([(header[key], store.column(key)) for key in store.keys], source, lines, semicolons)


def _delimited_rows(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[_Row]:
    """Yield each row's cells, with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: {error}") from None


def _most_named(lines: list[str], separator: str, hints: Collection[str]) -> int:
    """Return the most `hints` that any one line names when it is split at this separator."""
    return max((count_named(line.split(separator), hints) for line in lines if separator in line), default=0)


def _fit(lines: list[str], separator: str) -> tuple[bool, int, int, int]:
    """Return how well a separator cuts these lines into a table, as a key that sorts the best last.

    Best is a table in which every quote encloses a whole cell. Then come many rows that are as wide as the row above,
    few stray quotes, and many columns.
    """
    try:
        rows = [cells for _, cells in _delimited_rows(lines, separator)]
    except csv.Error:  # a cell past the limit, which reading the table reports
        rows = []
    widths = [len(row) for above, row in pairwise(rows) if len(row) == len(above) > 1]
    edge = re.escape(separator)
    quoted_cell = rf'(?m)(?:^|(?<={edge})) *"(?:[^"]|"")*+" *(?={edge}|$)'
    stray_quotes = re.sub(quoted_cell, "", "".join(lines)).count('"')
    return bool(widths) and not stray_quotes, len(widths), -stray_quotes, max(widths, default=0)


def _separator(file: TextFile, hints: Collection[str], lone: Collection[str]) -> str:
    """Return the separator that shows the most known column names, and of several the one with the most even rows.

    Return `_NO_SEPARATOR` for a file with one column, which has one of the `lone` names.
    """
    lines = list(islice(filter(str.strip, file.lines()), _SAMPLED_LINES))
    top = [line[:_HEADER_CHARACTERS].replace('"', "") for line in lines[:_HEADER_WITHIN]]
    named_counts = {separator: _most_named(top, separator, hints) for separator in _SEPARATORS}
    most = max(named_counts.values())
    if most < 2 and count_named(top[:1], lone):
        return _NO_SEPARATOR
    candidates = [separator for separator, count in named_counts.items() if count == most]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=partial(_fit, lines))


def read_delimited(file: TextFile, hints: Collection[str], lone: Collection[str]) -> Table:
    """Read a CSV or TSV file. One that starts with one of the `lone` names, alone on its line, has that one column."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    declared = re.fullmatch(r'"?sep=(.)"?\n', next(file.lines(), ""))
    separator = declared[1] if declared else _separator(file, hints, lone)

    def lines() -> Iterator[str]:
        return chain(["\n"], islice(file.lines(), 1, None)) if declared else file.lines()

    def table(lines: Iterable[str], **dialect: Any) -> Table:
        return _grid_table(_delimited_rows(lines, separator, **dialect), file.name, hints, separator == ";")

    try:
        return table(lines(), strict=True)
    except csv.Error as error:
        cause = str(error)
    if "limit" in cause:
        raise InputError(
            f"{file.name}, {cause.split(':')[0]}: a cell has more than {MAX_CELL_CHARACTERS:,} characters."
        )
    with suppress(csv.Error, InputError):
        if separator in ("\t", _NO_SEPARATOR):  # many tools write these with no quoting at all
            return table(lines(), quoting=csv.QUOTE_NONE)
        padding = re.compile(rf'" +(?={re.escape(separator)}|$)')  # spaces after a closing quote
        return table((padding.sub('"', line) for line in lines()), strict=True)
    raise InputError(f"{file.name}, {cause}. A quote is left open or appears inside a cell, or the file is cut short.")


def _sheet_rows(sheet: Any, source: str) -> Iterator[_Row]:
    """Yield each row of a worksheet with its number, as texts that are padded to the widest row so far."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # the stated ones are often wrong, and a huge one would be padded out
    width = 0
    cell_count = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values)
        if line > MAX_SHEET_ROWS or cell_count > 50 * MAX_SHEET_ROWS:
            raise InputError(f"{source} has more than {MAX_SHEET_ROWS:,} rows or {50 * MAX_SHEET_ROWS:,} cells.")
        if values:
            width = max(width, len(values))
            texts = [cell_text(unescape(value) if isinstance(value, str) else value) for value in values]
            yield line, texts + [""] * (width - len(values))


def read_workbook(stored: Path, name: str, hints: Collection[str], sheet: str | None) -> Table:
    """Read the named sheet, or else the visible one whose header has the most `hints`."""
    import openpyxl

    require_modest_archive(stored, name)
    tables = {}
    problems = []
    with open(stored, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which we do not read
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            if sheet is not None and sheet not in book.sheetnames:
                raise unknown(f"sheet of {name}", sheet, book.sheetnames)
            for worksheet in book.worksheets:
                if worksheet.title == sheet or (sheet is None and worksheet.sheet_state == "visible"):
                    try:
                        tables[worksheet.title] = _grid_table(_sheet_rows(worksheet, name), name, hints)
                    except InputError as error:
                        problems.append(error)
    if not tables:
        raise problems[0] if problems else InputError(f"{name} has no visible sheet.")
    named_counts = {title: count_named(table.columns, hints) for title, table in tables.items()}
    best_titles = [title for title in tables if named_counts[title] == max(named_counts.values())]
    if len(best_titles) > 1:
        raise InputError(
            f"{name} has tables on the sheets {listing(best_titles)}. Name one with --sheet, or save it alone."
        )
    return tables[best_titles[0]]
