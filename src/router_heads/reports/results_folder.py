"""Writes a study's folder of results whole or not at all, and reads its tables back."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.errors import InputError
from router_heads.reports.csv_text import csv_text
from router_heads.reports.latex import latex_files
from router_heads.reports.page import Plot
from router_heads.reports.text_table import TextTable
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json

REPORT = "report.html"
_WRITTEN = ".files.json"  # lists what the evaluation wrote, so that the next one removes no file of the user's
_TEXT_COLUMNS = ("task", "pair", "pool", "objective", "method", "against", "router", "variant", "run_id", "category")


def plot_files(dataset: str, plots: Sequence[Plot]) -> dict[str, bytes]:
    """Return the files of one pair's or pool's plots."""
    files = {}
    for plot in plots:
        for kind, content in (("svg", plot.svg), ("png", plot.png), ("pdf", plot.pdf)):
            if content:
                files[f"plots/{dataset}-{plot.name}.{kind}"] = content
    return files


def _has_near_start(path: Path, words: bytes) -> bool:
    """Tell whether a file exists and has these words in its first 1,000 bytes."""
    return path.is_file() and words in path.read_bytes()[:1000]


def _earlier_files(folder: Path, names: Sequence[str]) -> list[str]:
    """Return the files that may be replaced: the new `names`, and whatever an earlier evaluation wrote there.

    Releases 0.1 and 0.2 left no list of their files, so theirs is worked out. If no evaluation wrote the folder,
    nothing may be replaced.
    """
    with suppress(OSError, ValueError, TypeError):
        return [*names, *map(str, json.loads((folder / _WRITTEN).read_bytes()))]
    if not (
        _has_near_start(folder / "summary.json", b'"format_version"')
        or _has_near_start(folder / REPORT, b"Should you route?")
    ):
        return []
    pairs = [path.name for path in folder.parent.glob("runs/*")]
    with suppress(OSError, ValueError, LookupError, TypeError):
        pairs += json.loads((folder / "summary.json").read_bytes())["pairs"]
    plots = ("calls", "cost", "learning")
    return [*names, *(f"plots/{pair}-{plot}.{kind}" for pair in pairs for plot in plots for kind in ("svg", "png"))]


def write_folder(
    folder: Path,
    summary: Mapping[str, Any],
    page: str,
    frames: Mapping[str, pd.DataFrame],
    tables: Sequence[TextTable],
    plots: Mapping[str, bytes],
) -> None:
    """Write the summary, the report, each frame as CSV, the tables as Markdown and LaTeX, and the plots' files."""
    texts = {"summary.json": to_json(summary), REPORT: page}
    texts |= {f"{name}.csv": csv_text(frame) for name, frame in frames.items()}
    texts |= {"tables.md": "\n".join(table.markdown() for table in tables), **latex_files(tables)}
    files = {name: text.encode() for name, text in texts.items()} | dict(plots)
    files[_WRITTEN] = to_json(list(files)).encode()
    with building(folder, replacing=_earlier_files(folder, list(files))) as private:
        for name, content in files.items():
            (private / name).parent.mkdir(exist_ok=True)
            (private / name).write_bytes(content)


def read_results(folder: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return `summary.json` and the tables, as any release's evaluation left them."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        names = ("methods", "points") if "pools" in summary else ("controls", "pairs", "objectives", "categories")
        paths = [folder / f"{name}.csv" for name in ("runs", *names, "routers", "curves")]
        paths += folder.glob("differences.csv")  # which release 0.1 did not write
        filled = [path for path in paths if path.read_text(encoding="utf-8").strip()]
        tables = {path.stem: pd.read_csv(path, converters=dict.fromkeys(_TEXT_COLUMNS, str)) for path in filled}
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has changed since evaluate wrote it ({error}). Evaluate again.") from None
    return summary, tables
