"""The encoders that a router holds or recorded. Each is loaded when a raw input first needs it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from router_heads.deploy.document import InputLayout
from router_heads.errors import InputError, listing
from router_heads.features.encoders.base import Encoder
from router_heads.features.encoders.identity import EncoderIdentity, GivenEncoders
from router_heads.features.encoders.portable import PortableEncoder
from router_heads.features.encoders.running import encode_all

log = logging.getLogger(__name__)


class RecordedEncoders:
    def __init__(self, layout: InputLayout, held: Mapping[str, PortableEncoder], given: GivenEncoders) -> None:
        """An encoder that the caller gives goes before a held one."""
        self.held = dict(held)
        self.identities = layout.form.raw_encoders
        self._widths = layout.widths
        self._loaded: dict[str, Encoder] = {}
        self._loader: Any = None
        self._choices = given.by_modality(self.identities)
        for modality in self._choices:
            self._encoder(modality)
            if modality in held and held[modality].form.precision == "int8":
                log.warning("The thresholds were set for the router's own int8 encoder, not for the one passed.")

    def __getstate__(self) -> dict[str, Any]:
        """Loaded encoders stay behind. A copy loads its own."""
        return vars(self) | {"_loaded": {}, "_loader": None}

    def identity(self, modality: str) -> EncoderIdentity:
        if modality not in self.identities:
            raise InputError(
                f"This router has no {modality} encoder. Pass {{branch: array}} for {listing(self._widths)}."
            )
        return self.identities[modality]

    def _encoder(self, modality: str) -> Encoder:
        if modality in self.held and modality not in self._choices:
            return self.held[modality]
        if modality not in self._loaded:
            identity = self.identity(modality)
            from router_heads.features.encoders.loading import EncoderLoader

            self._loader = self._loader or EncoderLoader()
            self._loaded[modality] = self._loader.recorded(identity, modality, self._choices.get(modality))
        return self._loaded[modality]

    def encode(self, modality: str, items: Sequence[Any]) -> np.ndarray:
        if not items:
            return np.empty((0, self._widths[modality]))
        return encode_all(self._encoder(modality), modality, items)

    def fill(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoder("text").fill(texts)
