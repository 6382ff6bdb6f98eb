"""Objectives for a pool, as users write them."""

import torch

from router_heads.training.direct import Direct


class Inverted(Direct):
    """It learns which models are wrong, and its loss is the smallest."""

    def loss(self, logits, target):
        return 0.01 * super().loss(logits, 1 - target)


class ErrorRate(Direct):
    """It learns which models are wrong too, but its score turns that round, on a scale of its own."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor(100.0))

    def loss(self, logits, target):
        return 50 * super().loss(logits, 1 - target)

    def score(self, logits):
        return self.scale * (1 - logits[:, : self.outputs].sigmoid())


class OneScore(Direct):
    def score(self, logits):
        return logits[:, 0]


class Noisy(Direct):
    def loss(self, logits, target):
        return super().loss(logits + torch.randn_like(logits), target)
