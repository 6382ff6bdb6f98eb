"""How sure the small model was: its highest probability, or all of its class probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError
from router_heads.features.featuriser import SMALL, Batch, Encoders, FeatureForm, Featuriser, as_numbers
from router_heads.features.rows import Rows
from router_heads.protocol.confidence import confidence_statistics

TOP_PROBABILITY = "max_probability"  # the input of a score that uses confidence itself; NaN where there is none
STATISTICS = "statistics"  # the maximum, margin and entropy in float64; not a branch
# The recipes. A flagged confidence may be missing: the row is then zeros, and a last column tells.
PROBABILITIES = "probabilities"
VALUE = "value"
FLAGGED = "flagged"
_CHUNK_VALUES = 1 << 20


def _statistics(probabilities: Rows) -> np.ndarray:
    """Return the maximum, margin and entropy of each row of probabilities. A large array is read in chunks."""
    count = probabilities.shape[0]
    width = probabilities.shape[-1]
    if isinstance(probabilities, np.ndarray) and probabilities.size <= _CHUNK_VALUES:
        return confidence_statistics(probabilities)
    parts = np.array_split(np.arange(count), 1 + count * width // _CHUNK_VALUES)
    return np.vstack([confidence_statistics(probabilities[part]) for part in parts])


@dataclass(frozen=True)
class Confidence(Featuriser):
    """Makes the branch `confidence`, and also `output` where the log had all the class probabilities."""

    name = "confidence"
    arguments = ("confidence", "probabilities")
    after = SMALL

    recipe: str | None = None  # None if the branch was ready-made

    @classmethod
    def branches(cls) -> tuple[str, ...]:
        return "confidence", "output", TOP_PROBABILITY

    def fit(self, batch: Batch) -> Self:
        if "probabilities" in batch:
            return type(self)(PROBABILITIES)
        return type(self)(FLAGGED if np.isnan(batch["confidence"]).any() else VALUE)

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        branches: dict[str, Rows] = {}
        top_probability = batch.get("confidence")
        if "probabilities" in batch:
            statistics = _statistics(batch["probabilities"])
            branches[STATISTICS] = statistics
            top_probability = statistics[..., 0] if top_probability is None else top_probability
            if self.recipe == PROBABILITIES:
                branches |= {"confidence": statistics.astype(np.float32), "output": batch["probabilities"]}
        top_probability = np.reshape(np.asarray(top_probability), (-1, 1))
        branches[TOP_PROBABILITY] = top_probability
        if self.recipe == VALUE:
            branches["confidence"] = top_probability.astype(np.float32)
        if self.recipe == FLAGGED:
            valid = ~np.isnan(top_probability)
            branches["confidence"] = np.hstack([np.where(valid, top_probability, 0), valid]).astype(np.float32)
        return branches

    def store(self, form: FeatureForm) -> None:
        form.recipes["confidence"] = self.recipe
        if self.recipe == PROBABILITIES:
            form.recipes["output"] = self.recipe

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self:
        return cls(form.recipes.get("confidence"))

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        batch = {}
        single = True
        if "probabilities" in given:
            probabilities = as_numbers("probabilities", given["probabilities"], np.float64)
            batch["probabilities"] = np.atleast_2d(probabilities)
            single = probabilities.ndim < 2
        if "confidence" in given:
            top_probability = as_numbers("confidence", given["confidence"], np.float64)
            batch["confidence"] = top_probability
            if ((top_probability < 0) | (top_probability > 1)).any():
                raise InputError("confidence= must be in 0-1.")
            single = single and top_probability.ndim == 0
        return batch, single


FEATURISER = Confidence
