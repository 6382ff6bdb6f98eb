"""Runs a group of jobs in one Trainer, and hands over each fit as it ends.

As on the plain path, there is a datamodule, which here cuts one batch for each seed, a LightningModule and a callback.
"""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from router_heads.data.catalog import View
from router_heads.data.folds import PoolFold
from router_heads.data.pool import Split
from router_heads.features.branches import STANDARDISED
from router_heads.protocol.policies import area, exact_curve
from router_heads.training.data import VALIDATION_BATCH, Batch, Batches, PairDataModule, batch_order
from router_heads.training.fitting import contained, device_of
from router_heads.training.grouped.grouping import trajectory
from router_heads.training.grouped.stack import Stack
from router_heads.training.jobs import Job
from router_heads.training.module import Objective
from router_heads.training.networks.building import Scaling, build_head
from router_heads.training.networks.inference import exact_inputs
from router_heads.training.pool_validation import PoolValidation
from router_heads.training.runs.components import is_users
from router_heads.training.runs.run import Trained
from router_heads.training.state import FitRecord, ScoreChoice, objective_weights, score_choices

RESIDENT_BYTES = 512 << 20  # a larger split streams from its memory maps

_HEAP_BLOCK_BYTES = 16 << 20
_HEAP_BLOCKS = 24


class _Features:
    """A split's features, which are cut into standardised batches with the dtype and device of `like`.

    A split of up to `RESIDENT_BYTES` is standardised once and kept on the device. A larger one is read batch by batch.
    """

    def __init__(self, split: Split, scaling: Scaling, like: Tensor) -> None:
        self.like = like
        self.moments = {name: moment.to(like) for name, moment in scaling.named_buffers()}
        self.arrays = {name: split.features(name) for name in scaling.inputs}
        self.resident = None
        self._buffers: dict[str, Tensor] = {}
        if sum(array.size for array in self.arrays.values()) * like.element_size() <= RESIDENT_BYTES:
            self.resident = {name: self._standardised(name, np.array(array)) for name, array in self.arrays.items()}

    def _standardised(self, name: str, raw: np.ndarray) -> Tensor:
        """Return one branch's raw features as a tensor on the device, standardised if that branch needs it."""
        x = torch.from_numpy(raw).to(self.like)
        if name in STANDARDISED:
            x.sub_(self.moments[f"branches.{name}.mean"]).div_(self.moments[f"branches.{name}.sd"])
        return x

    def cut(self, rows: np.ndarray) -> Batch:
        """Return the batch of these rows. `rows` is `(seeds, rows)`, and each branch `(seeds, rows, width)`."""
        index = torch.from_numpy(rows).to(self.like.device)
        if self.resident is None:
            return Batch(
                {name: self._standardised(name, np.asarray(array)[rows]) for name, array in self.arrays.items()}, index
            )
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
    """A pair's features, loaded once for any number of groups.

    `seeds` are the seeds of the fits that are still training. A training batch has one set of rows for each.
    """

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
        """The validation features in float64, for every fit's final scoring. Empty if they need too much memory."""
        if 8 * len(self.pair.validation) * sum(self.scaling.inputs.values()) > RESIDENT_BYTES:
            return []
        return list(exact_inputs(copy.deepcopy(self.scaling).double(), self.pair.validation))

    def train_dataloader(self) -> Batches:
        rows = len(self.pair.train)
        starts = range(0, rows, self.batch_size)

        def epoch() -> Iterator[Batch]:
            epoch_number = self.trainer.current_epoch if self.trainer else 0
            orders = np.stack([batch_order(rows, seed, epoch_number) for seed in self.seeds])
            for start in starts:
                yield self._train.cut(np.ascontiguousarray(orders[:, start : start + self.batch_size]))

        return Batches(len(starts), epoch)

    def val_dataloader(self) -> Batches:
        rows = len(self.pair.validation)
        parts = np.array_split(np.arange(rows), math.ceil(rows / VALIDATION_BATCH))
        return Batches(len(parts), lambda: (self._validation.cut(part[None]) for part in parts))


@dataclass(eq=False)
class _Member:
    """One fit of a group, with all that it does not share with the others."""

    job: Job
    objective: Objective
    targets: Tensor
    loggers: Sequence[Logger]
    record: FitRecord = field(default_factory=FitRecord)
    head: int = 0  # its position in the stack
    failure: Exception | None = None


