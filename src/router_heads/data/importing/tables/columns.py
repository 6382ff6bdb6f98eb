"""A table's columns. Each is unpacked only when it is used, and then holds each distinct cell once."""

import json
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from router_heads.data.importing.tables.cells import cell_text

_WHOLE = re.compile(r"(\d+(\.0+)?)?")
BLANK = -1  # the code of a cell that is not there, and the row of an input that a table lacks
BULKY_BYTES = 200  # a column is bulky if its cells are larger than this on average

_BATCH_BYTES = 4 << 20
_LEAST_COLUMN_BYTES = 16 << 10  # in a batch
CELL_BYTES = 60  # what Python adds to a cell
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def object_array(items: Sequence[Any]) -> np.ndarray:
    """Return an array with one dimension, also if the items are lists."""
    return np.fromiter(items, dtype=object, count=len(items))


@dataclass(eq=False)
class Values:
    """The distinct cells of a column, with what has been computed from them."""

    raw: np.ndarray  # numbers or objects
    _derived: dict[Callable[[Any], Any], np.ndarray] = field(default_factory=dict)

    def derived(self, function: Callable[[Any], Any]) -> np.ndarray:
        """Return the function's result for each value. It is computed only once for each function.

        The last entry is its result for None, so that the code `BLANK`, which is -1, picks that.
        """
        if function not in self._derived:
            self._derived[function] = object_array([*map(function, self.raw.tolist()), function(None)])
        return self._derived[function]

    @property
    def is_numeric(self) -> bool:
        return self.raw.dtype != object

    @property
    def texts(self) -> np.ndarray:
        """The text of each value, and last an empty text for `BLANK`."""
        return self.derived(cell_text)

    @cached_property
    def ids(self) -> np.ndarray:
        """Return the texts as ids. A column of whole numbers may have been saved as floats: `7.0` is then `7`."""
        if self.raw.dtype.kind in "iu" or not all(map(_WHOLE.fullmatch, self.texts)):
            return self.texts
        return object_array([unicodedata.normalize("NFKC", text.partition(".")[0]) for text in self.texts])


class _Unhashable:
    """A wrapper that lets any cell, such as a list, be a dictionary key. It is equal only to itself."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell


def _key(cell: Any) -> Any:
    """Return a dictionary key for a cell, under which 1, 1.0 and True stay apart."""
    return (type(cell), cell) if cell is None or isinstance(cell, int | float) else (None, _Unhashable(cell))


def _cell(key: Any) -> Any:
    """Return the cell that a dictionary key was made from. A text is its own key."""
    if isinstance(key, str):
        return key
    cell_type, held = key
    return held if cell_type else held.cell


@dataclass(frozen=True)
class Cells:
    """A column in memory: its distinct values, and which of them each row has."""

    values: Values
    codes: np.ndarray  # each row's position among the values

    @classmethod
    def of_chunks(cls, chunks: Iterable[Sequence[Any]]) -> "Cells":
        """Return the cells of a column that comes in consecutive pieces. Equal texts and numbers are held once."""
        code_by_key: dict[Any, int] = {}
        parts = [np.empty(0, np.int32)]
        for chunk in chunks:
            codes = [
                code_by_key.setdefault(cell if isinstance(cell, str) else _key(cell), len(code_by_key))
                for cell in chunk
            ]
            parts.append(np.array(codes, np.int32))
        return cls(Values(object_array([_cell(key) for key in code_by_key])), np.concatenate(parts))

    @classmethod
    def of_series(cls, series: pd.Series) -> "Cells":
        """Return the cells of a pandas Series. NumPy numbers stay as they are, with one value for each row."""
        if isinstance(series.dtype, pd.CategoricalDtype):
            return cls(Values(series.cat.categories.to_numpy(object)), series.cat.codes.to_numpy(np.int32))
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            return cls(Values(series.to_numpy()), np.arange(len(series), dtype=np.int32))
        return cls.of_chunks([series.astype(object).where(series.notna(), None).tolist()])

    @classmethod
    def stacked(cls, parts: Sequence["Cells"]) -> "Cells":
        """Return the rows of several parts, one after another. Values that the parts share are held once."""
        starts: dict[Values, int] = {}
        count = 0
        for part in parts:
            if part.values not in starts:
                starts[part.values] = count
                count += len(part.values.raw)
        shifted = [np.where(part.codes == BLANK, BLANK, part.codes + starts[part.values]) for part in parts]
        codes = np.concatenate(shifted)
        if len(starts) == 1:
            return cls(parts[0].values, codes)
        arrays = [values.raw for values in starts]
        if len({array.dtype for array in arrays}) > 1:
            arrays = [array.astype(object) for array in arrays]
        return cls(Values(np.concatenate(arrays)), codes)

    def take(self, rows: np.ndarray) -> "Cells":
        """Return these rows. One that is given as `BLANK` is a blank cell."""
        return Cells(self.values, np.where(rows == BLANK, BLANK, self.codes[rows]))

    def used(self) -> "Cells":
        """Return these cells without the values that no row has."""
        present = self.codes != BLANK
        codes = np.full(len(self.codes), BLANK, np.int32)
        codes[present], kept = pd.factorize(self.codes[present])
        return Cells(Values(self.values.raw[kept]), codes)

    def mapped(self, function: Callable[[Any], Any]) -> np.ndarray:
        """Return the function of each row's cell, called once for each distinct one. A blank cell is None."""
        cells = self.used()
        return object_array([*map(function, cells.values.raw.tolist()), function(None)])[cells.codes]


