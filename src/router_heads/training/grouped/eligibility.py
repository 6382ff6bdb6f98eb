"""Which fits can train in a group. Whatever a group would ignore sends a fit to the plain path."""

import ast
import inspect
import textwrap
from collections.abc import Sequence

import torch

from router_heads.runs.classes import is_users
from router_heads.runs.component import Component
from router_heads.training.data import TrainingRows
from router_heads.training.jobs import Job
from router_heads.training.module import Objective

# All that a group calls or provides of an objective.
_SERVED = {"target", "loss", "score", "choices", "controls", "outputs", "score_parameters"}
_PROVIDED = {"register_buffer", "device", "training", "save_hyperparameters", "hparams"}
_SIDE_BY_SIDE = ("CSVLogger", "TensorBoardLogger")  # several of these can be open in one process


def _uses_of_self(kind: type) -> set[str]:
    """The attributes of `self` that a class's code names, and `self` itself if the code hands it on."""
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
    rows = TrainingRows(torch.eye(4, dtype=torch.float64), torch.ones(4, dtype=torch.float64))
    target = objective.target(rows)
    objective.loss(torch.zeros(4, objective.outputs), target.float() if target.is_floating_point() else target)


def _instance_lacks(job: Job) -> list[str]:
    """In a group, one fit's random draws would depend on its neighbours'."""
    name = job.objective.kind.__name__
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        objective = job.objective.build()
        if list(objective.parameters()):
            return [f"{name} has parameters of its own"]
        try:
            _try_loss(objective)
        except Exception:
            return []  # the fit itself will say what is wrong
        draws = not torch.equal(before, torch.get_rng_state())
    return [f"{name} draws random numbers"] if draws else []


def what_groups_lack(job: Job, loggers: Sequence[Component]) -> list[str]:
    """Nothing, if the fit can train in a group."""
    fit = job.fit
    reasons = [] if fit.trainer.grouped else ["trainer.grouped=false"]
    if job.objective.kind.routes_a_pool:
        return ["an output for each model"]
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
