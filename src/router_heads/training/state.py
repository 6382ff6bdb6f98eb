"""An objective taken apart: its constructor's arguments and its weights, from which it can be made again."""

import inspect
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from router_heads.training.networks.weights import OWN, restore_own
from router_heads.training.record import Scorer

if TYPE_CHECKING:
    from router_heads.training.module import Objective


def arguments_of(module: "Objective") -> dict[str, Any]:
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


def scorers_of(module: "Objective") -> list[Scorer]:
    """The objective as evaluation will make it again, on the CPU, for each of its choices."""
    scorers: list[Scorer] = []
    for chosen in module.choices():
        with torch.random.fork_rng(devices=[]):
            copy = type(module)(**arguments_of(module) | chosen)
        restore_own(copy, own_weights(module))
        scorers.append((chosen, copy.eval()))
    return scorers
