"""The head: one router's network, as it is stored, evaluated and exported."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from router_heads.errors import InputError, listing
from router_heads.pairs.pair import Pair
from router_heads.protocol.branches import STANDARDISED
from router_heads.runs.settings import HeadSettings


@dataclass(frozen=True)
class Layout:
    inputs: tuple[tuple[str, int], ...]  # each branch and its width
    branch_width: int
    hidden_width: int

    @classmethod
    def of(cls, pair: Pair, settings: HeadSettings) -> "Layout":
        widths = pair.branches | pair.derived_branches
        if absent := [name for name in settings.branches if name not in widths]:
            raise InputError(f"The pair {pair.name!r} has no branch {listing(absent)}; it has {listing(widths)}.")
        wanted = {*(settings.branches or pair.branches), *settings.extra} - set(settings.without)
        inputs = tuple((name, width) for name, width in widths.items() if name in wanted)
        if not inputs:
            raise InputError(f"head.without leaves the pair {pair.name!r} no branch; it has {listing(pair.branches)}.")
        return cls(inputs, settings.branch_width, settings.hidden_width)


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `Head.initialise`, so that building a head draws nothing from the global generator."""


class Branch(nn.Module):
    mean: Tensor
    sd: Tensor

    def __init__(self, name: str, features: int, width: int) -> None:
        super().__init__()
        self.standardised = name in STANDARDISED
        if self.standardised:
            self.register_buffer("mean", torch.zeros(features))
            self.register_buffer("sd", torch.ones(features))
        self.linear = _Linear(features, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear((x - self.mean) / self.sd if self.standardised else x))


class Head(nn.Module):
    def __init__(self, layout: Layout, outputs: int) -> None:
        super().__init__()
        self.layout = layout
        self.branches = nn.ModuleDict({name: Branch(name, width, layout.branch_width) for name, width in layout.inputs})
        self.mix = _Linear(len(layout.inputs) * layout.branch_width, layout.hidden_width)
        self.out = _Linear(layout.hidden_width, outputs)

    @torch.no_grad()
    def initialise(self, seed: int) -> "Head":
        """torch's default distribution, from a generator that only the seed has touched."""
        generator = torch.Generator().manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5
                layer.weight.uniform_(-bound, bound, generator=generator)
                layer.bias.uniform_(-bound, bound, generator=generator)
        return self

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        """Logits `(rows, outputs)` from raw features, `(rows, width)` for each branch."""
        joined = torch.cat([branch(features[name]) for name, branch in self.branches.items()], dim=-1)
        return self.out(nn.functional.gelu(self.mix(joined)))
