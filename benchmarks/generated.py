"""Pairs of generated features with the widths and sizes of the paper's."""

from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.manifest import Description
from router_heads.data.pair import Pair
from router_heads.data.writing import SplitData, write_pair

# Two image slots of 768 and their two flags.
SHAPES = {
    "cub": ((4792, 1200), {"image": 1538, "hidden": 2048, "confidence": 6, "output": 201}),
    "nlvr2": ((50_000, 6982), {"image": 1538, "text": 768, "hidden": 1536, "confidence": 6, "output": 2}),
}


def generated_pair(folder: Path, name: str, sizes: tuple[int, int] | None = None) -> Pair:
    generator = np.random.default_rng(0)
    splits = {}
    published, widths = SHAPES[name]
    for split, rows in zip(("train", "validation", "test"), (*(sizes or published), 200), strict=True):
        features = {branch: generator.standard_normal((rows, width), np.float32) for branch, width in widths.items()}
        signal = features["confidence"][:, :2] + generator.standard_normal((rows, 2))
        table = {
            "id": np.arange(rows).astype(str),
            "small_0": 1.0 * (signal[:, 0] > -1),
            "large_0": 1.0 * (signal[:, 1] > -1.5),
        }
        splits[split] = SplitData(pd.DataFrame(table), features)
    return write_pair(folder / name, Description(name), splits)
