"""A finished head's logits and scores.

Thresholds sit exactly on validation scores, so equal inputs must get equal scores in every split and at every position
in a batch. Matrix kernels do not promise that. Computing in float64 and rounding the logits to float32 does.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.pairs.pool import Split
from router_heads.training.networks.scaling import Scaling

CHUNK_ROWS = 512
VECTOR_ROWS = 64


def exact_inputs(scaling: Scaling, split: Split) -> Iterator[dict[str, Tensor]]:
    """What a head takes of a split: standardised in float64, a chunk at a time."""
    arrays = {name: np.asarray(split.features(name)) for name in scaling.inputs}
    for rows in split.chunks(CHUNK_ROWS):
        yield scaling({name: torch.from_numpy(array[rows].astype(np.float64)) for name, array in arrays.items()})


@torch.no_grad()
def logits_of(head: nn.Module, chunks: Iterable[dict[str, Tensor]]) -> np.ndarray:
    return torch.cat([head(chunk) for chunk in chunks]).float().numpy()


@torch.no_grad()
def scores_of(objective: nn.Module, logits: np.ndarray) -> np.ndarray:
    # Whole vectors only: torch's scalar code for a remainder rounds differently.
    padded = torch.from_numpy(np.pad(logits, ((0, -len(logits) % VECTOR_ROWS), (0, 0)), mode="edge"))
    return torch.cat([objective(part) for part in padded.split(8 * CHUNK_ROWS)])[: len(logits)].numpy()


@torch.no_grad()
def require_model_scores(objective: nn.Module, logits: Tensor, models: int) -> None:
    """Refuse a pool's objective unless its score gives a finite number for each row and model."""
    name = type(objective).__name__
    scores = objective(logits)
    if scores.shape != (len(logits), models):
        raise InputError(
            f"{name}: for a pool, score() must give (rows, models), where higher means a better answer. For "
            f"{len(logits)} rows and {models} models it gave {tuple(scores.shape)}."
        )
    if not scores.isfinite().all():
        raise InputError(f"{name}: score() gave a value that is not finite.")
