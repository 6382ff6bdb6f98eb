"""What is known about some inputs at the moment of a decision.

An input's "lot" is a number in 0-1 from a hash of the input, which serves as a repeatable random draw.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from router_heads.features.spelling import clean_text, without_case_and_spacing
from router_heads.storage.digests import seeded_hashes

LOT = "lot"  # an input: a number in 0-1 from a hash of the input, for mixes and for ties
HEADS = "heads"  # an input: the outputs of the router's graph, which are a score for each model, or a pair's one
_LOT_SEED = 0x107
Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class LotSource:
    """What an input's lot is hashed from."""

    branch: str
    is_raw: bool  # the text or the image itself, and not its features


def take(columns: Columns, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return these rows of each column."""
    return {name: values[rows] for name, values in columns.items()}


def lots_of(items: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Return the lot of each text, whatever its case and spacing, or of each row of features."""
    keys = [
        without_case_and_spacing(clean_text(item)) if isinstance(item, str) else item.astype("<f4").tobytes().hex()
        for item in items
    ]
    return seeded_hashes(keys, _LOT_SEED) / 2.0**64


@dataclass(frozen=True)
class Known:
    """Some inputs, with the answers of the models that all of them were put to. It holds nothing of any other model."""

    inputs: Columns  # by branch, with `LOT`
    answers: Mapping[str, Columns] = field(default_factory=dict)  # by model, in the order of the calls

    def __len__(self) -> int:
        return len(self.inputs[LOT])

    @property
    def called(self) -> list[str]:
        """The models that have answered, in the order of the calls."""
        return list(self.answers)

    def take(self, rows: np.ndarray) -> "Known":
        return Known(take(self.inputs, rows), {model: take(parts, rows) for model, parts in self.answers.items()})

    def with_answers(self, model: str, answers: Columns) -> "Known":
        return Known(self.inputs, {**self.answers, model: answers})
