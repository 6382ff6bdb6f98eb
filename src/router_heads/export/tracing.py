"""A scorer as one ONNX graph, traced from the same head and objective that were trained and evaluated."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.deploy.graph import Graph
from router_heads.deploy.inputs import TOP_PROBABILITY
from router_heads.errors import InputError
from router_heads.evaluation.scorers import Scorer
from router_heads.pairs.pair import Split
from router_heads.training.head import Head
from router_heads.training.objectives import Objective

CHUNK_ROWS = 4096


class _Heads(nn.Module):
    def __init__(self, members: Sequence[tuple[Head, Objective]], names: Sequence[str]) -> None:
        super().__init__()
        self.names = names
        self.heads = nn.ModuleList(head.float() for head, _ in members)
        self.objectives = nn.ModuleList(objective for _, objective in members)

    def forward(self, *arrays: Tensor) -> Tensor:
        features = dict(zip(self.names, arrays, strict=True))
        scores = [objective(head(features)) for head, objective in zip(self.heads, self.objectives, strict=True)]
        return torch.stack(scores).mean(0) if len(scores) > 1 else scores[0]


class _Confidence(nn.Module):
    def forward(self, *arrays: Tensor) -> Tensor:
        return torch.where(arrays[0][:, 0] >= 0, -arrays[0][:, 0], 1.0)


def input_widths(scorer: Scorer) -> dict[str, int]:
    return {name: width for c in scorer.checkpoints for name, width in c.layout.inputs} or {TOP_PROBABILITY: 1}


def trace(members: Sequence[tuple[Head, Objective]], widths: dict[str, int]) -> Graph:
    """The mean score of the members; with none, the confidence score."""
    module = _Heads(members, list(widths)) if members else _Confidence()
    example = tuple(
        torch.zeros(2, width, dtype=torch.float32 if members else torch.float64) for width in widths.values()
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module.eval(),
                example,
                input_names=list(widths),
                output_names=["score"],
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in widths),),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        for part in (model.graph, *model.graph.node, *model.graph.value_info):
            del part.metadata_props[:]  # stack traces, with this machine's paths
        return Graph(model.SerializeToString())
    except Exception as error:
        raise InputError(f"The objective's score cannot run as an ONNX graph: {str(error)[:400]}") from error


def trace_scorer(scorer: Scorer) -> Graph:
    return trace([(checkpoint.head(), checkpoint.objective) for checkpoint in scorer.checkpoints], input_widths(scorer))


def graph_inputs(split: Split, names: Sequence[str], rows: slice) -> dict[str, np.ndarray]:
    if TOP_PROBABILITY in names:
        return {TOP_PROBABILITY: np.asarray(split.column("confidence"), dtype=np.float64)[rows, None]}
    return {name: np.asarray(split.features(name)[rows], dtype=np.float32) for name in names}


def graph_scores(graph: Graph, split: Split, names: Sequence[str]) -> np.ndarray:
    chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(split), CHUNK_ROWS))
    return np.concatenate([graph(graph_inputs(split, names, rows)) for rows in chunks])
