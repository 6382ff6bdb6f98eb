"""Folds over a pool's train and validation rows together. Like splits, they keep groups whole and see no outcome."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.data.pool import JOINER, MOMENT, Address, JoinedRows, Pool, Split, unit_names
from router_heads.data.priced_rows import PricedRows
from router_heads.errors import InputError, unknown
from router_heads.storage.digests import digest, seeded_hashes

FOLDS = 5
REFIT = "all"
STUDIED = "study"  # the view that has the pool's own train and validation splits
FOLD_NAME = re.compile(rf"(fold|half)\d|{REFIT}|{STUDIED}")
_STOPPING_SHARE = 0.15  # of a head's rows; they choose its epoch
_FOLD_SEED = 0xF01D
_STOPPING_SEED = 0x5709


class TrainAndValidationRows(JoinedRows):
    """Rows of train and validation, which are numbered as if validation followed train."""

    def __init__(self, pool: Pool, name: str, rows: np.ndarray | None = None) -> None:
        super().__init__(pool, name, (pool.train, pool.validation), rows)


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


def random_folds(units: np.ndarray) -> list[Fold]:
    """Return folds of about one size. `units` has a hash for each row, which is equal for rows that stay together."""
    parts = _parts(units, FOLDS)
    return [Fold(f"fold{part + 1}", parts != part, parts == part) for part in np.unique(parts)]


def folds_of(pool: Pool) -> list[Fold]:
    rows = TrainAndValidationRows(pool, "open")
    units = seeded_hashes(unit_names(rows), _FOLD_SEED)
    moments = rows.column(MOMENT)
    folds = random_folds(units) if moments is None else _forward_folds(moments, units)
    if not any(fold.counts for fold in folds) or any(len(set(units[fold.fitted])) < 2 for fold in folds):
        raise InputError(
            f"The pool {pool.name!r} has too few rows to compare plans: train and validation hold {len(rows):,}, in "
            f"{len(set(units)):,} separate inputs, conversations or groups. Bring more, or check --group and --time."
        )
    return folds


class PoolFold:
    """The view of a pool that one fit of a `PoolObjective` sees. It has every model, and no test split.

    A study's fits see the pool's own train and validation splits. The search's fits see a fold's fitted rows or, for
    `REFIT`, all open rows, which are cut into a train and a validation split of their own.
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
    def for_search(cls, pool: Pool) -> list["PoolFold"]:
        return [cls(pool, name) for name in (*(fold.name for fold in folds_of(pool)), REFIT)]

    @cached_property
    def _train_and_validation(self) -> tuple[np.ndarray, np.ndarray]:
        units = seeded_hashes(unit_names(TrainAndValidationRows(self.pool, "open")), _STOPPING_SEED)
        fitted = {fold.name: fold.fitted for fold in folds_of(self.pool)} | {REFIT: np.ones(len(units), dtype=bool)}
        if self.fold not in fitted:
            raise unknown(f"fold of the pool {self.pool.name}", self.fold, fitted)
        rows = np.flatnonzero(fitted[self.fold])
        distinct = np.unique(units[rows])
        stopping = units[rows] <= distinct[int(_STOPPING_SHARE * len(distinct))]
        return rows[~stopping], rows[stopping]

    @cached_property
    def train(self) -> Split:
        if self.fold == STUDIED:
            return self.pool.train
        return TrainAndValidationRows(self.pool, "train", self._train_and_validation[0])

    @cached_property
    def priced_validation(self) -> PricedRows | None:
        """The rows whose AIQ chooses the epoch. Where there are none, as in the search's fits, the loss chooses."""
        return PricedRows.of(self.pool, self.validation) if self.fold == STUDIED else None

    @cached_property
    def validation(self) -> Split:
        if self.fold == STUDIED:
            return self.pool.validation
        return TrainAndValidationRows(self.pool, "validation", self._train_and_validation[1])
