"""The encoders that a router recorded. Each is loaded when a raw input first needs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from router_heads.deploy.document import RouterDocument
from router_heads.errors import InputError, listing
from router_heads.features.encoders.base import Encoder


class RecordedEncoders:
    def __init__(self, document: RouterDocument, encoder: Any = None, image_encoder: Any = None) -> None:
        self.identities = {name: found for name, found in document.encoders.items() if found["kind"] != "arrays"}
        self._widths = document.inputs
        self._loaded: dict[str, Encoder] = {}
        self._loader: Any = None
        self._choices: dict[str, Any] = {}
        first = "text" if "text" in self.identities else "image"
        for modality, choice in ((first, encoder), ("image", image_encoder)):
            if choice is not None:
                self._choices[modality] = choice
                self._encoder(modality)

    def __getstate__(self) -> dict[str, Any]:
        """Loaded encoders stay behind. A copy loads its own."""
        return vars(self) | {"_loaded": {}, "_loader": None}

    def identity(self, modality: str) -> dict[str, Any]:
        if modality not in self.identities:
            raise InputError(
                f"This router has no {modality} encoder. Pass {{branch: array}} for {listing(self._widths)}."
            )
        return self.identities[modality]

    def _encoder(self, modality: str) -> Encoder:
        if modality not in self._loaded:
            identity = self.identity(modality)
            from router_heads.features.encoders.loading import EncoderLoader

            self._loader = self._loader or EncoderLoader()
            self._loaded[modality] = self._loader.recorded(identity, modality, self._choices.get(modality))
        return self._loaded[modality]

    def encode(self, modality: str, items: Sequence[Any]) -> np.ndarray:
        if not items:
            return np.empty((0, self._widths[modality]))
        encoder = self._encoder(modality)
        batches = [items[start : start + encoder.batch_size] for start in range(0, len(items), encoder.batch_size)]
        if modality == "text":
            return np.concatenate([encoder(batch) for batch in batches])
        from router_heads.features.encoders.images import open_image

        return np.concatenate([encoder([open_image(item) for item in batch]) for batch in batches])
