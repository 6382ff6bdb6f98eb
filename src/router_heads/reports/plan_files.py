"""Plots a pool's cost against its quality, and writes its `results/` whole or not at all."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from router_heads.plans.plan import PROMISING, ROUTE, SWITCH
from router_heads.plans.results import TestedPlan, at_tolerance
from router_heads.plans.summary import PlanSummary
from router_heads.reports import plan_headline, plan_tables
from router_heads.reports.csv_text import csv_text
from router_heads.reports.labels import Labels
from router_heads.reports.page import (
    BLUE,
    DARK,
    GREY,
    ORANGE,
    Plot,
    as_cost_axis,
    as_quality_axis,
    finished,
    rendered,
    short_label,
    styled,
)
from router_heads.reports.results_folder import REPORT
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json
from router_heads.storage.typed import as_json

_MIXES = "best random mixes"
_CAPTION = (
    "A plan is labelled with its tolerance in points, and its bar is the 95% interval against the reference. The "
    "plans and the mixes were chosen before test was opened. The oracle knows the outcomes, including the lucky "
    "guesses."
)
_MOST_LABELS = 20
_FILES = (REPORT, "summary.json", "savings.csv", "cost.svg", "cost.png")


PlansByPoint = dict[tuple[float, float], list[TestedPlan]]  # the plans at each point (cost, quality) of the plot


def _along_lines(axes: Axes, reference_quality: float) -> np.ndarray:
    """Return points along the line of the mixes and the reference's line, which labels should avoid."""
    spacing = np.geomspace if axes.get_xscale() == "log" else np.linspace
    lines = [np.asarray(line.get_xydata()) for line in axes.lines if line.get_label() == _MIXES]
    return np.vstack([*lines, np.column_stack([spacing(*axes.get_xlim(), 200), np.full(200, reference_quality)])])


def _along_bars(plans_by_point: PlansByPoint, reference_quality: float) -> np.ndarray:
    """Return points along the plans' error bars, which labels must not cover."""
    bars = []
    for (cost, _), (tested, *_) in plans_by_point.items():
        gaps = np.linspace(tested.difference.low, tested.difference.high, 40)
        bars.append(np.column_stack([np.full(len(gaps), cost), reference_quality + gaps]))
    return np.vstack(bars)


def _draw_plans(axes: Axes, summary: PlanSummary) -> PlansByPoint:
    """Draw each plan with its 95% interval, the active one in orange, and return the plans at each point."""
    is_proven = summary.in_force == "proven"
    shown = [*filter(None, [summary.budget]), *(summary.proven_savings if is_proven else summary.savings)]
    if is_proven and summary.verdict == PROMISING:
        shown.append(at_tolerance(summary.savings, summary.within))
    plans_by_point: PlansByPoint = {}
    for tested in shown:
        plans_by_point.setdefault((1000 * (tested.test_cost or 0), tested.test_quality), []).append(tested)
    for (cost, quality), plans_here in plans_by_point.items():
        gap = plans_here[0].difference
        is_active = summary.active in plans_here
        bar_lengths = [[gap.value - gap.low], [gap.high - gap.value]]
        colour = ORANGE if is_active else BLUE
        layer = 5 if is_active else 4
        axes.errorbar(cost, quality, bar_lengths, fmt="o", color=colour, elinewidth=0.8, markersize=7, zorder=layer)
    axes.plot([], [], "o", color=ORANGE, label="the active plan")
    axes.plot([], [], "o", color=BLUE, label="other plans")
    return plans_by_point


def _plan_label(tested: TestedPlan, summary: PlanSummary) -> str:
    """Return a plan's label in the plot: its tolerance, or "budget"."""
    if tested is summary.budget:
        return "budget"
    is_unproven = summary.in_force == "proven" and tested not in summary.proven_savings
    return f"{tested.within:g} (unproven)" if is_unproven else f"{tested.within:g}"


