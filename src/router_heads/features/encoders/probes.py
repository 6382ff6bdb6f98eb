"""Fixed inputs, by which two encoders are compared."""

from typing import Any

import numpy as np

_TEXTS = ["Which of 12 apples is red?", "A longer input: explain, step by step, why the sky is blue."]


def probes(modality: str, *, varied: bool = False) -> list[Any]:
    """Stored identities depend on the two that are not `varied`. The others are of other sizes and scripts."""
    if modality == "text":
        more = ["a", "Été, STRASSE und 猫:\n\tf(x) = 2.5 * x² 🙂", " ".join(f"Add {n} and then" for n in range(400))]
        return _TEXTS + more if varied else list(_TEXTS)
    from PIL import Image

    ramp = np.arange(64 * 64 * 3).reshape(64, 64, 3)
    images = [Image.fromarray((ramp // step % 251).astype(np.uint8)) for step in (1, 50)]
    if varied:
        images += [images[1].rotate(30).resize(size) for size in ((641, 300), (97, 355))]
    return images
