"""The frozen encoders at import: each distinct text or image is encoded once, and kept in the cache."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.features.encoders.base import EncoderChoice, EncoderIdentity
from router_heads.features.encoders.cache import encode_cached, encode_texts
from router_heads.features.encoders.images import open_image
from router_heads.features.encoders.loading import DEFAULTS, EncoderLoader
from router_heads.features.encoders.portable import DistilledEncoder
from router_heads.features.rows import Picked, Rows
from router_heads.importing.settings import ImportSettings


class ImageCell(NamedTuple):
    key: str  # of its pixels
    source: Any
    folder: Path


def _choices(loader: EncoderLoader, modalities: Sequence[str], settings: ImportSettings) -> dict[str, EncoderChoice]:
    """`encoder` serves each modality that it can, and a default the other. A function serves the first."""
    choices: dict[str, EncoderChoice] = {name: DEFAULTS[name] for name in modalities}
    if settings.encoder is not None and modalities:
        served = (loader.modalities(settings.encoder) or {modalities[0]}) & set(modalities)
        choices |= dict.fromkeys(served or modalities, settings.encoder)
    if settings.image_encoder is not None:
        if "image" not in modalities:
            raise InputError("--image-encoder needs --image, the column with the images.")
        choices["image"] = settings.image_encoder
    return choices


class CachedEncoders:
    def __init__(self, modalities: Sequence[str], settings: ImportSettings, *, as_0_1: bool = False) -> None:
        loader = EncoderLoader()
        choices = _choices(loader, modalities, settings)
        self._encoders = {
            name: loader.load(choice, name, settings.max_tokens, as_0_1=as_0_1) for name, choice in choices.items()
        }
        self.counts: dict[str, dict[str, int]] = {}
        self.warnings: list[str] = []

    def identity(self, modality: str) -> EncoderIdentity:
        return self._encoders[modality].identity

    def encode(self, modality: str, items: Sequence[Any]) -> Rows:
        return self._texts(items) if modality == "text" else self._images(items)

    def fill(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoders["text"].fill(texts)

    def taught_on(self, modality: str) -> np.ndarray | None:
        """For a distilled encoder, the hashes of the inputs that it learnt from."""
        encoder = self._encoders[modality]
        return encoder.taught_on() if isinstance(encoder, DistilledEncoder) else None

    def _count_truncated(self, texts: Sequence[str]) -> int:
        encoder = self._encoders["text"]
        if encoder.steps is None:
            return 0
        counts = Counter(texts)
        cut = list(compress(counts, encoder.fill(list(counts)) > 1))
        kept = {hash(tuple(encoder.steps.cut(encoder.tokens([text])[0]))) for text in cut}
        if len(kept) < len(cut):
            self.warnings.append(f"Truncation makes {len(cut) - len(kept)} texts equal to another. Raise --max-tokens.")
        return sum(counts[text] for text in cut)

    def _texts(self, texts: Sequence[str]) -> Rows:
        rows, encoded = encode_texts(self._encoders["text"], texts)
        truncated = self._count_truncated(texts)
        self.counts["text"] = {"distinct": rows.source.shape[0], "encoded": encoded, "truncated": truncated}
        return rows

    def _images(self, images: Sequence[ImageCell]) -> Rows:
        by_key = {image.key: image for image in images}
        keys = sorted(by_key)
        vectors, encoded = encode_cached(self._encoders["image"], keys, lambda row: open_image(*by_key[keys[row]][1:]))
        self.counts["image"] = {"distinct": len(keys), "encoded": encoded}
        return Picked(vectors, pd.Index(keys, dtype=object).get_indexer([image.key for image in images]))
