"""Step 3: write the four models' results on the bundled images as one log, examples/fashion_mnist.csv.gz."""

from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.catalog import find_pair
from router_heads.data.pair import Pair

LOG = Path(__file__).parents[2] / "examples" / "fashion_mnist.csv.gz"


def _rows(pair: Pair) -> pd.DataFrame:
    splits = [pair.train, pair.validation, pair.calibration, pair.open_test(lambda pair: None)]
    return pd.concat(split.rows() for split in splits)


def _small(pair: Pair, model: str) -> pd.DataFrame:
    rows = _rows(pair)
    answers = {"response": rows["category"], "logprob": np.log(rows["confidence"])}
    cost = pair.about.costs["ms"]["small"]
    return pd.DataFrame({"id": rows["id"], "model": model, "correct": rows["small_0"], "cost": cost, **answers})


def _large(pair: Pair, model: str) -> pd.DataFrame:
    """The bundled pairs hold no answer of theirs."""
    rows = _rows(pair)
    cost = pair.about.costs["ms"]["large"]
    return pd.DataFrame({"id": rows["id"], "model": model, "correct": rows["large_0"], "cost": cost})


def main() -> None:
    one = find_pair("items_linear_probe")
    other = find_pair("items_cnn_zeroshot")
    models = [
        _small(one, "linear"),
        _small(other, "cnn"),
        _large(other, "siglip-zeroshot"),
        _large(one, "siglip-probe"),
    ]
    log = pd.concat(models).astype({"id": int, "correct": int}).sort_values("id", kind="stable")
    log.to_csv(LOG, index=False, float_format="%.4g", compression={"method": "gzip", "mtime": 0})


if __name__ == "__main__":
    main()
