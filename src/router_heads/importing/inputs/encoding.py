"""The frozen encoders at import: each distinct text or image is encoded once, and kept in the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.features.encoders.cache import encode_cached
from router_heads.features.encoders.images import open_image
from router_heads.features.encoders.loading import DEFAULTS, EncoderLoader
from router_heads.features.rows import Picked, Rows
from router_heads.importing.settings import ImportSettings
from router_heads.storage.digests import digest


class ImageCell(NamedTuple):
    key: str  # of its pixels
    source: Any
    folder: Path


def _choices(loader: EncoderLoader, modalities: Sequence[str], settings: ImportSettings) -> dict[str, Any]:
    """`encoder` serves each modality that it can, and a default the other. A function serves the first."""
    choices: dict[str, Any] = {name: DEFAULTS[name] for name in modalities}
    if settings.encoder is not None and modalities:
        served = (loader.modalities(settings.encoder) or {modalities[0]}) & set(modalities)
        choices |= dict.fromkeys(served or modalities, settings.encoder)
    if settings.image_encoder is not None:
        if "image" not in modalities:
            raise InputError("--image-encoder needs --image, the column with the images.")
        choices["image"] = settings.image_encoder
    return choices


class CachedEncoders:
    def __init__(self, modalities: Sequence[str], settings: ImportSettings) -> None:
        loader = EncoderLoader()
        choices = _choices(loader, modalities, settings)
        self._encoders = {name: loader.load(choice, name, settings.max_tokens) for name, choice in choices.items()}
        self.counts: dict[str, dict[str, int]] = {}
        self.warnings: list[str] = []

    def identity(self, modality: str) -> dict[str, Any]:
        return self._encoders[modality].identity

    def encode(self, modality: str, items: Sequence[Any]) -> Rows:
        return self._texts(items) if modality == "text" else self._images(items)

    def _count_truncated(self, distinct: Sequence[str], rows: np.ndarray) -> int:
        batches = (distinct[start : start + 1000] for start in range(0, len(distinct), 1000))
        seen = [kept for batch in batches for kept in self._encoders["text"].seen(batch) or ()]
        cut = [tokens for tokens, was_cut in seen if was_cut]
        if merged := len(cut) - len(set(cut)):
            self.warnings.append(f"Truncation makes {merged} texts equal to another. Raise --max-tokens.")
        return int(np.array([was_cut for _, was_cut in seen])[rows].sum()) if seen else 0

    def _texts(self, texts: Sequence[str]) -> Rows:
        distinct = sorted(set(texts), key=lambda text: (len(text), text))  # so that batches need little padding
        keys = [digest(text.encode()) for text in distinct]
        vectors, encoded = encode_cached(self._encoders["text"], keys, distinct.__getitem__)
        rows = pd.Index(distinct, dtype=object).get_indexer(pd.Index(texts, dtype=object))
        truncated = self._count_truncated(distinct, rows)
        self.counts["text"] = {"distinct": len(distinct), "encoded": encoded, "truncated": truncated}
        return Picked(vectors, rows)

    def _images(self, images: Sequence[ImageCell]) -> Rows:
        by_key = {image.key: image for image in images}
        keys = sorted(by_key)
        vectors, encoded = encode_cached(self._encoders["image"], keys, lambda row: open_image(*by_key[keys[row]][1:]))
        self.counts["image"] = {"distinct": len(keys), "encoded": encoded}
        return Picked(vectors, pd.Index(keys, dtype=object).get_indexer([image.key for image in images]))
