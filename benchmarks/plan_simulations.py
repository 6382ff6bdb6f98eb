"""On invented models: wrong verdicts, and how often intervals cover the truth."""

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
from router_heads.plans.settings import SearchSettings
from router_heads.protocol.savings import saving_interval
from router_heads.training.runs.study import Study
from router_heads.workflows.importing import import_pair

OPEN_ROWS = 400
TRUTH_ROWS = 10_000  # fresh rows, which stand for the truth
TEST_ROWS = (300, 3000)
VERDICT_WORLDS = {
    "Noise: four equal models at equal costs": World((0.7,) * 4, (1,) * 4, shared=0),
    "A cheap model twice the tolerance worse": World((0.83, 0.85), (5, 100)),
}
SERVED_WORLD = World((0.7, 0.85), (5, 100), told_by_logprob=0.7)
SERVED_ROWS = 3000
DRAWN_SHARE = 0.25
ESCALATED_SHARE = 0.3
COST_ROWS = 1_000_000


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
        stated = PlanResults(Study(), pool, stored, "simulation").active
        fresh = Replayer.of_split(stored, pool, pool.calibration)
        truth = fresh(stored.choice.at(2).plan)
    difference = (truth.qualities - fresh.rows.outcome("m1")).mean()
    saving = 1 - truth.costs.mean() / SERVED_WORLD.costs[1]
    return stated.difference.low <= difference <= stated.difference.high, (stated.saving or 0) - saving


def _coverage(test_rows: int, draws: int, *, drawn_only: bool) -> list[str]:
    share, error = np.mean([covers(test_rows, draw, drawn_only=drawn_only) for draw in range(draws)], axis=0)
    rows = "The drawn rows" if drawn_only else "All rows with both outcomes"
    return [rows, f"{test_rows:,}", f"{share:.1%}", f"{100 * error:+z.1f}"]


def _saving_coverage(costs: np.ndarray, draws: int) -> list[str]:
    """Return how often the saving's interval holds the truth, and its median width. `costs` is `(population, 2)`."""
    truth = 1 - costs[:, 0].sum() / costs[:, 1].sum()
    generator = np.random.default_rng(1)
    intervals = []
    for _ in range(draws):
        test, outside = (generator.choice(costs, rows) for rows in (TEST_ROWS[0], 4 * TEST_ROWS[0]))
        intervals.append(saving_interval(test, outside))
    low, high = np.array(intervals).T
    return [f"{np.mean((low <= truth) & (truth <= high)):.1%}", f"{100 * np.median(high - low):.0f}"]


def _cost_populations() -> dict[str, np.ndarray]:
    """Return the costs of a cascade that sends 30% on, and those of its reference, for several kinds of bill."""
    generator = np.random.default_rng(0)
    kinds = {
        "Fixed": np.ones((2, COST_ROWS)),
        "Log-normal, with an SD of 1 in the logarithm": generator.lognormal(0, 1, (2, COST_ROWS)),
        "The same with an SD of 2": generator.lognormal(0, 2, (2, COST_ROWS)),
        "Pareto, with infinite variance": 1 + generator.pareto(1.5, (2, COST_ROWS)),
        "Three calls in a thousand cost 200 times as much": np.where(generator.random((2, COST_ROWS)) < 0.003, 200, 1),
    }
    goes_on = generator.random(COST_ROWS) < 0.3
    return {name: np.column_stack([0.1 * cheap + goes_on * large, large]) for name, (cheap, large) in kinds.items()}


def _verdicts(world: World, test_rows: int, draws: int) -> list[str]:
    """Of a worse model, only the plans that use it alone count: a mix may truly be within the tolerance."""
    counts = Counter[str]()
    for draw in range(draws):
        for own in tested(world, OPEN_ROWS, test_rows, draw):
            is_wrong = len(set(world.costs)) == 1 or list(own.shares) == ["m0"]
            if own.within == 1 and is_wrong:
                counts[own.verdict] += 1
    return [str(counts.total()), str(counts[ROUTE] + counts[SWITCH]), str(counts[PROMISING])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("saving", "verdict", "coverage"))
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.part == "saving":
        rows = ([name, *_saving_coverage(costs, args.draws)] for name, costs in _cost_populations().items())
        print_table(["Costs of a call", "Intervals that cover", "Their width, in points"], rows)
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
