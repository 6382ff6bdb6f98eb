"""Writes a pool's `results/`, whole or not at all."""

from pathlib import Path

import pandas as pd

from router_heads.plans.summary import PlanSummary
from router_heads.protocol.verdicts import ROUTE, SWITCH
from router_heads.reports.csv_text import csv_text
from router_heads.reports.page import rendered
from router_heads.reports.plans import tables
from router_heads.reports.plans.plot import cost_plot
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json
from router_heads.storage.typed import as_json

REPORT = "report.html"
_FILES = (REPORT, "summary.json", "savings.csv", "cost.svg", "cost.png")


def _savings_frame(summary: PlanSummary) -> pd.DataFrame:
    rows = [as_json(tested) for tested in summary.savings]
    for row in rows:
        del row["shares"], row["over_best_mix"], row["short_plan"]
        row["without_category"] = row["without_category"] or {}
    return pd.json_normalize(rows, sep="_")


def write_plan_results(summary: PlanSummary, folder: Path) -> None:
    plot = cost_plot(summary)
    page = rendered(
        "plans/report.html.jinja",
        summary=summary,
        is_advised=summary.verdict in (ROUTE, SWITCH),
        tolerances=tables.tolerance_table(summary, narrow=False),
        remarks=tables.remarks(summary),
        plot=plot,
        categories=tables.category_table(summary),
        curve=tables.curve_table(summary),
        models=tables.model_table(summary),
        oracle=tables.oracle_lines(summary),
    )
    with building(folder, replacing=_FILES) as private:
        (private / REPORT).write_text(page, encoding="utf-8")
        (private / "summary.json").write_text(to_json(summary), encoding="utf-8")
        (private / "savings.csv").write_text(csv_text(_savings_frame(summary)), encoding="utf-8")
        if plot:
            (private / "cost.svg").write_bytes(plot.svg)
            (private / "cost.png").write_bytes(plot.png)
