"""The datamodule: batches cut from a pair's training and validation arrays. It never opens another split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from router_heads.pairs.pair import Pair, Split
from router_heads.protocol.branches import STANDARDISED
from router_heads.training.head import Layout
from router_heads.training.objectives import TrainingRows

SD_FLOOR = 1e-6
RESIDENT_BYTES = 512 << 20  # a larger split streams from its memory maps
VALIDATION_BATCH = 512
BLOCK_ROWS, WINDOW_ROWS = 512, 1 << 18


def batch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    """One epoch's order. Past WINDOW_ROWS, blocks are shuffled and then the rows of each window of blocks.

    That keeps reads local when the features exceed memory. Pairs store rows in hash order, so a block is a random
    sample. The order depends on the row count and never on the machine.
    """
    generator = np.random.default_rng([seed, epoch])
    if rows <= WINDOW_ROWS:
        return generator.permutation(rows)
    order = (generator.permutation(-(-rows // BLOCK_ROWS))[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
    order = order[order < rows]
    for start in range(0, rows, WINDOW_ROWS):
        generator.shuffle(order[start : start + WINDOW_ROWS])
    return order


def mean_and_sd(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and floored population SD of each column, a chunk at a time."""
    step = max(1, (1 << 18) // array.shape[1])
    origin = array[0].astype(np.float64)  # sums about a row of the data do not cancel
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    for start in range(0, len(array), step):
        chunk = array[start : start + step] - origin
        total += chunk.sum(axis=0)
        squares += np.einsum("ij,ij->j", chunk, chunk)
    offset = total / len(array)
    return origin + offset, np.sqrt(np.maximum(squares / len(array) - offset**2, 0)).clip(SD_FLOOR)


class Batch(NamedTuple):
    features: dict[str, Tensor]  # (seeds, rows, width), standardised
    rows: Tensor  # (seeds, rows)


@dataclass
class Batches:
    """Stands in for a DataLoader, which would gather row by row."""

    count: int
    make: Callable[[], Iterator[Batch]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.make()


class _Features:
    def __init__(self, split: Split, layout: Layout, scaling: dict[str, Tensor], like: Tensor) -> None:
        self.scaling, self.like = {key: value.to(like) for key, value in scaling.items()}, like
        self.arrays = {name: split.features(name) for name, _ in layout.inputs}
        self.resident = None
        if sum(array.size for array in self.arrays.values()) * like.element_size() <= RESIDENT_BYTES:
            self.resident = {name: self._ready(name, np.array(array)) for name, array in self.arrays.items()}

    def _ready(self, name: str, raw: np.ndarray) -> Tensor:
        x = torch.from_numpy(raw).to(self.like)
        if name in STANDARDISED:
            x.sub_(self.scaling[f"branches.{name}.mean"]).div_(self.scaling[f"branches.{name}.sd"])
        return x

    def cut(self, rows: np.ndarray) -> Batch:
        index = torch.from_numpy(rows).to(self.like.device)
        if self.resident is None:
            return Batch({name: self._ready(name, np.asarray(a)[rows]) for name, a in self.arrays.items()}, index)
        flat = index.flatten()
        return Batch(
            {name: x.index_select(0, flat).unflatten(0, rows.shape) for name, x in self.resident.items()}, index
        )


class PairData(LightningDataModule):
    """One pair's features, loaded once for any number of groups. `seeds` are the batch orders still in use."""

    def __init__(self, pair: Pair, layout: Layout, batch_size: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.pair, self.layout, self.batch_size = pair, layout, batch_size
        self.like = torch.empty(0, dtype=dtype, device=device)
        self.seeds: Sequence[int] = ()
        self.scaling: dict[str, Tensor] = {}
        for name, _ in layout.inputs:
            if name in STANDARDISED:
                for part, values in zip(("mean", "sd"), mean_and_sd(pair.train.features(name)), strict=True):
                    self.scaling[f"branches.{name}.{part}"] = torch.from_numpy(values).to(dtype)
        self._train = _Features(pair.train, layout, self.scaling, self.like)
        self._validation = _Features(pair.validation, layout, self.scaling, self.like)

    def training_rows(self) -> TrainingRows:
        cost = self.pair.train.column("large_cost")
        return TrainingRows(torch.tensor(self.pair.train.outcomes.states), None if cost is None else torch.tensor(cost))

    def train_dataloader(self) -> Batches:
        rows = len(self.pair.train)
        starts = range(0, rows, self.batch_size)

        def epoch() -> Iterator[Batch]:
            number = self.trainer.current_epoch if self.trainer else 0
            orders = np.stack([batch_order(rows, seed, number) for seed in self.seeds])
            for start in starts:
                yield self._train.cut(np.ascontiguousarray(orders[:, start : start + self.batch_size]))

        return Batches(len(starts), epoch)

    def val_dataloader(self) -> Batches:
        rows = len(self.pair.validation)
        parts = np.array_split(np.arange(rows), -(-rows // VALIDATION_BATCH))
        return Batches(len(parts), lambda: (self._validation.cut(part[None]) for part in parts))
