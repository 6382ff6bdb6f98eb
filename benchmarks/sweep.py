"""The 25 fits of one pair: the product beside ordinary Lightning, a plain PyTorch loop and the arithmetic's floor.

All sides run in this process with the same threads and epochs, without early stopping and without W&B. Each side's
time includes loading the pair and validating every epoch; the product's also includes storing its runs.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.generated import generated_pair
from benchmarks.reference_loops import Data, lightning_fit, torch_fit
from router_heads.data.catalog import DEFAULT_PAIR, find_pair
from router_heads.data.pair import Pair
from router_heads.training.grouped.stack import has_onednn, onednn_linear
from router_heads.training.objectives import PUBLISHED
from router_heads.training.runs.run import Run
from router_heads.training.runs.settings import Fit, LoggerSettings, TrainerSettings
from router_heads.workflows.measuring import latency_ms
from router_heads.workflows.training import train

SEEDS = range(2026, 2031)
EPOCHS = {"bundled": 15, "cub": 5, "nlvr2": 1}


def best_matmul_rate() -> float:
    """FLOP/s in float32: the best of two back ends on three shapes."""
    rates = []
    backends: list[Callable[..., Any]] = [torch.nn.functional.linear]
    if has_onednn():
        backends.append(onednn_linear)
    for (m, k, n), backend in product(((256, 2048, 512), (1024, 1024, 1024), (2048, 768, 3072)), backends):
        rates.append(2000 * m * k * n / latency_ms(partial(backend, torch.randn(m, k), torch.randn(n, k)), 30))
    return max(rates)


def matmul_flops(pair: Pair, epochs: int) -> float:
    """Of 25 separate fits. Features need no gradient, so the first layer takes two products and the rest three."""
    first = 128 * sum(pair.branches.values())
    later = [128 * 128 * len(pair.branches) + 128 * kind.outputs for kind in (k() for k in PUBLISHED.values())]
    epoch = sum(len(pair.train) * (2 * first + 3 * own) + len(pair.validation) * (first + own) for own in later)
    return 2.0 * epoch * epochs * len(SEEDS)


def _reference(fit: Callable[..., float], folder: Path, epochs: int, seeds: range) -> list[float]:
    data = Data(find_pair(folder))
    return [fit(data, kind(), seed, epochs) for kind in PUBLISHED.values() for seed in seeds]


def _product(folder: Path, epochs: int, seeds: range) -> list[float]:
    settings = TrainerSettings(max_epochs=epochs, patience=epochs, accelerator="cpu")
    fits = [Fit(folder, objective, seed, trainer=settings) for objective in PUBLISHED for seed in seeds]
    with tempfile.TemporaryDirectory() as outputs:
        result = train(fits, output_dir=outputs, logger=LoggerSettings("none"), progress=False)
        if len(result.fitted) != len(fits):
            raise SystemExit(f"Fits failed: {result.failures}")
        return [Run(run).record.validation_score25 for run in result.fitted]


SIDES: dict[str, Callable[..., list[float]]] = {
    "product": _product,
    "torch_loop": partial(_reference, torch_fit),
    "lightning": partial(_reference, lightning_fit),
}


def compare(pair: Pair, epochs: int, rate: float) -> dict[str, Any]:
    seconds = {"floor": matmul_flops(pair, epochs) / rate}
    scores = {}
    for name, side in SIDES.items():
        start = time.perf_counter()
        scores[name] = float(np.mean(side(pair.folder, epochs, SEEDS)))
        seconds[name] = time.perf_counter() - start
        print(f"{pair.name}, {name}: {seconds[name]:.1f} s", file=sys.stderr)
    speedups = {f"speedup_over_{name}": seconds[name] / seconds["product"] for name in ("lightning", "torch_loop")}
    speedups["times_the_floor"] = seconds["product"] / seconds["floor"]
    return {"epochs": epochs, "seconds": seconds, **speedups, "mean_validation_score25": scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the bundled pair alone")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    bundled = find_pair(DEFAULT_PAIR)
    rate = best_matmul_rate()
    cases = {}
    for side in SIDES.values():  # lazy imports and first-call costs, for every side alike
        side(bundled.folder, 1, SEEDS[:1])
    with tempfile.TemporaryDirectory() as folder:
        for name in ["bundled"] if args.quick else EPOCHS:
            cases[name] = compare(
                bundled if name == "bundled" else generated_pair(Path(folder), name), EPOCHS[name], rate
            )
    if args.json:
        print(json.dumps(cases["bundled"] | {"threads": torch.get_num_threads(), "gflops": rate / 1e9, "cases": cases}))
        return
    print(f"{torch.get_num_threads()} threads; the best float32 matmul rate is {rate / 1e9:.0f} GFLOP/s")
    print("| Pair | Epochs | (a) Lightning | (b) Loop | (c) Floor | Product | Over (a) | Over (b) | Times (c) |")
    for name, case in cases.items():
        times = " | ".join(f"{case['seconds'][side]:.1f} s" for side in ("lightning", "torch_loop", "floor", "product"))
        ratios = f"{case['speedup_over_lightning']:.1f}× | {case['speedup_over_torch_loop']:.1f}×"
        print(f"| {name} | {case['epochs']} | {times} | {ratios} | {case['times_the_floor']:.2f} |")


if __name__ == "__main__":
    main()
