"""The datamodule: batches cut from a pair's training and validation rows. It never opens another split."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from router_heads.data.catalog import View, find, name_two_models
from router_heads.data.folds import STUDIED, PoolFold
from router_heads.data.pool import Address, Pool, Resplit, Split
from router_heads.data.priced_rows import has_costs, model_costs
from router_heads.errors import InputError, unknown
from router_heads.training.runs.settings import Fit, TrainerSettings, checked_seed

VALIDATION_BATCH = 512
BLOCK_ROWS = 512
WINDOW_ROWS = 1 << 18


@dataclass(frozen=True)
class TrainingRows:
    """The rows of a split from which an objective computes its targets, in float64.

    Args:
        states: `(rows, 4)`. The columns are both correct, rescue (only the large model is right), harm (only the
            small one is), and both wrong.
        cost: `(rows,)` for a pair's large model, or `(rows, models)` for a pool. None if the log has no costs.
        outcomes: `(rows, models)` of a pool, with NaN where one is missing. A pool has no states.
    """

    states: Tensor
    cost: Tensor | None = None
    outcomes: Tensor | None = None

    @classmethod
    def of(cls, pair: View, split: Split) -> "TrainingRows":
        """Return the states, costs and outcomes of one split of a pair or a pool."""
        if isinstance(pair, PoolFold):
            pool = pair.pool
            costs = torch.tensor(model_costs(pool, split)).double() if has_costs(pool) else None
            return cls(torch.empty(len(split), 0), costs, torch.tensor(pool.outcomes(split)).double())
        cost = split.column("large_cost")
        return cls(torch.tensor(split.outcomes.states), None if cost is None else torch.tensor(cost))


class SetsTargets(Protocol):
    """The part of an objective that the datamodule uses."""

    routes_a_pool: ClassVar[bool]

    def target(self, rows: TrainingRows) -> Tensor: ...


@dataclass(frozen=True)
class FittedOn:
    """A description of the data that a module was fitted on, which its checkpoints keep."""

    pair: str  # the location of the pool
    fingerprint: str
    seed: int
    batch_size: int
    # An earlier release's checkpoint lacks these, and its location ends in the name of the view.
    models: tuple[str, str] | None = None
    fold: str | None = None
    resplit: Resplit | None = None

    @property
    def address(self) -> Address:
        return Address(self.pair, self.models, self.fold, self.resplit)


class Batch(NamedTuple):
    """The features of some rows of a split, and the positions of those rows."""

    features: dict[str, Tensor]  # (rows, width) for each branch
    rows: Tensor  # (rows,): their positions in the split


class Batches:
    """An iterable of ready-made batches. It replaces a DataLoader, which would gather them row by row."""

    def __init__(self, count: int, make: Callable[[], Iterator[Batch]]) -> None:
        self.count = count
        self.make = make

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.make()


def batch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    """Return the order of the training rows in one epoch.

    Above WINDOW_ROWS rows, blocks of rows are shuffled, and then the rows within each window of blocks.

    That keeps reads local when the features exceed memory. Pairs store rows in hash order, so a block is a random
    sample. The order depends on the row count and never on the machine.
    """
    generator = np.random.default_rng([seed, epoch])
    if rows <= WINDOW_ROWS:
        return generator.permutation(rows)
    block_starts = generator.permutation(math.ceil(rows / BLOCK_ROWS))[:, None] * BLOCK_ROWS
    order = (block_starts + np.arange(BLOCK_ROWS)).ravel()
    order = order[order < rows]  # the last block may be short
    for start in range(0, rows, WINDOW_ROWS):
        generator.shuffle(order[start : start + WINDOW_ROWS])
    return order


def step_starts(rows: int, batch_size: int, processes: int) -> list[int]:
    """Return where each step of an epoch begins in its order of rows. A step has `batch_size` rows for each process.

    A remainder that is too small to give every process a row joins the step before it.
    """
    if rows < processes:
        raise InputError(f"{processes} processes cannot share {rows} training rows. Use fewer devices.")
    return list(range(0, rows - processes + 1, batch_size * processes))


def _share_of(rows: np.ndarray, trainer: Trainer | None) -> np.ndarray:
    """Return this process's part of one step's rows."""
    return rows if trainer is None else np.ascontiguousarray(rows[trainer.global_rank :: trainer.world_size])


class PairDataModule(LightningDataModule):
    """The datamodule that gives any objective the training and validation batches of a pair or a pool.

    Args:
        pair: A pair's name or folder, or for a `PoolObjective` a pool's.
        batch_size: The rows in a training batch, for each process.
        seed: The seed of the batches' order and of the head's initial weights. By default it is the one given to
            `seed_everything`, or else 2026.
        branches: The branches that a batch holds; by default all, with `length` and `category` where the pair has them.
    """

    def __init__(
        self, pair: str | Path | View, batch_size: int = 256, seed: int | None = None, branches: Sequence[str] = ()
    ) -> None:
        super().__init__()
        dataset = pair if isinstance(pair, View) else find(pair)
        self.pair = PoolFold(dataset, STUDIED) if isinstance(dataset, Pool) else dataset
        self.batch_size = TrainerSettings(batch_size).batch_size
        self.seed = checked_seed(int(os.environ.get("PL_GLOBAL_SEED", Fit.seed)) if seed is None else seed)
        available = self.pair.branches | self.pair.derived_branches
        self.branches = list(branches or available)
        for name in self.branches:
            if name not in available:
                raise unknown(f"branch of {self.pair.name}", name, available)

    def setup(self, stage: str) -> None:
        """Give all processes one seed. With different seeds they would not divide one order of rows between them."""
        if self.trainer:
            self.seed = self.trainer.strategy.broadcast(self.seed)

    @property
    def _processes(self) -> int:
        return self.trainer.world_size if self.trainer else 1

    def description(self) -> FittedOn:
        """Return what a fitted module remembers of this data. Its batch size counts one step of all processes."""
        address = self.pair.address
        rows_per_step = self.batch_size * self._processes
        view = address.models, address.fold, address.resplit
        return FittedOn(address.location, self.pair.fingerprint, self.seed, rows_per_step, *view)

    def targets(self, objective: SetsTargets, dtype: torch.dtype) -> Tensor:
        """Return the objective's target for every training row. Floating-point targets are cast to `dtype`."""
        train = self.pair.train
        if isinstance(self.pair, PoolFold) and not objective.routes_a_pool:
            raise name_two_models(self.pair.pool, self.pair.pool.name)
        targets = objective.target(TrainingRows.of(self.pair, train)).detach()
        if len(targets) != len(train):
            raise InputError(f"{type(objective).__name__}: target() must give one entry for each row.")
        return targets.to(dtype) if targets.is_floating_point() else targets

    def _batch(self, split: Split, rows: np.ndarray) -> Batch:
        features = {name: torch.from_numpy(np.asarray(split.features(name))[rows]).float() for name in self.branches}
        return Batch(features, torch.from_numpy(rows))

    def train_dataloader(self) -> Batches:
        """Return the training batches, which are shuffled anew in each epoch."""
        train = self.pair.train
        starts = step_starts(len(train), self.batch_size, self._processes)

        def epoch() -> Iterator[Batch]:
            order = batch_order(len(train), self.seed, self.trainer.current_epoch if self.trainer else 0)
            for rows in np.split(order, starts[1:]):
                yield self._batch(train, _share_of(rows, self.trainer))

        return Batches(len(starts), epoch)

    def val_dataloader(self) -> Batches:
        """Return all validation rows in their stored order, in batches of nearly equal size."""
        validation = self.pair.validation
        parts = np.array_split(np.arange(len(validation)), math.ceil(len(validation) / VALIDATION_BATCH))
        return Batches(len(parts), lambda: (self._batch(validation, rows) for rows in parts))

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return the validation rows, in their order.

        Test rows are scored only by `evaluate`, which logs the opening.
        """
        validation = self.pair.validation
        positions: Any = range(len(validation))

        def batch_of(rows: list[int]) -> Batch:
            return self._batch(validation, np.array(rows))

        return DataLoader(positions, batch_size=VALIDATION_BATCH, collate_fn=batch_of)
