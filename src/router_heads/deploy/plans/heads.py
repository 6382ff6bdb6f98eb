"""The direct router's heads, as one ONNX graph that a plan's predictions may read."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from router_heads.deploy.graph import Graph
from router_heads.deploy.plans.known import HEADS, Columns


@dataclass(frozen=True)
class Heads:
    inputs: dict[str, int]  # each branch's width
    outputs: int  # one for each model of the pool
    runs: list[str]  # their ids
    digest: str  # of the graph

    def outputs_for(self, graph: Graph, inputs: Columns) -> np.ndarray:
        """`(rows, outputs)`."""
        arrays = {name: np.asarray(inputs[name], dtype=np.float32) for name in self.inputs}
        return graph(arrays).reshape(-1, self.outputs).astype(np.float64)


def branches_behind(sources: Collection[str], heads: Heads | None) -> set[str]:
    """The branches of the input from which these sources are made."""
    if heads is None or HEADS not in sources:
        return set(sources)
    return {*sources, *heads.inputs} - {HEADS}
