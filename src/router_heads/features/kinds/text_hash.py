"""A text's lot, which breaks the ties of a discrete score. No head reads it.

A lot is a number in 0-1 from a hash of the input, used as a repeatable random draw.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from router_heads.features.featuriser import Batch, Encoders, FeatureForm, Featuriser
from router_heads.features.kinds.chat import text_reader
from router_heads.features.kinds.text import Text
from router_heads.features.spelling import without_case_and_spacing
from router_heads.storage.digests import mixed_hashes, seeded_hashes

TEXT_HASH = "text_hash"


def lots(input_keys: np.ndarray) -> np.ndarray:
    """Return a lot, a number in 0-1, for each input's key."""
    return mixed_hashes(input_keys, 0) / 2.0**64


def text_lots(texts: list[str]) -> np.ndarray:
    """Return each text's lot, whatever its case and spacing.

    It comes from the key that import gives an input which is a text alone.
    """
    hashes = seeded_hashes(map(without_case_and_spacing, texts), 0)
    return lots(mixed_hashes(np.zeros_like(hashes), 0) ^ hashes)


@dataclass(frozen=True)
class TextHash(Featuriser):
    """Makes the branch `text_hash`, whose one column is the text's lot."""

    name = TEXT_HASH
    arguments = ("text",)

    reader: Text

    def transform(self, batch: Batch) -> Mapping[str, np.ndarray]:
        return {TEXT_HASH: text_lots(self.reader.texts(batch))[:, None]}

    def store(self, form: FeatureForm) -> None:
        """Store nothing, since it has nothing to fit."""

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        reader = text_reader(form, encoders)
        return None if reader is None else cls(reader)

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        return self.reader.as_batch(given)


FEATURISER = TextHash