class _FitGroup(LightningModule):
    """Trains the heads of all its members in one step, each with its own loss."""

    def __init__(self, members: Sequence[_Member], data: GroupData) -> None:
        super().__init__()
        self.members = sorted(members, key=lambda member: member.job.fit.seed)
        self.data = data
        self.objectives = nn.ModuleList(member.objective for member in members)  # so that buffers follow the device
        self.settings = members[0].job.fit
        # Members that train identically share one head. The first of them is its leader.
        leaders: dict[Hashable, _Member] = {}
        for member in self.members:
            leaders.setdefault(trajectory(member.job), member)
            member.head = list(leaders).index(trajectory(member.job))
        seeds = [leader.job.fit.seed for leader in leaders.values()]
        inputs = data.scaling.inputs
        heads = (
            build_head(leader.job.fit.head, inputs, leader.objective.outputs, leader.job.fit.seed)
            for leader in leaders.values()
        )
        states = [head.to(data.like).state_dict() for head in heads]
        bf16 = self.settings.trainer.precision == "bf16"
        self.stack = Stack(inputs, self.settings.head.branch_width, states, seeds, bf16=bf16)
        self.loss_sums = data.like.new_zeros(0)
        self.validation_logits: list[Tensor] = []
        self._arrange()

    def _arrange(self) -> None:
        """Work out which heads share one call of a loss, and which seed's batch each of them reads.

        The built-in losses treat each row alone, so one call serves all seeds. A user's loss is called once for each
        head. `_order` lists the heads call by call, and `_calls` has each call's member and the positions of its heads'
        batches.
        """
        self.data.seeds = list(dict.fromkeys(self.stack.seeds))
        calls: dict[Hashable, dict[int, _Member]] = {}
        for member in self.members:
            job = member.job
            key = trajectory(job) if is_users(job.objective.kind) else job.objective.training_key
            calls.setdefault(key, {})[member.head] = member
        device = self.data.like.device
        streams = self.stack.streams
        self._order = torch.tensor([head for heads in calls.values() for head in heads], device=device)
        self._calls = [
            (next(iter(heads.values())), torch.tensor([streams[head] for head in heads], device=device))
            for heads in calls.values()
        ]

    def retire(self, finished: Sequence[_Member]) -> None:
        """Remove finished members, and drop the heads that no remaining member uses."""
        self.members = [member for member in self.members if member not in finished]
        heads = sorted({member.head for member in self.members})
        if heads and len(heads) < len(self.stack.seeds):
            self.stack.keep(heads, self.trainer.optimizers[0])
            for member in self.members:
                member.head = heads.index(member.head)
        if heads:
            self._arrange()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.settings.optimizer
        return torch.optim.AdamW(self.stack.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # it is on the device already

    def on_train_epoch_start(self) -> None:
        self.loss_sums = self.data.like.new_zeros(len(self.stack.seeds), dtype=torch.float64)
        self.validation_logits = []

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the sum of all heads' mean losses, and add each to its head's total for the epoch."""
        logits = self.stack(batch.features).index_select(0, self._order)
        losses = []
        logits_by_call = logits.split([len(streams) for _, streams in self._calls])
        for (member, streams), call_logits in zip(self._calls, logits_by_call, strict=True):
            target = member.targets[batch.rows[streams].flatten()]
            loss = member.objective.checked_loss(call_logits.flatten(0, 1)[:, : member.objective.outputs], target)
            losses.append(loss.reshape(len(streams), -1).mean(1))
        means = torch.cat(losses)
        self.loss_sums[self._order] += means.detach().double() * batch.rows.shape[1]
        return means.sum()  # each head's gradient is that of its own mean

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_logits.append(self.stack(batch.features))


@contextmanager
def _room_for_temporaries() -> Iterator[None]:
    """Keep room on the heap for a group's temporaries, with no change to the allocator's settings.

    glibc returns the free top of its heap to the system, and faulting it in again costs up to a fifth of every step. It
    cannot return what lies below a live block. The blocks are never written to, so only the pages that training uses
    become real memory.
    """
    np.empty(31 << 20, np.uint8)  # once glibc has seen so large a block freed, it takes smaller ones from the heap
    blocks = [np.empty(_HEAP_BLOCK_BYTES, np.uint8) for _ in range(_HEAP_BLOCKS)]
    highest = max(blocks, key=lambda block: block.ctypes.data)
    del blocks
    try:
        yield
    finally:
        del highest


class Observer(Protocol):
    """Is told when each fit of a group starts, finishes an epoch and ends. `start` returns the fit's loggers."""

    def start(self, job: Job) -> Sequence[Logger]: ...

    def epoch(self, job: Job, record: FitRecord) -> None: ...

    def end(self, job: Job, outcome: Trained | Exception) -> None: ...


class _EndOfEpoch(Callback):
    """Does for each member what the plain path's three callbacks do, and hands over a fit as soon as it ends."""

    def __init__(self, data: GroupData, observer: Observer) -> None:
        self.data = data
        self.observer = observer
        self._built_in_scorers: dict[_Member, list[ScoreChoice]] = {}
        view = data.pair
        self._pool_validation = (
            PoolValidation(view, torch.arange(len(view.validation))) if isinstance(view, PoolFold) else None
        )

    def _area(self, scores: Tensor, up_to: int) -> float:
        return area(exact_curve(scores.numpy(), self.data.pair.validation.outcomes, up_to), up_to)

    def _scorers(self, member: _Member) -> list[ScoreChoice]:
        """Return a member's objective for each choice of score parameters. Those of built-in classes are cached."""
        if is_users(type(member.objective)):  # its buffers may have changed since the last epoch
            return score_choices(member.objective)
        if member not in self._built_in_scorers:
            self._built_in_scorers[member] = score_choices(member.objective)
        return self._built_in_scorers[member]

    def _record(self, trainer: Trainer, group: _FitGroup, member: _Member, loss: float, logits: Tensor) -> None:
        """Add the epoch to a member's history, keep its weights if it is the best so far, and log it."""
        record = member.record
        epoch = trainer.current_epoch + 1
        scorers = self._scorers(member)
        if self._pool_validation:
            validation_loss = self._pool_validation.loss(member.objective.eval(), logits)
            member.objective.train()
            row = record.add_for_pool(epoch, loss, validation_loss, *self._pool_validation.best_choice(logits, scorers))
        else:
            row = record.add(epoch, loss, logits, scorers, self._area, member.job.fit.trainer.criterion_budget)
        if record.has_improved:
            record.keep(
                self.data.scaling.state_dict() | group.stack.state(member.head) | objective_weights(member.objective)
            )
        for logger in member.loggers:  # loggers count epochs and steps from 0
            logger.log_metrics(row | {"epoch": trainer.current_epoch}, trainer.global_step - 1)
            logger.save()

    def _end(self, member: _Member) -> None:
        """Hand a member's result or its failure to the observer, and free its best weights."""
        outcome: Trained | Exception
        try:
            outcome = member.failure or member.job.trained(
                member.record, self.data.pair, member.objective.outputs, self.data.exact_validation
            )
        except Exception as error:
            outcome = error
        self.observer.end(member.job, outcome)
        member.record.best_weights = {}

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, group: Any) -> None:
        """Record the epoch for every member, and retire those that have failed, stalled or run out of epochs."""
        logits = torch.cat(group.validation_logits, dim=1).cpu()
        losses = (group.loss_sums / len(self.data.pair.train)).tolist()
        ended = []
        for member in group.members:
            try:
                member_logits = logits[member.head, :, : member.objective.outputs]
                self._record(trainer, group, member, losses[member.head], member_logits)
            except Exception as error:
                member.failure = error
            settings = member.job.fit.trainer
            record = member.record
            self.observer.epoch(member.job, record)
            if member.failure or len(record.history) >= settings.max_epochs or record.has_stalled(settings.patience):
                ended.append(member)
                self._end(member)
        if ended:
            group.retire(ended)
            trainer.should_stop = not group.members