class Column:
    """A column whose cells are loaded when they are first used.

    `load` gives all cells, and `pick` gives some rows without keeping the whole column. A bulky column holds long
    texts, lists or bytes.
    """

    def __init__(
        self, load: Callable[[], Cells], pick: Callable[[np.ndarray], Cells] | None = None, *, bulky: bool = False
    ) -> None:
        self._load = load
        self._pick = pick
        self.bulky = bulky
        self.owner: object = None  # keeps alive the temporary folder that the cells are still to be read from

    @classmethod
    def of(cls, cells: Sequence[Any] | np.ndarray | pd.Series) -> "Column":
        """Return a column of cells that are already in memory."""
        series = cells if isinstance(cells, pd.Series) else pd.Series(cells, dtype=getattr(cells, "dtype", object))
        return cls(lambda: Cells.of_series(series), lambda rows: Cells.of_series(series.iloc[rows]))

    @classmethod
    def stacked(cls, parts: Sequence["Column | None"], sizes: Sequence[int]) -> "Column":
        """Return one column from parts of these sizes, one after another. A part that is None is all blank."""
        columns = [part or cls.of([None] * size) for part, size in zip(parts, sizes, strict=True)]
        ends = np.cumsum(sizes)

        def pick(rows: np.ndarray) -> Cells:
            part_of_row = np.searchsorted(ends, rows, side="right")
            picked = [
                columns[index].sample(rows[part_of_row == index] - ends[index] + sizes[index])
                for index in np.unique(part_of_row)
            ]
            # The picked cells are grouped by part, so put them back in the order of `rows`.
            return Cells.stacked(picked).take(np.argsort(np.argsort(part_of_row, kind="stable")))

        bulky = any(column.bulky for column in columns)
        return cls(lambda: Cells.stacked([column.cells for column in columns]), pick, bulky=bulky)

    @cached_property
    def cells(self) -> Cells:
        return self._load()

    def sample(self, rows: np.ndarray) -> Cells:
        """Return the cells of some rows. If the column is not yet loaded, it is not kept in memory for them."""
        if "cells" in vars(self):
            return self.cells.take(rows).used()
        return self._pick(rows) if self._pick else self._load().take(rows).used()

    def take(self, rows: np.ndarray) -> "Column":
        """Return a column of these rows, without loading anything yet."""
        pick = None if (rows == BLANK).any() else lambda subset: self.sample(rows[subset])
        return Column(lambda: self.cells.take(rows), pick, bulky=self.bulky)

    def mapped(self, function: Callable[[Any], Any]) -> "Column":
        """Return a column with the function's result for each cell, without loading anything yet."""
        return Column(
            lambda: Cells.of_chunks([self.cells.mapped(function).tolist()]),
            lambda rows: Cells.of_chunks([self.sample(rows).mapped(function).tolist()]),
        )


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


def batch_bytes(columns: int) -> int:
    """Return how many bytes to gather for a batch. A wide table needs more, since Arrow has a cost for each column."""
    return max(_BATCH_BYTES, _LEAST_COLUMN_BYTES * columns)


class ColumnStore:
    """The columns of a file that can only be read row by row. They wait as compressed Arrow batches until used."""

    def __init__(self) -> None:
        self._starts = [0]
        self._chunks: dict[Hashable, dict[int, bytes]] = {}  # for each column, by batch
        self._sizes: dict[Hashable, int] = {}

    @property
    def keys(self) -> list[Any]:
        return list(self._chunks)

    def add(self, rows: int, columns: Mapping[Any, Sequence[Any]]) -> None:
        """Add a batch of rows, whose cells are texts or JSON's own types."""
        for key, cells in columns.items():
            batch = _arrow_batch(cells)
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=_COMPRESSED) as stream:
                stream.write_batch(batch)
            self._chunks.setdefault(key, {})[len(self._starts) - 1] = sink.getvalue().to_pybytes()
            self._sizes[key] = self._sizes.get(key, 0) + batch.get_total_buffer_size()
        self._starts.append(self._starts[-1] + rows)

    def _batch(self, key: Hashable, number: int) -> list[Any]:
        """Unpack one batch of a column. It is all blank if the column was not in that batch."""
        packed = self._chunks[key].get(number)
        if packed is None:
            return [None] * (self._starts[number + 1] - self._starts[number])
        batch = pa.ipc.open_stream(packed, options=_ONE_THREAD).read_next_batch()
        cells = batch.column(0).to_pylist()
        return json.loads(cells[0]) if batch.schema.names == ["json"] else cells

    def _picked(self, key: Hashable, rows: np.ndarray) -> Iterator[Any]:
        """Yield a column's cells in these rows, with only one batch unpacked at a time."""
        unpacked_number = None
        cells: list[Any] = []
        for row, number in zip(rows.tolist(), np.searchsorted(self._starts, rows, side="right") - 1, strict=True):
            if number != unpacked_number:
                unpacked_number = number
                cells = self._batch(key, number)
            yield cells[row - self._starts[number]]

    def column(self, key: Hashable) -> Column:
        """Return a column that is unpacked when it is used."""
        return Column(
            lambda: Cells.of_chunks(self._batch(key, number) for number in range(len(self._starts) - 1)),
            lambda rows: Cells.of_chunks([list(self._picked(key, rows))]),
            bulky=self._sizes[key] > BULKY_BYTES * self._starts[-1],
        )
