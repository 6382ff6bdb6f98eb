"""Texts and images to features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.encoders.base import Encoder
from router_heads.encoders.boilerplate import Boilerplate
from router_heads.encoders.cache import encode_cached
from router_heads.encoders.images import image_key, open_image
from router_heads.encoders.loading import DEFAULTS, EncoderLoader
from router_heads.errors import InputError
from router_heads.importing.arrays import Picked, Slots
from router_heads.importing.inputs import image_sources
from router_heads.importing.joining import Joined
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.writing import Rows
from router_heads.storage.digests import digest

KEY_COLUMN = "(pixels of {})"


def check_images(joined: Joined, columns: Sequence[str], root: str | Path | None) -> None:
    """Open every image before any is encoded, and note each one's content beside it. A second may be absent."""
    for column in columns:
        table, keys, causes = joined.holder(column), [], []
        known: dict[Any, str] = {}
        for source in image_sources(table, column, root):
            name = source if source and isinstance(source[0], str) else id(source)
            try:
                if source is None and column == columns[0]:
                    raise InputError("no image is named")
                if source and name not in known:
                    known[name] = image_key(open_image(*source))
                keys.append(known[name] if source else "")
            except InputError as error:
                keys.append("bad")
                causes.append(str(error).rstrip("."))
        joined.small = joined.small.with_column(KEY_COLUMN.format(column), keys)
        rule = "is a missing or broken image" + (f" ({causes[0]})" if causes and not joined.rejects.allowed else "")
        joined.drop(table, np.array(keys) == "bad", column, rule)


@dataclass
class Encoding:
    settings: ImportSettings
    features: dict[str, Rows] = field(default_factory=dict)
    identities: dict[str, dict[str, Any]] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def encoders(self, modalities: Sequence[str]) -> dict[str, Encoder]:
        """`encoder` serves each modality that it can, and a default the other. A function serves the first."""
        loader, settings = EncoderLoader(), self.settings
        choices: dict[str, Any] = {name: DEFAULTS[name] for name in modalities}
        if settings.encoder is not None and modalities:
            served = (loader.modalities(settings.encoder) or {modalities[0]}) & set(modalities)
            choices |= dict.fromkeys(served or modalities, settings.encoder)
        if settings.image_encoder is not None:
            if "image" not in modalities:
                raise InputError("--image-encoder needs --image, the column with the images.")
            choices["image"] = settings.image_encoder
        return {name: loader.load(choice, name, settings.max_tokens) for name, choice in choices.items()}

    def add_texts(self, encoder: Encoder, texts: np.ndarray) -> None:
        boilerplate = Boilerplate.find(texts)
        stripped = [boilerplate.strip(text) for text in texts]
        distinct = sorted(
            set(stripped), key=lambda text: (len(text), text)
        )  # by length, so batches need little padding
        vectors, encoded = encode_cached(encoder, [digest(text.encode()) for text in distinct], distinct.__getitem__)
        rows = pd.Index(distinct, dtype=object).get_indexer(stripped)
        seen = [
            kept
            for start in range(0, len(distinct), 1000)
            for kept in encoder.seen(distinct[start : start + 1000]) or ()
        ]
        truncated = int(np.array([cut for _, cut in seen])[rows].sum()) if seen else 0
        cut = [tokens for tokens, was_cut in seen if was_cut]
        if merged := len(cut) - len(set(cut)):
            self.warnings.append(f"Truncation makes {merged} texts equal to another. Raise --max-tokens.")
        self.features["text"] = Picked(vectors, rows)
        self.identities["text"] = encoder.identity | {"boilerplate": asdict(boilerplate)}
        shared = len(boilerplate.prefix + boilerplate.suffix)
        self.counts["text"] = {
            "distinct": len(distinct),
            "encoded": encoded,
            "truncated": truncated,
            "shared_characters": shared,
        }

    def add_images(self, encoder: Encoder, joined: Joined, columns: Sequence[str]) -> None:
        keys = np.column_stack([joined.small.texts(KEY_COLUMN.format(column)) for column in columns])
        found = [image_sources(joined.holder(column), column, self.settings.image_root) for column in columns]
        sources = {
            key: source
            for slot, own in enumerate(found)
            for key, source in zip(keys[:, slot], own, strict=True)
            if source
        }
        distinct = sorted(sources)
        vectors, encoded = encode_cached(encoder, distinct, lambda row: open_image(*sources[distinct[row]]))
        rows = pd.Index(distinct, dtype=object).get_indexer(keys.ravel()).reshape(keys.shape)
        self.features["image"] = (
            Picked(vectors, rows[:, 0]) if len(columns) == 1 else Slots(Picked(vectors, rows), rows >= 0)
        )
        self.identities["image"] = encoder.identity | {"slots": len(columns)}
        self.counts["image"] = {"distinct": len(distinct), "encoded": encoded}
