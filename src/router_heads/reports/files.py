"""Writes `results/`, whole or not at all."""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.evaluation.findings import Findings
from router_heads.reports.page import render_page
from router_heads.reports.plots import pair_plots
from router_heads.reports.result_tables import router_table, study_tables
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + value if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def csv_text(frame: pd.DataFrame) -> str:
    texts = {name: frame[name].map(_inert) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return str(frame.assign(**texts).to_csv(index=False, lineterminator="\n"))


def write_results(findings: Findings, folder: Path) -> None:
    tables = study_tables(findings) + [router_table(findings, pair) for pair in findings.summary["pairs"]]
    files = {f"{name}.csv": csv_text(frame) for name, frame in findings.tables.items()}
    files["summary.json"] = to_json(findings.summary)
    files["tables.md"] = "\n".join(table.markdown() for table in tables)
    files["tables.tex"] = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.latex() for table in tables)
    plots = {pair: pair_plots(findings, pair) for pair in findings.summary["pairs"]}
    files["report.html"] = render_page(findings, plots)
    with building(folder, replace=True) as private:
        (private / "plots").mkdir()
        for pair, own in plots.items():
            for plot in own:
                (private / "plots" / f"{pair}-{plot.name}.svg").write_bytes(plot.svg)
                (private / "plots" / f"{pair}-{plot.name}.png").write_bytes(plot.png)
        for name, text in files.items():
            (private / name).write_text(text, encoding="utf-8")
        for theirs in folder.glob("*"):  # what the user has put there stays
            if not (private / theirs.name).exists():
                (shutil.copytree if theirs.is_dir() else shutil.copy2)(theirs, private / theirs.name)
