"""How often evaluation says "route" when outcomes are pure noise. It imports, trains and evaluates every draw."""

import argparse
import contextlib
import logging
import tempfile
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.data.importing.settings import ImportSettings
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.studies.verdict import PairJudge
from router_heads.training.runs.recipe import recommended_fits
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.workflows.importing import import_pair
from router_heads.workflows.training import train

ROWS = 2500
GROUP_ROWS = 5
SEEDS = (2026,)  # of the recommended router's two heads


@dataclass(frozen=True)
class Case:
    categories: int = 0
    grouped: bool = False
    small: float = 0.7  # each model's chance of being right, whatever the input
    large: float = 0.7


CASES = {
    "plain": Case(),
    "250 categories": Case(categories=250),
    "groups": Case(grouped=True),
    "250 categories and groups": Case(categories=250, grouped=True),
    "250 categories, large 10 points better": Case(categories=250, large=0.8),
}


def noise(case: Case, draw: int) -> tuple[pd.DataFrame, ImportSettings]:
    """The rows of a group share their category, most of their features and, four times in five, their outcomes."""
    generator = np.random.default_rng([draw, case.categories, case.grouped])
    group = np.arange(ROWS) // (GROUP_ROWS if case.grouped else 1)
    shared = generator.random((ROWS, 1)) < 0.8
    lots = np.where(shared, generator.random((ROWS, 2))[group], generator.random((ROWS, 2)))
    log = pd.DataFrame({"id": np.arange(ROWS), "small": lots[:, 0] < case.small, "large": lots[:, 1] < case.large})
    if case.categories:
        log["category"] = generator.integers(case.categories, size=ROWS)[group].astype(str)
    if case.grouped:
        log["user"] = group
    features = generator.normal(size=(ROWS, 16))[group] + 0.3 * generator.normal(size=(ROWS, 16))
    return log, ImportSettings(features={"text": features / 4}, group="user" if case.grouped else None, seed=draw)


def verdict(case: Case, draw: int) -> str:
    log, settings = noise(case, draw)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        import_pair(log, "noise", settings)
        result = train(recommended_fits("noise", SEEDS), logger=LoggerSettings("none"), progress=False)
        if result.failures:
            raise SystemExit(str(result.failures))
        results = on_validation(Study(), EvaluationSettings(baselines=()))
        results.open_test()
        return PairJudge(results.pairs["noise"]).verdict().answer.partition(":")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    logging.disable(logging.INFO)
    print("| Noise | Draws | route | route to save calls |\n| --- | ---: | ---: | ---: |")
    for name in args.cases:
        counts = Counter(verdict(CASES[name], draw) for draw in range(args.draws))
        print(f"| {name} | {args.draws} | {counts['route']} | {counts['route to save calls']} |", flush=True)


if __name__ == "__main__":
    main()
