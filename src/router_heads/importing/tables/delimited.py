"""CSV and TSV."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import Any

from router_heads.errors import InputError
from router_heads.importing.tables.archives import Scratch
from router_heads.importing.tables.grids import HEADER_WITHIN, Row, count_named, grid_table
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import TextFile

MAX_CELL_CHARACTERS = 16 << 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\uffff"  # no character of any text
_HEADER_CHARACTERS = 10_000
_SNIFFED_LINES = 500
_SNIFF = "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true)"


def _rows(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: {error}") from None


def _sniffed(sample: str) -> str:
    """DuckDB takes a table with a ragged line for one column, or gives up. The commonest separator then stands."""
    import duckdb

    scratch = Scratch()
    path = scratch.folder / "sample.csv"
    path.write_text(sample, encoding="utf-8")
    with duckdb.connect(config={"threads": 1}) as connection, suppress(duckdb.Error):
        separator, columns = connection.execute(_SNIFF, [str(path)]).fetchall()[0]
        if columns > 1:
            return str(separator)
    return max(_SEPARATORS, key=lambda separator: sum(separator in line for line in sample.split("\n")))


def _most_named(lines: list[str], separator: str, hints: Collection[str]) -> int:
    return max((count_named(line.split(separator), hints) for line in lines if separator in line), default=0)


def _is_regular(lines: list[str], separator: str) -> bool:
    counts = {line.count(separator) for line in lines}
    return len(counts) == 1 and 0 not in counts


def _separator(file: TextFile, hints: Collection[str], lone: Collection[str]) -> str:
    """DuckDB's choice, unless known column names or equal lines leave no doubt. It would cut a lone column."""
    lines = list(islice(filter(str.strip, file.lines()), _SNIFFED_LINES))
    top = [line[:_HEADER_CHARACTERS].replace('"', "") for line in lines[:HEADER_WITHIN]]
    named = {separator: _most_named(top, separator, hints) for separator in _SEPARATORS}
    most = max(named.values())
    if most < 2 and count_named(top[:1], lone):
        return _NO_SEPARATOR
    telling = [separator for separator, count in named.items() if count == most]
    if len(telling) > 1:
        telling = [separator for separator in telling if _is_regular(top, separator)]
    if len(telling) == 1:
        return telling[0]
    quotes = accumulate(line.count('"') for line in lines)
    closed = [number for number, count in enumerate(quotes, 1) if count % 2 == 0]  # lines that end outside a cell
    return _sniffed("".join(lines[: max(closed, default=len(lines))]))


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
