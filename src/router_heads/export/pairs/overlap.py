"""Whether a file of calibration rows repeats a pair's own rows. Equal inputs alone do not show it: inputs recur."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from router_heads.export.pairs.tracing import graph_inputs
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Split
from router_heads.protocol.guarantees import lower_rate, upper_rate

# Of the features' size. The first allows for an encoder's round-off, and the second tells dense confidences apart.
TOLERANCES = (1e-4, 1e-7)
LEVEL = 1e-3  # of each bound, so that fresh rows are seldom refused
SLACK = 0.01  # a smaller excess is a shift in traffic


def _sketch(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Four random projections of each row: close for two rows only if their features are."""
    joined = np.nan_to_num(np.hstack(list(arrays.values())), nan=-1.0)
    return joined @ np.random.default_rng(0).normal(size=(joined.shape[1], 4))


def _split_sketch(split: Split, names: list[str]) -> np.ndarray:
    return np.vstack([_sketch(graph_inputs(split, names, rows)) for rows in split.chunks()])


def _neighbours(known: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
    """How many of the `known` rows equal each of `rows`; exact up to two."""
    distinct, counts = np.unique(known, axis=0, return_counts=True)
    distances, nearest = KDTree(distinct).query(rows, k=2)
    return (np.append(counts, 0)[nearest] * (distances <= radius)).sum(axis=1)


def _chance_of_equal(rows: np.ndarray, radius: float) -> float:
    """That two different rows, drawn at random, have the same input."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    tree = KDTree(distinct)
    equal = tree.count_neighbors(tree, radius, weights=counts.astype(float)) - len(rows)
    return float(equal / max(1, len(rows) * (len(rows) - 1)))


@dataclass(frozen=True)
class Overlap:
    found: int  # rows of the file
    explained: float  # how many of them chance would give


class ComparedRows:
    """The inputs of a pair's splits and of a file, ready to be compared."""

    def __init__(self, pair: Pair, arrays: dict[str, np.ndarray], ids: np.ndarray | None) -> None:
        splits = pair.sealed_splits()
        self.log = np.vstack([_split_sketch(split, list(arrays)) for split in splits])
        self.log_ids = np.concatenate([np.asarray(split.column("id")) for split in splits])
        self.split_of = np.repeat([split.name for split in splits], [len(split) for split in splits])
        self.file = _sketch(arrays)
        self.file_ids = ids
        self.size = float(np.abs(self.log).mean())

    def copies(self) -> float | None:
        """How many times a row's input stands in the file, on average. None if the log's own repeats explain it."""
        radius = TOLERANCES[-1] * self.size
        others = len(self.file) - 1
        twins = others * _chance_of_equal(self.file, radius)
        explained = others * _chance_of_equal(self.log, radius)
        return 1 + twins if twins > 3 * explained + 0.5 else None

    def overlap(self, splits: Collection[str]) -> Overlap | None:
        """None if the log's own repeats explain what the file shares with these splits."""
        inside = np.isin(self.split_of, list(splits))
        if not inside.any():
            return None
        for tolerance in TOLERANCES:
            radius = tolerance * self.size
            found = self._same_inputs(inside, radius) or self._same_rows(inside, radius)
            if found:
                return found
        return None

    def _same_inputs(self, inside: np.ndarray, radius: float) -> Overlap | None:
        """A fresh row is as likely to equal one of the splits' rows as a row of the log is to equal another of them."""
        known = self.log[inside]
        repeats = int((_neighbours(known, self.log, radius) > inside).sum())  # a row inside finds itself too
        found = int((_neighbours(known, self.file, radius) > 0).sum())
        if lower_rate(found, len(self.file), LEVEL) <= upper_rate(repeats, len(self.log), LEVEL) + SLACK:
            return None
        return Overlap(found, len(self.file) * repeats / len(self.log))

    def _same_rows(self, inside: np.ndarray, radius: float) -> Overlap | None:
        """The same id with the same input. Ids may be row numbers, so chance is how often any two rows are equal."""
        if self.file_ids is None:
            return None
        known = pd.Series(np.flatnonzero(inside), index=self.log_ids[inside])
        namesakes = known[~known.index.duplicated()].reindex(self.file_ids).to_numpy()
        named = ~np.isnan(namesakes)
        ours = self.log[namesakes[named].astype(int)]
        theirs = self.file[named]
        found = int((np.linalg.norm(ours - theirs, axis=1) <= radius).sum())
        if not found:
            return None
        chance = _chance_of_equal(self.log[inside], radius)
        if lower_rate(found, len(theirs), LEVEL) <= chance:
            return None
        return Overlap(found, len(theirs) * chance)
