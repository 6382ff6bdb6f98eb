"""The datamodule of a group: one batch for each seed, cut on the device from features that are standardised once."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from router_heads.features.branches import STANDARDISED
from router_heads.pairs.catalog import View
from router_heads.pairs.pool import Split
from router_heads.training.data import VALIDATION_BATCH, Batch, Batches, PairDataModule, batch_order
from router_heads.training.jobs import Job
from router_heads.training.networks.scaling import Scaling
from router_heads.training.networks.scoring import exact_inputs
from router_heads.training.process import device_of

RESIDENT_BYTES = 512 << 20  # a larger split streams from its memory maps


class _Features:
    def __init__(self, split: Split, scaling: Scaling, like: Tensor) -> None:
        self.like = like
        self.moments = {name: moment.to(like) for name, moment in scaling.named_buffers()}
        self.arrays = {name: split.features(name) for name in scaling.inputs}
        self.resident = None
        self._buffers: dict[str, Tensor] = {}
        if sum(array.size for array in self.arrays.values()) * like.element_size() <= RESIDENT_BYTES:
            self.resident = {name: self._ready(name, np.array(array)) for name, array in self.arrays.items()}

    def _ready(self, name: str, raw: np.ndarray) -> Tensor:
        x = torch.from_numpy(raw).to(self.like)
        if name in STANDARDISED:
            x.sub_(self.moments[f"branches.{name}.mean"]).div_(self.moments[f"branches.{name}.sd"])
        return x

    def cut(self, rows: np.ndarray) -> Batch:
        """`rows` is `(seeds, rows)`, and each branch of the batch `(seeds, rows, width)`."""
        index = torch.from_numpy(rows).to(self.like.device)
        if self.resident is None:
            return Batch({name: self._ready(name, np.asarray(a)[rows]) for name, a in self.arrays.items()}, index)
        features = {}
        for name, x in self.resident.items():
            # One batch is alive at a time. Fresh memory for each would cost more in page faults than the copy does.
            if name not in self._buffers or len(self._buffers[name]) < rows.size:
                with torch.inference_mode(False):
                    self._buffers[name] = x.new_empty(rows.size, x.shape[1])
            picked = torch.index_select(x, 0, index.flatten(), out=self._buffers[name][: rows.size])
            features[name] = picked.unflatten(0, rows.shape)
        return Batch(features, index)


class GroupData(PairDataModule):
    """Loaded once for any number of groups. `seeds` are the batch orders still in use."""

    def __init__(self, job: Job, pair: View) -> None:
        settings = job.fit.trainer
        super().__init__(pair, settings.batch_size, job.fit.seed, list(job.inputs))
        dtype = torch.float64 if settings.precision == "64" else torch.float32
        self.like = torch.empty(0, dtype=dtype, device=device_of(settings))
        self.seeds: Sequence[int] = ()
        self.scaling = Scaling.fitted(pair.train, job.inputs).to(dtype)
        self._train = _Features(pair.train, self.scaling, self.like)
        self._validation = _Features(pair.validation, self.scaling, self.like)

    def release(self) -> None:
        """Free the features now. A Trainer's reference cycles would hold them for much longer."""
        del self._train, self._validation
        vars(self).pop("exact_validation", None)

    @cached_property
    def exact_validation(self) -> list[dict[str, Tensor]]:
        """For every fit's last validation pass. Empty if it would take too much memory."""
        if 8 * len(self.pair.validation) * sum(self.scaling.inputs.values()) > RESIDENT_BYTES:
            return []
        return list(exact_inputs(copy.deepcopy(self.scaling).double(), self.pair.validation))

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
        parts = np.array_split(np.arange(rows), math.ceil(rows / VALIDATION_BATCH))
        return Batches(len(parts), lambda: (self._validation.cut(part[None]) for part in parts))
