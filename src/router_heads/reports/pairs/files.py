"""Writes `results/`, whole or not at all."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.errors import InputError
from router_heads.evaluation.pairs.findings import Findings
from router_heads.reports.csv_text import csv_text
from router_heads.reports.figures import Plot
from router_heads.reports.page import rendered
from router_heads.reports.pairs.plots import PLOT_NAMES, pair_plots
from router_heads.reports.pairs.result_tables import SD_SCOPE, access_table, category_table, router_table, study_tables
from router_heads.reports.pairs.selection_tables import SelectionText
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json

_TABLES = ("runs", "controls", "pairs", "objectives", "routers", "curves", "categories")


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


def read_results(folder: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """`summary.json` and the tables, as any release's `write_results` left them."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        paths = [folder / f"{name}.csv" for name in _TABLES]
        paths += folder.glob("differences.csv")  # which release 0.1 did not write
        tables = {path.stem: _read_table(path) for path in paths if path.read_text(encoding="utf-8").strip()}
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not as evaluation wrote it ({error}). Evaluate again.") from None
    return summary, tables


def _read_table(path: Path) -> pd.DataFrame:
    texts = dict.fromkeys(("task", "pair", "objective", "against", "router", "variant", "run_id", "category"), str)
    return pd.read_csv(path, converters=texts)


def _page(findings: Findings, plots: Mapping[str, Sequence[Plot]]) -> str:
    summary = findings.summary
    return rendered(
        "pairs/report.html.jinja",
        summary=summary,
        plots=plots,
        pair_tables={pair: [router_table(findings, pair), category_table(findings, pair)] for pair in summary.pairs},
        selection=SelectionText.of(summary).lines(),
        tables=study_tables(findings),
        sd_scope=SD_SCOPE,
        access=access_table(findings),
    )


def write_results(findings: Findings, folder: Path) -> None:
    tables = study_tables(findings) + [router_table(findings, pair) for pair in findings.summary.pairs]
    files = {f"{name}.csv": csv_text(frame) for name, frame in findings.tables.items()}
    files["summary.json"] = to_json(findings.summary.to_json())
    files["tables.md"] = "\n".join(table.markdown() for table in tables)
    files["tables.tex"] = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.latex() for table in tables)
    plots = {pair: pair_plots(findings, pair) for pair in findings.summary.pairs}
    files["report.html"] = _page(findings, plots)
    with building(folder, replacing=_earlier_files(folder, files)) as private:
        (private / "plots").mkdir()
        for pair, own in plots.items():
            for plot in own:
                (private / _plot_file(pair, plot.name, "svg")).write_bytes(plot.svg)
                (private / _plot_file(pair, plot.name, "png")).write_bytes(plot.png)
        for name, text in files.items():
            (private / name).write_text(text, encoding="utf-8")
