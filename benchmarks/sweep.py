"""A study's 25 fits: the product beside ordinary Lightning, a plain PyTorch loop and the arithmetic's floor.

All sides run in this process with the same threads and epochs, without early stopping and without W&B. Each side's
time includes loading the data and validating every epoch; the product's also includes storing its runs.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.generated import generated_pair, generated_pool
from benchmarks.markdown import print_table
from benchmarks.pool_objectives import FIVE_FOR_POOLS
from benchmarks.reference_loops import Data, lightning_fit, torch_fit
from router_heads.data.catalog import DEFAULT_PAIR, View, find_pair, find_pool, open_view
from router_heads.data.folds import STUDIED, PoolFold
from router_heads.training.grouped.stack import has_onednn, onednn_linear
from router_heads.training.module import Objective
from router_heads.training.objectives import PUBLISHED
from router_heads.training.runs.run import Run
from router_heads.training.runs.settings import Fit, LoggerSettings, ObjectiveSettings, TrainerSettings
from router_heads.workflows.measuring import latency_ms
from router_heads.workflows.training import train

SEEDS = range(2026, 2031)
# Each case's epochs, and what makes its data in a folder.
CASES: dict[str, tuple[int, Callable[[Path], View]]] = {
    "bundled": (15, lambda folder: find_pair(DEFAULT_PAIR)),
    "cub": (5, lambda folder: generated_pair(folder, "cub")),
    "nlvr2": (1, lambda folder: generated_pair(folder, "nlvr2")),
    "bundled pool": (15, lambda folder: PoolFold(find_pool("items"), STUDIED)),
    "pool of texts": (15, lambda folder: PoolFold(generated_pool(folder), STUDIED)),
}


def _objectives(view: View) -> Mapping[str, type[Objective]]:
    return FIVE_FOR_POOLS if isinstance(view, PoolFold) else PUBLISHED


def best_matmul_rate() -> float:
    """FLOP/s in float32: the best of two back ends on three shapes."""
    rates = []
    backends: list[Callable[..., Any]] = [torch.nn.functional.linear]
    if has_onednn():
        backends.append(onednn_linear)
    for (m, k, n), backend in product(((256, 2048, 512), (1024, 1024, 1024), (2048, 768, 3072)), backends):
        rates.append(2000 * m * k * n / latency_ms(partial(backend, torch.randn(m, k), torch.randn(n, k)), 30))
    return max(rates)


def matmul_flops(view: View, epochs: int) -> float:
    """Return those of 25 separate fits.

    Features need no gradient, so the first layer takes two products and the later ones three.
    """
    first = 128 * sum(view.branches.values())
    flops = 0.0
    for kind in _objectives(view).values():
        outputs = len(view.pool.models) if isinstance(view, PoolFold) else kind().outputs
        later = 128 * 128 * len(view.branches) + 128 * outputs
        flops += 2 * (len(view.train) * (2 * first + 3 * later) + len(view.validation) * (first + later))
    return flops * epochs * len(SEEDS)


def _reference(fit: Callable[..., float], view: View, epochs: int, seeds: range) -> list[float]:
    data = Data(open_view(view.address))
    return [fit(data, kind(), seed, epochs) for kind in _objectives(view).values() for seed in seeds]


def _product(view: View, epochs: int, seeds: range) -> list[float]:
    settings = TrainerSettings(max_epochs=epochs, patience=epochs, accelerator="cpu")
    folder = view.pool.folder if isinstance(view, PoolFold) else view.folder
    objectives = [ObjectiveSettings(name, kind) for name, kind in _objectives(view).items()]
    fits = [Fit(folder, objective, seed, trainer=settings) for objective in objectives for seed in seeds]
    with tempfile.TemporaryDirectory() as outputs:
        result = train(fits, output_dir=outputs, logger=LoggerSettings("none"), progress=False)
        if len(result.fitted) != len(fits):
            raise SystemExit(f"Fits failed: {result.failures}")
        return [Run(run).record.validation_figure for run in result.fitted]


SIDES: dict[str, Callable[..., list[float]]] = {
    "product": _product,
    "torch_loop": partial(_reference, torch_fit),
    "lightning": partial(_reference, lightning_fit),
}


def compare(view: View, epochs: int, rate: float) -> dict[str, Any]:
    seconds = {"floor": matmul_flops(view, epochs) / rate}
    scores = {}
    for name, side in SIDES.items():
        start = time.perf_counter()
        scores[name] = float(np.mean(side(view, epochs, SEEDS)))
        seconds[name] = time.perf_counter() - start
        print(f"{view.name}, {name}: {seconds[name]:.1f} s, validation {scores[name]:.4f}", file=sys.stderr)
    speedups = {f"speedup_over_{name}": seconds[name] / seconds["product"] for name in ("lightning", "torch_loop")}
    speedups["times_the_floor"] = seconds["product"] / seconds["floor"]
    return {"epochs": epochs, "seconds": seconds, **speedups, "mean_validation_score25": scores}


def _row(name: str, case: dict[str, Any]) -> list[str]:
    times = [f"{case['seconds'][side]:.1f} s" for side in ("lightning", "torch_loop", "floor", "product")]
    speedups = [f"{case[f'speedup_over_{side}']:.1f}×" for side in ("lightning", "torch_loop")]
    return [name, str(case["epochs"]), *times, *speedups, f"{case['times_the_floor']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--quick", action="store_const", dest="cases", const=["bundled"], help="the bundled pair alone")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    rate = best_matmul_rate()
    cases = {}
    for side in SIDES.values():  # lazy imports and first-call costs, for every side alike
        side(find_pair(DEFAULT_PAIR), 1, SEEDS[:1])
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            epochs, make_data = CASES[name]
            cases[name] = compare(make_data(Path(folder)), epochs, rate)
    threads = torch.get_num_threads()
    if args.json:
        print(json.dumps(cases.get("bundled", {}) | {"threads": threads, "gflops": rate / 1e9, "cases": cases}))
        return
    print(f"{threads} threads; the best float32 matmul rate is {rate / 1e9:.0f} GFLOP/s")
    header = [
        "Data",
        "Epochs",
        "Lightning",
        "Loop",
        "Floor",
        "Product",
        "Speed-up over Lightning",
        "Over the loop",
        "Multiple of the floor",
    ]
    print_table(header, (_row(name, case) for name, case in cases.items()))


if __name__ == "__main__":
    main()
