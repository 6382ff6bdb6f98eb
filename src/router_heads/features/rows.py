"""Arrays of features that are made a chunk at a time, so that a large log is never copied whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Rows(Protocol):
    """A `(rows, width)` array, or something that makes chosen rows of one on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Picked:
    """A lazy `source[rows]`, which copies only the rows that are asked for."""

    source: Rows
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape + self.source.shape[1:]

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.source[self.rows[rows]]


@dataclass(frozen=True)
class Computed:
    """A lazy array, which calls `compute` with the indices of the rows that are asked for."""

    shape: tuple[int, ...]
    compute: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.compute(rows)


def whole(rows: Rows) -> np.ndarray:
    """Return all the rows as one array in memory."""
    return rows if isinstance(rows, np.ndarray) else rows[np.arange(rows.shape[0])]
