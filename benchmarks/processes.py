"""Runs a command and measures its time and its private memory. Linux only."""

import re
import subprocess
import sys
import time
from pathlib import Path


def run_measured(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of anonymous resident memory in MB. Mapped files are the page cache's, and not counted."""
    start = time.perf_counter()
    peak = 0
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        if found:
            peak = max(peak, int(found[1]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, peak / 1024
