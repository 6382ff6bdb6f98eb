"""Builds a network with its initial weights from a head's settings and a pair.

A network is a `Scaling`, which standardises the branches that need it with the training rows' mean and SD, and a head.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.data.catalog import View
from router_heads.data.pool import Split
from router_heads.errors import InputError, listing
from router_heads.features.branches import STANDARDISED
from router_heads.training.runs.components import ComponentBuilder
from router_heads.training.runs.settings import HeadSettings

_SD_FLOOR = 1e-6


def head_inputs(pair: View, settings: HeadSettings) -> dict[str, int]:
    """Return each branch that the head reads, and its width."""
    widths = pair.branches | pair.derived_branches
    if not widths:
        raise InputError(
            f"{pair.name!r} has no input for a head to read. Import it with --text, --image or --features."
        )
    absent = [name for name in settings.branches if name not in widths]
    if absent:
        raise InputError(f"The pair {pair.name!r} has no branch {listing(absent)}; it has {listing(widths)}.")
    wanted = {*(settings.branches or pair.branches), *settings.extra} - set(settings.without)
    inputs = {name: width for name, width in widths.items() if name in wanted}
    if not inputs:
        raise InputError(f"head.without leaves the pair {pair.name!r} no branch; it has {listing(pair.branches)}.")
    return inputs


def head_builder(settings: HeadSettings) -> ComponentBuilder:
    """Return the builder of the head's class, whose first two arguments are the inputs and the outputs."""
    component, optional = settings.component()
    return ComponentBuilder.of("head", component, supplied=2, optional=optional)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Draw weights in float32 from the seed alone, whatever the fit's precision and whatever was drawn before."""
    dtype = torch.get_default_dtype()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@torch.no_grad()
def _try_out(head: nn.Module, inputs: Mapping[str, int], outputs: int) -> None:
    """Run a user's head on zeros in float32 and float64, to refuse a faulty one before it is trained.

    This also gives lazy layers their shapes.
    """
    name = type(head).__name__
    features = {branch: torch.zeros(3, width) for branch, width in inputs.items()}
    shape = getattr(head.eval().float()(features), "shape", None)
    if shape != (3, outputs):
        description = "no tensor" if shape is None else tuple(shape)
        raise InputError(f"The head {name} must return logits (rows, {outputs}); for 3 rows it gave {description}.")
    try:
        copy.deepcopy(head).double()({branch: x.double() for branch, x in features.items()})
    except RuntimeError as error:
        raise InputError(f"The head {name} must also work in float64, in which it is evaluated: {error}") from None
    head.train()


def build_head(settings: HeadSettings, inputs: Mapping[str, int], outputs: int, seed: int) -> nn.Module:
    """Return the head that the settings name, with initial weights from the seed. A user's class is tried out first."""
    builder = head_builder(settings)
    with _seeded(seed):
        head = builder.build(dict(inputs), outputs)
        if not isinstance(head, nn.Module):
            raise InputError(f"The head {builder.target} is not a torch.nn.Module.")
        if builder.source:
            _try_out(head, inputs, outputs)
    return head


def new_head(objective: Any, settings: HeadSettings, inputs: Mapping[str, int], seed: int) -> nn.Module:
    """Return the head that the objective's constructor made, or else the one that the settings name."""
    custom_head = getattr(objective, "head", None)
    if custom_head is None:
        return build_head(settings, inputs, objective.outputs, seed)
    if settings.component() != HeadSettings().component():
        raise InputError(f"{type(objective).__name__} builds its head itself, so the head's settings would do nothing.")
    with _seeded(seed):
        _try_out(custom_head, inputs, objective.outputs)
    return custom_head


def mean_and_sd(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and floored population SD of each column, a chunk at a time."""
    chunk_rows = max(1, (1 << 18) // array.shape[1])
    origin = array[0].astype(np.float64)  # subtracting a row of the data avoids cancellation in the variance
    total = np.zeros_like(origin)
    squares = np.zeros_like(origin)
    for start in range(0, len(array), chunk_rows):
        chunk = array[start : start + chunk_rows] - origin
        total += chunk.sum(axis=0)
        squares += np.einsum("ij,ij->j", chunk, chunk)
    offset = total / len(array)
    return origin + offset, np.sqrt(np.maximum(squares / len(array) - offset**2, 0)).clip(_SD_FLOOR)


class _Standardise(nn.Module):
    mean: Tensor
    sd: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("sd", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.sd


class Scaling(nn.Module):
    """Picks a head's `inputs` out of a batch, and standardises those that are not of unit size already."""

    def __init__(self, inputs: Mapping[str, int]) -> None:
        super().__init__()
        self.inputs = dict(inputs)
        self.branches = nn.ModuleDict({name: _Standardise(inputs[name]) for name in inputs if name in STANDARDISED})

    @classmethod
    def fitted(cls, train: Split, inputs: Mapping[str, int]) -> "Scaling":
        """Return a scaling with the training rows' mean and SD, in float64."""
        scaling = cls(inputs)
        for name, branch in scaling.branches.items():
            branch.mean, branch.sd = map(torch.from_numpy, mean_and_sd(train.features(name)))
        return scaling

    def require(self, inputs: Mapping[str, int]) -> None:
        """Refuse branches or widths other than those that this scaling was built for."""
        if inputs != self.inputs:
            raise InputError(f"This module's head was built for the branches {self.inputs}; the pair has {inputs}.")

    def forward(self, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        picked = {name: features[name] for name in self.inputs}
        return picked | {name: branch(picked[name]) for name, branch in self.branches.items()}
