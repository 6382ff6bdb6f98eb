"""Opens a table by what the file holds, whatever its name ends in."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from router_heads.errors import InputError
from router_heads.importing.tables.grids import read_delimited, read_workbook
from router_heads.importing.tables.records import read_parquet, read_records
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import MAX_FILE_BYTES, read_text
from router_heads.storage.documents import require_file

_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x80": "a pickle, which could run code when opened. Save it as Parquet or CSV",
}


def read_table(source: str | Path | pd.DataFrame, hints: Collection[str] = (), sheet: str | None = None) -> Table:
    """`hints` are column names that help to tell the header from title rows, and the table's sheet from others."""
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index() if source.index.name and source.index.name not in source else source
        return Table.of(frame, "the DataFrame", range(len(frame)))
    path = Path(source)
    require_file(path, MAX_FILE_BYTES)
    with open(path, "rb") as file:
        start = file.read(4)
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}.")
    if start in (b"PK\x03\x04", b"PAR1"):
        try:
            return read_parquet(path) if start == b"PAR1" else read_workbook(path, hints, sheet)
        except InputError:
            raise
        except Exception as error:  # the libraries raise a dozen kinds for a broken file
            kind = "Parquet file" if start == b"PAR1" else "xlsx workbook"
            raise InputError(f"{path} is not a whole {kind} ({str(error)[:150]}).") from None
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_records(text, str(path))
    return read_delimited(text, str(path), hints)