def _members(jobs: Sequence[Job], data: GroupData, observer: Observer) -> list[_Member]:
    """Return a member for each job. One whose objective or targets fail is reported to the observer and left out."""
    members = []
    targets_by_key: dict[Hashable, Tensor] = {}
    for job in jobs:
        try:
            objective = job.new_objective()
            key = job.objective.training_key
            # The `target` of a user's objective or a pool's may store something for later, so it is always called.
            if key not in targets_by_key or is_users(job.objective.kind) or objective.routes_a_pool:
                targets_by_key[key] = data.targets(objective, data.like.dtype).to(data.like.device)
        except Exception as error:
            observer.end(job, error)
        else:
            members.append(_Member(job, objective.to(data.like.dtype), targets_by_key[key], observer.start(job)))
    return members


def fit_group(jobs: Sequence[Job], data: GroupData, observer: Observer) -> None:
    """Train the jobs together in one Trainer, and report each one's progress and result to the observer."""
    with contained(seed=0, threads=jobs[0].fit.trainer.threads), _room_for_temporaries():
        members = _members(jobs, data, observer)
        if members:
            trainer = Trainer(
                accelerator=data.like.device.type,
                devices=1,
                max_epochs=max(job.fit.trainer.max_epochs for job in jobs),
                callbacks=[_EndOfEpoch(data, observer)],
                plugins=[LightningEnvironment()],  # inside a Slurm job, a group is still one plain process
                barebones=True,
            )
            group = _FitGroup(members, data)
            try:
                trainer.fit(group, datamodule=data)
            finally:
                group.stack.release(trainer.optimizers)
