"""`auto` on public logs of many models, beside simple methods on the same splits. An interrupted run resumes."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.public_logs import SPLITS, in_work_folder
from benchmarks.simple_plans import Figures, agreement_rule, direct_choices, threshold_cascades
from router_heads import ImportSettings, SearchSettings, auto
from router_heads.data.catalog import find_pool
from router_heads.data.pool import Pool, Split


@dataclass(frozen=True)
class Priced:
    path: str
    search: SearchSettings
    simple_methods: Callable[[Pool, Split, str], dict[str, Figures]] | None = None


PRICED = {
    "mmlu": Priced("cascades/mmlu.parquet", SearchSettings(), threshold_cascades),
    "triviaqa": Priced("cascades/triviaqa.parquet", SearchSettings(), threshold_cascades),
    "arc": Priced("routerbench", SearchSettings(within=2, reference="gpt-4"), agreement_rule),
    "bfcl": Priced("pools/bfcl.parquet", SearchSettings(within=2)),
}
UNPRICED = "routerdc"


def _opened(name: str) -> tuple[Pool, Split]:
    pool = find_pool(name)
    return pool, pool.open_test(lambda pool: None)  # auto has logged an opening


def _spread(values: list[float], form: str) -> str:
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form.lstrip('+')}}"


def _priced_rows(name: str, data: Path) -> Iterator[list[str]]:
    log = PRICED[name]
    found = defaultdict[str, list[Figures]](list)
    verdicts = []
    for split in range(SPLITS):
        result = auto(data / log.path, f"{name}-{split}", ImportSettings(seed=split), log.search, with_encoder=False)
        print(result["sentence"], file=sys.stderr)
        usual = next(tested for tested in result["savings"] if tested["within"] == log.search.within)
        for flag, tested in (("", usual), (" --proven", result["proven"])):
            figures = Figures(100 * tested["difference"]["value"], 1 - tested["saving"])
            found[f"`auto --within {log.search.within:g}{flag}`"].append(figures)
        verdicts.append(f"{usual['verdict']}/{result['proven']['verdict']}")
        if log.simple_methods:
            for method, figures in log.simple_methods(*_opened(f"{name}-{split}"), result["reference"]).items():
                found[method].append(figures)
    print(name, *verdicts, file=sys.stderr)
    for method, splits in found.items():
        points = [own.points for own in splits]
        shares = [own.cost_share for own in splits]
        yield [name, method, _spread(points, "+.1f"), _spread(shares, ".0%")]


def _direct_rows(data: Path) -> Iterator[list[str]]:
    settings = ImportSettings(split="split", category="benchmark")
    search = SearchSettings(direct=True, without=["category"])
    result = auto(data / "routerdc/pool.parquet", UNPRICED, settings, search, with_encoder=False)
    print(result["sentence"], file=sys.stderr)
    yield [
        "`auto --direct --without category`",
        f"{100 * np.mean([row['quality'] for row in result['categories']]):.1f}",
    ]
    pool, test = _opened(UNPRICED)
    for method, choices in direct_choices(pool, test).items():
        qualities = pd.Series(pool.outcomes(test)[np.arange(len(test)), choices])
        yield [method, f"{100 * qualities.groupby(test.column('category')).mean().mean():.1f}"]


def main() -> None:
    logging.disable(logging.INFO)
    with in_work_folder(__doc__, [*PRICED, UNPRICED], "outputs/plans-benchmark", "docs/plans.md") as (data, logs):
        rows = (row for name in logs if name in PRICED for row in _priced_rows(name, data))
        print_table(["Log", "Method", "Points", "Cost"], rows)
        if UNPRICED in logs:
            print_table(["Method", "Mean of the five benchmarks"], _direct_rows(data))


if __name__ == "__main__":
    main()
