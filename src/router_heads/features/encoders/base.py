"""The base class of frozen encoders, the identity under which one is recorded, and helpers to run and compare them."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.features.encoders.preprocessing import Boilerplate, TextSteps
from router_heads.storage.typed import optional

EncoderChoice = str | Path | Callable[..., Any]  # a name, a folder or a function

_PROBE_TEXTS = ["Which of 12 apples is red?", "A longer input: explain, step by step, why the sky is blue."]


@dataclass(frozen=True)
class EncoderIdentity:
    """How a pool or a router records one of its encoders."""

    kind: str  # hashing, huggingface, distilled, function, or arrays for features that came ready-made
    name: str
    fingerprint: str | None = optional()  # of the weights and the preprocessing
    max_tokens: int | None = optional()
    pooling: str | None = optional()  # None for the mean over the tokens, as release 0.1 took it
    teacher: str | None = optional()
    probe: list[float | None] | None = optional()  # a function's output for fixed inputs; NaN is stored as null
    # Its featuriser adds these:
    slots: int | None = optional()
    boilerplate: Boilerplate | None = optional()

    @property
    def is_ready_made(self) -> bool:
        """Whether the user brought the features as arrays, so that there is no encoder to run."""
        return self.kind == "arrays"


@dataclass(frozen=True)
class GivenEncoders:
    """The arguments `encoder` and `image_encoder`, by which a caller says where the recorded encoders are now."""

    encoder: EncoderChoice | None = None
    image_encoder: EncoderChoice | None = None

    def by_modality(self, recorded: Collection[str]) -> dict[str, EncoderChoice]:
        """Return the given encoders by modality. `recorded` are the modalities that have a recorded encoder.

        `encoder` is for the text or, where no text encoder is recorded, for the images.
        """
        choices = {}
        if self.encoder is not None:
            choices["text" if "text" in recorded else "image"] = self.encoder
        if self.image_encoder is not None:
            choices["image"] = self.image_encoder
        return choices


class Encoder:
    """Turns texts, or RGB images, into one row of features each."""

    batch_size = 32
    identity: EncoderIdentity
    steps: TextSteps | None = None  # only an encoder that cuts long texts has them

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        raise NotImplementedError

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids before any cut. Only an encoder with `steps` has them."""
        raise NotImplementedError

    def tokenizer_json(self) -> str | None:
        """Return the tokenizer as the tokenizers package stores one, or None if it has no such tokenizer."""
        return None

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's length as a share of the most that is read; above 1, it is cut."""
        if self.steps is None:
            return np.zeros(len(texts))
        chunks = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
        return np.array([len(ids) for chunk in chunks for ids in self.tokens(chunk)]) / self.steps.max_tokens

    def part_read(self, text: str) -> Hashable:
        """Return what is left of a text after its cut. Two texts with equal results get the same features."""
        return tuple(self.steps.cut(self.tokens([text])[0])) if self.steps else text

    def matches(self, recorded: EncoderIdentity) -> bool:
        """Return whether this is the same encoder as the recorded one."""
        return recorded.fingerprint == self.identity.fingerprint


def unit_rows(features: np.ndarray) -> np.ndarray:
    """Return the rows scaled to unit length, as float32. A row of zeros stays zeros."""
    return (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def encode_all(encoder: Encoder, modality: str, items: Sequence[Any]) -> np.ndarray:
    """Run an encoder over raw inputs, without a cache."""
    batches = [items[start : start + encoder.batch_size] for start in range(0, len(items), encoder.batch_size)]
    if modality == "text":
        return np.concatenate([encoder(batch) for batch in batches])
    from router_heads.features.encoders.images import open_image

    return np.concatenate([encoder([open_image(item) for item in batch]) for batch in batches])


def probes(modality: str, *, varied: bool = False) -> list[Any]:
    """Return fixed inputs, by which two encoders are compared.

    Stored identities depend on the first two. `varied` adds inputs of other sizes and scripts.
    """
    if modality == "text":
        varied_texts = [
            "a",
            "Été, STRASSE und 猫:\n\tf(x) = 2.5 * x² 🙂",
            " ".join(f"Add {n} and then" for n in range(400)),
        ]
        return _PROBE_TEXTS + varied_texts if varied else list(_PROBE_TEXTS)
    from PIL import Image

    ramp = np.arange(64 * 64 * 3).reshape(64, 64, 3)
    images = [Image.fromarray((ramp // step % 251).astype(np.uint8)) for step in (1, 50)]
    if varied:
        images += [images[1].rotate(30).resize(size) for size in ((641, 300), (97, 355))]
    return images
