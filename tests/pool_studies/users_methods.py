"""Methods for a pool, as users write them."""

import numpy as np
import torch

from router_heads import PoolObjective, Predictor


class Brier(PoolObjective):
    def loss(self, logits, target):
        return ((logits.sigmoid() - target.nan_to_num()).square() * ~target.isnan()).mean(dim=1)

    def score(self, logits):
        return logits.sigmoid()


class Backwards(Brier):
    """It prefers the models that are wrong."""

    def score(self, logits):
        return -logits.sigmoid()


class Unmasked(Brier):
    def loss(self, logits, target):
        return (logits.sigmoid() - target).square().mean(dim=1)


class Cheapest(Predictor):
    """It tells no model from another, so every price takes the cheapest."""

    def fit(self, features, outcomes):
        self.models = outcomes.shape[1]

    def predict(self, features):
        return np.zeros((len(features["text"]), self.models))


class LeastSquares(Predictor):
    """A plain class that learns in place."""

    reads = ("category",)

    def fit(self, features, outcomes):
        self.weights = np.linalg.lstsq(features["category"], np.nan_to_num(outcomes))[0]

    def predict(self, features):
        return features["category"] @ self.weights


class Exportable(LeastSquares):
    def predict_in_torch(self, features):
        return features["category"].double() @ torch.from_numpy(self.weights)


class Mistraced(LeastSquares):
    def predict_in_torch(self, features):
        return 1 - features["category"].double() @ torch.from_numpy(self.weights)


class Guessing(Predictor):
    def fit(self, features, outcomes):
        self.weights = np.random.normal(size=(features["text"].shape[1], outcomes.shape[1]))
        outcomes[:] = 0  # which must harm no other method

    def predict(self, features):
        return features["text"] @ self.weights


class Tuned(LeastSquares):
    def __init__(self, sign=-1):
        self.sign = sign

    @classmethod
    def choices(cls):
        return [{"sign": -1}, {"sign": 1}]

    def predict(self, features):
        return self.sign * super().predict(features)


class Broken(LeastSquares):
    def fit(self, features, outcomes):
        return features["image"]


class Unfinished(Predictor):
    def fit(self, features, outcomes):
        pass
