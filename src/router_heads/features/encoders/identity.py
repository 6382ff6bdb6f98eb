"""How a pair or a router records its encoders, and how a caller says where they are now."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from router_heads.features.encoders.boilerplate import Boilerplate
from router_heads.storage.typed import optional

EncoderChoice = str | Path | Callable[..., Any]  # a name, a folder or a function


@dataclass(frozen=True)
class EncoderIdentity:
    kind: str  # hashing, huggingface, distilled, function, or arrays for features that came ready-made
    name: str
    fingerprint: str | None = optional()  # of the weights and the preprocessing
    max_tokens: int | None = optional()
    pooling: str | None = optional()  # None for the mean over the tokens, as release 0.1 took it
    teacher: str | None = optional()
    probe: list[float | None] | None = optional()  # what a function makes of fixed inputs; NaN is stored as null
    # Its featuriser adds these:
    slots: int | None = optional()
    boilerplate: Boilerplate | None = optional()

    @property
    def is_ready_made(self) -> bool:
        return self.kind == "arrays"


@dataclass(frozen=True)
class GivenEncoders:
    """The arguments `encoder` and `image_encoder`."""

    encoder: EncoderChoice | None = None
    image_encoder: EncoderChoice | None = None

    def by_modality(self, recorded: Collection[str]) -> dict[str, EncoderChoice]:
        """`encoder` is that of the text or, where none is `recorded`, of the images."""
        choices = {}
        if self.encoder is not None:
            choices["text" if "text" in recorded else "image"] = self.encoder
        if self.image_encoder is not None:
            choices["image"] = self.image_encoder
        return choices
