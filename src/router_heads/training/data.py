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
    """What an objective's target may be made from, in float64.

    Args:
        states: `(rows, 4)`: both correct, rescue (only the large model is right), harm (only the small one is), and
            both wrong.
        cost: Where the log has costs, `(rows,)` for a pair's large model, and `(rows, models)` for a pool.
        outcomes: `(rows, models)` of a pool, with NaN where one is missing. A pool has no states.
    """

    states: Tensor
    cost: Tensor | None = None
    outcomes: Tensor | None = None

    @classmethod
    def of(cls, pair: View, split: Split) -> "TrainingRows":
        if isinstance(pair, PoolFold):
            pool = pair.pool
            costs = torch.tensor(model_costs(pool, split)).double() if has_costs(pool) else None
            return cls(torch.empty(len(split), 0), costs, torch.tensor(pool.outcomes(split)).double())
        cost = split.column("large_cost")
        return cls(torch.tensor(split.outcomes.states), None if cost is None else torch.tensor(cost))


class SetsTargets(Protocol):
    """What the datamodule needs of an objective."""

    routes_a_pool: ClassVar[bool]

    def target(self, rows: TrainingRows) -> Tensor: ...


@dataclass(frozen=True)
class FittedOn:
    """What a fitted module remembers of its data."""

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
    features: dict[str, Tensor]  # (rows, width) for each branch
    rows: Tensor  # (rows,): their positions in the split


class Batches:
    """Stands in for a DataLoader, which would gather row by row."""

    def __init__(self, count: int, make: Callable[[], Iterator[Batch]]) -> None:
        self.count = count
        self.make = make

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.make()


def batch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    """One epoch's order. Past WINDOW_ROWS, blocks are shuffled and then the rows of each window of blocks.

    That keeps reads local when the features exceed memory. Pairs store rows in hash order, so a block is a random
    sample. The order depends on the row count and never on the machine.
    """
    generator = np.random.default_rng([seed, epoch])
    if rows <= WINDOW_ROWS:
        return generator.permutation(rows)
    order = (generator.permutation(math.ceil(rows / BLOCK_ROWS))[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
    order = order[order < rows]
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
    """A pair or a pool, for any objective.

    Args:
        pair: A pair's name or folder, or for a `PoolObjective` a pool's.
        batch_size: Of training, for each process.
        seed: Of the batches' order and the head's first weights. By default that of `seed_everything`, or else 2026.
        branches: Those that a batch holds; by default all, with `length` and `category` where the pair has them.
    """

    def __init__(
        self, pair: str | Path | View, batch_size: int = 256, seed: int | None = None, branches: Sequence[str] = ()
    ) -> None:
        super().__init__()
        found = pair if isinstance(pair, View) else find(pair)
        self.pair = PoolFold(found, STUDIED) if isinstance(found, Pool) else found
        self.batch_size = TrainerSettings(batch_size).batch_size
        self.seed = checked_seed(int(os.environ.get("PL_GLOBAL_SEED", Fit.seed)) if seed is None else seed)
        present = self.pair.branches | self.pair.derived_branches
        self.branches = list(branches or present)
        for name in self.branches:
            if name not in present:
                raise unknown(f"branch of {self.pair.name}", name, present)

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
        rows_a_step = self.batch_size * self._processes
        view = address.models, address.fold, address.resplit
        return FittedOn(address.location, self.pair.fingerprint, self.seed, rows_a_step, *view)

    def targets(self, objective: SetsTargets, dtype: torch.dtype) -> Tensor:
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
        train = self.pair.train
        starts = step_starts(len(train), self.batch_size, self._processes)

        def epoch() -> Iterator[Batch]:
            order = batch_order(len(train), self.seed, self.trainer.current_epoch if self.trainer else 0)
            for rows in np.split(order, starts[1:]):
                yield self._batch(train, _share_of(rows, self.trainer))

        return Batches(len(starts), epoch)

    def val_dataloader(self) -> Batches:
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
