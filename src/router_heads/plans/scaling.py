"""Puts the branches side by side on one scale, so that none outweighs the others by its width or its unit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from router_heads.features.branches import STANDARDISED
from router_heads.plans.predictor import Features

VECTORS = ("text", "image", "features")  # the branches that describe the whole input


def unit_variance_scales(branch: str, features: np.ndarray) -> np.ndarray:
    """Return factors for the columns that give a branch a total variance of 1, with 0 for a constant column."""
    deviations = features.std(axis=0, dtype=np.float64)
    varies = deviations > 1e-9
    if branch in STANDARDISED:
        return varies / (np.maximum(deviations, 1e-9) * np.sqrt(max(varies.sum(), 1)))
    return varies / max(float(np.linalg.norm(deviations)), 1e-9)


@dataclass(frozen=True)
class Space:
    """The branches that a predictor reads, each centred and scaled to a total variance of 1."""

    branches: list[str]
    means: list[float]
    scales: list[float]

    @classmethod
    def fitted(cls, features: Features, *, vectors_only: bool = False) -> Self:
        """Learn the means and scales of the features.

        With `vectors_only`, it reads only the branches in `VECTORS`, unless there are none of those.
        """
        vectors = [branch for branch in features if branch in VECTORS]
        branches = vectors if vectors_only and vectors else list(features)
        means = np.concatenate([features[branch].mean(axis=0, dtype=np.float64) for branch in branches])
        scales = np.concatenate([unit_variance_scales(branch, features[branch]) for branch in branches])
        return cls(branches, means.tolist(), scales.tolist())

    @cached_property
    def _means_and_scales(self) -> np.ndarray:
        return np.array([self.means, self.scales])

    def points(self, features: Features) -> np.ndarray:
        """Return the rows centred and scaled, as `(rows, width)` in float64."""
        means, scales = self._means_and_scales
        return np.asarray((np.hstack([features[branch] for branch in self.branches]) - means) * scales)


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the squared distance of each point to each of the others, as `(points, others)`."""
    return np.asarray(np.square(points).sum(axis=1)[:, None] - 2 * points @ others.T + np.square(others).sum(axis=1))


def member_means(members: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return each model's mean outcome over each set of rows, as `(sets, models)`. `members` is `(sets, rows)`.

    A model that has no outcome in a set gets its mean over all rows.
    """
    is_observed = ~np.isnan(outcomes)
    observed = np.where(is_observed, outcomes, 0).astype(np.float64)
    overall = observed.sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    weights = members.astype(np.float64)
    counts = weights @ is_observed
    return np.where(counts > 0, weights @ observed / np.maximum(counts, 1), overall)
