"""From fits to jobs, and from jobs to the groups that train together."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from router_heads.pairs.pair import Pair
from router_heads.runs.identity import Identity, identify
from router_heads.runs.settings import Fit
from router_heads.training.catalog import Definition, define
from router_heads.training.head import Layout


@dataclass(frozen=True)
class Job:
    """A fit that has been checked against its pair. It holds no data, so it can be sent to a worker."""

    fit: Fit
    objective: Definition
    layout: Layout
    identity: Identity
    pair_folder: str
    rows: int

    @classmethod
    def of(cls, fit: Fit, pair: Pair) -> "Job":
        objective = define(fit.objective_settings)
        identity = identify(fit, pair, objective.changes)
        return cls(fit, objective, Layout.of(pair, fit.head), identity, str(pair.folder.resolve()), len(pair.train))

    def settings(self) -> dict[str, Any]:
        sections = {section.key: section.results() for section in self.fit.sections}
        cell = self.identity.cell
        return {"pair": cell.pair, "seed": cell.seed, "objective": self.objective.settings(), **sections}

    @property
    def data_key(self) -> Hashable:
        trainer = self.fit.trainer
        return self.pair_folder, self.layout, trainer.batch_size, trainer.precision, trainer.accelerator

    @property
    def trajectory(self) -> Hashable:
        """Within a group, jobs with equal trajectories have the same weights after every step."""
        return self.fit.seed, self.objective.training_key


def _trajectories_that_fit(job: Job) -> int:
    layout, trainer = job.layout, job.fit.trainer
    features, joined = sum(width for _, width in layout.inputs), len(layout.inputs) * layout.branch_width
    weights = features * layout.branch_width + joined * layout.hidden_width
    activations = max(trainer.batch_size, 512) * (6 * joined + 4 * layout.hidden_width + features)
    # Weights, gradient, two moments, two kept copies, and as much again while stopped heads are dropped.
    need = (8 if trainer.precision == "64" else 4) * (8 * weights + activations) + 8 * job.rows
    return max(1, min(trainer.max_group_size, (trainer.group_memory_mb << 20) // need))


def _by(key: Any, jobs: Iterable[Job]) -> list[list[Job]]:
    found: dict[Hashable, list[Job]] = {}
    for job in jobs:
        found.setdefault(key(job), []).append(job)
    return list(found.values())


def group_jobs(jobs: Iterable[Job], at_least: int = 1) -> list[list[Job]]:
    """Groups that share data and optimiser settings, each within the memory setting; `at_least` if there is the work.

    The sizes come from the settings and never from free memory, so the same command makes the same groups.
    """
    families = _by(lambda job: (job.data_key, job.fit.optimizer, job.fit.trainer.threads), jobs)
    groups = []
    for family in families:
        trajectories = _by(lambda job: job.trajectory, sorted(family, key=lambda job: job.fit.seed))
        count = len(trajectories)
        parts = max(-(-count // min(map(_trajectories_that_fit, family))), min(count, -(-at_least // len(families))))
        for part in range(parts):
            share = trajectories[count * part // parts : count * (part + 1) // parts]
            groups.append([job for trajectory in share for job in trajectory])
    return groups
