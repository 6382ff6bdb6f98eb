"""The two specialists and the router's encoder. All three are fitted on `specialist_images`."""

import numpy as np
import torch
from torch import Tensor, nn

from .images import Images

TRAINING_IMAGES = 20_000
ENCODER_WIDTH = 64


def as_input(pixels: np.ndarray) -> Tensor:
    """Return uint8 images of shape (n, 28, 28) as roughly centred floats of shape (n, 1, 28, 28)."""
    return torch.tensor(pixels, dtype=torch.float32)[:, None] / 255 - 0.3


def _trained(model: nn.Sequential, images: Images, epochs: int) -> nn.Sequential:
    """Train a classifier on the first `TRAINING_IMAGES` images, and return it frozen."""
    x = as_input(images.pixels[:TRAINING_IMAGES])
    y = torch.tensor(images.labels[:TRAINING_IMAGES])
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(128)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def linear_specialist(images: Images) -> nn.Sequential:
    """Return a trained linear classifier of the pixels."""
    torch.manual_seed(0)
    return _trained(nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 10)), images, epochs=10)


def cnn_specialist(images: Images) -> nn.Sequential:
    """Return a trained network of two convolutions. Without its last layer, it gives 32 hidden features."""
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(1, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()]
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(16 * 7 * 7, 32), nn.ReLU(), nn.Linear(32, 10))
    return _trained(model, images, epochs=10)


def _principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` leading principal axes as rows, and the standard deviation along each."""
    variances, axes = torch.linalg.eigh(rows.T.double().cov())
    return axes.flip(1)[:, :count].T.float(), variances.flip(0)[:count].sqrt().float()


class PatchEncoder(nn.Module):
    """The router's image encoder, which sees no label.

    It pools the responses to the 16 principal 5x5 patches, and reduces them to 64 principal components.
    """

    def __init__(self, images: Images) -> None:
        super().__init__()
        x = as_input(images.pixels[:5000])
        patches = nn.functional.unfold(x[:1000], 5, stride=2).mT.flatten(0, 1)
        self.filters = _principal_axes(patches, 16)[0].reshape(16, 1, 5, 5)
        pooled = self._pooled(x)
        axes, deviations = _principal_axes(pooled, ENCODER_WIDTH)
        self.mean = pooled.mean(0)
        self.axes = axes / deviations.square().mean().sqrt()

    def _pooled(self, x: Tensor) -> Tensor:
        """Return the square roots of the filters' absolute responses, averaged over 4x4 blocks, as one row an image."""
        return nn.functional.avg_pool2d(nn.functional.conv2d(x + 0.3, self.filters).abs(), 4).sqrt().flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return (self._pooled(x) - self.mean) @ self.axes.T
