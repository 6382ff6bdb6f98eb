"""Rebuilds a finished fit from its stored weights, and computes its exact logits and scores.

Thresholds sit exactly on validation scores, so equal inputs must get equal scores in every split and at every position
in a batch. Matrix kernels do not promise that. Computing in float64 and rounding the logits to float32 does.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.data.catalog import View
from router_heads.data.pool import Split
from router_heads.errors import InputError
from router_heads.training.networks.building import Scaling, build_head, head_inputs
from router_heads.training.networks.scores import BuiltInScore
from router_heads.training.runs.components import Arguments, import_class, is_ours
from router_heads.training.runs.run import RunSettings

# A run's weights file holds its scaling, its head and, under this prefix, its objective's other parameters and buffers.
OBJECTIVE_PREFIX = "objective."

_CHUNK_ROWS = 512
_VECTOR_ROWS = 64


class StoredFit:
    """Rebuilds the network and the scoring function of a fit from what its run stores."""

    def __init__(self, settings: RunSettings, chosen: Arguments, pair: View) -> None:
        """Read a run's settings. `chosen` holds the score parameters that validation chose."""
        self.head_settings = settings.head_settings
        self.inputs = head_inputs(pair, self.head_settings)
        self._models = len(pair.pool.models) if settings.pool else None
        self._target = settings.objective.target
        self._parameters = settings.objective.parameters | chosen
        self.has_own_weights = not is_ours(self._target)
        has_users_head = settings.head_class is not None and settings.head_class.source is not None
        self.is_built_in = is_ours(self._target) and not has_users_head

    def _users_objective(self) -> Any:
        """Return a new instance of the user's objective, leaving torch's global generator as it was."""
        with torch.random.fork_rng(devices=[]):
            return import_class("objective", self._target)(**self._parameters)

    def objective(self, weights: Mapping[str, Tensor]) -> Any:
        """Return a module from logits to scores, with `controls()`. Only a user's objective needs the `weights`."""
        if is_ours(self._target):
            return BuiltInScore(self._target.rpartition(".")[2], self._parameters)
        objective = self._users_objective()
        if self._models:  # a pool's objective is given its number of outputs only when a fit begins
            objective.outputs = self._models
        if hasattr(objective, "head"):  # a head that its constructor made belongs to `network`
            del objective.head
        restore_objective_weights(objective, weights)
        return objective.eval().requires_grad_(False)

    def network(self, weights: Mapping[str, Tensor], outputs: int) -> Any:
        """Return the scaling and the head with the stored weights, as one frozen `nn.Sequential` in float64."""
        head = None if is_ours(self._target) else getattr(self._users_objective(), "head", None)
        if head is None:
            head = build_head(self.head_settings, self.inputs, outputs, seed=0)
        return _load_network(Scaling(self.inputs), head, weights)


def _load_network(scaling: nn.Module, head: nn.Module, weights: Mapping[str, Tensor]) -> nn.Sequential:
    """Return the network from raw features to logits, in float64 and frozen."""
    network = nn.Sequential(scaling, head).double()
    for part in network:
        part.load_state_dict({name: weights[name] for name in part.state_dict()})
    return network.eval().requires_grad_(False)


def restore_objective_weights(objective: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load a fitted objective's parameters and buffers into a newly built one.

    Any that only training added, and that the new one therefore lacks, are left out.
    """
    for name, tensor in objective.state_dict(keep_vars=True).items():
        if OBJECTIVE_PREFIX + name in weights:
            tensor.data = weights[OBJECTIVE_PREFIX + name].to(tensor.dtype)


def exact_inputs(scaling: Scaling, split: Split) -> Iterator[dict[str, Tensor]]:
    """Yield the features of a split that a head reads, standardised in float64, a chunk at a time."""
    arrays = {name: np.asarray(split.features(name)) for name in scaling.inputs}
    for rows in split.chunks(_CHUNK_ROWS):
        yield scaling({name: torch.from_numpy(array[rows].astype(np.float64)) for name, array in arrays.items()})


@torch.no_grad()
def logits_of(head: nn.Module, chunks: Iterable[dict[str, Tensor]]) -> np.ndarray:
    """Return the head's logits for all chunks, rounded to float32."""
    return torch.cat([head(chunk) for chunk in chunks]).float().numpy()


@torch.no_grad()
def scores_of(objective: nn.Module, logits: np.ndarray) -> np.ndarray:
    """Return the objective's score for each row of logits. Equal rows get equal scores wherever they are."""
    # Pad to whole SIMD vectors, since torch's scalar code for a remainder rounds differently.
    padded = torch.from_numpy(np.pad(logits, ((0, -len(logits) % _VECTOR_ROWS), (0, 0)), mode="edge"))
    return torch.cat([objective(part) for part in padded.split(8 * _CHUNK_ROWS)])[: len(logits)].numpy()


@torch.no_grad()
def model_scores(objective: nn.Module, logits: Tensor, models: int) -> Tensor:
    """Return the scores of a pool's objective, and refuse them unless each row and model has a finite one."""
    name = type(objective).__name__
    scores: Tensor = objective(logits)
    if scores.shape != (len(logits), models):
        raise InputError(
            f"{name}: for a pool, score() must give (rows, models), where higher means a better answer. For "
            f"{len(logits)} rows and {models} models it gave {tuple(scores.shape)}."
        )
    if not scores.isfinite().all():
        raise InputError(f"{name}: score() gave a value that is not finite.")
    return scores
