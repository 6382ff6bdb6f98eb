"""Which rows have the same input, and an id for each row that does not depend on the file's order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.features.rows import Rows
from router_heads.features.spelling import without_case_and_spacing
from router_heads.importing.inputs.arrays import row_hashes
from router_heads.storage.digests import mixed_hashes, seeded_hashes

IDENTIFYING_WIDTH = 8  # narrower features may be equal for different inputs


def _combined(parts: Sequence[np.ndarray], rows: int) -> np.ndarray:
    hashes = np.zeros(rows, np.uint64)
    for part in parts:
        hashes = mixed_hashes(hashes, 0) ^ part
    return hashes


def text_hashes(texts: np.ndarray) -> np.ndarray:
    """Whatever their case and spacing."""
    distinct = {text: at for at, text in enumerate(dict.fromkeys(texts))}
    hashes = seeded_hashes(map(without_case_and_spacing, distinct), 0)
    return hashes[[distinct[text] for text in texts]]


def input_hashes(
    texts: np.ndarray | None, images: Sequence[np.ndarray], given: Mapping[str, Rows]
) -> np.ndarray | None:
    """Equal for duplicate inputs; None if nothing tells. `images` are columns that name each image or its content."""
    parts = [] if texts is None else [text_hashes(texts)]
    parts += [seeded_hashes(column, 0) for column in images]
    wide = {name: rows for name, rows in given.items() if rows.shape[1] >= IDENTIFYING_WIDTH}
    parts += [row_hashes(wide[name]) for name in ("text", "image", "features") if name in wide]
    if not parts and "hidden" in wide:
        parts.append(row_hashes(wide["hidden"]))
    return _combined(parts, len(parts[0])) if parts else None


def _numbered(ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`name`, `name#2` and so on for the repeats of each id, counted in `order`."""
    repeats = pd.Series(ids[order], index=order).groupby(ids[order]).cumcount().sort_index().tolist()
    return np.array([f"{name}#{n + 1}" if n else name for name, n in zip(ids, repeats, strict=True)], dtype=object)


@dataclass(frozen=True)
class RowIdentity:
    """All that tells rows apart before any outcome is known."""

    rows: int
    ids: np.ndarray | None
    inputs: np.ndarray | None  # as `input_hashes` gives them
    features: Mapping[str, Rows]
    labels: Sequence[np.ndarray]  # categories and groups
    placements: Sequence[np.ndarray]  # the user's own splits or times

    @cached_property
    def _feature_hashes(self) -> np.ndarray:
        return _combined([row_hashes(rows) for rows in self.features.values()], self.rows)

    @cached_property
    def _names(self) -> np.ndarray:
        if self.ids is not None:
            return self.ids
        hashes = self._feature_hashes if self.inputs is None else self.inputs
        return np.array([f"{value:016x}" for value in hashes.tolist()], dtype=object)

    def _content(self, *more: np.ndarray) -> np.ndarray:
        parts = [self._feature_hashes, *more]
        parts += [seeded_hashes(column, 0) for column in self.labels]
        if self.inputs is not None:
            parts.append(self.inputs)
        return _combined(parts, self.rows)

    def unique_ids(self, outcomes: np.ndarray) -> np.ndarray:
        """The user's ids, or ids made from the inputs. Repeats are numbered in the order of a hash of their inputs.

        Outcomes only order rows that are equal in all else and share a split whatever their numbers. Rows with neither
        an id nor a telling input do not share one, so the file's order numbers them.
        """
        if pd.Index(self._names).is_unique:
            return self._names
        content = self._content(*(seeded_hashes(column, 0) for column in self.placements))
        if self.ids is None and self.inputs is None:
            return _numbered(self._names, np.argsort(content, kind="stable"))
        return _numbered(self._names, np.lexsort((row_hashes(outcomes), content)))

    def former_ids(self, outcomes: np.ndarray) -> np.ndarray:
        """The ids of a pair that was split by outcome, which numbered repeats by their outcomes too."""
        return _numbered(self._names, np.argsort(self._content(row_hashes(outcomes)), kind="stable"))
