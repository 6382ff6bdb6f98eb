"""The built-in objectives' scores, from float64 logits `(rows, outputs)`.

A pair's are `(rows,)`, where higher means call. A pool's are `(rows, models)`, where higher means a better answer.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from router_heads.protocol.outcomes import BOTH_WRONG, HARM, RESCUE
from router_heads.training.runs.components import Arguments


def output(logits: Tensor) -> Tensor:
    """Return the first output as it is."""
    return logits[:, 0]


def probability(logits: Tensor) -> Tensor:
    """Return the sigmoid of the first output."""
    return torch.sigmoid(logits[:, 0])


def difference(logits: Tensor) -> Tensor:
    """Return p(rescue) - p(harm)."""
    p = logits.softmax(-1)
    return p[:, RESCUE] - p[:, HARM]


def log_ratio(logits: Tensor) -> Tensor:
    """Return the log of p(rescue) / p(harm)."""
    return logits[:, RESCUE] - logits[:, HARM]


def normalised_difference(logits: Tensor, alpha: float | None) -> Tensor:
    """Return p(rescue) - p(harm), divided by the sum of both models' expected errors to the power `alpha`."""
    p = logits.softmax(-1)
    errors = p[:, RESCUE] + p[:, HARM] + 2 * p[:, BOTH_WRONG] + 1e-8
    return (p[:, RESCUE] - p[:, HARM]) / errors ** (alpha or 0.0)


def weighted_difference(logits: Tensor, harm_weight: float) -> Tensor:
    """Return p(rescue) - `harm_weight` * p(harm)."""
    p = logits.softmax(-1)
    return p[:, RESCUE] - harm_weight * p[:, HARM]


def gain_over_cost(logits: Tensor) -> Tensor:
    """Return the predicted gain over the predicted cost. The second output is the log of that cost."""
    return logits[:, 0] * (-logits[:, 1]).exp()


def each_output(logits: Tensor) -> Tensor:
    """Return the logits as they are, one score for each model of a pool."""
    return logits


# By the name of the objective's class, as a run stores it: its score, and the arguments that the score takes.
_BY_CLASS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "FourDifference": (difference, ()),
    "FourRatio": (log_ratio, ()),
    "GainMSE": (output, ()),
    "ErrorBCE": (probability, ()),
    "RouteBCE": (probability, ()),
    "ThreeState": (difference, ()),
    "NormalisedDifference": (normalised_difference, ("alpha",)),
    "WeightedHarm": (weighted_difference, ("harm_weight",)),
    "Deferral": (output, ()),
    "GainPerCost": (gain_over_cost, ()),
    "Direct": (torch.sigmoid, ()),
    "GainOverBest": (each_output, ()),
    "Ranking": (each_output, ()),
}
# The objectives whose score can be read off another's checkpoint: by that other's class, each one's name and class.
_CONTROLS = {"FourDifference": {"four_ratio": "FourRatio"}, "FourRatio": {"four_difference": "FourDifference"}}


class BuiltInScore(nn.Module):
    """The score of a built-in objective without its LightningModule, for use after training."""

    def __init__(self, class_name: str, parameters: Arguments) -> None:
        super().__init__()
        self.class_name = class_name
        self.function, names = _BY_CLASS[class_name]
        self.arguments = {name: parameters[name] for name in names}

    def forward(self, logits: Tensor) -> Tensor:
        return self.function(logits.double(), **self.arguments)

    def controls(self) -> dict[str, "BuiltInScore"]:
        """Return the other objectives' scores that can be read off this one's checkpoint, by name."""
        return {name: BuiltInScore(class_name, {}) for name, class_name in _CONTROLS.get(self.class_name, {}).items()}
