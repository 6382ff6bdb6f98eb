"""The LightningModule that trains a group of fits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.loggers import Logger
from torch import Tensor, nn

from router_heads.runs.classes import is_users
from router_heads.training.data import Batch
from router_heads.training.grouped.data import GroupData
from router_heads.training.grouped.grouping import trajectory
from router_heads.training.grouped.stack import Stack
from router_heads.training.jobs import Job
from router_heads.training.module import Objective
from router_heads.training.networks.building import build_head
from router_heads.training.state import FitRecord


@dataclass(eq=False)
class Member:
    """All that one fit of a group keeps to itself."""

    job: Job
    objective: Objective
    targets: Tensor
    loggers: Sequence[Logger]
    record: FitRecord = field(default_factory=FitRecord)
    head: int = 0  # its position in the stack
    failure: Exception | None = None


class FitGroup(LightningModule):
    def __init__(self, members: Sequence[Member], data: GroupData) -> None:
        super().__init__()
        self.members = sorted(members, key=lambda member: member.job.fit.seed)
        self.data = data
        self.objectives = nn.ModuleList(member.objective for member in members)  # so that buffers follow the device
        self.settings = members[0].job.fit
        leaders: dict[Hashable, Member] = {}
        for member in self.members:
            leaders.setdefault(trajectory(member.job), member)
            member.head = list(leaders).index(trajectory(member.job))
        seeds = [leader.job.fit.seed for leader in leaders.values()]
        inputs = data.scaling.inputs
        heads = (build_head(m.job.fit.head, inputs, m.objective.outputs, m.job.fit.seed) for m in leaders.values())
        states = [head.to(data.like).state_dict() for head in heads]
        bf16 = self.settings.trainer.precision == "bf16"
        self.stack = Stack(inputs, self.settings.head.branch_width, states, seeds, bf16=bf16)
        self.loss_sums = data.like.new_zeros(0)
        self.validation_logits: list[Tensor] = []
        self._arrange()

    def _arrange(self) -> None:
        """Sort the heads into one call of a loss each. Ours are row-wise, so one call serves all seeds."""
        self.data.seeds = list(dict.fromkeys(self.stack.seeds))
        calls: dict[Hashable, dict[int, Member]] = {}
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

    def retire(self, finished: Sequence[Member]) -> None:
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
        return batch  # it was cut there

    def on_train_epoch_start(self) -> None:
        self.loss_sums = self.data.like.new_zeros(len(self.stack.seeds), dtype=torch.float64)
        self.validation_logits = []

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        logits = self.stack(batch.features).index_select(0, self._order)
        losses = []
        for (member, streams), own in zip(self._calls, logits.split([len(s) for _, s in self._calls]), strict=True):
            target = member.targets[batch.rows[streams].flatten()]
            loss = member.objective.checked_loss(own.flatten(0, 1)[:, : member.objective.outputs], target)
            losses.append(loss.reshape(len(streams), -1).mean(1))
        means = torch.cat(losses)
        self.loss_sums[self._order] += means.detach().double() * batch.rows.shape[1]
        return means.sum()  # each head's gradient is that of its own mean

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_logits.append(self.stack(batch.features))
