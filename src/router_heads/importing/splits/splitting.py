"""Assigns rows to splits. Rows that belong together form a unit, and nothing here depends on the rows' order.

Strata must be inputs, such as the category. Strata of outcomes would copy each category's chance surplus of rescues
into every split, and a router that reads the category would then find it on test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.importing.tables.table import Table
from router_heads.pairs.conversations import joined
from router_heads.pairs.manifest import SPLITS
from router_heads.storage.digests import mixed_hashes

TRAIN, VALIDATION, CALIBRATION, TEST = range(4)
_SPLIT_NAMES = dict.fromkeys(("train", "training"), TRAIN) | dict.fromkeys(("test", "testing"), TEST)
_SPLIT_NAMES |= dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION)
_SPLIT_NAMES |= dict.fromkeys(("calibration", "calib", "cal"), CALIBRATION)


@dataclass(frozen=True)
class Units:
    of_row: np.ndarray
    sizes: np.ndarray
    leaders: np.ndarray  # each unit's row with the lowest hash, which stands for it
    hashes: np.ndarray

    @classmethod
    def of(cls, row_hashes: np.ndarray, links: Sequence[np.ndarray]) -> "Units":
        """Rows that agree in any of the `links` share a unit, also through other rows."""
        of_row = joined(len(row_hashes), links)
        order = np.lexsort((row_hashes, of_row))
        leaders = order[np.unique(of_row[order], return_index=True)[1]]
        return cls(of_row, np.bincount(of_row), leaders, row_hashes[leaders])

    def spanning(self, splits: np.ndarray) -> int:
        """How many units have rows in more than one split."""
        return len(np.unique(self.of_row[splits != splits[self.leaders][self.of_row]]))


def _deal(sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Give each unit in turn to the split that is furthest behind its share."""
    behind = [0.0] * len(shares)
    dealt = []
    for size in sizes.tolist():
        behind = [gap + share * size for gap, share in zip(behind, shares, strict=True)]
        choice = behind.index(max(behind))
        dealt.append(choice)
        behind[choice] -= size
    dealt_to = np.array(dealt, dtype=int)
    for empty in set(range(len(shares))) - set(dealt):  # with few large units, take one from a split that has more
        spare = np.flatnonzero(np.bincount(dealt_to, minlength=1)[dealt_to] > 1)
        if len(spare):
            dealt_to[spare[-1]] = empty
    return dealt_to


def _stratified(
    units: Units,
    among: np.ndarray,
    strata: Sequence[np.ndarray],
    shares: dict[int, float],
    calibration: float,
    seed: int,
) -> np.ndarray:
    """A split for each of the units `among`, and -1 for the others."""
    lots = mixed_hashes(units.hashes, seed)
    splits = np.full(len(units.sizes), -1)
    among = among[np.argsort(lots[among], kind="stable")]
    # Calibration is a plain random draw: its guarantees assume that.
    reserved = np.cumsum(units.sizes[among]) - units.sizes[among] / 2 < calibration * len(units.of_row)
    splits[among[reserved]] = CALIBRATION
    among = among[~reserved]
    keys = [mixed_hashes(stratum[units.leaders[among]], seed) for stratum in reversed(strata)]
    among = among[
        np.lexsort((*keys, -np.log2(units.sizes[among]).astype(int)))
    ]  # large units first; small ones even out
    total = sum(shares.values())
    splits[among] = np.array(list(shares))[_deal(units.sizes[among], [share / total for share in shares.values()])]
    return splits


def random_splits(
    units: Units, strata: Sequence[np.ndarray], fractions: Sequence[float], calibration: float, seed: int
) -> np.ndarray:
    shares = dict(zip((TRAIN, VALIDATION, TEST), fractions, strict=True))
    return _stratified(units, np.arange(len(units.sizes)), strata, shares, calibration, seed)[units.of_row]


def time_splits(units: Units, times: np.ndarray, fractions: Sequence[float], calibration: float) -> np.ndarray:
    """Train, validation, calibration and test in time order. A unit goes by its earliest row; a moment is never cut."""
    earliest = pd.Series(times).groupby(units.of_row).transform("min").to_numpy()
    _, moment, counts = np.unique(earliest, return_inverse=True, return_counts=True)
    train, validation, _ = (share * (1 - calibration) for share in fractions)
    middles = (np.cumsum(counts) - counts / 2) / len(times)
    return np.searchsorted(np.cumsum([train, validation, calibration]), middles)[moment]


def own_splits(table: Table, column: str) -> np.ndarray:
    splits = np.array([_SPLIT_NAMES.get(text.casefold(), -1) for text in table.texts(column)])
    table.refuse(splits < 0, column, f"is none of {', '.join(SPLITS)}")
    return splits


def completed_splits(
    splits: np.ndarray,
    units: Units,
    strata: Sequence[np.ndarray],
    fractions: Sequence[float],
    calibration: float,
    seed: int,
) -> np.ndarray:
    """The user's splits. Validation, if they lack it, and calibration, if it is asked for, come out of train."""
    shares = {TRAIN: fractions[0]} | ({} if VALIDATION in splits else {VALIDATION: fractions[1]})
    among = np.unique(units.of_row[splits == TRAIN])
    carved = _stratified(units, among, strata, shares, 0 if CALIBRATION in splits else calibration, seed)
    return np.where(splits == TRAIN, carved[units.of_row], splits)
