"""One or two images for each input, through a frozen encoder. Each image takes one slot of the input's row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError
from router_heads.features.featuriser import Batch, Encoders, FeatureForm, Featuriser
from router_heads.features.rows import Computed, Picked, Rows

MAX_IMAGE_SLOTS = 2


def join_slots(images: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return one row for each input: the features of its slots, zeros for an empty one, and then a flag for each.

    `images` is `(inputs, slots, width)`, and `valid` is `(inputs, slots)`.
    """
    kept = np.where(valid[..., None] != 0, images, 0)
    return np.hstack([kept.reshape(len(images), -1), (valid != 0).astype(kept.dtype)])


def slotted(images: Rows, valid: np.ndarray) -> Rows:
    """Return what `join_slots` would, as a lazy array."""
    count, slots, width = images.shape
    return Computed((count, slots * (width + 1)), lambda rows: join_slots(images[rows], valid[rows]))


@dataclass(frozen=True)
class Image(Featuriser):
    """Makes the branch `image`. A batch holds a tuple of images for each input, with None in an empty slot."""

    name = "image"
    arguments = ("image",)

    encoders: Encoders
    slots: int = 1

    def fit(self, batch: Batch) -> Self:
        return replace(self, slots=max(map(len, batch["image"])))

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        inputs = [(*images, *[None] * (self.slots - len(images))) for images in batch["image"]]
        features = self.encoders.encode("image", [image for images in inputs for image in images if image is not None])
        if self.slots == 1:
            return {"image": features}
        valid = np.array([[image is not None for image in images] for images in inputs])
        # An empty slot points at the image before it, and `join_slots` then sets it to zeros.
        feature_rows = valid.cumsum().reshape(valid.shape) - 1
        return {"image": slotted(Picked(features, feature_rows), valid)}

    def store(self, form: FeatureForm) -> None:
        form.encoders["image"] = replace(self.encoders.identity("image"), slots=self.slots)

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self:
        return cls(encoders, form.image_slots)

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        single = not isinstance(given["image"], list)
        items = [given["image"]] if single else given["image"]
        inputs = [item if isinstance(item, tuple) else (item,) for item in items]
        if not inputs or any(not 0 < len(images) <= self.slots or images[0] is None for images in inputs):
            raise InputError(
                f"image= takes an image, or a tuple of up to {self.slots}, or a list with one for each input."
            )
        return {"image": inputs}, single


FEATURISER = Image
