"""Decides which jobs can train in a group, and sorts those into the groups that train together.

Whatever a group would ignore sends a fit to the plain path.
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

# All that a group calls or provides of an objective.
_SERVED = {"target", "loss", "score", "choices", "controls", "outputs", "score_parameters"}
_PROVIDED = {"register_buffer", "device", "training", "save_hyperparameters", "hparams"}
_SIDE_BY_SIDE = ("CSVLogger", "TensorBoardLogger")  # several of these can be open in one process


def _uses_of_self(kind: type) -> set[str]:
    """Return the attributes of `self` that a class's code names, and `self` itself if the code hands it on."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))))
    selves = {node for node in nodes if isinstance(node, ast.Name) and node.id == "self"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node.value in selves]
    names = {node.attr for node in attributes}
    return names | {"self"} if len(selves) > len(attributes) else names


def _class_lacks(kind: type[Objective]) -> list[str]:
    lightnings = {*dir(Objective()), *Objective.__annotations__, "trainer", "self"} - _SERVED
    lightnings = {name for name in lightnings if not name.startswith("__")}
    defined = set()
    used = set()
    for base in filter(is_users, kind.__mro__):
        defined |= vars(base).keys() & lightnings
        try:
            used |= (_uses_of_self(base) & lightnings) - _PROVIDED
        except (OSError, TypeError, SyntaxError):
            return [f"the source of {base.__name__} cannot be read"]
    if defined:
        return [f"{kind.__name__} defines {name}" for name in sorted(defined)]
    return [f"{kind.__name__} uses {name}" for name in sorted(used)]


def _try_loss(objective: Objective) -> None:
    if objective.routes_a_pool:
        outcomes = torch.eye(4, objective.outputs, dtype=torch.float64)
        rows = TrainingRows(torch.empty(4, 0), torch.ones_like(outcomes), outcomes)
    else:
        rows = TrainingRows(torch.eye(4, dtype=torch.float64), torch.ones(4, dtype=torch.float64))
    target = objective.target(rows)
    objective.loss(torch.zeros(4, objective.outputs), target.float() if target.is_floating_point() else target)


def _instance_lacks(job: Job) -> list[str]:
    """Return why a built objective cannot join a group, where its random draws would depend on its neighbours'."""
    name = job.objective.kind.__name__
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        objective = job.new_objective()
        if list(objective.parameters()):
            return [f"{name} has parameters of its own"]
        try:
            _try_loss(objective)
        except Exception:
            return []  # the fit itself will say what is wrong
        draws = not torch.equal(before, torch.get_rng_state())
    return [f"{name} draws random numbers"] if draws else []


def what_groups_lack(job: Job, loggers: Sequence[Component]) -> list[str]:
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
        if not (module.startswith("pytorch_lightning.") and name in _SIDE_BY_SIDE):
            reasons.append(f"logger={name}")
    if is_users(job.objective.kind):
        reasons += _class_lacks(job.objective.kind) or _instance_lacks(job)
    return reasons


def data_key(job: Job) -> Hashable:
    """Return a key that is equal for jobs that can use one load of the features."""
    trainer = job.fit.trainer
    return job.address, tuple(job.inputs), trainer.batch_size, trainer.precision, trainer.accelerator


def trajectory(job: Job) -> Hashable:
    """Return a key that is equal for those jobs of a group that have the same weights after every step."""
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
