"""An objective taken apart: its constructor's arguments and its weights, from which it can be made again."""

import inspect
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from router_heads.errors import InputError
from router_heads.runs.classes import is_users
from router_heads.runs.component import Arguments
from router_heads.training.networks.weights import OWN, restore_own
from router_heads.training.record import ScoreChoice

if TYPE_CHECKING:
    from router_heads.training.module import Objective


def arguments_of(module: "Objective") -> Arguments:
    """Those that its constructor was called with, by name."""
    positional, keywords = module.constructor_call
    names = list(inspect.signature(type(module).__init__).parameters)[1:]
    return dict(zip(names, positional, strict=False)) | keywords


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def own_weights(module: "Objective") -> dict[str, Tensor]:
    """The parameters and buffers that a subclass has beside its head."""
    state = module.state_dict()
    return {
        OWN + name: _copy(value) for name, value in state.items() if not name.startswith(("head.", "head_scaling."))
    }


def weights_of(module: "Objective") -> dict[str, Tensor]:
    """A copy of all that a run stores."""
    network = {**module.head_scaling.state_dict(), **module.head.state_dict()}
    return {name: _copy(value) for name, value in network.items()} | own_weights(module)


def rebuilt(module: "Objective", chosen: Arguments) -> "Objective":
    """Return the objective without its head, on the CPU, with the `chosen` score parameters."""
    with torch.random.fork_rng(devices=[]):
        copy = type(module)(**arguments_of(module) | chosen)
    copy.outputs = module.outputs  # a pool's objective learns it when a fit begins
    restore_own(copy, own_weights(module))
    return copy.eval()


@torch.no_grad()
def _require_same_scores(module: "Objective", copy: "Objective") -> None:
    logits = torch.arange(4.0 * module.outputs).sin().reshape(4, -1)
    ours = module(logits.to(module.device)).cpu()
    theirs = copy(logits)
    if ours.isfinite().all() and not torch.allclose(ours.double(), theirs.double(), rtol=1e-4, atol=1e-6):
        raise InputError(
            f"The score of {type(module).__name__} depends on something that changed during the fit and that a run "
            "cannot store. Keep such a value in a buffer, with register_buffer."
        )


def score_choices(module: "Objective") -> list[ScoreChoice]:
    """The objective as evaluation will make it again, on the CPU, for each of its choices."""
    scorers: list[ScoreChoice] = [(chosen, rebuilt(module, chosen)) for chosen in module.choices()]
    if is_users(type(module)) and module.device.type != "mps":  # which has no float64
        _require_same_scores(module, rebuilt(module, {}))
    return scorers
