"""A text encoder that needs no download: words and word pairs, hashed into a fixed width."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from router_heads.features.encoders.base import Encoder, unit_rows
from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.storage.digests import seeded_hashes

WIDTH = 512
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces: a character is a word
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")


class HashingEncoder(Encoder):
    batch_size = 1024

    def __init__(self) -> None:
        # Stored pairs and routers depend on these exact features; other features need another name.
        self.identity = EncoderIdentity("hashing", "hashing", f"hashing-1-{WIDTH}")

    def __call__(self, items: Sequence[str]) -> np.ndarray:
        features = np.zeros((len(items), WIDTH))
        for row, text in enumerate(items):
            words = _TOKEN.findall(text.casefold())
            counts = Counter(words + [f"{a} {b}" for a, b in pairwise(words)])
            hashes = seeded_hashes(counts, 0)
            weights = (1 + np.log(list(counts.values()))) * np.where(hashes >> np.uint64(63), -1, 1)
            features[row] = np.bincount((hashes % WIDTH).astype(int), weights, WIDTH)
        return unit_rows(features)
