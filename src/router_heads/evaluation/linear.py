"""A score that is linear in a row's branches, as those of ridge and a category table are. It can be exported."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from router_heads.features.kinds.text_hash import TEXT_HASH, lots
from router_heads.pairs.stored import Split
from router_heads.storage.digests import seeded_hashes

TIE_BREAK = 1e-7  # the weight of a row's lot, beside a score that is rounded to six decimals


def row_lots(split: Split) -> np.ndarray:
    """A number in 0-1 from a seeded hash of each row's input."""
    keys = split.column("input_key")
    return lots(seeded_hashes(np.asarray(split.column("id")), 0) if keys is None else keys)


def branch_of(split: Split, name: str) -> np.ndarray:
    return row_lots(split)[:, None] if name == TEXT_HASH else split.features(name)


@dataclass(frozen=True)
class Linear:
    weights: Mapping[str, np.ndarray]  # `(width,)` for each branch, in float64
    intercept: float

    @property
    def widths(self) -> dict[str, int]:
        return {name: len(weights) for name, weights in self.weights.items()}

    def scores(self, split: Split) -> np.ndarray:
        total = np.full(len(split), self.intercept)
        for name, weights in self.weights.items():
            branch = branch_of(split, name)
            for rows in split.chunks():
                # Unlike a BLAS product, this sums every row in one order, so equal inputs tie exactly.
                total[rows] += (branch[rows] * weights).sum(axis=1)
        return total

    def without(self, branch: str) -> "Linear":
        return Linear({name: weights for name, weights in self.weights.items() if name != branch}, self.intercept)
