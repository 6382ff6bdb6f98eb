"""A small convolutional network on a thumbnail of the image."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from router_heads.distilling.fitting import Lesson, fit
from router_heads.features.encoders import tracing
from router_heads.features.encoders.pixels import ImageSteps
from router_heads.features.encoders.portable import INPUT, PortableEncoder

SIDE = 64  # pixels
SHIFT = 4  # in training, each batch is moved by up to so many
STEPS = ImageSteps([SIDE, SIDE], None, int(Image.Resampling.BILINEAR), None, 1 / 255, [0.5] * 3, [0.5] * 3)
_LAYERS = ((16, 1), (32, 2), (64, 2), (128, 2), (256, 2))  # channels and stride
IMAGES_SEEN = 50_000
FEWEST_EPOCHS = 5
MOST_EPOCHS = 30
BATCH_SIZE = 32
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05


class _ThumbnailNetwork(nn.Module):
    def __init__(self, centre: np.ndarray) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = 3
        for channels, stride in _LAYERS:
            layers += [nn.Conv2d(before, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
            before = channels
        self.layers = nn.Sequential(*layers)
        self.output = nn.Linear(before, len(centre))
        with torch.no_grad():  # it starts near the teacher's mean vector
            self.output.weight.mul_(0.1)
            self.output.bias.copy_(torch.from_numpy(centre))

    def forward(self, *arrays: Tensor) -> Tensor:
        (pixels,) = arrays
        return self.output(self.layers(pixels).mean((2, 3)))


def _shifted(pixels: Tensor) -> Tensor:
    left, top = torch.randint(2 * SHIFT + 1, (2,)).tolist()
    return nn.functional.pad(pixels, [SHIFT] * 4, mode="replicate")[..., top : top + SIDE, left : left + SIDE]


def distil_images(images: Iterable[Any], lesson: Lesson) -> PortableEncoder:
    thumbnails = np.stack([STEPS.shaped(image) for image in images])
    student = _ThumbnailNetwork(lesson.centre).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def vectors(rows: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(STEPS.scaled(thumbnails[rows]))
        if student.training:
            pixels = _shifted(pixels)
        return student(pixels.contiguous(memory_format=torch.channels_last))

    optimizer = torch.optim.AdamW(student.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    epochs = int(np.clip(IMAGES_SEEN // len(thumbnails), FEWEST_EPOCHS, MOST_EPOCHS))
    fit(student, vectors, lesson, [optimizer], epochs=epochs, batch_size=BATCH_SIZE)
    graph = tracing.traced(student, (torch.zeros(1, 3, SIDE, SIDE),), [INPUT], "vector", {})
    return PortableEncoder.of(graph, STEPS, "float32")
