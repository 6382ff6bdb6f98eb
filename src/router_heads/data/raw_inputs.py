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
    """The raw inputs cannot be had: the pair was stored without them, or its images have moved."""


def _raw_cells(split: Split, name: str, rows: np.ndarray) -> list[Any]:
    """Return these rows of a column of raw inputs, or raise `NoRawInputsError` if it was not stored."""
    values = split.raw_column(name)
    if values is None:
        about = split.owner.about
        advice = "repeating that command adds them and keeps its runs"
        if about.source.before_blind_splits and all(
            encoder.kind != "huggingface" for encoder in about.encoders.values()
        ):
            advice = "import them again under another name"
        lacking = f"{split.owner.name!r} is stored without its {name.partition('_')[0]}s"
        raise NoRawInputsError(f"{lacking}. If it was imported from them, {advice}.")
    return list(values[rows])


def _checked_image(path: str, content: bytes, key: str) -> Any:
    """Return a stored image as its bytes or its path, or None for an empty slot.

    Raise `NoRawInputsError` if the file is gone or has other pixels than at the import.
    """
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
        return _raw_cells(split, "text", rows)
    slots = [
        map(_checked_image, *(_raw_cells(split, f"image_{slot}{part}", rows) for part in ("", "_bytes", "_key")))
        for slot in range(split.owner.about.form.image_slots)
    ]
    return list(zip(*slots, strict=True))
