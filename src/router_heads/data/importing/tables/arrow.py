"""Parquet and Arrow files, read a column at a time. A nested field is called `outer.inner`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from router_heads.data.importing.tables.archives import reading_as
from router_heads.data.importing.tables.columns import BULKY_BYTES, Cells, Column
from router_heads.data.importing.tables.table import Table, require_size
from router_heads.errors import InputError

MAX_PARQUET_BYTES = 16 << 30
PARQUET = b"PAR1"
ARROW_FILE = b"ARRO"
ARROW_STREAM = b"\xff\xff\xff\xff"
Steps = tuple[str, ...]  # the field names that lead to a nested field


def _leaves(fields: Iterable[pa.Field], parents: Steps = ()) -> Iterator[tuple[Steps, pa.DataType]]:
    """Yield the path and type of each field, descending into structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*parents, field.name))
        else:
            yield (*parents, field.name), field.type


def _leaf(table: pa.Table, steps: Steps) -> pa.ChunkedArray:
    """Return the column at a path of field names."""
    column = table[steps[0]]
    return pc.struct_field(column, list(steps[1:])) if steps[1:] else column


def _cells(column: pa.ChunkedArray) -> Cells:
    return Cells.of_series(column.to_pandas(integer_object_nulls=True))


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _loaded(read: Callable[[], pa.ChunkedArray], kind: str, name: str) -> Cells:
    """Return all cells of the column that `read` gives. `kind` and `name` describe the file in an error."""
    with reading_as(kind, name):
        return _cells(read())


def _picked(read: Callable[[], pa.ChunkedArray], kind: str, name: str, rows: np.ndarray) -> Cells:
    """Return some rows of a column. They are taken one by one, since `take` would first join all chunks."""
    with reading_as(kind, name):
        column = read()
        return Cells.of_chunks([[column[row].as_py() for row in rows.tolist()]])


def _parquet_column(stored: Path, steps: Steps, *, is_text: bool) -> pa.ChunkedArray:
    """Read a whole column. Texts are read as a dictionary, so one that appears a million times is held once."""
    path = ".".join(steps)
    with pq.ParquetFile(stored, read_dictionary=[path] if is_text else None) as file:
        return _leaf(file.read([path], use_pandas_metadata=False), steps)


def _parquet_start(stored: Path, steps: Steps, rows: int) -> pa.ChunkedArray:
    """Read the first rows of a column, or a few more."""
    batches = []
    with pq.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(rows, columns=[".".join(steps)]):
            batches.append(batch)
            if sum(map(len, batches)) >= rows:
                break
    return _leaf(pa.Table.from_batches(batches), steps)


def _lazy_parquet_column(stored: Path, name: str, steps: Steps, kind: pa.DataType, *, bulky: bool) -> Column:
    """Return a column that is read when it is used. A bulky one is sampled by reading only its first rows."""
    read_whole = partial(_parquet_column, stored, steps, is_text=_is_text(kind) or pa.types.is_binary(kind))

    def pick(rows: np.ndarray) -> Cells:
        if bulky:
            return _picked(partial(_parquet_start, stored, steps, int(rows.max()) + 1), "Parquet file", name, rows)
        return _picked(read_whole, "Parquet file", name, rows)

    return Column(partial(_loaded, read_whole, "Parquet file", name), pick, bulky=bulky)


def read_parquet(stored: Path, name: str) -> Table:
    """Return a Parquet file's table, whose columns are read when they are used. Refuse one that would be too large."""
    with pq.ParquetFile(stored) as file:
        metadata = file.metadata
        schema = file.schema_arrow
    require_size(name, metadata.num_rows, metadata.num_columns)
    sizes: dict[str, int] = {}
    value_count = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            sizes[chunk.path_in_schema] = sizes.get(chunk.path_in_schema, 0) + chunk.total_uncompressed_size
            value_count += chunk.num_values
    size = max(8 * value_count, sum(sizes.values()))
    if size > MAX_PARQUET_BYTES:
        raise InputError(f"{name} would expand to {size:,} bytes; the limit is {MAX_PARQUET_BYTES:,}.")
    columns = []
    for steps, kind in _leaves(schema):
        path = ".".join(steps)
        bulky = pa.types.is_nested(kind) or sizes.get(path, 0) > BULKY_BYTES * metadata.num_rows
        columns.append((path, _lazy_parquet_column(stored, name, steps, kind, bulky=bulky)))
    return Table.of(columns, name, range(1, metadata.num_rows + 1))


def _arrow_reader(stored: Path, fields: list[int]) -> pa.RecordBatchReader | pa.RecordBatchFileReader:
    """Open some fields, or all if none is given. The file is mapped, so that the others are never touched."""
    file = pa.memory_map(str(stored))
    opener = pa.ipc.open_stream if file.read_at(4, 0) == ARROW_STREAM else pa.ipc.open_file
    return opener(file, options=pa.ipc.IpcReadOptions(included_fields=fields))


def _arrow_batches(stored: Path, field: int) -> Iterator[pa.Table]:
    """Yield one field of an Arrow file, a validated batch at a time."""
    reader = _arrow_reader(stored, [field])
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate(full=True)
        yield pa.table(batch)


def _arrow_column(stored: Path, field: int, steps: Steps) -> pa.ChunkedArray:
    """Read a whole column, which is at `steps` within the file's field number `field`."""
    return _leaf(pa.concat_tables(_arrow_batches(stored, field)), steps)


def _arrow_cells(stored: Path, name: str, field: int, steps: Steps, rows: np.ndarray) -> Cells:
    """Return some rows of a column. It is read a batch at a time, since a compressed one is unpacked in memory."""
    cells: dict[int, object] = {}
    start = 0
    with reading_as("Arrow file", name):
        for batch in _arrow_batches(stored, field):
            column = _leaf(batch, steps)
            cells |= {row: column[row - start].as_py() for row in rows.tolist() if 0 <= row - start < len(batch)}
            start += len(batch)
            del batch, column
            pa.default_memory_pool().release_unused()  # or the pool would keep the memory of every batch
            if start > rows.max():
                break
        return Cells.of_chunks([[cells[row] for row in rows.tolist()]])


def read_arrow(stored: Path, name: str) -> Table:
    """Read Arrow's file or stream form, which are also Feather and the shards of a saved Hugging Face dataset."""
    schema = _arrow_reader(stored, []).schema
    # Count the rows on a field of fixed width, which is cheap to read.
    narrow_field = next((index for index, field in enumerate(schema) if pa.types.is_primitive(field.type)), 0)
    rows = sum(map(len, _arrow_batches(stored, narrow_field)))
    require_size(name, rows, len(schema))
    columns = []
    for index, field in enumerate(schema):
        for steps, kind in _leaves([field]):
            load = partial(_loaded, partial(_arrow_column, stored, index, steps), "Arrow file", name)
            pick = partial(_arrow_cells, stored, name, index, steps)
            columns.append((".".join(steps), Column(load, pick, bulky=pa.types.is_nested(kind))))
    return Table.of(columns, name, range(1, rows + 1))
