"""The plans that `auto` chooses on the public pools, beside simple methods at the same cost, over five splits."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.public_logs import POOLS_FOLDER, PRICED, SPLITS, UNPRICED, in_work_folder, public_pool
from benchmarks.simple_plans import direct_choices, simple_methods
from router_heads import SearchSettings
from router_heads.data.catalog import pool_on_split
from router_heads.data.pool import Pool, Resplit
from router_heads.plans.choice import Replayer
from router_heads.plans.search import search_plans
from router_heads.protocol.uncertainty import over_splits

TOLERANCES = (1, 2)
TEST_PER_TRAIN = 20 / 80  # the search learns from train and validation together


def _replayer(pool: Pool, settings: SearchSettings) -> Replayer:
    """Choose as `auto` does, and only then open test."""
    stored = search_plans(pool, settings, None)
    return Replayer.of_split(stored, pool, pool.open_test(lambda pool: None))


def _measure(pool: Pool) -> Iterator[dict[str, object]]:
    """Yield each plan's points and share of the reference's cost, and its lead over each simple method at that cost."""
    replay = _replayer(pool, SearchSettings())
    choice = replay.choice
    rivals = simple_methods(pool, replay.rows)
    for within in TOLERANCES:
        for proven in (False, True):
            plan = choice.at(within, proven=proven).plan
            quality, cost = replay(plan).qualities.mean(), replay(plan).costs.mean()
            yield {
                "within": within,
                "proven": proven,
                "plan": plan.short,
                "points": 100 * (quality - replay.rows.outcome(choice.reference).mean()),
                "cost": cost / replay.rows.cost(choice.reference).mean(),
                **{
                    name: 100 * (quality - rival.quality_at(cost)) if rival else np.nan
                    for name, rival in rivals.items()
                },
            }


def _figures(name: str, data: Path) -> pd.DataFrame:
    """Return the figures of one pool's splits. Its file is kept, so that an interrupted run resumes."""
    path = Path(f"plans-{name}.csv")
    if not path.exists():
        pools = {seed: pool_on_split(public_pool(name, data), Resplit(seed)) for seed in range(SPLITS)}
        rows = [{"pool": name, "split": seed} | row for seed, pool in pools.items() for row in _measure(pool)]
        pd.DataFrame(rows).to_csv(path, index=False)
    return pd.read_csv(path)


def _by_pool(figures: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each pool's figures, and then each split's means over the pools."""
    yield from figures.groupby("pool", sort=False)
    yield "Mean", figures.groupby(["split", "within", "proven"], as_index=False).mean(numeric_only=True)


def _plan_cell(splits: pd.DataFrame) -> str:
    points, cost = splits["points"], splits["cost"]
    return f"{points.mean():+z.1f} ± {points.std():.1f} at {cost.mean():.0%} ± {100 * cost.std():.0f}".replace("-", "−")


def _lead_cell(leads: pd.Series) -> str:
    if leads.isna().any():
        return "n/a"
    gap = over_splits(leads.to_numpy(), TEST_PER_TRAIN)
    return f"{gap.value:+z.1f} ± {gap.high - gap.value:.1f}".replace("-", "−")


def _report(figures: pd.DataFrame) -> None:
    header = [f"Within {within}{kind}" for kind in ("", ", proven") for within in TOLERANCES]
    rows = (
        [pool, *(_plan_cell(splits) for _, splits in of_pool.groupby(["proven", "within"]))]
        for pool, of_pool in _by_pool(figures)
    )
    print_table(["Pool", *header], rows)
    rivals = list(figures.columns[figures.columns.get_loc("cost") + 1 :])
    header = [f"{rival}, within {within}" for within in TOLERANCES for rival in rivals]
    rows = (
        [pool, *(_lead_cell(splits[rival]) for _, splits in of_pool.groupby("within") for rival in rivals)]
        for pool, of_pool in _by_pool(figures[~figures["proven"]])
    )
    print_table(["Pool", *header], rows)


def _direct_rows(pool: Pool) -> Iterator[list[str]]:
    replay = _replayer(pool, SearchSettings(direct=True, without=["category"]))
    test = pool.open_test(lambda pool: None)
    qualities = {"`auto --direct --without category`": replay(replay.choice.active.plan).qualities}
    for method, choices in direct_choices(pool, test).items():
        qualities[method] = pool.outcomes(test)[np.arange(len(test)), choices]
    for method, of_rows in qualities.items():
        yield [method, f"{100 * pd.Series(of_rows).groupby(test.column('category')).mean().mean():.1f}"]


def main() -> None:
    logging.disable(logging.INFO)
    with in_work_folder(__doc__, [*PRICED, UNPRICED], POOLS_FOLDER, "docs/evidence/plans.md") as (data, logs):
        priced = [_figures(name, data) for name in logs if name in PRICED]
        if priced:
            _report(pd.concat(priced, ignore_index=True))
        if UNPRICED in logs:
            print_table(["Method", "Mean of the five benchmarks"], _direct_rows(public_pool(UNPRICED, data)))


if __name__ == "__main__":
    main()
