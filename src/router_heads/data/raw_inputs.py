"""The texts and images that a split's features were made from. Export and distillation read them.

They are the columns `text`, and for each image slot `image_N` (a path), `image_N_bytes` (an image that was inline) and
`image_N_key` (a digest of its pixels).
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.pool import Split
from router_heads.errors import InputError
from router_heads.features.encoders.images import image_key, open_image


class NoRawInputsError(InputError):
    """The pair was stored without them, or its images have moved."""


def _column(split: Split, name: str, rows: np.ndarray) -> list[Any]:
    values = split.raw_column(name)
    if values is None:
        about = split.owner.about
        advice = "repeating that command adds them and keeps its runs"
        if about.source.before_blind_splits and all(own.kind != "huggingface" for own in about.encoders.values()):
            advice = "import them again under another name"
        lacking = f"{split.owner.name!r} is stored without its {name.partition('_')[0]}s"
        raise NoRawInputsError(f"{lacking}. If it was imported from them, {advice}.")
    return list(values[rows])


def _image(path: str, content: bytes, key: str) -> Any:
    if not key:
        return None
    try:
        if content or image_key(open_image(path)) == key:
            return content or Path(path)
    except InputError:
        pass
    raise NoRawInputsError(f"The image {path} has moved or changed since the import. Repeat the import command.")


def raw_inputs(split: Split, modality: str, rows: np.ndarray) -> Sequence[Any]:
    """Return the rows as a featuriser's batch: a text, or a tuple of images, for each."""
    if modality == "text":
        return _column(split, "text", rows)
    slots = [
        map(_image, *(_column(split, f"image_{slot}{part}", rows) for part in ("", "_bytes", "_key")))
        for slot in range(split.owner.about.form.image_slots)
    ]
    return list(zip(*slots, strict=True))
