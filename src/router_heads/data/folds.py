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
REFIT = "all"  # the view that has all training and validation rows, for the final fit
STUDIED = "study"  # the view that has the pool's own train and validation splits
FOLD_NAME = re.compile(rf"(fold|half)\d|{REFIT}|{STUDIED}")
_STOPPING_SHARE = 0.15  # the share of a head's rows that is held out to choose its epoch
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
    # Whether the held-out rows count in comparing plans. In a split by time, only rows after the fitted ones do.
    is_scored: bool = True

    def take(self, rows: np.ndarray) -> "Fold":
        """Return the fold with only the flags of these rows."""
        return replace(self, fitted=self.fitted[rows], held_out=self.held_out[rows])


def _equal_parts(keys: np.ndarray, count: int) -> np.ndarray:
    """Return each row's part, when the rows are sorted by key and cut into `count` parts of about one size.

    Rows with equal keys stay together.
    """
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(keys)
    return (middles * count).astype(int)[codes]


def _forward_folds(moments: np.ndarray, units: np.ndarray) -> list[Fold]:
    """Return folds that predict each period from those before it. The first period's halves predict each other."""
    periods = _equal_parts(pd.Series(moments).groupby(units).transform("min").to_numpy(), FOLDS + 1)
    in_first_period = periods == periods.min()
    is_odd = units % 2 == 1
    halves = [in_first_period & is_odd, in_first_period & ~is_odd]
    folds = [
        Fold(f"half{index + 1}", in_first_period & ~half, half, is_scored=False) for index, half in enumerate(halves)
    ]
    return folds + [Fold(f"fold{index}", periods < index, periods == index) for index in np.unique(periods)[1:]]


def random_folds(units: np.ndarray) -> list[Fold]:
    """Return folds of about one size. `units` has a hash for each row, which is equal for rows that stay together."""
    parts = _equal_parts(units, FOLDS)
    return [Fold(f"fold{part + 1}", parts != part, parts == part) for part in np.unique(parts)]


def folds_of(pool: Pool) -> list[Fold]:
    """Return the folds of a pool's training and validation rows: in time order if it was split by time, else random.

    A pool with too few separate inputs is refused.
    """
    rows = TrainAndValidationRows(pool, "open")
    units = seeded_hashes(unit_names(rows), _FOLD_SEED)
    moments = rows.column(MOMENT)
    folds = random_folds(units) if moments is None else _forward_folds(moments, units)
    if not any(fold.is_scored for fold in folds) or any(len(set(units[fold.fitted])) < 2 for fold in folds):
        raise InputError(
            f"The pool {pool.name!r} has too few rows to compare plans: train and validation hold {len(rows):,}, in "
            f"{len(set(units)):,} separate inputs, conversations or groups. Add more rows, or check --group and "
            "--time."
        )
    return folds


class PoolFold:
    """The view of a pool that one fit of a `PoolObjective` sees. It has every model, and no test split.

    A study's fits see the pool's own train and validation splits. The search's fits see a fold's fitted rows or, for
    `REFIT`, all training and validation rows. Those are cut into a train and a validation split of their own.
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
        """Return the views that the search fits a head on: one for each fold, and then `REFIT`."""
        return [cls(pool, name) for name in (*(fold.name for fold in folds_of(pool)), REFIT)]

    @cached_property
    def _train_and_validation(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the rows that this fold trains on, and of those that choose its epoch."""
        units = seeded_hashes(unit_names(TrainAndValidationRows(self.pool, "open")), _STOPPING_SEED)
        fitted = {fold.name: fold.fitted for fold in folds_of(self.pool)} | {REFIT: np.ones(len(units), dtype=bool)}
        if self.fold not in fitted:
            raise unknown(f"fold of the pool {self.pool.name}", self.fold, fitted)
        rows = np.flatnonzero(fitted[self.fold])
        distinct_units = np.unique(units[rows])
        is_for_stopping = units[rows] <= distinct_units[int(_STOPPING_SHARE * len(distinct_units))]
        return rows[~is_for_stopping], rows[is_for_stopping]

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
