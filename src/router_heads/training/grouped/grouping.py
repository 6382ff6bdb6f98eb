"""Decides which jobs can train in a group, and sorts those into the groups that train together.

A fit that uses anything that a group would ignore takes the plain path instead.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch

from router_heads.training.data import TrainingRows
from router_heads.training.jobs import Job
from router_heads.training.module import Objective
from router_heads.training.runs.components import Component, is_users

# The members of an objective that a group calls, which a user's class may therefore define.
_CALLED_BY_GROUP = {"target", "loss", "score", "choices", "controls", "outputs", "score_parameters"}
# The members of a LightningModule that also work in a group, which a user's class may therefore use.
_WORKING_IN_GROUP = {"register_buffer", "device", "training", "save_hyperparameters", "hparams"}
_CONCURRENT_LOGGERS = ("CSVLogger", "TensorBoardLogger")  # several of these can be open in one process


def _uses_of_self(kind: type) -> set[str]:
    """Return the attributes of `self` that a class's code names, and `self` itself if the code hands it on."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))))
    self_nodes = {node for node in nodes if isinstance(node, ast.Name) and node.id == "self"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node.value in self_nodes]
    names = {node.attr for node in attributes}
    return names | {"self"} if len(self_nodes) > len(attributes) else names


def _class_obstacles(kind: type[Objective]) -> list[str]:
    """Return the reasons why a user's class cannot train in a group: it defines or uses what groups do not support."""
    unsupported = {*dir(Objective()), *Objective.__annotations__, "trainer", "self"} - _CALLED_BY_GROUP
    unsupported = {name for name in unsupported if not name.startswith("__")}
    defined = set()
    used = set()
    for base in filter(is_users, kind.__mro__):
        defined |= vars(base).keys() & unsupported
        try:
            used |= (_uses_of_self(base) & unsupported) - _WORKING_IN_GROUP
        except (OSError, TypeError, SyntaxError):
            return [f"the source of {base.__name__} cannot be read"]
    if defined:
        return [f"{kind.__name__} defines {name}" for name in sorted(defined)]
    return [f"{kind.__name__} uses {name}" for name in sorted(used)]


def _try_loss(objective: Objective) -> None:
    """Call the objective's `target` and `loss` once, on four made-up rows."""
    if objective.routes_a_pool:
        outcomes = torch.eye(4, objective.outputs, dtype=torch.float64)
        rows = TrainingRows(torch.empty(4, 0), torch.ones_like(outcomes), outcomes)
    else:
        rows = TrainingRows(torch.eye(4, dtype=torch.float64), torch.ones(4, dtype=torch.float64))
    target = objective.target(rows)
    objective.loss(torch.zeros(4, objective.outputs), target.float() if target.is_floating_point() else target)


def _instance_obstacles(job: Job) -> list[str]:
    """Return the reasons why a built objective cannot train in a group: it has parameters, or draws random numbers.

    In a group, its random draws would depend on those of the other fits.
    """
    name = job.objective.kind.__name__
    with torch.random.fork_rng(devices=[]):
        rng_state = torch.get_rng_state()
        objective = job.new_objective()
        if list(objective.parameters()):
            return [f"{name} has parameters of its own"]
        try:
            _try_loss(objective)
        except Exception:
            return []  # the fit itself will say what is wrong
        draws = not torch.equal(rng_state, torch.get_rng_state())
    return [f"{name} draws random numbers"] if draws else []


def reasons_to_train_alone(job: Job, loggers: Sequence[Component]) -> list[str]:
    """Return the reasons why a fit must take the plain path. There are none if it can train in a group."""
    fit = job.fit
    reasons = [] if fit.trainer.grouped else ["trainer.grouped=false"]
    for section in (fit.head, fit.optimizer):
        if section.target:
            reasons.append(f"{section.key}={section.target.rpartition('.')[2]}")
        else:
            reasons += [f"{section.key}.{name}" for name in section.parameters]
    if fit.scheduler:
        reasons.append("a scheduler")
    if fit.callbacks:
        reasons.append("callbacks")
    reasons += [f"trainer.{name}" for name in fit.trainer.parameters]
    for logger in loggers:
        module, _, name = logger.target.rpartition(".")
        if not (module.startswith("pytorch_lightning.") and name in _CONCURRENT_LOGGERS):
            reasons.append(f"logger={name}")
    if is_users(job.objective.kind):
        reasons += _class_obstacles(job.objective.kind) or _instance_obstacles(job)
    return reasons


def data_key(job: Job) -> Hashable:
    """Return a key that is equal for jobs that can use one load of the features."""
    trainer = job.fit.trainer
    return job.address, tuple(job.inputs), trainer.batch_size, trainer.precision, trainer.accelerator


def trajectory(job: Job) -> Hashable:
    """Return a key that is equal for those jobs of a group that have the same weights after every step."""
    return job.fit.seed, job.objective.training_key


def _group_key(job: Job) -> Hashable:
    """Return a key that is equal for jobs that can train in one group."""
    fit = job.fit
    return data_key(job), fit.head.branch_width, fit.head.hidden_width, fit.optimizer, fit.trainer.threads


def _max_trajectories(job: Job) -> int:
    """Return how many heads like this job's fit in one group, within the settings for its memory and size."""
    head = job.fit.head
    trainer = job.fit.trainer
    features = sum(job.inputs.values())
    joined_width = len(job.inputs) * head.branch_width
    weights = features * head.branch_width + joined_width * head.hidden_width
    activations = max(trainer.batch_size, 512) * (6 * joined_width + 4 * head.hidden_width + features)
    # Weights, gradient, two moments, two kept copies, and as much again while stopped heads are dropped.
    bytes_per_head = (8 if trainer.precision == "64" else 4) * (8 * weights + activations) + 8 * job.rows
    return max(1, min(trainer.max_group_size, (trainer.group_memory_mb << 20) // bytes_per_head))


def _grouped_by(key: Callable[[Job], Hashable], jobs: Iterable[Job]) -> list[list[Job]]:
    """Return a list of jobs for each value of the key, in order of first appearance."""
    jobs_by_key: dict[Hashable, list[Job]] = {}
    for job in jobs:
        jobs_by_key.setdefault(key(job), []).append(job)
    return list(jobs_by_key.values())


def group_jobs(jobs: Iterable[Job], at_least: int = 1) -> list[list[Job]]:
    """Sort the jobs into groups that share data and optimiser settings, each within the memory setting.

    There are `at_least` groups if there are enough different heads to train.

    The sizes come from the settings and never from free memory, so the same command makes the same groups.
    """
    compatible = _grouped_by(_group_key, jobs)
    groups = []
    for compatible_jobs in compatible:
        trajectories = _grouped_by(trajectory, sorted(compatible_jobs, key=lambda job: job.fit.seed))
        count = len(trajectories)
        for_memory = math.ceil(count / min(map(_max_trajectories, compatible_jobs)))
        for_workers = min(count, math.ceil(at_least / len(compatible)))
        parts = max(for_memory, for_workers)
        for part in range(parts):
            share = trajectories[count * part // parts : count * (part + 1) // parts]
            groups.append([job for same_trajectory in share for job in same_trajectory])
    return groups
