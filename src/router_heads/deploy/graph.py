"""The ONNX graph from features to score."""

from collections.abc import Mapping

import numpy as np

from router_heads.features.encoders.portable import cpu_session

CHUNK_ROWS = 4096


class Graph:
    def __init__(self, content: bytes, threads: int = 1) -> None:
        self.content = content
        self.threads = threads
        self._session = cpu_session(content, threads)
        self._names = [entry.name for entry in self._session.get_inputs()]

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        return Graph, (self.content, self.threads)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        rows = len(next(iter(arrays.values())))
        if len(arrays) > len(self._names):  # a user's head need not read every branch
            arrays = {name: arrays[name] for name in self._names}
        if rows == 1:
            return np.asarray(self._session.run(None, arrays)[0])
        chunks = ({name: a[at : at + CHUNK_ROWS] for name, a in arrays.items()} for at in range(0, rows, CHUNK_ROWS))
        outputs = [self._session.run(None, chunk)[0] for chunk in chunks]
        return np.concatenate(outputs, dtype=np.float64) if outputs else np.empty(0)
