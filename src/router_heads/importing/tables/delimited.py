"""CSV and TSV."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

from router_heads.errors import InputError
from router_heads.importing.tables.grids import HEADER_WITHIN, Row, count_named, grid_table
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import TextFile

MAX_CELL_CHARACTERS = 16 << 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\uffff"  # no character of any text
_HEADER_CHARACTERS = 10_000
_SAMPLED_LINES = 500


def _rows(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: {error}") from None


def _most_named(lines: list[str], separator: str, hints: Collection[str]) -> int:
    return max((count_named(line.split(separator), hints) for line in lines if separator in line), default=0)


def _fit(lines: list[str], separator: str) -> tuple[int, int, int]:
    """Return how well a separator cuts these lines into a table, as a key that sorts the best last.

    First comes the number of rows that are as wide as the row above. Then come few quotes left inside cells, and then
    many columns.
    """
    try:
        rows = [cells for _, cells in _rows(lines, separator)]
    except csv.Error:  # a cell past the limit, which reading the table reports
        rows = []
    widths = [len(row) for above, row in pairwise(rows) if len(row) == len(above) > 1]
    quotes_left = sum(cell.count('"') for row in rows for cell in row)
    return len(widths), -quotes_left, max(widths, default=0)


def _separator(file: TextFile, hints: Collection[str], lone: Collection[str]) -> str:
    """Return the separator that shows the most known column names, and of several the one with the most even rows."""
    lines = list(islice(filter(str.strip, file.lines()), _SAMPLED_LINES))
    top = [line[:_HEADER_CHARACTERS].replace('"', "") for line in lines[:HEADER_WITHIN]]
    named = {separator: _most_named(top, separator, hints) for separator in _SEPARATORS}
    most = max(named.values())
    if most < 2 and count_named(top[:1], lone):
        return _NO_SEPARATOR
    candidates = [separator for separator, count in named.items() if count == most]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=partial(_fit, lines))


def read_delimited(file: TextFile, hints: Collection[str], lone: Collection[str]) -> Table:
    """A file that starts with one of the `lone` names, alone on its line, has that one column."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    declared = re.fullmatch(r'"?sep=(.)"?\n', next(file.lines(), ""))
    separator = declared[1] if declared else _separator(file, hints, lone)

    def lines() -> Iterator[str]:
        return chain(["\n"], islice(file.lines(), 1, None)) if declared else file.lines()

    def table(lines: Iterable[str], **dialect: Any) -> Table:
        return grid_table(_rows(lines, separator, **dialect), file.name, hints, separator == ";")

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
    raise InputError(f"{file.name}, {cause}. A quote is left open or stands inside a cell, or the file is cut short.")
