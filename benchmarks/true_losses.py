"""What the chosen and the proven plans truly lose. A log is taken as the population, and each search gets a resample.

The reference is the population's best model. A row that is drawn twice counts as two separate inputs, as a new draw
from the population would. The search is not given the vectors of a real log's texts: it would memorise the rows that it
is then scored on, which flatters it.
"""

import argparse
import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.public_logs import PRICED
from benchmarks.simulated_pools import World, simulated_log
from router_heads import ImportSettings, SearchSettings, import_pair
from router_heads.data.catalog import find_pool
from router_heads.data.folds import FOLDS, Fold, TrainAndValidationRows
from router_heads.data.pool import Pool
from router_heads.plans.choice import Replayer
from router_heads.plans.rows import PoolRows, read_rows
from router_heads.plans.search import best_model, search_rows
from router_heads.plans.settings import TOLERANCES

POPULATION = 20_000  # rows of an invented log
_LADDER = (0.6, 0.7, 0.78, 0.82, 0.85)
_PRICES = (1, 3, 10, 30, 100)
_CHEAP = (5, 7, 9, 11, 100)
WORLDS = {
    "Five models from 60% to 85%": World(_LADDER, _PRICES, told_by_input=0.3, told_by_logprob=0.6),
    "The same, with nothing to learn": World(_LADDER, _PRICES),
    "Three cheap ones 1–5 points below the best": World((0.8, 0.83, 0.84, 0.85), _PRICES[1:], told_by_logprob=0.4),
    "Three cheap ones 2 points below": World((0.83, 0.83, 0.83, 0.85), (5, 7, 10, 100)),
    "Eleven cheap ones 1.5 points below": World((*[0.835] * 11, 0.85), (*range(5, 16), 100), has_logprobs=False),
    "The same, with cascades on noise": World((*[0.835] * 11, 0.85), (*range(5, 16), 100)),
    "One that is never better, 1.2 points below": World((0.838, 0.85), (5, 100), shared=0.9999),
    "Graded outcomes, four 1.2 points below": World((*[0.838] * 4, 0.85), _CHEAP, is_graded=True),
    "Conversations, four 1.5 points below": World((*[0.835] * 4, 0.85), _CHEAP, mean_turns=5),
}


def _resample(population: PoolRows, rows: int, generator: np.random.Generator) -> PoolRows:
    """Return about so many rows, in whole units that are drawn with replacement."""
    members = pd.Series(population.units).groupby(population.units).indices
    drawn = [members[unit] for unit in generator.integers(len(members), size=rows * len(members) // len(population))]
    units = np.repeat(np.arange(len(drawn)), list(map(len, drawn)))
    return replace(population.take(np.concatenate(drawn)), units=units)


def truths(pool: Pool, population: PoolRows, rows: int, draw: int) -> np.ndarray:
    """Return `(2, tolerances, 2)`: of the chosen and of the proven plans, the true loss in points and saving."""
    sample = _resample(population, rows, np.random.default_rng(draw))
    folds = [Fold("fold", sample.units % FOLDS != fold, sample.units % FOLDS == fold) for fold in range(FOLDS)]
    stored = search_rows(pool, sample, SearchSettings(reference=best_model(population)), None, folds=folds)
    choice = stored.choice
    replay = Replayer(stored, population)
    quality, cost = population.outcome(choice.reference).mean(), population.cost(choice.reference).mean()
    assert choice.proven
    replayed = [[replay(chosen.plan) for chosen in plans] for plans in (choice.chosen, choice.proven)]
    return np.array(
        [[[100 * (quality - on.qualities.mean()), 1 - on.costs.mean() / cost] for on in kind] for kind in replayed]
    )


def world_population(world: World, rows: int = POPULATION) -> tuple[Pool, PoolRows]:
    """Import an invented log into the working directory, and return its rows."""
    log, settings = simulated_log(world, rows, 10, draw=0, exact=True)
    import_pair(log, "population", replace(settings, force=True))
    pool = find_pool("population")
    return pool, read_rows(pool, TrainAndValidationRows(pool, "open"), [])


def _real_population(path: Path) -> tuple[Pool, PoolRows]:
    """Nearly all rows are kept outside test. Each is a unit, since a log's topics are not what is drawn."""
    settings = ImportSettings(pool=True, encoder="hashing", fractions=(0.8, 0.195, 0.005), force=True)
    import_pair(path, "population", settings)
    pool = find_pool("population")
    rows = read_rows(pool, TrainAndValidationRows(pool, "open"), [])
    rows = rows.take(np.flatnonzero(rows.fair))
    inputs = {branch: values for branch, values in rows.inputs.items() if branch != "text"}
    return pool, replace(rows, inputs=inputs, units=np.arange(len(rows)))


def _row(name: str, pool: Pool, population: PoolRows, rows: int, draws: int) -> list[str]:
    chosen, proven = np.stack([truths(pool, population, rows, draw) for draw in range(draws)], axis=1)
    past = (proven[..., 0] > np.add(TOLERANCES, 1e-9)).sum(axis=0)
    mean_losses = chosen[..., 0].mean(axis=0)
    error = chosen[..., 0].std(axis=0, ddof=1).max() / np.sqrt(draws)
    return [
        name,
        f"{rows:,}",
        str(draws),
        " / ".join(map(str, past)),
        f"{proven[:, TOLERANCES.index(1), 1].mean():z.0%}",
        " / ".join(f"{loss:z.2f}".replace("-", "−") for loss in mean_losses),
        f"{error:.2f}",
    ]


def _rows(args: argparse.Namespace) -> Iterator[list[str]]:
    if args.data:
        for name in args.logs:
            pool, population = _real_population(args.data / PRICED[name])
            yield _row(name, pool, population, int(0.8 * len(population)), args.draws)
        return
    for number, (name, world) in enumerate(WORLDS.items(), 1):
        if number in args.worlds:
            pool, population = world_population(world)
            for rows in args.rows:
                yield _row(name, pool, population, rows, args.draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--worlds", type=int, nargs="+", default=range(1, len(WORLDS) + 1), help="by number, from 1")
    parser.add_argument("--rows", type=int, nargs="+", default=[400, 1500], help="of an invented sample")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), help="the folder of the public logs")
    parser.add_argument("--logs", nargs="+", choices=PRICED, default=list(PRICED))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    header = ["Models", "Rows", "Searches", "Proven plans past their tolerance", "Proven saving within 1"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print_table([*header, "Mean loss of the default plans", "Largest SE"], _rows(args))


if __name__ == "__main__":
    main()
