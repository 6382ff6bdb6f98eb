"""Standardises the branches that need it, with the training rows' mean and SD. It stands before every head."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.features.branches import STANDARDISED
from router_heads.pairs.pool import Split

SD_FLOOR = 1e-6


def mean_and_sd(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and floored population SD of each column, a chunk at a time."""
    step = max(1, (1 << 18) // array.shape[1])
    origin = array[0].astype(np.float64)  # sums about a row of the data do not cancel
    total = np.zeros_like(origin)
    squares = np.zeros_like(origin)
    for start in range(0, len(array), step):
        chunk = array[start : start + step] - origin
        total += chunk.sum(axis=0)
        squares += np.einsum("ij,ij->j", chunk, chunk)
    offset = total / len(array)
    return origin + offset, np.sqrt(np.maximum(squares / len(array) - offset**2, 0)).clip(SD_FLOOR)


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
        """In float64."""
        scaling = cls(inputs)
        for name, branch in scaling.branches.items():
            branch.mean, branch.sd = map(torch.from_numpy, mean_and_sd(train.features(name)))
        return scaling

    def require(self, inputs: Mapping[str, int]) -> None:
        if inputs != self.inputs:
            raise InputError(f"This module's head was built for the branches {self.inputs}; the pair has {inputs}.")

    def forward(self, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        picked = {name: features[name] for name in self.inputs}
        return picked | {name: branch(picked[name]) for name, branch in self.branches.items()}
