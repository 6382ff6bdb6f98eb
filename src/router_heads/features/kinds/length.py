"""How long the text is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError
from router_heads.features.featuriser import Batch, Encoders, FeatureForm, Featuriser, as_numbers
from router_heads.features.kinds.chat import text_reader
from router_heads.features.kinds.text import Text


@dataclass(frozen=True)
class Length(Featuriser):
    """Makes the branch `length`: the log of one plus the text's number of characters."""

    name = "length"
    arguments = ("text", "length")

    reader: Text | None = None  # counts the characters where a caller gives the text

    def transform(self, batch: Batch) -> Mapping[str, np.ndarray]:
        characters = np.asarray(batch["length"], dtype=np.float64)
        return {"length": np.log1p(characters).astype(np.float32).reshape(-1, 1)}

    def store(self, form: FeatureForm) -> None:
        """Store nothing, since it has nothing to fit."""

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self:
        return cls(text_reader(form, encoders))

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        if "length" not in given and self.reader:
            batch, single = self.reader.as_batch(given)
            return {"length": [len(text) for text in self.reader.texts(batch)]}, single
        lengths = as_numbers("length", given["length"])
        if (lengths < 0).any():
            raise InputError("length= counts a text's characters, and cannot be negative.")
        return {"length": lengths}, lengths.ndim == 0


FEATURISER = Length
