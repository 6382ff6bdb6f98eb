"""Folds over a pool's train and validation rows together. Like splits, they keep groups whole and see no outcome."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.data.pool import JOINER, MOMENT, Address, Pool, Split, unit_names
from router_heads.errors import InputError, unknown
from router_heads.storage.digests import digest, seeded_hashes

FOLDS = 5
REFIT = "all"
FOLD_NAME = re.compile(rf"(fold|half)\d|{REFIT}")
_STOPPING_SHARE = 0.15  # of a head's rows; they choose its epoch
_FOLD_SEED = 0xF01D
_STOPPING_SEED = 0x5709


class OpenRows(Split):
    """Rows of train and validation, which are numbered as if validation followed train."""

    def __init__(self, pool: Pool, name: str, rows: np.ndarray | None = None) -> None:
        super().__init__(pool, name)
        self._parts = (pool.train, pool.validation)
        self._rows = np.arange(sum(map(len, self._parts))) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def _joined(self, first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
        if first is None or second is None:
            return None
        early = self._rows < len(first)
        return np.concatenate([first[self._rows[early]], second[self._rows[~early] - len(first)]])

    def column(self, name: str) -> np.ndarray | None:
        return self._joined(*(part.column(name) for part in self._parts))

    def raw_column(self, name: str) -> np.ndarray | None:
        return self._joined(*(part.raw_column(name) for part in self._parts))

    def read_features(self, branch: str) -> np.ndarray:
        return np.asarray(self._joined(*(part.features(branch) for part in self._parts)))


@dataclass(frozen=True)
class Fold:
    """Which of the train and validation rows one fold fits and which it predicts, as flags."""

    name: str
    fitted: np.ndarray
    held_out: np.ndarray
    counts: bool = True  # false where the held-out rows are no later than the fitted ones, in a split by time

    def take(self, rows: np.ndarray) -> "Fold":
        return replace(self, fitted=self.fitted[rows], held_out=self.held_out[rows])


def _parts(keys: np.ndarray, count: int) -> np.ndarray:
    """Cut the rows, in the order of their keys, into parts of about one size. Equal keys stay together."""
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(keys)
    return (middles * count).astype(int)[codes]


def _forward_folds(moments: np.ndarray, units: np.ndarray) -> list[Fold]:
    """Return folds that predict each period from those before it. The first period's halves predict each other."""
    periods = _parts(pd.Series(moments).groupby(units).transform("min").to_numpy(), FOLDS + 1)
    first = periods == periods.min()
    odd = units % 2 == 1
    halves = [first & odd, first & ~odd]
    folds = [Fold(f"half{at + 1}", first & ~half, half, counts=False) for at, half in enumerate(halves)]
    return folds + [Fold(f"fold{at}", periods < at, periods == at) for at in np.unique(periods)[1:]]


def folds_of(pool: Pool) -> list[Fold]:
    rows = OpenRows(pool, "open")
    units = seeded_hashes(unit_names(rows), _FOLD_SEED)
    moments = rows.column(MOMENT)
    if moments is None:
        parts = _parts(units, FOLDS)
        folds = [Fold(f"fold{at + 1}", parts != at, parts == at) for at in np.unique(parts)]
    else:
        folds = _forward_folds(moments, units)
    if not any(fold.counts for fold in folds) or any(len(set(units[fold.fitted])) < 2 for fold in folds):
        raise InputError(
            f"The pool {pool.name!r} has too few rows to compare plans: train and validation hold {len(rows):,}, in "
            f"{len(set(units)):,} separate inputs, conversations or groups. Bring more, or check --group and --time."
        )
    return folds


class PoolFold:
    """The view of a pool that one fit of a direct router sees: a fold's fitted rows or, for `REFIT`, all open rows.

    It has every model. Its rows are cut into a train and a validation split of its own, and it has no test split.
    """

    def __init__(self, pool: Pool, fold: str) -> None:
        self.pool = pool
        self.fold = fold
        self.name = f"{pool.name}{JOINER}{fold}"
        self.address: Address = replace(pool.address, fold=fold)
        self.fingerprint = digest([pool.fingerprint, fold])
        self.about = pool.about
        self.branches = pool.branches
        self.derived_branches = pool.derived_branches

    @classmethod
    def every(cls, pool: Pool) -> list["PoolFold"]:
        return [cls(pool, name) for name in (*(fold.name for fold in folds_of(pool)), REFIT)]

    @cached_property
    def _train_and_validation(self) -> tuple[np.ndarray, np.ndarray]:
        units = seeded_hashes(unit_names(OpenRows(self.pool, "open")), _STOPPING_SEED)
        fitted = {fold.name: fold.fitted for fold in folds_of(self.pool)} | {REFIT: np.ones(len(units), dtype=bool)}
        if self.fold not in fitted:
            raise unknown(f"fold of the pool {self.pool.name}", self.fold, fitted)
        rows = np.flatnonzero(fitted[self.fold])
        distinct = np.unique(units[rows])
        stopping = units[rows] <= distinct[int(_STOPPING_SHARE * len(distinct))]
        return rows[~stopping], rows[stopping]

    @cached_property
    def train(self) -> Split:
        return OpenRows(self.pool, "train", self._train_and_validation[0])

    @cached_property
    def validation(self) -> Split:
        return OpenRows(self.pool, "validation", self._train_and_validation[1])
