"""CSV, TSV and workbooks: rows of cells, with the header somewhere near the top."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.errors import InputError, listing, unknown
from router_heads.importing.tables.cells import cell_text, name_key
from router_heads.importing.tables.table import Table, require_size

HEADER_WITHIN = 50
MAX_CELL_CHARACTERS = 16 << 20
MAX_EXPANDED_BYTES = 2 << 30
MAX_EXPANSION = 200  # times the archive's size; real workbooks stay below 30
MAX_SHEET_ROWS = 1 << 20

Row = tuple[int, list[str]]  # its number in the file, and its cells


def _header_position(top: list[Row], hints: Collection[str]) -> int:
    """Title rows have fewer cells than the table. Of the rows with nearly enough, one that names a column wins."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    full = [at for at, count in enumerate(filled) if count >= min(max(filled), max(2, 0.6 * max(filled)))]
    keys = {name_key(hint) for hint in hints}
    named = [len(keys & {name_key(cell[:200]) for cell in cells}) for _, cells in top]
    best = max(range(len(top)), key=lambda at: (named[at] if at in full or named[at] > 1 else 0, -at))
    wins = named[best] > 1 or (named[best] == 1 and filled[best] > filled[full[0]])
    return best if wins else full[0]


def _table(rows: Iterable[Row], source: str, hints: Collection[str], semicolons: bool = False) -> Table:
    rows = (row for row in rows if any(cell.strip() for cell in row[1]))
    if not (top := list(islice(rows, HEADER_WITHIN))):
        raise InputError(f"{source} is empty.")
    at = _header_position(top, hints)
    header = top[at][1]
    width, lines, body = len(header), list[int](), list[list[str]]()
    require_size(source, 1, width)
    for line, cells in chain(top[at + 1 :], rows):
        if len(cells) != width:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{source}, row {line}: {len(cells)} cells under a header of {width} (row {top[at][0]}). Give "
                    "every column a name, and put quotes around text that holds the separator."
                )
            require_size(source, len(body), width)
            cells = (cells + [""] * width)[:width]
        if cells != header:  # files that were joined end to end repeat it
            lines.append(line)
            body.append(cells)
    return Table.of(pd.DataFrame(body, columns=header, dtype=object), source, lines, semicolons)


def _records(text: str, separator: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: {error}") from None


def _separator(text: str) -> str:
    def fitness(separator: str) -> tuple[float, int]:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(len(cells) for _, cells in islice(_records(text[: 1 << 20], separator), 200) if cells)
        rows, width = max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))
        return rows / max(1, widths.total()), width

    return max(",;\t|", key=fitness)


def read_delimited(text: str, source: str, hints: Collection[str]) -> Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    if declared := re.match(r'"?sep=(.)"?\n', text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator(text)
    try:
        return _table(_records(text, separator, strict=True), source, hints, separator == ";")
    except csv.Error as error:
        cause = str(error)
    if "limit" in cause:
        raise InputError(f"{source}, {cause.split(':')[0]}: a cell has more than {MAX_CELL_CHARACTERS:,} characters.")
    with suppress(csv.Error, InputError):
        if separator == "\t":  # many tools write TSV with no quoting at all
            return _table(_records(text, separator, quoting=csv.QUOTE_NONE), source, hints)
        padded = re.sub(rf'" +(?={re.escape(separator)}|\n|$)', '"', text)  # spaces after a closing quote
        return _table(_records(padded, separator, strict=True), source, hints, separator == ";")
    raise InputError(f"{source}, {cause}. A quote is left open or stands inside a cell, or the file is cut short.")


def require_modest_archive(path: Path, most_bytes: int = MAX_EXPANDED_BYTES) -> None:
    with zipfile.ZipFile(path) as archive:
        expanded = sum(entry.file_size for entry in archive.infolist())
    if expanded > (limit := min(most_bytes, max(32 << 20, MAX_EXPANSION * path.stat().st_size))):
        raise InputError(f"{path} would expand to {expanded:,} bytes; the limit for a file of its size is {limit:,}.")


def _sheet_rows(sheet: Any, source: str) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # the stated ones are often wrong, and a huge one would be padded out
    width = cells = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(values)
        if line > MAX_SHEET_ROWS or cells > 50 * MAX_SHEET_ROWS:
            raise InputError(f"{source} has more than {MAX_SHEET_ROWS:,} rows or {50 * MAX_SHEET_ROWS:,} cells.")
        if values:
            width = max(width, len(values))
            texts = [cell_text(unescape(value) if isinstance(value, str) else value) for value in values]
            yield line, texts + [""] * (width - len(values))


def read_workbook(path: Path, hints: Collection[str], sheet: str | None) -> Table:
    import openpyxl

    require_modest_archive(path)
    tables, problems = {}, []
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which we do not read
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            if sheet is not None and sheet not in book.sheetnames:
                raise unknown(f"sheet of {path}", sheet, book.sheetnames)
            for page in book.worksheets:
                if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                    try:
                        tables[page.title] = _table(_sheet_rows(page, str(path)), str(path), hints)
                    except InputError as error:
                        problems.append(error)
    if not tables:
        raise problems[0] if problems else InputError(f"{path} has no visible sheet.")
    keys = {name_key(hint) for hint in hints}
    named = {title: len(keys & set(map(name_key, table.columns))) for title, table in tables.items()}
    if len(best := [title for title in tables if named[title] == max(named.values())]) > 1:
        raise InputError(f"{path} has tables on the sheets {listing(best)}. Name one with --sheet, or save it alone.")
    return tables[best[0]]
