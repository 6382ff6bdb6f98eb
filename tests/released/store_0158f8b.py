"""Wrote tests/formats/0158f8b, run as `PYTHONPATH=UNPACKED/src python -m tests.released.store_0158f8b`."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads import Router
from tests.released.surface import output_of
from tests.support.logs import make_log

OWN_OBJECTIVE = """from router_heads import Objective


class AbsoluteGain(Objective):
    outputs = 1

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def target(self, rows):
        return rows.states[:, 1] - rows.states[:, 2]

    def loss(self, logits, target):
        return (logits[:, 0] - target).abs()

    def score(self, logits):
        return self.scale * logits[:, 0]
"""
IMPORTS = {
    "text": "import log.csv --name text --encoder hashing --calibration 0.1",
    "nameless": "import nameless.csv --name nameless --confidence conf",
    "timed": "import repeated.csv --name timed --confidence conf --time day",
    "carved": "import repeated.csv --name carved --confidence conf --split part",
}
TRAIN = (
    "train -m pair=text objective=absolute,gain seed=0,1 logger=none optimizer.lr=0.03 trainer.max_epochs=6 "
    "head.branch_width=4 head.hidden_width=4 head.extra=[length,category]"
)
INPUTS = {"text": ["Add 3 and 17, café style", 'A "riddle"; 9', "猫 fact"], "category": ["sums", "riddles", "facts"]}


def _write_users_files():
    log = make_log(100)
    log.loc[90:, "prompt"] = log["prompt"][:10].to_numpy()
    log.drop(columns="id").to_csv("log.csv", index=False)
    log[["small", "large", "conf"]].to_csv("nameless.csv", index=False)
    days = pd.date_range("2026-01-01", periods=100).strftime("%Y-%m-%d")
    parts = np.resize(["train", "train", "train", "test"], 100)
    log[["small", "large", "conf", "category"]].assign(day=days, part=parts).to_csv("repeated.csv", index=False)
    Path("absolute.py").write_text(OWN_OBJECTIVE)
    Path("conf/objective").mkdir(parents=True)
    Path("conf/objective/absolute.yaml").write_text("name: absolute\n_target_: absolute.AbsoluteGain\nscale: 2.0\n")


def _store():
    _write_users_files()
    states = {name: json.loads(output_of(*line.split(), "--json"))["states"] for name, line in IMPORTS.items()}
    output_of(*TRAIN.split())
    output_of("evaluate", "logger=none", "baselines=[]")
    runs = pd.read_csv("outputs/default/results/runs.csv", dtype={"run_id": str}).set_index("run_id")
    best = json.loads(Path("outputs/default/selection.json").read_text())["selected"]
    (weaker,) = set(runs["objective"]) - {best}
    output_of("evaluate", "logger=none", "baselines=[]", f"objectives=[{weaker}]")
    routers = {}
    for objective, own in runs.groupby("objective"):
        run_id = own["validation_score25"].idxmax()
        output_of("export", "--out", f"routers/{objective}", "--run", run_id)
        decision = Router.load(f"routers/{objective}").decide(**INPUTS)
        routers[objective] = {"run_id": run_id, "scores": decision.score.tolist(), "calls": decision.call.tolist()}
    figures = runs[["validation_score25", "test_fixed_score25", "test_metric", "test_call", "threshold"]]
    expected = {"imports": IMPORTS, "states": states, "train": TRAIN, "runs": figures.to_dict("index")}
    expected |= {"best": best, "last_reported": weaker, "inputs": INPUTS, "routers": routers}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for path in Path("outputs/default/results").glob("plots/*"):
        path.write_bytes(b"")  # only their names matter, and they are large
    Path("outputs/default/results/report.html").unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)


if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[1] / "formats" / "0158f8b"
    folder.mkdir()
    with tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        os.environ["ROUTER_HEADS_CACHE"] = cache
        _store()
