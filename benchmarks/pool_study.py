"""Every method of a pool's study on the public pools, over five random splits. Finished fits are kept."""

import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

import router_heads as rh
from benchmarks.markdown import print_table
from benchmarks.public_logs import POOLS_FOLDER, PRICED, SPLITS, UNPRICED, in_work_folder, public_pool
from router_heads.plans.settings import DEFAULT_PREDICTOR
from router_heads.protocol.uncertainty import Difference, over_splits
from router_heads.studies.pool_findings import FLOOR
from router_heads.training.runs.study import Study

HEADS = {  # each trained method's objective and head
    "direct": (rh.Direct, rh.PaperHead),
    "gain_over_best": (rh.GainOverBest, rh.PaperHead),
    "ranking": (rh.Ranking, rh.PaperHead),
    "matrix_factorisation": (rh.Direct, rh.MatrixFactorisationHead),
    "item_response": (rh.Direct, rh.ItemResponseHead),
}
STUDY = "priced"
TEST_PER_TRAIN = 20 / 60
LEARNING_RATES = (0.003, 0.03)  # among which validation chooses, for each pool and split


def _evaluated(study: str, pools: Sequence[str], split_seeds: Sequence[int | None]) -> dict[str, Any]:
    fits = [
        rh.Fit(pool, rh.ObjectiveSettings(name, objective), head=head, optimizer={"lr": rate}, split_seed=split_seed)
        for split_seed in split_seeds
        for pool in pools
        for name, (objective, head) in HEADS.items()
        for rate in LEARNING_RATES
    ]
    quiet = rh.LoggerSettings("none")
    failures = rh.train(fits, study=study, logger=quiet).failures
    if failures:
        raise SystemExit(str(failures))
    return rh.evaluate(study, pairs=pools, plans=False, logger=quiet)


def _by_split(figure: str) -> pd.DataFrame:
    """Return a figure in points, with a row for each method and split, and a column for the mean and each pool."""
    parts = Study(STUDY).other_splits().values()
    routers = pd.concat(pd.read_csv(part.results / "routers.csv").assign(split=part.name) for part in parts)
    by_pool = 100 * routers.pivot_table(figure, ["router", "split"], "pool", sort=False)
    return pd.concat([by_pool.mean(axis=1).rename("Mean"), by_pool], axis=1)


def _gap(figures: pd.DataFrame, method: str, against: str, pool: str) -> Difference:
    return over_splits((figures.loc[method, pool] - figures.loc[against, pool]).to_numpy(), TEST_PER_TRAIN)


def _aiq_rows(figures: pd.DataFrame) -> Iterator[list[str]]:
    """Yield each method's means over the splits. Arrows mark a clear difference from the default predictor."""
    for method, means in figures.groupby("router").mean().sort_values("Mean", ascending=False).iterrows():
        cells = [str(method)]
        for pool, mean in means.items():
            gap = _gap(figures, str(method), DEFAULT_PREDICTOR, str(pool))
            cells.append(f"{mean:.{2 if pool == 'Mean' else 1}f}{' ↑' if gap.is_gain else ' ↓' if gap.is_loss else ''}")
        yield cells


def _lead_rows(figures: pd.DataFrame) -> Iterator[list[str]]:
    """Yield each method's lead over the best mixes. A star marks one that is clearly above 0."""
    for method in figures.groupby("router")["Mean"].mean().drop(FLOOR).sort_values(ascending=False).index:
        overall, *by_pool = (_gap(figures, method, FLOOR, pool) for pool in figures.columns)
        cells = [f"{overall.value:+z.2f} ± {overall.high - overall.value:.2f}"]
        cells += [f"{gap.value:+z.1f}{' *' if gap.is_gain else ''}" for gap in by_pool]
        yield [method, *(cell.replace("-", "−") for cell in cells)]


def _report() -> None:
    on_test, fixed = _by_split("test_aiq"), _by_split("test_fixed_aiq")
    print_table(["Test AIQ †", *on_test.columns], _aiq_rows(on_test))
    print_table(["Fixed AIQ over the best mixes", *fixed.columns], _lead_rows(fixed))


def main() -> None:
    logging.disable(logging.INFO)
    with in_work_folder(__doc__, [*PRICED, UNPRICED], POOLS_FOLDER, "docs/evidence/plans.md") as (data, logs):
        priced = [public_pool(name, data).name for name in logs if name in PRICED]
        if priced:
            _evaluated(STUDY, priced, range(SPLITS))
            _report()
        if UNPRICED in logs:
            methods = _evaluated(UNPRICED, [public_pool(UNPRICED, data).name], [None])["methods"]
            qualities = sorted(((figures["test_aiq"]["mean"], name) for name, figures in methods.items()), reverse=True)
            print_table(["Method", UNPRICED], ([name, f"{100 * quality:.1f}"] for quality, name in qualities))


if __name__ == "__main__":
    main()
