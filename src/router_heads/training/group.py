"""The LightningModule that trains a list of fits. A single fit is a list of one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.training.catalog import is_ours
from router_heads.training.data import Batch, PairData
from router_heads.training.head import Head
from router_heads.training.jobs import Job
from router_heads.training.objectives import Objective
from router_heads.training.stack import Stack, State


@dataclass(eq=False)
class FitState:
    """All that one fit keeps to itself."""

    job: Job
    choices: list[tuple[dict[str, Any], Objective]]
    head: int = 0  # its position in the stack
    history: list[dict[str, float]] = field(default_factory=list)
    choice: int = 0  # the best of `choices` in the latest epoch
    best_value: float = float("-inf")
    best_epoch: int = 0
    best_choice: int = 0
    best_weights: State = field(default_factory=dict)
    failure: Exception | None = None

    @classmethod
    def of(cls, job: Job) -> "FitState":
        return cls(job, [(chosen, job.objective.build(**chosen)) for chosen in job.objective.build().choices()])

    @property
    def objective(self) -> Objective:
        return self.choices[0][1]


def checked_target(objective: Objective, data: PairData) -> Tensor:
    """The objective's target, after a trial that keeps a faulty objective from failing its group."""
    target = objective.target(data.training_rows())
    target = target.to(data.like) if target.is_floating_point() else target.to(data.like.device)
    rows = min(len(target), 3)
    logits = data.like.new_zeros(rows, objective.outputs, requires_grad=True)
    objective.to(data.like.device).loss(logits, target[:rows]).sum().backward()
    if len(target) != len(data.pair.train) or objective(logits).shape != (rows,):
        raise InputError(f"{type(objective).__name__}: target() and score() must give one entry for each row.")
    if any(True for _ in objective.parameters()):
        raise InputError(f"{type(objective).__name__} has parameters of its own; only the head is trained.")
    return target


class FitGroup(LightningModule):
    def __init__(self, fits: Sequence[FitState], targets: dict[Hashable, Tensor], data: PairData) -> None:
        super().__init__()
        self.fits, self.targets, self.data = sorted(fits, key=lambda fit: fit.job.fit.seed), targets, data
        self.objectives = nn.ModuleList(objective for fit in fits for _, objective in fit.choices)
        self.settings = fits[0].job.fit
        leaders: dict[Hashable, FitState] = {}
        for fit in self.fits:
            leaders.setdefault(fit.job.trajectory, fit)
            fit.head = list(leaders).index(fit.job.trajectory)
        seeds = [fit.job.fit.seed for fit in leaders.values()]
        heads = (Head(data.layout, fit.objective.outputs) for fit in leaders.values())
        states = [head.initialise(seed).to(data.like).state_dict() for head, seed in zip(heads, seeds, strict=True)]
        self.stack = Stack(data.layout, states, seeds, bf16=self.settings.trainer.precision == "bf16")
        self.loss_sums = data.like.new_zeros(0)
        self.validation_logits: list[Tensor] = []
        self._arrange()

    def _arrange(self) -> None:
        """Sort the heads into one call of a loss each. Ours are row-wise, so one call serves all seeds."""
        self.data.seeds = list(dict.fromkeys(self.stack.seeds))
        calls: dict[Hashable, dict[int, FitState]] = {}
        for fit in self.fits:
            key = fit.job.objective.training_key if is_ours(type(fit.objective)) else fit.job.trajectory
            calls.setdefault(key, {})[fit.head] = fit
        device, streams = self.data.like.device, self.stack.streams
        self._order = torch.tensor([head for heads in calls.values() for head in heads], device=device)
        self._calls = [
            (next(iter(heads.values())), torch.tensor([streams[head] for head in heads], device=device))
            for heads in calls.values()
        ]

    def retire(self, finished: Sequence[FitState]) -> None:
        self.fits = [fit for fit in self.fits if fit not in finished]
        heads = sorted({fit.head for fit in self.fits})
        if heads and len(heads) < len(self.stack.seeds):
            self.stack.keep(heads, self.trainer.optimizers[0])
            for fit in self.fits:
                fit.head = heads.index(fit.head)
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
        for (fit, streams), own in zip(self._calls, logits.split([len(s) for _, s in self._calls]), strict=True):
            target = self.targets[fit.job.objective.training_key][batch.rows[streams].flatten()]
            loss = fit.objective.loss(own.flatten(0, 1)[:, : fit.objective.outputs], target)
            losses.append(loss.reshape(len(streams), -1).mean(1))
        means = torch.cat(losses)
        self.loss_sums[self._order] += means.detach().double() * batch.rows.shape[1]
        return means.sum()  # each head's gradient is that of its own mean

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_logits.append(self.stack(batch.features))
