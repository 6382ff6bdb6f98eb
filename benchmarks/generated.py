"""Generated features: pairs with the widths and sizes of the paper's, and a pool with those of a log of texts."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads import ImportSettings, import_pair
from router_heads.data.catalog import IMPORTED
from router_heads.data.manifest import Description
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool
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


def generated_pool(folder: Path, rows: int = 5000, models: int = 10, width: int = 384) -> Pool:
    """Return a pool whose vectors are as wide as the default text encoder's. Its better models cost more."""
    generator = np.random.default_rng(0)
    features = generator.standard_normal((rows, width), np.float32)
    is_right = features[:, :models] + np.linspace(0, 2, models) + generator.standard_normal((rows, models)) > 0
    log = pd.DataFrame(
        {
            "id": np.tile(np.arange(rows), models),
            "model": np.repeat([f"model-{index}" for index in range(models)], rows),
            "correct": is_right.T.ravel(),
            "cost": np.repeat(np.geomspace(1, 100, models), rows),
        }
    )
    inputs = pd.DataFrame({"id": np.arange(rows), "vector": list(features)})
    with contextlib.chdir(folder):
        import_pair(log, "texts", ImportSettings(pool=True, inputs=inputs, features="vector"))
    return Pool(folder / IMPORTED / "texts")
