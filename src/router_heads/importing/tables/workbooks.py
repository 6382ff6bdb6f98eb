"""xlsx workbooks."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, listing, unknown
from router_heads.importing.tables.archives import require_modest_archive
from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.grids import Row, count_named, grid_table
from router_heads.importing.tables.table import Table

MAX_SHEET_ROWS = 1 << 20


def _sheet_rows(sheet: Any, source: str) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # the stated ones are often wrong, and a huge one would be padded out
    width = 0
    cells = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(values)
        if line > MAX_SHEET_ROWS or cells > 50 * MAX_SHEET_ROWS:
            raise InputError(f"{source} has more than {MAX_SHEET_ROWS:,} rows or {50 * MAX_SHEET_ROWS:,} cells.")
        if values:
            width = max(width, len(values))
            texts = [cell_text(unescape(value) if isinstance(value, str) else value) for value in values]
            yield line, texts + [""] * (width - len(values))


def read_workbook(stored: Path, name: str, hints: Collection[str], sheet: str | None) -> Table:
    import openpyxl

    require_modest_archive(stored, name)
    tables = {}
    problems = []
    with open(stored, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles, which we do not read
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            if sheet is not None and sheet not in book.sheetnames:
                raise unknown(f"sheet of {name}", sheet, book.sheetnames)
            for page in book.worksheets:
                if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                    try:
                        tables[page.title] = grid_table(_sheet_rows(page, name), name, hints)
                    except InputError as error:
                        problems.append(error)
    if not tables:
        raise problems[0] if problems else InputError(f"{name} has no visible sheet.")
    named = {title: count_named(table.columns, hints) for title, table in tables.items()}
    best = [title for title in tables if named[title] == max(named.values())]
    if len(best) > 1:
        raise InputError(f"{name} has tables on the sheets {listing(best)}. Name one with --sheet, or save it alone.")
    return tables[best[0]]
