"""Clusters, as in Avengers-Pro (Zhang and others, 2025): each model's mean outcome in the nearest clusters."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from router_heads.plans.predictor import Features, Predictor, StoredPredictor
from router_heads.plans.scaling import Space, member_means, squared_distances


@dataclass(frozen=True)
class Clusters(Predictor, StoredPredictor):
    """k-means finds `clusters` centres, and an input gets the mean quality of the `nearest` ones."""

    kind = "clusters"
    reads_answers = False

    clusters: int = 16
    nearest: int = 1
    vectors_only: bool = True
    space: Space | None = None
    centres: list[list[float]] = field(default_factory=list)
    qualities: list[list[float]] = field(default_factory=list)  # for each cluster, each model's

    @classmethod
    def choices(cls) -> list[dict[str, Any]]:
        grid = product(((4, 1), (8, 1), (16, 1), (32, 1), (16, 4), (32, 4), (64, 4)), (True, False))
        return [
            {"clusters": clusters, "nearest": nearest, "vectors_only": vectors_only}
            for (clusters, nearest), vectors_only in grid
        ]

    def fit(self, features: Features, outcomes: np.ndarray) -> Self:
        from sklearn.cluster import KMeans

        space = Space.fitted(features, vectors_only=self.vectors_only)
        points = space.points(features)
        count = min(self.clusters, len({row.tobytes() for row in points}))
        k_means = KMeans(count).fit(points)
        qualities = member_means(k_means.labels_ == np.arange(count)[:, None], outcomes)
        return replace(self, space=space, centres=k_means.cluster_centers_.tolist(), qualities=qualities.tolist())

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.array(self.centres)

    def predict(self, features: Features) -> np.ndarray:
        assert self.space
        nearest = squared_distances(self.space.points(features), self._centres).argsort(axis=1)[:, : self.nearest]
        return np.asarray(np.array(self.qualities)[nearest].mean(axis=1))
