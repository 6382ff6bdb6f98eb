"""On invented models: what the chosen plans truly lose, wrong verdicts, and how often intervals cover the truth."""

import argparse
import contextlib
import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.simulated_pools import World, simulated_log
from router_heads.data.catalog import find_pool
from router_heads.plans.choice import Replayer
from router_heads.plans.plan import PROMISING, ROUTE, SWITCH
from router_heads.plans.results import PlanResults, TestedPlan
from router_heads.plans.search import search_plans
from router_heads.plans.settings import TOLERANCES, SearchSettings
from router_heads.training.runs.study import Study
from router_heads.workflows.importing import import_pair

OPEN_ROWS = (400, 1500)
TRUTH_ROWS = 10_000  # fresh rows, which stand for the truth
TEST_ROWS = (300, 3000)
_LADDER = (0.6, 0.7, 0.78, 0.82, 0.85)
_PRICES = (1, 3, 10, 30, 100)
MARGIN_WORLDS = {
    "Five models from 60% to 85%": World(_LADDER, _PRICES, told_by_input=0.3, told_by_logprob=0.6),
    "The same, with nothing to learn": World(_LADDER, _PRICES),
    "Three cheap ones 1–5 points below the best": World((0.8, 0.83, 0.84, 0.85), _PRICES[1:], told_by_logprob=0.4),
    "Three cheap ones 2 points below, with nothing to learn": World((0.83, 0.83, 0.83, 0.85), (5, 7, 10, 100)),
}
VERDICT_WORLDS = {
    "Noise: four equal models at equal costs": World((0.7,) * 4, (1,) * 4, shared=0),
    "A cheap model twice the tolerance worse": World((0.83, 0.85), (5, 100)),
}
SERVED_WORLD = World((0.7, 0.85), (5, 100), told_by_logprob=0.7)
SERVED_ROWS = 3000
DRAWN_SHARE = 0.25
ESCALATED_SHARE = 0.3


def tested(world: World, open_rows: int, test_rows: int, draw: int) -> list[TestedPlan]:
    """The plan of each tolerance."""
    log, settings = simulated_log(world, open_rows, test_rows, draw)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        import_pair(log, "simulated", settings)
        pool = find_pool("simulated")
        return PlanResults(Study(), pool, search_plans(pool, SearchSettings(), None), "simulation").tested


def covers(test_rows: int, draw: int, *, drawn_only: bool) -> tuple[bool, float]:
    """On a served log, whether the interval holds the plan's true difference, and the error of the stated saving.

    The large model ran where the small one was unsure, and on a random share. Unless `drawn_only`, every row that has
    both outcomes is passed off as fair.
    """
    log, settings = simulated_log(SERVED_WORLD, SERVED_ROWS, test_rows + TRUTH_ROWS, draw)
    is_truth = log.index >= SERVED_ROWS + test_rows
    drawn = (np.random.default_rng([draw, 1]).random(len(log)) < DRAWN_SHARE) | is_truth
    ran = drawn | (log["m0_logprob"] < log["m0_logprob"].quantile(ESCALATED_SHARE))
    log = log.assign(m1_correct=log["m1_correct"].where(ran), fair=drawn if drawn_only else ran)
    log.loc[is_truth, "split"] = "calibration"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        import_pair(log, "simulated", settings)
        pool = find_pool("simulated")
        stored = search_plans(pool, SearchSettings(within=2, reference="m1"), None)
        stated = PlanResults(Study(), pool, stored, "simulation").own
        fresh = Replayer.of_split(stored, pool, pool.calibration)
        truth = fresh(stored.choice.at(2).plan)
    difference = (truth.qualities - fresh.rows.outcome("m1")).mean()
    saving = 1 - truth.costs.mean() / SERVED_WORLD.costs[1]
    return stated.difference.low <= difference <= stated.difference.high, (stated.saving or 0) - saving


def _coverage(test_rows: int, draws: int, *, drawn_only: bool) -> list[str]:
    share, error = np.mean([covers(test_rows, draw, drawn_only=drawn_only) for draw in range(draws)], axis=0)
    rows = "The drawn rows" if drawn_only else "All rows with both outcomes"
    return [rows, f"{test_rows:,}", f"{share:.1%}", f"{100 * error:+z.1f}"]


def _losses(world: World, open_rows: int, draws: int) -> list[str]:
    found = [tested(world, open_rows, TRUTH_ROWS, draw) for draw in range(draws)]
    losses = -100 * np.array([[own.difference.value for own in plans] for plans in found])
    errors = losses.std(axis=0, ddof=1) / np.sqrt(draws)
    return [f"{loss:z.2f} ± {error:.2f}" for loss, error in zip(losses.mean(axis=0), errors, strict=True)]


def _verdicts(world: World, test_rows: int, draws: int) -> list[str]:
    """Of a worse model, only the plans that use it alone count: a mix may truly be within the tolerance."""
    counts = Counter[str]()
    for draw in range(draws):
        for own in tested(world, OPEN_ROWS[0], test_rows, draw):
            is_wrong = len(set(world.costs)) == 1 or list(own.shares) == ["m0"]
            if own.within == 1 and is_wrong:
                counts[own.verdict] += 1
    return [str(counts.total()), str(counts[ROUTE] + counts[SWITCH]), str(counts[PROMISING])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("margin", "verdict", "coverage"))
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.part == "margin":
        header = ["Models", "Open rows", *(f"Within {within:g}" for within in TOLERANCES)]
        cases = [(name, world, rows) for name, world in MARGIN_WORLDS.items() for rows in OPEN_ROWS]
        print_table(header, ([name, f"{rows:,}", *_losses(world, rows, args.draws)] for name, world, rows in cases))
    elif args.part == "coverage":
        header = ["Taken as fair", "Test rows", "Intervals that cover", "Error of the saving, in points"]
        print_table(
            header, (_coverage(rows, args.draws, drawn_only=own) for own in (True, False) for rows in (800, 4000))
        )
    else:
        header = ["Models", "Test rows", "Plans", "`route` or `switch`", "`promising`"]
        cases = [(name, world, rows) for name, world in VERDICT_WORLDS.items() for rows in TEST_ROWS]
        print_table(header, ([name, f"{rows:,}", *_verdicts(world, rows, args.draws)] for name, world, rows in cases))


if __name__ == "__main__":
    main()
