"""Writes `results/`, whole or not at all."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.errors import InputError
from router_heads.evaluation.findings import Findings
from router_heads.reports.page import render_page
from router_heads.reports.plots import PLOT_NAMES, pair_plots
from router_heads.reports.result_tables import router_table, study_tables
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json
from router_heads.storage.text import printable

_TABLES = ("runs", "controls", "pairs", "objectives", "routers", "curves", "categories")


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(frame: pd.DataFrame) -> str:
    texts = {name: frame[name].map(_inert) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return str(frame.assign(**texts).to_csv(index=False, lineterminator="\n"))


def _earlier_files(folder: Path, names: Collection[str]) -> list[str]:
    """What an earlier evaluation wrote there: these `names`, and the plots of the pairs that it was about."""
    if not (_says(folder / "summary.json", b'"format_version"') or _says(folder / "report.html", b"Should you route?")):
        return []
    pairs = [path.name for path in folder.parent.glob("runs/*")]
    with suppress(OSError, ValueError, LookupError, TypeError):
        pairs += json.loads((folder / "summary.json").read_bytes())["pairs"]
    plots = [_plot_file(pair, name, kind) for pair in pairs for name in PLOT_NAMES for kind in ("svg", "png")]
    return [*names, *plots]


def _says(path: Path, words: bytes) -> bool:
    return path.is_file() and words in path.read_bytes()[:1000]


def _plot_file(pair: str, name: str, kind: str) -> str:
    return f"plots/{pair}-{name}.{kind}"


def read_results(folder: Path) -> Findings:
    """The findings as `write_results` left them."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        paths = [folder / f"{name}.csv" for name in _TABLES]
        tables = {path.stem: _read_table(path) for path in paths if path.read_text(encoding="utf-8").strip()}
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not as evaluation wrote it ({error}). Evaluate again.") from None
    return Findings(summary, tables)


def _read_table(path: Path) -> pd.DataFrame:
    texts = dict.fromkeys(("task", "pair", "objective", "router", "variant", "run_id", "category"), str)
    return pd.read_csv(path, converters=texts)


def write_results(findings: Findings, folder: Path) -> None:
    tables = study_tables(findings) + [router_table(findings, pair) for pair in findings.summary["pairs"]]
    files = {f"{name}.csv": csv_text(frame) for name, frame in findings.tables.items()}
    files["summary.json"] = to_json(findings.summary)
    files["tables.md"] = "\n".join(table.markdown() for table in tables)
    files["tables.tex"] = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.latex() for table in tables)
    plots = {pair: pair_plots(findings, pair) for pair in findings.summary["pairs"]}
    files["report.html"] = render_page(findings, plots)
    with building(folder, replacing=_earlier_files(folder, files)) as private:
        (private / "plots").mkdir()
        for pair, own in plots.items():
            for plot in own:
                (private / _plot_file(pair, plot.name, "svg")).write_bytes(plot.svg)
                (private / _plot_file(pair, plot.name, "png")).write_bytes(plot.png)
        for name, text in files.items():
            (private / name).write_text(text, encoding="utf-8")
