"""The small model's confidence, as a router's features and as the baseline's score."""

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError

ROUNDING = 0.02  # by how much a row of rounded probabilities may sum to more than 1


def confidence_statistics(probabilities: ArrayLike) -> np.ndarray:
    """Return the statistics that a router reads of a classifier's probabilities, in import and deployment alike.

    Args:
        probabilities: `(..., classes)`. A single column is the positive class of two. A row may sum to less than 1,
            as the top few classes do.

    Returns:
        `(..., 3)`: the maximum, the margin and the entropy in nats.
    """
    p = np.atleast_1d(np.asarray(probabilities, dtype=np.float64))
    valid = ((p >= 0) & (p <= 1)).all(axis=-1) & (p.sum(axis=-1) <= 1 + ROUNDING)
    if not valid.all():
        raise InputError(
            f"Probabilities must be in 0-1 and sum to at most 1; row {int(np.argmin(valid))} (counted from 0) does "
            "not. Pass logits through a softmax first."
        )
    if p.shape[-1] == 1:
        p = np.concatenate([p, 1 - p], axis=-1)
    top = np.partition(p, -2, axis=-1)
    entropy = -(p * np.log(np.where(p > 0, p, 1))).sum(axis=-1)
    return np.stack([top[..., -1], top[..., -1] - top[..., -2], entropy], axis=-1)


def confidence_scores(confidence: np.ndarray) -> np.ndarray:
    """Return the confidence baseline's scores: minus the confidence, and +1 for a row that has none (NaN)."""
    return np.where(np.isnan(confidence), 1.0, -np.asarray(confidence, dtype=np.float64))
