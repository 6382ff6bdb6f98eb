"""The built-in heads.

A head is any `nn.Module` that is built as `Head(inputs, outputs, ...)`, where `inputs` maps each branch to its width.
It takes `{branch: (rows, width)}`, already standardised, and returns logits `(rows, outputs)`.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Branch(nn.Module):
    """One branch's Linear and LayerNorm."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x))


class Branches(nn.ModuleDict):
    """Passes each branch through Linear and LayerNorm, and concatenates the results."""

    def __init__(self, inputs: Mapping[str, int], width: int) -> None:
        super().__init__({name: Branch(features, width) for name, features in inputs.items()})

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([branch(features[name]) for name, branch in self.items()], dim=-1)


class PaperHead(nn.Module):
    """The published head: the branches, then Linear, GELU and Linear.

    Args:
        inputs: Each branch's width, by its name.
        outputs: The number of logits.
        branch_width: The width of each branch's first layer.
        hidden_width: The width of the hidden layer.
    """

    def __init__(
        self, inputs: Mapping[str, int], outputs: int, branch_width: int = 128, hidden_width: int = 128
    ) -> None:
        super().__init__()
        self.branches = Branches(inputs, branch_width)
        self.mix = nn.Linear(len(inputs) * branch_width, hidden_width)
        self.out = nn.Linear(hidden_width, outputs)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.out(nn.functional.gelu(self.mix(self.branches(features))))


class LinearHead(nn.Module):
    """A head that is one Linear over all branches.

    Args:
        inputs: Each branch's width, by its name.
        outputs: The number of logits.
    """

    def __init__(self, inputs: Mapping[str, int], outputs: int) -> None:
        super().__init__()
        self.names = list(inputs)
        self.out = nn.Linear(sum(inputs.values()), outputs)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.out(torch.cat([features[name] for name in self.names], dim=-1))


class DeepHead(nn.Module):
    """A head with the branches and then several hidden layers, with dropout before each Linear after the branches.

    Args:
        inputs: Each branch's width, by its name.
        outputs: The number of logits.
        branch_width: The width of each branch's first layer.
        hidden_width: The width of each hidden layer.
        depth: The number of hidden layers.
        dropout: The share of values that training drops.
    """

    def __init__(
        self,
        inputs: Mapping[str, int],
        outputs: int,
        branch_width: int = 128,
        hidden_width: int = 128,
        depth: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if depth < 1:
            raise ValueError(f"depth must be 1 or more; got {depth}.")
        self.branches = Branches(inputs, branch_width)
        self.layers = nn.Sequential()
        width = len(inputs) * branch_width
        for _ in range(depth):
            self.layers.extend([nn.Dropout(dropout), nn.Linear(width, hidden_width), nn.GELU()])
            width = hidden_width
        self.layers.extend([nn.Dropout(dropout), nn.Linear(width, outputs)])

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.layers(self.branches(features))


class MatrixFactorisationHead(nn.Module):
    """A pool's head that multiplies a vector for the input by one for each model, as RouteLLM's router does.

    Args:
        inputs: Each branch's width, by its name.
        outputs: The number of models.
        rank: The length of those vectors.
    """

    def __init__(self, inputs: Mapping[str, int], outputs: int, rank: int = 16) -> None:
        super().__init__()
        self.input_vectors = LinearHead(inputs, rank)
        self.model_vectors = nn.Linear(rank, outputs)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.model_vectors(self.input_vectors(features))


class ItemResponseHead(nn.Module):
    """A pool's head: each model's abilities, weighted by how much the input tests each, less the input's difficulty.

    That is the multidimensional two-parameter model of item response theory.

    Args:
        inputs: Each branch's width, by its name.
        outputs: The number of models.
        skills: The number of abilities.
    """

    def __init__(self, inputs: Mapping[str, int], outputs: int, skills: int = 8) -> None:
        super().__init__()
        self.discriminations = LinearHead(inputs, skills)
        self.difficulty = LinearHead(inputs, 1)
        self.abilities = nn.Linear(skills, outputs, bias=False)

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.abilities(nn.functional.softplus(self.discriminations(features))) - self.difficulty(features)
