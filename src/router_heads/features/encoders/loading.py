"""From what a user names to an encoder for each modality."""

import re
from pathlib import Path

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder
from router_heads.features.encoders.custom import CustomEncoder, import_function
from router_heads.features.encoders.distilled import DistilledEncoder, is_distilled
from router_heads.features.encoders.hashing import HashingEncoder
from router_heads.features.encoders.huggingface import ImageEncoder, Pretrained, TextEncoder, start_transformers
from router_heads.features.encoders.identity import EncoderChoice, EncoderIdentity
from router_heads.features.encoders.sentence_models import SentenceEncoder, has_own_pooling

DEFAULTS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
MAX_TOKENS = 256
_FUNCTION = re.compile(r"[\w.]+:\w+")


def names_function(choice: str) -> bool:
    return bool(_FUNCTION.fullmatch(choice))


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
        if callable(choice) or names_function(str(choice)):
            return None
        choice = str(choice)
        if is_distilled(choice):
            return {DistilledEncoder(Path(choice)).form.modality}
        if choice == "hashing" or has_own_pooling(start_transformers(choice)):
            return {"text"}
        return self._pretrained(choice).modalities

    def load(
        self, choice: EncoderChoice, modality: str, max_tokens: int = MAX_TOKENS, *, as_0_1: bool = False
    ) -> Encoder:
        """`as_0_1` gives release 0.1's vectors: every text model's mean, and a masked autoencoder's random patches."""
        choice = choice if callable(choice) else str(choice)
        modalities = self.modalities(choice)
        if modalities is None or callable(choice):
            return CustomEncoder(choice if callable(choice) else import_function(choice), modality)
        if modality not in modalities:
            raise InputError(f"The encoder {choice!r} does not encode {modality} inputs.")
        if choice == "hashing":
            return HashingEncoder()
        if is_distilled(choice):
            return DistilledEncoder(Path(choice))
        if modality == "image":
            return ImageEncoder(self._pretrained(choice), masked=as_0_1)
        name = start_transformers(choice)
        if not as_0_1 and has_own_pooling(name):
            return SentenceEncoder(name, max_tokens)
        return TextEncoder(self._pretrained(choice), max_tokens)

    def recorded(self, identity: EncoderIdentity, modality: str, choice: EncoderChoice | None = None) -> Encoder:
        """The encoder that a pair or a router recorded. `choice` says where it is now, and must be the same one."""
        if choice is None and (identity.kind == "function" or _FUNCTION.fullmatch(identity.name)):
            # A stored file never makes us import code.
            raise InputError(f"The {modality} encoder is your own function, {identity.name}. Pass it as the encoder.")
        if choice is None and identity.kind == "distilled" and not is_distilled(identity.name):
            raise InputError(f"The {modality} encoder is no longer at {identity.name}. Pass it as the encoder.")
        encoder = self.load(
            choice or identity.name,
            modality,
            identity.max_tokens or MAX_TOKENS,
            as_0_1=identity.pooling is None,
        )
        if not encoder.matches(identity):
            raise InputError(
                f"The {modality} encoder {encoder.identity.name!r} is not the one that made the training features, "
                f"{identity.name!r}: its weights or preprocessing differ."
            )
        return encoder
