"""Gradient-boosted trees for each model's outcome. scikit-learn fits them, and NumPy runs them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from router_heads.plans.predictor import Features, Predictor, StoredPredictor

_LEAST_ROWS_TO_STOP_EARLY = 50
Node = tuple[int, float, int, int, float]  # its column, threshold, left and right child, and value


@dataclass(frozen=True)
class Trees:
    """A sum of regression trees, whose nodes are all in one list. Both ways out of a leaf lead back to it."""

    offset: float
    roots: list[int] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @classmethod
    def of(cls, regressor: Any) -> Self:
        """Read a `HistGradientBoostingRegressor`. It has no public way to its trees, so a test holds this to it."""
        roots = []
        nodes: list[Node] = []
        for (tree,) in regressor._predictors:
            root = len(nodes)
            roots.append(root)
            for index, node in enumerate(tree.nodes, root):
                if node["is_leaf"]:
                    nodes.append((0, 0.0, index, index, float(node["value"])))
                else:
                    children = root + int(node["left"]), root + int(node["right"])
                    nodes.append((int(node["feature_idx"]), float(node["num_threshold"]), *children, 0.0))
        return cls(regressor._baseline_prediction.item(), roots, nodes)

    @cached_property
    def _table(self) -> np.ndarray:
        """The nodes as an array with a row for each field of `Node`."""
        return np.array(self.nodes).reshape(-1, 5).T

    def predict(self, points: np.ndarray) -> np.ndarray:
        """Return the offset plus each tree's value, for each of the points `(rows, width)`."""
        columns, thresholds, lefts, rights, values = self._table
        reached = np.tile(np.array(self.roots, dtype=int), (len(points), 1))
        for _ in self.nodes:  # each round goes one level down in every tree, until all are at a leaf
            goes_left = np.take_along_axis(points, columns[reached].astype(int), axis=1) <= thresholds[reached]
            before, reached = reached, np.where(goes_left, lefts[reached], rights[reached]).astype(int)
            if np.array_equal(before, reached):
                break
        return np.asarray(self.offset + values[reached].sum(axis=1))


@dataclass(frozen=True)
class Boosting(Predictor, StoredPredictor):
    """Predicts each model's outcome with gradient-boosted trees.

    A held-out fifth of the training rows chooses the number of trees.
    """

    kind = "boosting"
    reads_answers = False

    leaves: int = 8
    branches: list[str] = field(default_factory=list)
    trees: list[Trees] = field(default_factory=list)  # for each model

    @classmethod
    def choices(cls) -> list[dict[str, Any]]:
        return [{"leaves": 3}, {"leaves": 12}]

    def _trees(self, points: np.ndarray, outcomes: np.ndarray) -> Trees:
        """Fit the trees of one model, on the rows on which it has an outcome."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        ran = ~np.isnan(outcomes)
        if ran.sum() < 2:
            return Trees(float(outcomes[ran].sum()))
        regressor = HistGradientBoostingRegressor(
            learning_rate=0.05,
            max_iter=300,
            max_leaf_nodes=self.leaves,
            max_features=0.3,
            max_bins=31,
            early_stopping=bool(ran.sum() >= _LEAST_ROWS_TO_STOP_EARLY),
            validation_fraction=0.2,
        )
        return Trees.of(regressor.fit(points[ran], outcomes[ran]))

    def fit(self, features: Features, outcomes: np.ndarray) -> Self:
        points = np.hstack(list(features.values()))
        return replace(self, branches=list(features), trees=[self._trees(points, column) for column in outcomes.T])

    def predict(self, features: Features) -> np.ndarray:
        points = np.hstack([features[branch] for branch in self.branches])
        return np.column_stack([trees.predict(points) for trees in self.trees])
