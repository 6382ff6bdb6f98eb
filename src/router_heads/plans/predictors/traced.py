"""A user's predictor as it is stored: an ONNX graph, so that loading a router never imports or unpickles anything."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from router_heads.errors import InputError
from router_heads.plans.graph import Graph
from router_heads.plans.predictor import Features, Predictor, StoredPredictor


@dataclass(frozen=True)
class Traced(StoredPredictor):
    """A user's predictor as the ONNX graph of its `predict_in_torch`, in Base64."""

    kind = "traced"

    path: str  # of the user's class
    graph: str

    @property
    def label(self) -> str:
        return self.path

    @cached_property
    def _graph(self) -> Graph:
        return Graph(base64.b64decode(self.graph))

    def predict(self, features: Features) -> np.ndarray:
        return self._graph(features)


@dataclass(frozen=True)
class Untraced(StoredPredictor):
    """A predictor that has no graph. It predicts in the process that fitted it, and is fitted again in any other."""

    kind = "untraced"

    path: str
    fault: str  # what it lacks

    @classmethod
    def of(cls, fitted: Predictor, path: str, fault: str) -> Self:
        """Wrap a fitted predictor that could not be traced, with the `fault` that says why."""
        untraced = cls(path, fault)
        vars(untraced)["fitted"] = fitted  # it is no field, so it is not stored
        return untraced

    @property
    def label(self) -> str:
        return self.path

    @property
    def export_fault(self) -> str:
        return self.fault

    def predict(self, features: Features) -> np.ndarray:
        if "fitted" not in vars(self):
            raise InputError(self.fault)
        return np.asarray(vars(self)["fitted"].predict(features))
