"""Classes as users write them."""

from pathlib import Path

import torch
from pytorch_lightning import Callback
from torch import nn

from router_heads import GainMSE, Objective


class Weighted(Objective):
    """As written for the first release: a buffer, and a value that `target` notes for `loss`."""

    def __init__(self, scale=2.0):
        super().__init__()
        self.register_buffer("scale", torch.tensor([scale]))

    def target(self, rows):
        self.spread = float(rows.states[:, 1].std())
        return rows.states[:, 1] - rows.states[:, 2]

    def loss(self, logits, target):
        assert (self.scale.device, self.scale.dtype) == (logits.device, logits.dtype)
        return self.scale * ((logits[:, 0] - target) / self.spread).square()

    def score(self, logits):
        return self.scale * logits[:, 0]


class Hooked(GainMSE):
    def on_train_epoch_start(self):
        with open("epochs.txt", "a") as file:
            file.write(str(self.current_epoch))


class Annealed(GainMSE):
    def loss(self, logits, target):
        return super().loss(logits, target) / (1 + self.current_epoch)


def _weight_of(module):
    return 1 / (1 + module.global_step)


class HandsItselfOn(GainMSE):
    def loss(self, logits, target):
        return super().loss(logits, target) * _weight_of(self)


class Noisy(GainMSE):
    def loss(self, logits, target):
        return super().loss(logits, target + torch.randn_like(target))


class Tempered(GainMSE):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def loss(self, logits, target):
        return super().loss(logits / self.temperature, target)

    def score(self, logits):
        return logits[:, 0] / self.temperature


class OwnSteps(GainMSE):
    """Overrides hooks without calling `super`, and trains nothing."""

    def setup(self, stage):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)

    def validation_step(self, batch, batch_idx):
        self.log("mine", 7.0)


class Drifting(GainMSE):
    sign = 1

    def on_train_epoch_start(self):
        self.sign = -1

    def score(self, logits):
        return self.sign * logits[:, 0]


class Broadcasting(GainMSE):
    def loss(self, logits, target):
        return (logits - target).square()


class Normed(nn.Module):
    """It has a lazy layer, batch statistics and dropout, and reads only one of its branches."""

    def __init__(self, inputs, outputs, hidden_width=12):
        super().__init__()
        layers = [nn.LazyLinear(hidden_width), nn.BatchNorm1d(hidden_width), nn.Dropout(0.1), nn.Tanh()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden_width, outputs))

    def forward(self, features):
        return self.layers(features["hidden"])


class WithOwnHead(GainMSE):
    def __init__(self):
        super().__init__()
        self.head = Normed({}, 1, hidden_width=5)


class WrongShape(Normed):
    def forward(self, features):
        return super().forward(features)[:, 0]


class Witness(Callback):
    def __init__(self, file="seen.txt"):
        self.file = file

    def on_train_epoch_end(self, trainer, module):
        seen = trainer.gradient_clip_val, trainer.optimizers[0].param_groups[0]["lr"], type(module.head).__name__
        Path(self.file).write_text(f"{seen} {trainer.callback_metrics['validation_score25']:.6f}")


class ForgetsOutputs(Objective):
    def target(self, rows):
        return rows.states[:, 1:3]

    def loss(self, logits, target):
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(dim=1)

    def score(self, logits):
        return logits[:, 0]
