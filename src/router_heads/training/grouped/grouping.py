"""Sorts jobs into the groups that train together."""

import math
from collections.abc import Callable, Hashable, Iterable

from router_heads.training.jobs import Job


def data_key(job: Job) -> Hashable:
    """Equal for jobs that can use one load of the features."""
    trainer = job.fit.trainer
    return job.address, tuple(job.inputs), trainer.batch_size, trainer.precision, trainer.accelerator


def trajectory(job: Job) -> Hashable:
    """Within a group, jobs with equal trajectories have the same weights after every step."""
    return job.fit.seed, job.objective.training_key


def _group_key(job: Job) -> Hashable:
    fit = job.fit
    return data_key(job), fit.head.branch_width, fit.head.hidden_width, fit.optimizer, fit.trainer.threads


def _trajectories_that_fit(job: Job) -> int:
    head = job.fit.head
    trainer = job.fit.trainer
    features = sum(job.inputs.values())
    joined = len(job.inputs) * head.branch_width
    weights = features * head.branch_width + joined * head.hidden_width
    activations = max(trainer.batch_size, 512) * (6 * joined + 4 * head.hidden_width + features)
    # Weights, gradient, two moments, two kept copies, and as much again while stopped heads are dropped.
    need = (8 if trainer.precision == "64" else 4) * (8 * weights + activations) + 8 * job.rows
    return max(1, min(trainer.max_group_size, (trainer.group_memory_mb << 20) // need))


def _by(key: Callable[[Job], Hashable], jobs: Iterable[Job]) -> list[list[Job]]:
    found: dict[Hashable, list[Job]] = {}
    for job in jobs:
        found.setdefault(key(job), []).append(job)
    return list(found.values())


def group_jobs(jobs: Iterable[Job], at_least: int = 1) -> list[list[Job]]:
    """Groups that share data and optimiser settings, each within the memory setting; `at_least` if there is the work.

    The sizes come from the settings and never from free memory, so the same command makes the same groups.
    """
    compatible = _by(_group_key, jobs)
    groups = []
    for alike in compatible:
        trajectories = _by(trajectory, sorted(alike, key=lambda job: job.fit.seed))
        count = len(trajectories)
        for_memory = math.ceil(count / min(map(_trajectories_that_fit, alike)))
        for_workers = min(count, math.ceil(at_least / len(compatible)))
        parts = max(for_memory, for_workers)
        for part in range(parts):
            share = trajectories[count * part // parts : count * (part + 1) // parts]
            groups.append([job for jobs_of_one in share for job in jobs_of_one])
    return groups
