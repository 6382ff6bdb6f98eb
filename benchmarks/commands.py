"""Whole commands of the five-seed study, imports included, in this checkout and in an earlier commit of it."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = {
    "train": ["train", "-m", "objective=four_ratio", "seed=2026,2027,2028,2029,2030", "force=true"],
    "evaluate": ["evaluate"],
    "export": ["export", "--out", "router"],
}


def _unpack(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def _seconds(checkout: Path, arguments: list[str], folder: Path) -> float:
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    start = time.perf_counter()
    command = [sys.executable, "-m", "router_heads", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="0158f8b", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"| Command | {args.against} | This checkout | Share |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as work:
        sides = {"then": _unpack(args.against, Path(work, "checkout")), "now": ROOT}
        for name, arguments in COMMANDS.items():
            times: dict[str, list[float]] = {side: [] for side in sides}
            for _ in range(1 + args.repeats):  # the sides take turns, and the first turn only warms the caches
                for side, checkout in sides.items():
                    times[side].append(_seconds(checkout, arguments, Path(work, side)))
            then, now = (statistics.median(times[side][1:]) for side in sides)
            print(f"| `{name}` | {then:.1f} s | {now:.1f} s | {now / then:.0%} |", flush=True)


if __name__ == "__main__":
    main()
