"""Runs an encoder over raw inputs, without a cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from router_heads.features.encoders.base import Encoder


def encode_all(encoder: Encoder, modality: str, items: Sequence[Any]) -> np.ndarray:
    batches = [items[start : start + encoder.batch_size] for start in range(0, len(items), encoder.batch_size)]
    if modality == "text":
        return np.concatenate([encoder(batch) for batch in batches])
    from router_heads.features.encoders.images import open_image

    return np.concatenate([encoder([open_image(item) for item in batch]) for batch in batches])
