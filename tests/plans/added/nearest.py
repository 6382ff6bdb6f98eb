"""A predictor that the product lacks. A test copies this file into `plans/predictors/`."""

from dataclasses import dataclass, field

import numpy as np

from router_heads.plans.predictor import Predictor, StoredPredictor


@dataclass(frozen=True)
class Nearest(Predictor, StoredPredictor):
    """Predicts the outcomes of the most similar text among the first 60 rows that have every outcome."""

    kind = "nearest"
    reads = ("text",)

    texts: list[list[float]] = field(default_factory=list)
    outcomes: list[list[float]] = field(default_factory=list)

    def fit(self, features, outcomes):
        rows = np.flatnonzero(~np.isnan(outcomes).any(axis=1))[:60]
        return Nearest(features["text"][rows].tolist(), outcomes[rows].tolist())

    def predict(self, features):
        return np.array(self.outcomes)[(features["text"] @ np.array(self.texts).T).argmax(axis=1)]
