"""A finished head's logits and scores.

Thresholds sit exactly on validation scores, so equal inputs must get equal scores in every split and at every position
in a batch. Matrix kernels do not promise that. Computing in float64 and rounding the logits to float32 does.
"""

from collections.abc import Mapping

import numpy as np
import torch

from router_heads.pairs.pair import Split
from router_heads.training.head import Head, Layout
from router_heads.training.objectives import Objective

CHUNK_ROWS = 512
VECTOR_ROWS = 64


def load_head(layout: Layout, weights: Mapping[str, np.ndarray]) -> Head:
    head = Head(layout, len(weights["out.bias"])).double()
    head.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return head.eval().requires_grad_(False)


def logits_of(head: Head, split: Split) -> np.ndarray:
    arrays = {name: split.features(name) for name, _ in head.layout.inputs}
    parts = [
        head({name: torch.tensor(array[start : start + CHUNK_ROWS]).double() for name, array in arrays.items()})
        for start in range(0, len(split), CHUNK_ROWS)
    ]
    return torch.cat(parts).float().numpy()


@torch.no_grad()
def scores_of(objective: Objective, logits: np.ndarray) -> np.ndarray:
    # Whole vectors only: torch's scalar code for a remainder rounds differently.
    padded = torch.from_numpy(np.pad(logits, ((0, -len(logits) % VECTOR_ROWS), (0, 0)), mode="edge"))
    return torch.cat([objective(part) for part in padded.split(8 * CHUNK_ROWS)])[: len(logits)].numpy()
