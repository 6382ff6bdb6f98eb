"""From what a user names to an encoder for each modality."""

import re
from collections.abc import Callable
from typing import Any

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder
from router_heads.features.encoders.custom import CustomEncoder, import_function
from router_heads.features.encoders.hashing import HashingEncoder
from router_heads.features.encoders.huggingface import ImageEncoder, Pretrained, TextEncoder

DEFAULTS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
MAX_TOKENS = 256
_FUNCTION = re.compile(r"[\w.]+:\w+")

EncoderChoice = str | Callable[..., Any]


class EncoderLoader:
    """Loads each model once, also when it serves both modalities."""

    def __init__(self) -> None:
        self._models: dict[str, Pretrained] = {}

    def _pretrained(self, name: str) -> Pretrained:
        if name not in self._models:
            self._models[name] = Pretrained(name)
        return self._models[name]

    def modalities(self, choice: EncoderChoice) -> set[str] | None:
        """None for a function, which does not tell."""
        if callable(choice) or _FUNCTION.fullmatch(choice):
            return None
        return {"text"} if choice == "hashing" else self._pretrained(choice).modalities

    def load(self, choice: EncoderChoice, modality: str, max_tokens: int = MAX_TOKENS) -> Encoder:
        if (modalities := self.modalities(choice)) is None:
            return CustomEncoder(choice if callable(choice) else import_function(choice), modality)
        if modality not in modalities:
            raise InputError(f"The encoder {choice!r} does not encode {modality} inputs.")
        if choice == "hashing":
            return HashingEncoder()
        model = self._pretrained(str(choice))
        return TextEncoder(model, max_tokens) if modality == "text" else ImageEncoder(model)

    def recorded(self, identity: dict[str, Any], modality: str, choice: EncoderChoice | None = None) -> Encoder:
        """The encoder that a pair or a router recorded. `choice` says where it is now, and must be the same one."""
        if choice is None and (identity["kind"] == "function" or _FUNCTION.fullmatch(identity["name"])):
            # A stored file never makes us import code.
            raise InputError(
                f"The {modality} encoder is your own function, {identity['name']}. Pass it as the encoder."
            )
        encoder = self.load(choice or identity["name"], modality, identity.get("max_tokens", MAX_TOKENS))
        if not encoder.matches(identity):
            raise InputError(
                f"The {modality} encoder {encoder.identity['name']!r} is not the one that made the training features, "
                f"{identity['name']!r}: its weights or preprocessing differ."
            )
        return encoder
