"""Whole commands, imports included, in this checkout and in an earlier commit of it.

It times the five-seed study and, given the public logs, `auto` on two of them.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.checkouts import CURRENT, LAST_RELEASE, Checkout
from benchmarks.markdown import print_table

Commands = dict[str, list[str | Path]]
STUDY: Commands = {
    "`train`": ["train", "-m", "objective=four_ratio", "seed=2026,2027,2028,2029,2030"],
    "`evaluate`": ["evaluate"],
    "`export`": ["export", "--out", "router"],
}


def _searches(data: Path) -> Commands:
    return {
        "`auto` on bfcl, with hashing": ["auto", data / "pools/bfcl.parquet", "--name", "b", "--encoder", "hashing"],
        "`auto` on MMLU, with the default encoder": ["auto", data / "cascades/mmlu.parquet", "--name", "m"],
    }


def _rows(commands: Commands, sides: Sequence[Checkout], repeats: int, work: Path) -> Iterator[list[str]]:
    """Yield each command's median times. The sides take turns, and each repeat has a folder of its own."""
    for name, arguments in commands.items():
        times = [[side.run(arguments, work / f"{side.name} {turn}") for side in sides] for turn in range(repeats)]
        then, now = map(statistics.median, zip(*times, strict=True))
        yield [name, f"{then:.1f} s", f"{now:.1f} s", f"{now / then:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=LAST_RELEASE, metavar="COMMIT")
    parser.add_argument("--data", type=Path, help="the folder of the public logs; see docs/evidence/plans.md")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    commands = STUDY | (_searches(args.data.resolve()) if args.data else {})
    with tempfile.TemporaryDirectory() as folder:
        sides = [Checkout.of_commit(args.against, Path(folder)), CURRENT]
        header = ["Command", *(side.name for side in sides), "Share"]
        print_table(header, _rows(commands, sides, args.repeats, Path(folder)))


if __name__ == "__main__":
    main()
