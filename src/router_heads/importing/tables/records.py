"""JSON Lines, JSON arrays and Parquet: records with named fields. A nested field is called `outer.inner`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from router_heads.errors import InputError
from router_heads.importing.tables.table import Table, require_size
from router_heads.storage.documents import MAX_DEPTH, parse_json

MAX_PARQUET_BYTES = 16 << 30


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _numbered_records(text: str, source: str) -> Iterator[tuple[int, Any]]:
    if text.lstrip().startswith("["):
        yield from enumerate(parse_json(text, source), 1)
        return
    for line, content in enumerate(text.split("\n"), 1):  # not splitlines(): JSON strings may hold U+2028
        if content.strip():
            yield line, parse_json(content.strip(), f"{source}, row {line}")


def read_records(text: str, source: str) -> Table:
    lines, rows, names = [], [], set[str]()
    for line, record in _numbered_records(text, source):
        if not isinstance(record, dict):
            raise InputError(f"{source}, row {line}: expected a JSON object with named fields.")
        lines.append(line)
        rows.append(dict(_fields(record)))
        names.update(rows[-1])
        require_size(source, len(rows), len(names))
    return Table.of(pd.DataFrame(rows, dtype=object), source, lines)


def read_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        if (size := max(8 * values, sum(group.total_byte_size for group in groups))) > MAX_PARQUET_BYTES:
            raise InputError(f"{path} would expand to {size:,} bytes; the limit is {MAX_PARQUET_BYTES:,}.")
        table = file.read()
    for _ in range(MAX_DEPTH):
        if any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return Table.of(frame, str(path), range(1, len(frame) + 1))
