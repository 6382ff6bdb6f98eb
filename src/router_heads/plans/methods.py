"""Finds a `Predictor` by its name or path, fits it with checks, and puts it into the form that is stored."""

import base64
import inspect
import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.features.kinds.answer import Answer
from router_heads.plans.predictor import Features, Predictor, StoredPredictor
from router_heads.plans.predictors.traced import Traced, Untraced
from router_heads.storage.process import importing_from_working_directory
from router_heads.training.runs.components import import_class, is_users, source_digest

_CHECKED_ROWS = 256
_ROUND_OFF = 1e-4  # by which a traced graph may differ from `predict`


def stored_predictors() -> dict[str, type[Predictor]]:
    """Return the built-in predictors that need nothing but features, by name."""
    members: dict[str, Any] = StoredPredictor.members()
    return {name: kind for name, kind in members.items() if issubclass(kind, Predictor)}


def is_path(name: str) -> bool:
    """Tell whether a name is a class's import path, such as `mine.Nearest`."""
    return "." in name or ":" in name


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators for the block. scikit-learn draws from the first."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _copies(features: Features) -> dict[str, np.ndarray]:
    """Return the features in float32, as arrays that a predictor may change."""
    return {branch: np.array(values, dtype=np.float32) for branch, values in features.items()}


@dataclass(frozen=True)
class Method:
    """A predictor's class, with the name under which it was asked for."""

    name: str
    kind: type[Predictor]

    @classmethod
    def named(cls, name: str) -> "Method":
        """Return a built-in predictor by its name, or a user's by its path."""
        if not is_path(name):
            built_in = stored_predictors()
            if name not in built_in:
                raise InputError(f"{unknown('predictor', name, built_in)} Name your own as module.Class.")
            return cls(name, built_in[name])
        kind = import_class("predictor", name)
        if not (isinstance(kind, type) and issubclass(kind, Predictor)):
            raise InputError(f"{name!r} is not a subclass of router_heads.Predictor.")
        if inspect.isabstract(kind):
            raise InputError(f"The predictor {name} does not define {listing(sorted(kind.__abstractmethods__))}.")
        return cls(name, kind)

    @property
    def source(self) -> str | None:
        """A digest of the module that defines a user's class, or None for a built-in one."""
        return source_digest(self.kind, Predictor) if is_users(self.kind) else None

    def branches(self, present: list[str]) -> list[str]:
        """Return which of the `present` branches the predictor is given, and refuse a pool that lacks one it needs."""
        if self.kind.reads is None:
            return present
        needed = [branch for branch in self.kind.reads if branch != Answer.name]
        lacking = [branch for branch in needed if branch not in present]
        if lacking:
            raise InputError(
                f"The predictor {self.name} reads {listing(lacking)}, which the pool lacks or --without leaves out."
            )
        return needed

    @contextmanager
    def _running(self, step: str) -> Iterator[None]:
        """Turn a failure of a user's code into a message that says where it was."""
        try:
            with importing_from_working_directory():
                yield
        except Exception as error:
            if not is_users(self.kind):
                raise
            frames = traceback.extract_tb(error.__traceback__)
            user_frames = [frame for frame in frames if frame.filename == inspect.getfile(self.kind)]
            place = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in user_frames[-1:])
            raise InputError(
                f"The predictor {self.name} failed in {step}: {type(error).__name__}: {error}{place}"
            ) from error

    def choices(self) -> list[dict[str, Any]]:
        """Return the sets of constructor arguments to choose among. There is always at least one."""
        with self._running("choices()"):
            return [dict(choice) for choice in self.kind.choices()] or [{}]

    def fitted(
        self, choice: dict[str, Any], features: Features, outcomes: np.ndarray, groups: np.ndarray, seed: int = 0
    ) -> Predictor:
        """Return a new, fitted instance. The rows' `groups` go to a `fit` that has an argument of that name."""
        extra_arguments = {"groups": groups.copy()} if "groups" in inspect.signature(self.kind.fit).parameters else {}
        with self._running("fit()"), _seeded(seed):
            predictor = self.kind(**choice)
            returned = predictor.fit(_copies(features), outcomes.astype(np.float64), **extra_arguments)
        return returned if isinstance(returned, Predictor) else predictor

    def predicted(self, fitted: Predictor, features: Features, models: int) -> np.ndarray:
        """Return the predictions `(rows, models)`, and refuse any other shape or a value that is not finite."""
        with self._running("predict()"), _seeded(0):
            predicted = np.asarray(fitted.predict(_copies(features)), dtype=np.float64)
        shape = len(next(iter(features.values()))), models
        if predicted.shape != shape:
            raise InputError(
                f"The predictor {self.name} must give a number for each row and model, in the shape {shape}; it gave "
                f"the shape {predicted.shape}."
            )
        if not np.isfinite(predicted).all():
            raise InputError(
                f"The predictor {self.name} gave NaN or infinity for {np.sum(~np.isfinite(predicted)):,} of its "
                f"{predicted.size:,} predictions. If the pool has missing outcomes, note that they are NaN in fit()."
            )
        return predicted

    def _traced(self, fitted: Any, features: Features, models: int) -> Traced:
        """Trace a user's `predict_in_torch` into an ONNX graph, and refuse one that differs from `predict`."""
        import torch

        from router_heads.features.encoders.tracing import score_graph

        if not hasattr(fitted, "predict_in_torch"):
            raise InputError("It lacks predict_in_torch(features), which does with tensors what predict() does.")

        class Predicting(torch.nn.Module):
            def forward(self, *arrays: torch.Tensor) -> torch.Tensor:
                return fitted.predict_in_torch(dict(zip(features, arrays, strict=True)))

        sample = _copies({branch: values[:_CHECKED_ROWS] for branch, values in features.items()})
        example = {branch: torch.from_numpy(values) for branch, values in sample.items()}
        graph = score_graph(Predicting().eval(), example, "Its predict_in_torch()", is_built_in=False)
        traced = Traced(self.name, base64.b64encode(graph).decode())
        expected = self.predicted(fitted, sample, models)
        try:
            actual = traced.predict(sample)
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run its predict_in_torch(): {str(error)[:400]}") from None
        if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=_ROUND_OFF, atol=_ROUND_OFF):
            raise InputError("Its predict_in_torch() gives different predictions from its predict().")
        return traced

    def stored(self, fitted: Predictor, features: Features, models: int) -> StoredPredictor:
        """Return the fitted predictor as a choice holds it. A user's is traced, and checked on these features."""
        if isinstance(fitted, StoredPredictor):
            return fitted
        try:
            return self._traced(fitted, features, models)
        except InputError as error:
            return Untraced.of(fitted, self.name, f"The predictor {self.name} cannot be exported. {error}")


def source_of(name: str) -> str | None:
    """Return the digest of the user's predictor that a name is the path of, or None if it is no path."""
    return Method.named(name).source if is_path(name) else None
