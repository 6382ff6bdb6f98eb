"""Files that can only be read row by row are read once, and their columns wait compressed until they are used."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from router_heads.importing.tables.columns import BULKY_BYTES, Cells, Column

BATCH_BYTES = 4 << 20
CELL_BYTES = 60  # what Python adds to a cell
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def _arrow_type(cells: Sequence[Any]) -> pa.DataType | None:
    """Return the type in which Arrow gives these cells back unchanged, or None if it has none.

    Left to itself, Arrow would turn the 1 beside a 0.5 into 1.0, and give every object the keys of all the others.
    """
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {list} and set(map(type, chain.from_iterable(filter(None, cells)))) == {float}:
        return pa.list_(pa.float64())
    return _ARROW_TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _arrow_batch(cells: Sequence[Any]) -> pa.RecordBatch:
    """Return the cells as an Arrow column, or failing that as one JSON text."""
    kind = _arrow_type(cells)
    if kind is not None:
        with suppress(OverflowError, UnicodeEncodeError):  # a number beyond 64 bits, or half a surrogate pair
            return pa.record_batch([pa.array(cells, kind)], ["cells"])
    return pa.record_batch([pa.array([json.dumps(cells, check_circular=False)])], ["json"])


class Packer:
    def __init__(self) -> None:
        self._starts = [0]
        self._chunks: dict[Hashable, dict[int, bytes]] = {}  # for each column, by batch
        self._sizes: dict[Hashable, int] = {}

    @property
    def keys(self) -> list[Any]:
        return list(self._chunks)

    def add(self, rows: int, columns: Mapping[Any, list[Any] | tuple[Any, ...]]) -> None:
        """A batch of rows, whose cells are texts or JSON's own types."""
        for key, cells in columns.items():
            batch = _arrow_batch(cells)
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=_COMPRESSED) as stream:
                stream.write_batch(batch)
            self._chunks.setdefault(key, {})[len(self._starts) - 1] = sink.getvalue().to_pybytes()
            self._sizes[key] = self._sizes.get(key, 0) + batch.get_total_buffer_size()
        self._starts.append(self._starts[-1] + rows)

    def _batch(self, key: Hashable, number: int) -> Sequence[Any]:
        packed = self._chunks[key].get(number)
        if packed is None:
            return [None] * (self._starts[number + 1] - self._starts[number])
        batch = pa.ipc.open_stream(packed, options=_ONE_THREAD).read_next_batch()
        cells = batch.column(0).to_pylist()
        return json.loads(cells[0]) if batch.schema.names == ["json"] else cells

    def _picked(self, key: Hashable, rows: np.ndarray) -> Iterator[Any]:
        held = None
        cells: list[Any] = []
        for row, number in zip(rows.tolist(), np.searchsorted(self._starts, rows, side="right") - 1, strict=True):
            if number != held:
                held = number
                cells = list(self._batch(key, number))
            yield cells[row - self._starts[number]]

    def column(self, key: Hashable) -> Column:
        return Column(
            lambda: Cells.of_chunks(self._batch(key, number) for number in range(len(self._starts) - 1)),
            lambda rows: Cells.of_chunks([list(self._picked(key, rows))]),
            bulky=self._sizes[key] > BULKY_BYTES * self._starts[-1],
        )
