"""A scorer as one ONNX graph, traced from the same head and objective that were trained and evaluated."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.evaluation.pairs.linear import LinearScore, branch_of
from router_heads.evaluation.pairs.scorers import Scorer
from router_heads.features.encoders import tracing
from router_heads.features.kinds.confidence import TOP_PROBABILITY
from router_heads.pairs.pool import Split
from router_heads.plans.graph import Graph, input_type


def input_widths(scorer: Scorer) -> dict[str, int]:
    widths = {name: width for checkpoint in scorer.checkpoints for name, width in checkpoint.stored.inputs.items()}
    if scorer.linear:
        widths |= scorer.linear.widths
    return widths | ({TOP_PROBABILITY: 1} if scorer.confidence_weight else {})


class _Linear(nn.Module):
    """In float64, since a category table's ties are broken in the seventh decimal."""

    def __init__(self, linear: LinearScore) -> None:
        super().__init__()
        self.names = list(linear.weights)
        self.weights = nn.Parameter(torch.from_numpy(np.concatenate(list(linear.weights.values())))[:, None])
        self.intercept = nn.Parameter(torch.tensor([linear.intercept], dtype=torch.float64))

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        joined = torch.cat([features[name].double() for name in self.names], dim=1)
        return (joined @ self.weights)[:, 0] + self.intercept


class _Score(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.names = list(input_widths(scorer))
        self.confidence_weight = scorer.confidence_weight
        self.heads = nn.ModuleList(checkpoint.network().float() for checkpoint in scorer.checkpoints)
        self.objectives = nn.ModuleList(checkpoint.objective for checkpoint in scorer.checkpoints)
        self.heads_weight = scorer.heads_weight
        self.linear = _Linear(scorer.linear) if scorer.linear else None

    def forward(self, *arrays: Tensor) -> Tensor:
        features = dict(zip(self.names, arrays, strict=True))
        scores = [objective(head(features)) for head, objective in zip(self.heads, self.objectives, strict=True)]
        if len(scores) > 1:
            scores = [torch.stack(scores).mean(0)]
        if self.heads_weight != 1:
            scores = [self.heads_weight * scores[0]]
        if self.linear is not None:
            scores.append(self.linear(features))
        if self.confidence_weight:
            top = features[TOP_PROBABILITY][:, 0]
            scores.append(self.confidence_weight * torch.where(top >= 0, -top, 1.0))  # NaN: no confidence
        return sum(scores[1:], scores[0])


def trace_scorer(scorer: Scorer) -> Graph:
    module = _Score(scorer).eval()
    widths = input_widths(scorer)
    example = {name: torch.from_numpy(np.zeros((2, width), input_type(name))) for name, width in widths.items()}
    is_built_in = all(checkpoint.stored.is_built_in for checkpoint in scorer.checkpoints)
    return Graph(tracing.score_graph(module, example, "The head and its score", is_built_in=is_built_in))


def graph_inputs(split: Split, names: Sequence[str], rows: slice | np.ndarray) -> dict[str, np.ndarray]:
    def array(name: str) -> np.ndarray:
        return np.asarray(split.column("confidence"))[:, None] if name == TOP_PROBABILITY else branch_of(split, name)

    return {name: np.asarray(array(name)[rows], dtype=input_type(name)) for name in names}


def graph_scores(graph: Graph, split: Split, names: Sequence[str]) -> np.ndarray:
    return np.concatenate([graph(graph_inputs(split, names, rows)) for rows in split.chunks()])
