"""What every frozen encoder is."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Encoder:
    """Turns texts, or RGB images, into one row of features each."""

    batch_size = 32
    # `kind`, `name`, and a `fingerprint` of the weights and the preprocessing. Pairs and routers record it.
    identity: dict[str, Any]

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        raise NotImplementedError

    def seen(self, texts: Sequence[str]) -> list[Any] | None:
        """For an encoder that truncates, what it keeps of each text and whether it cut it."""
        return None

    def matches(self, recorded: dict[str, Any]) -> bool:
        return bool(recorded.get("fingerprint") == self.identity["fingerprint"])


def unit_rows(features: np.ndarray) -> np.ndarray:
    return (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)
