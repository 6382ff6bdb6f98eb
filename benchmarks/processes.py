"""Runs a command and measures its time and its private memory. Linux only."""

import re
import subprocess
import sys
import time
from pathlib import Path


def run_measured(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of anonymous resident memory in MB. Mapped files are the page cache's, and not counted."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, peak / 1024
