"""The ceiling on pools simulated from known success rates: bias, coverage, false verdicts and speed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from router_heads.protocol.ceiling import SampledOutcomes, ceiling_verdict

QUERIES = 200
MODELS = 3


def success_rates(generator: np.random.Generator, queries: int, models: int, spread: float) -> np.ndarray:
    """A query has a difficulty that all models share, and each model its own offset there, with SD `spread`."""
    logits = generator.normal(0.8, 1.5, (queries, 1)) + generator.normal(0, spread, (queries, models))
    return 1 / (1 + np.exp(-logits))


def sample(generator: np.random.Generator, p: np.ndarray, k: int) -> np.ndarray:
    return generator.random((*p.shape, k)) < p[..., None]


def write_matrix(path: Path, outcomes: np.ndarray) -> None:
    tasks = [
        json.dumps({"id": f"q{query}", "per_model": {f"model-{m + 1}": row for m, row in enumerate(rows)}})
        for query, rows in enumerate(outcomes.astype(int).tolist())
    ]
    start = f'{{"benchmark": "simulated", "simulated": true, "k": {outcomes.shape[2]}, "tasks": [\n'
    path.write_text(start + ",\n".join(tasks) + "\n]}\n")


def _simulate(k: int, trials: int) -> str:
    generator = np.random.default_rng(k)
    population = success_rates(generator, 1_000_000, MODELS, 1.5)
    truth = population.max(axis=1).mean() - population.mean(axis=0).max()
    rows = []
    false = 0
    for _ in range(trials):
        p = success_rates(generator, QUERIES, MODELS, 1.5)
        pool = SampledOutcomes(sample(generator, p, k), draws=64)
        figures = pool.figures()
        intervals = pool.intervals()
        oracle = p.max(axis=1).mean()
        biases = figures["routing_oracle_naive"] - oracle, figures["routing_oracle"] - oracle
        rows.append(
            (
                *biases,
                figures["routing_headroom"],
                *intervals["routing_headroom"],
                intervals["routing_headroom_naive"][1],
            )
        )
        same = SampledOutcomes(sample(generator, success_rates(generator, QUERIES, MODELS, 0), k), draws=64)
        false += ceiling_verdict(same.intervals()["routing_headroom"], 0, None, QUERIES, k, False)[0] == "ROUTER_BOUND"
    naive, crossfit, headroom, low, high, naive_high = np.array(rows).T
    covered = [(low <= headroom.mean()) & (headroom.mean() <= high), (low <= truth) & (truth <= high)]
    shares = [*(c.mean() for c in covered), ((low <= truth) & (truth <= naive_high)).mean()]
    cells = " | ".join(f"{share:.0%}" for share in shares)
    return f"| {k} | {naive.mean():+.3f} | {crossfit.mean():+.3f} | {cells} | {false / trials:.1%} |"


def _seconds(queries: int, models: int, k: int) -> float:
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.json")
        write_matrix(path, sample(generator, success_rates(generator, queries, models, 1.5), k))
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "router_heads", "ceiling", "--analyze", path], check=True, capture_output=True
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--example", type=Path, help="write the example matrix to this file and stop")
    args = parser.parse_args()
    if args.example:
        generator = np.random.default_rng(0)
        write_matrix(args.example, sample(generator, success_rates(generator, 80, MODELS, 1.5), 6))
        return
    for size in ((120, 3, 5), (10_000, 10, 10)):
        print(f"{size} queries, models and samples: {_seconds(*size):.1f} s for the whole command", flush=True)
    print("| K | Naive bias | Cross-fit bias | Covers its mean | Covers the truth | Bracket covers | False verdicts |")
    for k in range(1, 11):
        print(_simulate(k, args.trials), flush=True)


if __name__ == "__main__":
    main()
