"""From an image to the numbers that an exported encoder reads, with Pillow alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ImageSteps:
    """Resize to `size`, or so that the shorter side is `shortest`; take the middle `crop`; scale each channel."""

    size: list[int] | None  # width and height
    shortest: int | None
    resample: int  # Pillow's number for the filter
    crop: list[int] | None
    scale: float
    mean: list[float]
    deviation: list[float]

    def _resized(self, image: Any) -> Any:
        if self.size:
            return image.resize(tuple(self.size), self.resample)
        if not self.shortest:
            return image
        short, long = sorted(image.size)
        longest = int(self.shortest * long / short)
        size = (self.shortest, longest) if image.width <= image.height else (longest, self.shortest)
        return image.resize(size, self.resample)

    def shaped(self, image: Any) -> np.ndarray:
        """`(height, width, 3)` bytes."""
        image = self._resized(image)
        if self.crop:
            left = (image.width - self.crop[0]) // 2
            top = (image.height - self.crop[1]) // 2
            image = image.crop((left, top, left + self.crop[0], top + self.crop[1]))
        return np.asarray(image)

    def scaled(self, images: np.ndarray) -> np.ndarray:
        """`(images, height, width, 3)` bytes as `(images, 3, height, width)` floats."""
        mean = np.array(self.mean, np.float32)
        deviation = np.array(self.deviation, np.float32)
        values = (images.astype(np.float32) * np.float32(self.scale) - mean) / deviation
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2))
