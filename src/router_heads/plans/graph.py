"""A router's ONNX graph from features to scores, and what a stored document says of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from router_heads.features.encoders.portable import cpu_session
from router_heads.features.kinds.confidence import TOP_PROBABILITY
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.plans.known import HEADS, Columns

CHUNK_ROWS = 4096


def input_type(branch: str) -> type:
    """Return the type in which a graph takes a branch. Two of them break ties in digits that float32 lacks."""
    return np.float64 if branch in (TOP_PROBABILITY, TEXT_HASH) else np.float32


class Graph:
    """An ONNX graph that is ready to run. Call it with each branch as `(rows, width)`."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        self.content = content
        self.threads = threads
        self._session = cpu_session(content, threads)
        self._names = [entry.name for entry in self._session.get_inputs()]

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        """Pickle the graph as its bytes, since a session cannot be pickled."""
        return Graph, (self.content, self.threads)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the graph's first output for all rows, which are run in chunks."""
        rows = len(next(iter(arrays.values())))
        if len(arrays) > len(self._names):  # a user's head need not read every branch
            arrays = {name: arrays[name] for name in self._names}
        if rows == 1:
            return np.asarray(self._session.run(None, arrays)[0])
        chunks = (
            {name: values[start : start + CHUNK_ROWS] for name, values in arrays.items()}
            for start in range(0, rows, CHUNK_ROWS)
        )
        outputs = [self._session.run(None, chunk)[0] for chunk in chunks]
        return np.concatenate(outputs, dtype=np.float64) if outputs else np.empty(0)


@dataclass(frozen=True)
class Heads:
    """What a graph was traced from: a pool's trained heads, or a pair's heads or baseline."""

    inputs: dict[str, int]  # each branch's width
    outputs: int  # a score for each model of a pool, or a pair's one
    runs: list[str]  # the ids of the runs
    digest: str  # of the graph

    def outputs_for(self, graph: Graph, inputs: Columns) -> np.ndarray:
        """Run the graph on the branches that it reads, and return the scores as `(rows, outputs)`."""
        arrays: Columns = {name: np.asarray(inputs[name], dtype=input_type(name)) for name in self.inputs}
        return graph(arrays).reshape(-1, self.outputs).astype(np.float64)


def branches_behind(sources: Collection[str], heads: Heads | None) -> set[str]:
    """Return the branches from which these sources are made, with `HEADS` replaced by the heads' inputs."""
    if heads is None or HEADS not in sources:
        return set(sources)
    return {*sources, *heads.inputs} - {HEADS}
