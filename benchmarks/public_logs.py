"""The public pools, and the command line of the benchmarks that read public logs."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from router_heads import ImportSettings, import_pair
from router_heads.data.catalog import IMPORTED, find_pool, pair_names
from router_heads.data.pool import Pool

SPLITS = 5
PRICED = {
    "mmlu": "cascades/mmlu.parquet",
    "triviaqa": "cascades/triviaqa.parquet",
    "arc": "routerbench",
    **{
        name: f"pools/{name}.parquet"
        for name in ("bfcl", "reasoning", "zeroeval", "paretobandit", "swebench", "arenahard")
    },
}
UNPRICED = "routerdc"
POOLS_FOLDER = "outputs/pools-benchmark"


def public_pool(name: str, data: Path) -> Pool:
    """Return the pool, which is first imported with the defaults. `routerdc` keeps its paper's split."""
    if name not in pair_names(IMPORTED):
        if name == UNPRICED:
            import_pair(
                data / "routerdc/pool.parquet", name, ImportSettings(pool=True, split="split", category="benchmark")
            )
        else:
            import_pair(data / PRICED[name], name, ImportSettings(pool=True))
    return find_pool(name)


@contextlib.contextmanager
def in_work_folder(description: str, logs: list[str], work: str, page: str) -> Iterator[tuple[Path, list[str]]]:
    """Yields the folder of the public logs, and the names of those that were asked for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help=f"the folder of the public logs; see {page}")
    parser.add_argument("--work", type=Path, default=Path(work))
    parser.add_argument("--logs", nargs="+", choices=logs, default=logs)
    args = parser.parse_args()
    data = args.data.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(args.work):
        yield data, args.logs
