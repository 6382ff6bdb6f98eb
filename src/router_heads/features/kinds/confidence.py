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
STATISTICS = "statistics"  # the maximum, margin and entropy in float64; no branch
# The recipes. A flagged confidence may be missing: the row is then zeros, and a last column tells.
PROBABILITIES = "probabilities"
VALUE = "value"
FLAGGED = "flagged"
_CHUNK_VALUES = 1 << 20


def _statistics(probabilities: Rows) -> np.ndarray:
    count = probabilities.shape[0]
    width = probabilities.shape[-1]
    if isinstance(probabilities, np.ndarray) and probabilities.size <= _CHUNK_VALUES:
        return confidence_statistics(probabilities)
    parts = np.array_split(np.arange(count), 1 + count * width // _CHUNK_VALUES)
    return np.vstack([confidence_statistics(probabilities[part]) for part in parts])


@dataclass(frozen=True)
class Confidence(Featuriser):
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
        made: dict[str, Rows] = {}
        top = batch.get("confidence")
        if "probabilities" in batch:
            statistics = _statistics(batch["probabilities"])
            made[STATISTICS] = statistics
            top = statistics[..., 0] if top is None else top
            if self.recipe == PROBABILITIES:
                made |= {"confidence": statistics.astype(np.float32), "output": batch["probabilities"]}
        top = np.reshape(np.asarray(top), (-1, 1))
        made[TOP_PROBABILITY] = top
        if self.recipe == VALUE:
            made["confidence"] = top.astype(np.float32)
        if self.recipe == FLAGGED:
            valid = ~np.isnan(top)
            made["confidence"] = np.hstack([np.where(valid, top, 0), valid]).astype(np.float32)
        return made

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
            top = as_numbers("confidence", given["confidence"], np.float64)
            batch["confidence"] = top
            if ((top < 0) | (top > 1)).any():
                raise InputError("confidence= must be in 0-1.")
            single = single and top.ndim == 0
        return batch, single


FEATURISER = Confidence
