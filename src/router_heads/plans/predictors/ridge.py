"""A ridge regression of each model's outcome on all branches at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from router_heads.plans.predictor import Predictor, unit_variance_scales

PENALTIES = np.logspace(-1, 4, 11)  # for branches whose total variance is 1


@dataclass(frozen=True)
class Ridge(Predictor):
    """Each model's penalty is the one with the least leave-one-out error."""

    kind = "ridge"

    branches: list[str] = field(default_factory=list)
    weights: list[list[float]] = field(default_factory=list)  # for each model, those of the branches' columns
    offsets: list[float] = field(default_factory=list)

    def fit(self, features: Mapping[str, np.ndarray], outcomes: np.ndarray) -> Self:
        from sklearn.linear_model import RidgeCV

        scales = np.concatenate([unit_variance_scales(name, values) for name, values in features.items()])
        scaled = np.hstack(list(features.values())) * scales
        weights = np.zeros((outcomes.shape[1], len(scales)))
        offsets = np.zeros(outcomes.shape[1])
        is_observed = ~np.isnan(outcomes)
        for rows in np.unique(is_observed.T, axis=0):  # models that ran on the same rows share one decomposition
            models = (rows == is_observed.T).all(axis=1)
            regression = RidgeCV(PENALTIES, alpha_per_target=True).fit(scaled[rows], outcomes[np.ix_(rows, models)])
            weights[models] = regression.coef_ * scales
            offsets[models] = regression.intercept_
        return type(self)(list(features), weights.tolist(), offsets.tolist())

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array(self.weights).T

    def predict(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.asarray(np.hstack([features[name] for name in self.branches]) @ self._weights + self.offsets)
