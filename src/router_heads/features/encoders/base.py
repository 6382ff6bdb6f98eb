"""What every frozen encoder is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.encoders.tokens import TextSteps


class Encoder:
    """Turns texts, or RGB images, into one row of features each."""

    batch_size = 32
    identity: EncoderIdentity
    steps: TextSteps | None = None  # of one that cuts long texts

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        raise NotImplementedError

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Before any cut. Only an encoder with `steps` has them."""
        raise NotImplementedError

    def tokenizer_json(self) -> str | None:
        """As the tokenizers package stores one; None if it has no such tokenizer."""
        return None

    def fill(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's length as a share of the most that is read; above 1, it is cut."""
        if self.steps is None:
            return np.zeros(len(texts))
        parts = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
        return np.array([len(ids) for part in parts for ids in self.tokens(part)]) / self.steps.max_tokens

    def matches(self, recorded: EncoderIdentity) -> bool:
        return recorded.fingerprint == self.identity.fingerprint


def unit_rows(features: np.ndarray) -> np.ndarray:
    return (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)
