"""Fits a student to a teacher's unit vectors, and keeps the epoch that is closest on held-out inputs."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.errors import InputError

log = logging.getLogger(__name__)
FEWEST_INPUTS = 20
HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 2000
_EVALUATION_ROWS = 256


@dataclass(frozen=True)
class Lesson:
    """The teacher's vector for each input, and which inputs are fitted and which held out."""

    targets: np.ndarray
    fitted: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, inputs: int, ask_teacher: Callable[[], np.ndarray], seed: int) -> "Lesson":
        if inputs < FEWEST_INPUTS:
            raise InputError(f"Distilling needs {FEWEST_INPUTS} different inputs or more; got {inputs}.")
        order = np.random.default_rng(seed).permutation(inputs)
        count = min(MOST_HELD_OUT, int(HELD_OUT_SHARE * inputs))
        return cls(ask_teacher(), order[count:], order[:count])

    @property
    def centre(self) -> np.ndarray:
        return self.targets[self.fitted].mean(axis=0)

    def similarity(self, vectors: np.ndarray) -> float:
        """The mean cosine to the teacher on the held-out inputs."""
        cosines = (vectors * self.targets[self.held_out]).sum(axis=-1) / np.linalg.norm(vectors, axis=-1).clip(1e-12)
        return float(cosines.mean())


def fit(
    student: nn.Module,
    vectors: Callable[[np.ndarray], Tensor],
    lesson: Lesson,
    optimizers: Sequence[torch.optim.Optimizer],
    *,
    epochs: int,
    batch_size: int,
) -> None:
    """`vectors` gives the student's for some rows. Learning rates fall to zero along a cosine."""

    @torch.no_grad()
    def closeness() -> float:
        student.eval()
        parts = np.array_split(lesson.held_out, 1 + len(lesson.held_out) // _EVALUATION_ROWS)
        return lesson.similarity(torch.cat([vectors(part) for part in parts]).numpy())

    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs) for optimizer in optimizers]
    best = closeness()
    best_weights = copy.deepcopy(student.state_dict())
    for epoch in range(1, epochs + 1):
        student.train()
        order = lesson.fitted[torch.randperm(len(lesson.fitted)).numpy()]
        for rows in np.array_split(order, max(1, len(order) // batch_size)):
            loss = -nn.functional.cosine_similarity(vectors(rows), torch.from_numpy(lesson.targets[rows])).mean()
            student.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        for schedule in schedules:
            schedule.step()
        reached = closeness()
        if reached > best:
            best = reached
            best_weights = copy.deepcopy(student.state_dict())
        if epoch % 5 == 0:
            log.info("Epoch %d of %d: cosine to the teacher %.3f.", epoch, epochs, reached)
    student.load_state_dict(best_weights)
    student.eval()
