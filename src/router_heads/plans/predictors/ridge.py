"""A ridge regression of each model's outcome on all branches at once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from router_heads.plans.predictor import Features, Predictor, StoredPredictor
from router_heads.plans.scaling import unit_variance_scales
from router_heads.storage.typed import optional

PENALTIES = np.logspace(-1, 4, 11)  # for branches whose total variance is 1


@dataclass(frozen=True)
class Ridge(Predictor, StoredPredictor):
    """Predicts each model's outcome with a ridge regression.

    Without a `penalty`, each model gets the one with the least leave-one-out error.
    """

    kind = "ridge"
    is_random = False

    branches: list[str] = field(default_factory=list)
    weights: list[list[float]] = field(default_factory=list)  # for each model, those of the branches' columns
    offsets: list[float] = field(default_factory=list)
    penalty: float | None = optional()

    @classmethod
    def choices(cls) -> list[dict[str, Any]]:
        return [{}, *({"penalty": penalty} for penalty in (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0))]

    def fit(self, features: Features, outcomes: np.ndarray) -> Self:
        from sklearn import linear_model

        regression = linear_model.RidgeCV(PENALTIES, alpha_per_target=True)
        if self.penalty:
            regression = linear_model.Ridge(self.penalty)
        scales = np.concatenate([unit_variance_scales(name, values) for name, values in features.items()])
        scaled = np.hstack(list(features.values())) * scales
        weights = np.zeros((outcomes.shape[1], len(scales)))
        offsets = np.zeros(outcomes.shape[1])
        is_observed = ~np.isnan(outcomes)
        for rows in np.unique(is_observed.T, axis=0):  # models that ran on the same rows share one decomposition
            models = (rows == is_observed.T).all(axis=1)
            if rows.sum() < 2:  # too few to leave one out
                offsets[models] = outcomes[np.ix_(rows, models)].sum(axis=0)
                continue
            regression.fit(scaled[rows], outcomes[np.ix_(rows, models)])
            weights[models] = regression.coef_ * scales
            offsets[models] = regression.intercept_
        return type(self)(list(features), weights.tolist(), offsets.tolist(), self.penalty)

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array(self.weights).T

    def predict(self, features: Features) -> np.ndarray:
        return np.asarray(np.hstack([features[name] for name in self.branches]) @ self._weights + self.offsets)
