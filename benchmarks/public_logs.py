"""The command line of the benchmarks that read the public logs."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

SPLITS = 5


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
