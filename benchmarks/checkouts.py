"""This checkout and an earlier commit of it, so that one run can time both."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[1]
LAST_RELEASE = "a50002a"


@dataclass(frozen=True)
class Checkout:
    name: str
    folder: Path

    @classmethod
    def of_commit(cls, commit: str, work: Path) -> Self:
        """Unpack a commit of this repository into a new folder in `work`."""
        folder = work.resolve() / f"checkout-{commit}"
        folder.mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", "src"], cwd=folder, check=True)
        return cls(commit, folder)

    @property
    def command(self) -> list[str]:
        """The words that start its `router-heads` command."""
        return ["env", f"PYTHONPATH={self.folder / 'src'}", sys.executable, "-m", "router_heads"]

    def run(self, arguments: Sequence[str | Path], folder: Path) -> float:
        """Run its command in `folder`, with an encoder's cache of that folder's own, and return the seconds."""
        folder.mkdir(exist_ok=True)
        environment = os.environ | {"ROUTER_HEADS_CACHE": str(folder.resolve() / "cache")}
        started = time.perf_counter()
        ended = subprocess.run([*self.command, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise SystemExit(ended.stderr)
        return time.perf_counter() - started


CURRENT = Checkout("This checkout", ROOT)
