"""CSV and TSV."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from router_heads.errors import InputError
from router_heads.importing.tables.grids import HEADER_WITHIN, Row, count_named, grid_table
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import TextFile

MAX_CELL_CHARACTERS = 16 << 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\uffff"  # no character of any text
_SNIFFED_CHARACTERS = 2000  # of a line; the sniffer's time grows with the square of its sample
_SNIFFED_LINES = 10


def _rows(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: {error}") from None


def _separator(top: list[str], hints: Collection[str]) -> str:
    """The one that sets known column names apart in the header. Where names do not tell, the sniffer's."""
    named = {
        (at, separator): count_named((cell.strip().strip('"') for cell in line.split(separator)), hints)
        for at, line in enumerate(top)
        for separator in _SEPARATORS
    }
    most = max(named.values(), default=0)
    start = min((at for (at, _), count in named.items() if count == most), default=0)
    if most:
        fitting = [
            separator for separator in _SEPARATORS if named[start, separator] == most and separator in top[start]
        ]
    else:
        start = next((at for at, line in enumerate(top) if set(line) & set(_SEPARATORS)), 0)
        fitting = [separator for separator in _SEPARATORS if any(separator in line for line in top[start : start + 1])]
    if len(fitting) > 1:
        with suppress(csv.Error):
            sample = "".join(line[:_SNIFFED_CHARACTERS] for line in top[start : start + _SNIFFED_LINES])
            return csv.Sniffer().sniff(sample, "".join(fitting)).delimiter
    return fitting[0] if fitting else _NO_SEPARATOR


def read_delimited(file: TextFile, hints: Collection[str]) -> Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    declared = re.fullmatch(r'"?sep=(.)"?\n', next(file.lines(), ""))
    separator = (
        declared[1] if declared else _separator(list(islice(filter(str.strip, file.lines()), HEADER_WITHIN)), hints)
    )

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