def _cost_and_quality(summary: PlanSummary) -> Axes:
    """Return axes with the cost and test quality of each model, the best mixes, the oracle and the plans."""
    axes = Figure(figsize=(9, 5.4)).add_axes((0.11, 0.2, 0.87, 0.77), ylabel="Quality on test")
    axes.set_xlabel(f"Cost of 1,000 inputs, in {short_label(summary.cost_unit or '')}")
    reference_quality = summary.active.reference_quality
    models = {model: (1000 * (alone.cost or 0), alone.quality) for model, alone in summary.models.items()}
    axes.plot(*zip(*models.values(), strict=True), "s", color=DARK, markersize=5, label="each model", zorder=3)
    segments = [
        np.linspace(models[cheap], models[expensive], 1000) for cheap, expensive in pairwise(summary.mixed_models)
    ]
    if segments:
        axes.plot(*np.vstack(segments).T, color=GREY, linewidth=1.2, label=_MIXES)
    axes.axhline(reference_quality, color=GREY, linestyle="--", linewidth=0.8, label="the reference")
    oracle = 1000 * (summary.ceiling.cost or 0), summary.ceiling.quality
    axes.plot(*oracle, "*", color=DARK, markersize=11, label="oracle", clip_on=False)
    plans_by_point = _draw_plans(axes, summary)
    as_cost_axis(axes, [cost for cost, _ in models.values()])
    axes.margins(x=0.08)
    as_quality_axis(axes)
    marks = np.vstack([list(models.values()), oracle, _along_bars(plans_by_point, reference_quality)])
    labels = Labels(axes, marks, _along_lines(axes, reference_quality))
    # Earlier labels get the better places, so the active plan and the models that matter to it go first.
    for point, plans_here in sorted(plans_by_point.items(), key=lambda item: summary.active not in item[1]):
        names = [_plan_label(tested, summary) for tested in plans_here]
        labels.add(", ".join(names), point, ORANGE if summary.active in plans_here else BLUE)
    key_models = (summary.reference, *summary.active.shares, *summary.mixed_models)
    for model in sorted(models, key=lambda name: name not in key_models)[:_MOST_LABELS]:
        labels.add(short_label(model.rpartition("/")[2] or model), models[model], DARK)
    axes.legend(loc="upper center", bbox_to_anchor=(0.46, -0.14), ncols=6, frameon=False, fontsize=8.5)
    return axes


def _cost_plot(summary: PlanSummary) -> Plot | None:
    """Return the plot of cost against quality, or None for a pool without costs."""
    if summary.active.test_cost is None:
        return None
    with styled():
        return finished(_cost_and_quality(summary), "cost", _CAPTION)


def _savings_frame(summary: PlanSummary) -> pd.DataFrame:
    """Return the rows of `savings.csv`: one for each tolerance's default plan, with nested figures as columns."""
    rows = [as_json(tested) for tested in summary.savings]
    for row in rows:
        del row["shares"], row["over_best_mix"], row["short_plan"]
        row["without_category"] = row["without_category"] or {}
        row["seconds"] = row["seconds"] or {}
    return pd.json_normalize(rows, sep="_")


def write_plan_results(summary: PlanSummary, folder: Path, method_keys: dict[str, Any]) -> None:
    """Write a pool's report, summary, table of savings and plot.

    `method_keys` has the keys that the comparison of methods adds to `summary.json`.
    """
    plot = _cost_plot(summary)
    is_proven = summary.in_force == "proven"
    # For each table, whether it shows the proven plans. That of the active plan comes first.
    proven_flags = [is_proven, not is_proven] if summary.proven else [False]
    page = rendered(
        "plans.html.jinja",
        summary=summary,
        is_advised=summary.verdict in (ROUTE, SWITCH),
        advice=plan_headline.advice(summary),
        tiles=plan_headline.tiles(summary),
        tolerance_tables=[plan_tables.tolerance_table(summary, proven=proven, narrow=False) for proven in proven_flags],
        remarks=plan_tables.remarks(summary),
        plot=plot,
        categories=plan_tables.category_table(summary),
        curve=plan_tables.curve_table(summary),
        models=plan_tables.model_table(summary),
        oracle=plan_tables.oracle_lines(summary),
    )
    with building(folder, replacing=_FILES) as private:
        (private / REPORT).write_text(page, encoding="utf-8")
        (private / "summary.json").write_text(to_json(as_json(summary) | method_keys), encoding="utf-8")
        (private / "savings.csv").write_text(csv_text(_savings_frame(summary)), encoding="utf-8")
        if plot:
            (private / "cost.svg").write_bytes(plot.svg)
            (private / "cost.png").write_bytes(plot.png)
