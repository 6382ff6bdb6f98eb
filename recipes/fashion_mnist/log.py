"""Step 3: write the four models' results on the bundled images as one log, examples/fashion_mnist.csv.gz."""

from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.catalog import find_pair
from router_heads.data.pair import Pair

LOG = Path(__file__).parents[2] / "examples" / "fashion_mnist.csv.gz"


def _rows(pair: Pair) -> pd.DataFrame:
    """Return the rows of all four of a pair's splits."""
    splits = [pair.train, pair.validation, pair.calibration, pair.open_test(lambda pair: None)]
    return pd.concat(split.rows() for split in splits)


def _small_model_log(pair: Pair, model: str) -> pd.DataFrame:
    """Return the log of a pair's small model: its outcome, cost, answer and log-probability for each image."""
    rows = _rows(pair)
    answers = {"response": rows["category"], "logprob": np.log(rows["confidence"])}
    cost = pair.about.costs["ms"]["small"]
    return pd.DataFrame({"id": rows["id"], "model": model, "correct": rows["small_0"], "cost": cost, **answers})


def _large_model_log(pair: Pair, model: str) -> pd.DataFrame:
    """Return the log of a pair's large model. It has no answers, since the bundled pairs do not hold them."""
    rows = _rows(pair)
    cost = pair.about.costs["ms"]["large"]
    return pd.DataFrame({"id": rows["id"], "model": model, "correct": rows["large_0"], "cost": cost})


def main() -> None:
    linear_and_probe = find_pair("items_linear_probe")
    cnn_and_zeroshot = find_pair("items_cnn_zeroshot")
    models = [
        _small_model_log(linear_and_probe, "linear"),
        _small_model_log(cnn_and_zeroshot, "cnn"),
        _large_model_log(cnn_and_zeroshot, "siglip-zeroshot"),
        _large_model_log(linear_and_probe, "siglip-probe"),
    ]
    log = pd.concat(models).astype({"id": int, "correct": int}).sort_values("id", kind="stable")
    log.to_csv(LOG, index=False, float_format="%.4g", compression={"method": "gzip", "mtime": 0})


if __name__ == "__main__":
    main()
