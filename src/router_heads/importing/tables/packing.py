"""Files that can only be read row by row are read once, and their columns wait compressed until they are used."""

import marshal
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from backports import zstd

from router_heads.importing.tables.columns import BULKY_BYTES, Cells, Column

BATCH_BYTES = 4 << 20
CELL_BYTES = 60  # what Python adds to a cell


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
            content = marshal.dumps(cells, 2)
            self._chunks.setdefault(key, {})[len(self._starts) - 1] = zstd.compress(content, 1)
            self._sizes[key] = self._sizes.get(key, 0) + len(content)
        self._starts.append(self._starts[-1] + rows)

    def _batch(self, key: Hashable, number: int) -> Sequence[Any]:
        packed = self._chunks[key].get(number)
        if packed is None:
            return [None] * (self._starts[number + 1] - self._starts[number])
        return marshal.loads(zstd.decompress(packed))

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
