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
from router_heads.studies.pool_findings import FLOOR

HEADS = {  # each trained method's objective and head
    "direct": (rh.Direct, rh.PaperHead),
    "gain_over_best": (rh.GainOverBest, rh.PaperHead),
    "ranking": (rh.Ranking, rh.PaperHead),
    "matrix_factorisation": (rh.Direct, rh.MatrixFactorisationHead),
    "item_response": (rh.Direct, rh.ItemResponseHead),
}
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


def _rows(means: pd.DataFrame, differences: pd.DataFrame) -> Iterator[list[str]]:
    """Yield each method's mean AIQ on each pool. Arrows mark a clear difference from the default predictor."""
    against_default = differences[differences["against"] == DEFAULT_PREDICTOR].set_index(["method", "pair"])
    for method, row in means.sort_values("mean", ascending=False).iterrows():
        cells = [str(method)]
        for pool, value in row.items():
            low, high = against_default[["low", "high"]].T.get((method, pool), (0, 0))
            cells.append(f"{100 * value:.1f}{' ↑' if low > 0 else ' ↓' if high < 0 else ''}")
        yield cells


def _interval(differences: pd.DataFrame, method: str, against: str, pool: str) -> str:
    if method == against:
        return ""
    row = differences.set_index(["method", "against", "pair"]).loc[method, against, pool]
    return f"{100 * row['difference']:+.2f} ± {100 * (row['high'] - row['difference']):.2f}".replace("-", "−")


def _report(splits: dict[str, Any]) -> None:
    means = pd.DataFrame(splits["means"]).fillna({"pair": "mean"}).pivot_table("mean", "method", "pair", sort=False)
    differences = pd.DataFrame(splits["differences"]).fillna({"pair": "mean"})
    print_table(["Method", *means.columns], _rows(means, differences))
    overall = means["mean"].sort_values(ascending=False).index
    print_table(
        ["Method", f"Against {DEFAULT_PREDICTOR}", f"Against the {FLOOR}"],
        (
            [name, *(_interval(differences, name, other, "mean") for other in (DEFAULT_PREDICTOR, FLOOR))]
            for name in overall
        ),
    )
    print_table(
        ["Pool", f"{DEFAULT_PREDICTOR} against the {FLOOR}"],
        ([pool, _interval(differences, DEFAULT_PREDICTOR, FLOOR, pool)] for pool in means.columns),
    )


def main() -> None:
    logging.disable(logging.INFO)
    with in_work_folder(__doc__, [*PRICED, UNPRICED], POOLS_FOLDER, "docs/plans.md") as (data, logs):
        priced = [public_pool(name, data).name for name in logs if name in PRICED]
        if priced:
            _report(_evaluated("priced", priced, range(SPLITS))["splits"])
        if UNPRICED in logs:
            methods = _evaluated(UNPRICED, [public_pool(UNPRICED, data).name], [None])["methods"]
            qualities = sorted(((figures["test_aiq"]["mean"], name) for name, figures in methods.items()), reverse=True)
            print_table(["Method", UNPRICED], ([name, f"{100 * quality:.1f}"] for quality, name in qualities))


if __name__ == "__main__":
    main()
