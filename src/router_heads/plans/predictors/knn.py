"""k nearest neighbours: each model's mean outcome on the most similar training inputs."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np

from router_heads.plans.predictor import Features, Predictor, StoredPredictor
from router_heads.plans.scaling import Space, member_means, squared_distances
from router_heads.storage.arrays import PackedArray

MOST_NUMBERS = 12_000_000  # that it keeps of the training inputs, so that a router stays under 40 MB
_CHUNK_ROWS = 512
_SAME_DISTANCE = 1e-9


@dataclass(frozen=True)
class NearestNeighbours(Predictor, StoredPredictor):
    """Predicts each model's mean outcome on an input's nearest training inputs.

    Inputs that are as near as the last neighbour count too, so the order of the training rows has no say.
    """

    kind = "knn"
    reads_answers = False
    is_random = False

    neighbours: int = 50
    vectors_only: bool = True
    space: Space | None = None
    points: PackedArray | None = None
    outcomes: PackedArray | None = None

    @classmethod
    def choices(cls) -> list[dict[str, Any]]:
        grid = product((10, 25, 50, 100, 200, 400), (True, False))
        return [{"neighbours": neighbours, "vectors_only": vectors_only} for neighbours, vectors_only in grid]

    def fit(self, features: Features, outcomes: np.ndarray) -> Self:
        space = Space.fitted(features, vectors_only=self.vectors_only)
        kept = slice(MOST_NUMBERS // len(space.scales))  # rows are stored in hash order, so these are a random sample
        points = PackedArray.of(space.points(features)[kept])
        return replace(self, space=space, points=points, outcomes=PackedArray.of(outcomes[kept]))

    def predict(self, features: Features) -> np.ndarray:
        assert self.space
        assert self.points
        assert self.outcomes
        points = self.space.points(features)
        last = min(self.neighbours, len(self.points.values)) - 1
        predicted = []
        for chunk in np.split(points, range(_CHUNK_ROWS, len(points), _CHUNK_ROWS)):
            distances = squared_distances(chunk, self.points.values)
            last_distance = np.partition(distances, last, axis=1)[:, [last]]
            predicted.append(member_means(distances <= last_distance + _SAME_DISTANCE, self.outcomes.values))
        return np.vstack(predicted)
