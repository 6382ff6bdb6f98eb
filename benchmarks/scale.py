"""Import and training at growing sizes: time per row, and private memory beside the size of the features."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.processes import run_measured

CHUNK = 50_000
# Times whole epochs of one seed's five fits, from the end of the first, so that loading is left out.
EPOCH = """
import time
import router_heads as rh
from pytorch_lightning.loggers import CSVLogger
from router_heads.training.objectives import PUBLISHED
marks = {}
CSVLogger.log_metrics = lambda self, metrics, step: marks.setdefault(metrics["epoch"] + 1, time.time())
fits = [rh.Fit("p", name, trainer=rh.TrainerSettings(max_epochs=2)) for name in PUBLISHED]
rh.train(fits, logger=rh.LoggerSettings("none", others=[CSVLogger]), progress=False)
open("epoch", "w").write(str(marks[2] - marks[1]))
"""


def _write_log(folder: Path, rows: int, width: int) -> None:
    generator = np.random.default_rng(0)
    features = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float32, (rows, width))
    for start in range(0, rows, CHUNK):
        features[start : start + CHUNK] = generator.random((min(CHUNK, rows - start), width), np.float32)
    features.flush()
    outcomes = {"small": features[:, 0] < 0.7, "large": features[:, 1] < 0.8}
    pd.DataFrame({"id": np.arange(rows), **outcomes}).to_csv(folder / "log.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--train", action="store_true", help="also train, with 96%% of the rows in the train split")
    args = parser.parse_args()
    for rows in args.rows:
        folder = Path(tempfile.mkdtemp())
        try:
            _write_log(folder, rows, args.width)
            command = ["-m", "router_heads", "import", "log.csv", "--name", "p", "--features", "features.npy"]
            if args.train:
                command += ["--fractions", "0.96", "0.02", "0.02"]
            seconds, memory = run_measured(command, folder)
            result = {"rows": rows, "features_mb": rows * args.width * 4 / 2**20, "import_s": seconds}
            result |= {"import_us_per_row": 1e6 * seconds / rows, "import_private_mb": memory}
            if args.train:
                _, memory = run_measured(["-c", EPOCH], folder)
                epoch = float((folder / "epoch").read_text())
                result |= {"epoch_s": epoch, "epoch_us_per_row": 1e6 * epoch / rows, "train_private_mb": memory}
            print(json.dumps({name: round(value, 1) for name, value in result.items()}), flush=True)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
