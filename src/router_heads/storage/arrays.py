"""An array inside a JSON document, where a list of numbers would be too large."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from router_heads.errors import InputError


@dataclass(frozen=True)
class PackedArray:
    """A table of numbers in half precision, as Base64. It may hold NaN."""

    shape: tuple[int, int]
    content: str

    def __post_init__(self) -> None:
        try:
            _ = self.values
        except ValueError:
            raise InputError(f"Its content is not {self.shape[0]} by {self.shape[1]} numbers in Base64.") from None

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Pack a two-dimensional array, rounded to half precision."""
        rows, columns = values.shape
        return cls((rows, columns), base64.b64encode(values.astype("<f2").tobytes()).decode())

    @cached_property
    def values(self) -> np.ndarray:
        """The numbers, in float64."""
        return np.frombuffer(base64.b64decode(self.content), "<f2").reshape(self.shape).astype(np.float64)
