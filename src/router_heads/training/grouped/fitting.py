"""Runs one group of jobs through one Lightning Trainer."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor

from router_heads.protocol.curves import area, exact_curve
from router_heads.runs.classes import is_users
from router_heads.runs.run import Trained
from router_heads.training.grouped.data import GroupData
from router_heads.training.grouped.memory import room_for_temporaries
from router_heads.training.grouped.module import FitGroup, Member
from router_heads.training.jobs import Job
from router_heads.training.process import contained
from router_heads.training.state import FitRecord, ScoreChoice, own_weights, score_choices


class Observer(Protocol):
    def start(self, job: Job) -> Sequence[Logger]: ...

    def epoch(self, job: Job, record: FitRecord) -> None: ...

    def end(self, job: Job, outcome: Trained | Exception) -> None: ...


class _EndOfEpoch(Callback):
    """What the plain path's three callbacks do, for each member. A fit is handed over as soon as it ends."""

    def __init__(self, data: GroupData, observer: Observer) -> None:
        self.data = data
        self.observer = observer
        self._built_in_scorers: dict[Member, list[ScoreChoice]] = {}

    def _area(self, scores: Tensor, up_to: int) -> float:
        return area(exact_curve(scores.numpy(), self.data.pair.validation.outcomes, up_to), up_to)

    def _scorers(self, member: Member) -> list[ScoreChoice]:
        if is_users(type(member.objective)):  # whose buffers may have changed
            return score_choices(member.objective)
        if member not in self._built_in_scorers:
            self._built_in_scorers[member] = score_choices(member.objective)
        return self._built_in_scorers[member]

    def _record(self, trainer: Trainer, group: FitGroup, member: Member, loss: float, logits: Tensor) -> None:
        record = member.record
        budget = member.job.fit.trainer.criterion_budget
        row = record.add(trainer.current_epoch + 1, loss, logits, self._scorers(member), self._area, budget)
        if record.has_improved:
            record.keep(self.data.scaling.state_dict() | group.stack.state(member.head) | own_weights(member.objective))
        for logger in member.loggers:  # which count epochs and steps from 0
            logger.log_metrics(row | {"epoch": trainer.current_epoch}, trainer.global_step - 1)
            logger.save()

    def _end(self, member: Member) -> None:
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
        logits = torch.cat(group.validation_logits, dim=1).cpu()
        losses = (group.loss_sums / len(self.data.pair.train)).tolist()
        ended = []
        for member in group.members:
            try:
                own = logits[member.head, :, : member.objective.outputs]
                self._record(trainer, group, member, losses[member.head], own)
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


def _members(jobs: Sequence[Job], data: GroupData, observer: Observer) -> list[Member]:
    members = []
    shared: dict[Hashable, Tensor] = {}
    for job in jobs:
        try:
            objective = job.objective.build()
            key = job.objective.training_key
            if key not in shared or is_users(job.objective.kind):  # whose `target` may note something for its loss
                shared[key] = data.targets(objective, data.like.dtype).to(data.like.device)
        except Exception as error:
            observer.end(job, error)
        else:
            members.append(Member(job, objective.to(data.like.dtype), shared[key], observer.start(job)))
    return members


def fit_group(jobs: Sequence[Job], data: GroupData, observer: Observer) -> None:
    with contained(seed=0, threads=jobs[0].fit.trainer.threads), room_for_temporaries():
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
            group = FitGroup(members, data)
            try:
                trainer.fit(group, datamodule=data)
            finally:
                group.stack.release(trainer.optimizers)
