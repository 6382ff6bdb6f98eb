"""Loads the encoder that a user names, which may be a model, a folder or the user's function."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder, EncoderChoice, EncoderIdentity, probes
from router_heads.features.encoders.hashing import HashingEncoder
from router_heads.features.encoders.huggingface import (
    ImageEncoder,
    Pretrained,
    SentenceEncoder,
    TextEncoder,
    has_own_pooling,
    start_transformers,
)
from router_heads.features.encoders.portable import DistilledEncoder, is_distilled
from router_heads.storage.digests import digest
from router_heads.storage.process import import_function

_PROBE_VALUES = 64

DEFAULTS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
MAX_TOKENS = 256
_FUNCTION = re.compile(r"[\w.]+:\w+")


class CustomEncoder(Encoder):
    """A user's function as an encoder.

    Its weights are hidden, so its identity is its source code and its output for fixed inputs.
    """

    def __init__(self, function: Callable[..., Any], modality: str) -> None:
        self.function = function
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = f"{named.__module__}:{named.__qualname__}"
        source = ""
        with suppress(OSError, TypeError):
            source = inspect.getsource(named)
        probe = self(probes(modality))
        step = math.ceil(probe.shape[1] / _PROBE_VALUES)
        fingerprint = digest([self.name, source, digest(probe.tobytes())])
        self.identity = EncoderIdentity("function", self.name, fingerprint, probe=probe[:, ::step].ravel().tolist())

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        try:
            result = self.function(list(items))
            features = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result, dtype=np.float32)
        except Exception as error:
            raise InputError(f"The encoder {self.name} failed: {type(error).__name__}: {error}") from error
        if features.ndim != 2 or len(features) != len(items) or not features.size:
            raise InputError(f"The encoder {self.name} gave shape {features.shape} for {len(items)} inputs.")
        return features

    def matches(self, recorded: EncoderIdentity) -> bool:
        """Return whether it gives the recorded output. Round-off is allowed, since machines differ in that."""
        probe = np.array(self.identity.probe)
        recorded_probe = np.array(recorded.probe or [], dtype=float)
        return probe.shape == recorded_probe.shape and np.allclose(
            probe, recorded_probe, rtol=1e-3, atol=1e-4 * np.abs(probe).max()
        )


def names_function(choice: str) -> bool:
    """Return whether a name has the form `module:function`."""
    return bool(_FUNCTION.fullmatch(choice))


class EncoderLoader:
    """Loads encoders. A model that serves both modalities is loaded only once."""

    def __init__(self) -> None:
        self._models: dict[str, Pretrained] = {}

    def _pretrained(self, name: str) -> Pretrained:
        if name not in self._models:
            self._models[name] = Pretrained(name)
        return self._models[name]

    def modalities(self, choice: EncoderChoice) -> set[str] | None:
        """Return what the encoder can encode, or None for a function, which does not tell."""
        if callable(choice) or names_function(str(choice)):
            return None
        choice = str(choice)
        if is_distilled(choice):
            return {DistilledEncoder(Path(choice)).form.modality}
        if choice == "hashing" or has_own_pooling(start_transformers(choice)):
            return {"text"}
        return self._pretrained(choice).modalities

    def load(
        self,
        choice: EncoderChoice,
        modality: str,
        max_tokens: int = MAX_TOKENS,
        *,
        as_0_1: bool = False,
        caps_hashing: bool = True,
    ) -> Encoder:
        """Return the encoder that the user chose. The two flags give the vectors of earlier releases.

        With `as_0_1`, every text model gives its mean, and a masked autoencoder sees random patches. Without
        `caps_hashing`, the hashing encoder reads all of a text, as it did up to release 0.2.
        """
        choice = choice if callable(choice) else str(choice)
        modalities = self.modalities(choice)
        if modalities is None or callable(choice):
            return CustomEncoder(choice if callable(choice) else import_function(choice), modality)
        if modality not in modalities:
            raise InputError(f"The encoder {choice!r} does not encode {modality} inputs.")
        if choice == "hashing":
            return HashingEncoder(max_tokens if caps_hashing else None)
        if is_distilled(choice):
            return DistilledEncoder(Path(choice))
        if modality == "image":
            return ImageEncoder(self._pretrained(choice), masked=as_0_1)
        name = start_transformers(choice)
        if not as_0_1 and has_own_pooling(name):
            return SentenceEncoder(name, max_tokens)
        return TextEncoder(self._pretrained(choice), max_tokens)

    def recorded(self, identity: EncoderIdentity, modality: str, choice: EncoderChoice | None = None) -> Encoder:
        """Return the encoder that a pair or a router recorded.

        `choice` says where it is now. An encoder whose weights or preprocessing differ from the record is refused.
        """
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
            caps_hashing=identity.max_tokens is not None,
        )
        if not encoder.matches(identity):
            raise InputError(
                f"The {modality} encoder {encoder.identity.name!r} is not the one that made the training features, "
                f"{identity.name!r}: its weights or preprocessing differ."
            )
        return encoder
