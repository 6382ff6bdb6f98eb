"""Plots a pool's cost against its quality, and writes its `results/` whole or not at all."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import Bbox

from router_heads.plans.plan import ROUTE, SWITCH
from router_heads.plans.results import TestedPlan
from router_heads.plans.summary import PlanSummary
from router_heads.reports import plan_tables
from router_heads.reports.csv_text import csv_text
from router_heads.reports.page import BLUE, DARK, GREY, ORANGE, Plot, finished, rendered, short_label, styled
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json
from router_heads.storage.typed import as_json

_OFFSETS = [(right, up) for up in (-3, 6, -12) for right in (7, -7)]
_LOG_SCALE_RATIO = 8  # of the dearest cost to the cheapest
_MOST_LABELS = 20
REPORT = "report.html"
_FILES = (REPORT, "summary.json", "savings.csv", "cost.svg", "cost.png")


class _Labels:
    """Each goes beside its point, inside the axes and clear of earlier ones, where it covers the least of the marks."""

    def __init__(self, axes: Axes, marks: np.ndarray) -> None:
        self.axes = axes
        self.marks = axes.transData.transform(marks)
        self.placed: list[Bbox] = []

    def _label(self, text: str, point: tuple[float, float], offset: tuple[int, int], colour: str) -> Annotation:
        side = "left" if offset[0] > 0 else "right"
        return self.axes.annotate(text, point, offset, textcoords="offset points", ha=side, color=colour, fontsize=8)

    def add(self, text: str, point: tuple[float, float], colour: str) -> None:
        frame = self.axes.get_window_extent()
        free = {}
        for offset in _OFFSETS:
            trial = self._label(text, point, offset, colour)
            box = trial.get_window_extent().padded(1)
            trial.remove()
            if frame.x0 < box.x0 and box.x1 < frame.x1 and not box.count_overlaps(self.placed):
                free[offset] = box
        if free:
            best = min(free, key=lambda offset: free[offset].count_contains(self.marks))
            self._label(text, point, best, colour)
            self.placed.append(free[best])


def _marks(axes: Axes, places: dict[tuple[float, float], list[TestedPlan]], reference_quality: float) -> np.ndarray:
    """Points along all that is drawn."""
    spacing = np.geomspace if axes.get_xscale() == "log" else np.linspace
    marks = [np.asarray(line.get_xydata()) for line in axes.lines if line.get_transform() is axes.transData]
    marks.append(np.column_stack([spacing(*axes.get_xlim(), 100), np.full(100, reference_quality)]))
    for (cost, _), (tested, *_) in places.items():
        gaps = np.linspace(tested.difference.low, tested.difference.high, 20)
        marks.append(np.column_stack([np.full(20, cost), reference_quality + gaps]))
    return np.vstack(marks)


def _plans(axes: Axes, summary: PlanSummary) -> dict[tuple[float, float], list[TestedPlan]]:
    """Returns the tolerances at each point."""
    places: dict[tuple[float, float], list[TestedPlan]] = {}
    for tested in summary.savings:
        places.setdefault((1000 * (tested.test_cost or 0), tested.test_quality), []).append(tested)
    for (cost, quality), alike in places.items():
        gap = alike[0].difference
        is_own = summary.own in alike
        reach = [[gap.value - gap.low], [gap.high - gap.value]]
        colour = ORANGE if is_own else BLUE
        layer = 5 if is_own else 4
        axes.errorbar(cost, quality, reach, fmt="o", color=colour, elinewidth=0.8, markersize=7, zorder=layer)
    axes.plot([], [], "o", color=ORANGE, label=f"the plan within {summary.within:g}")
    axes.plot([], [], "o", color=BLUE, label="other tolerances")
    return places


def _cost_and_quality(summary: PlanSummary) -> Plot:
    axes = Figure(figsize=(9, 5.4)).add_axes((0.11, 0.2, 0.87, 0.77), ylabel="Quality on test")
    axes.set_xlabel(f"Cost of 1,000 inputs, in {short_label(summary.cost_unit or '')}")
    models = {model: (1000 * (own.cost or 0), own.quality) for model, own in summary.models.items()}
    axes.plot(*zip(*models.values(), strict=True), "s", color=DARK, markersize=5, label="each model", zorder=3)
    segments = [np.linspace(models[cheap], models[dear], 80) for cheap, dear in pairwise(summary.mixed_models)]
    if segments:
        axes.plot(*np.vstack(segments).T, color=GREY, linewidth=1.2, label="best random mixes")
    axes.axhline(summary.own.reference_quality, color=GREY, linestyle="--", linewidth=0.8, label="the reference")
    oracle = 1000 * (summary.ceiling.cost or 0), summary.ceiling.quality
    axes.plot(*oracle, "*", color=DARK, markersize=11, label="oracle")
    places = _plans(axes, summary)
    costs = [cost for cost, _ in models.values()]
    if max(costs) > _LOG_SCALE_RATIO * min(costs) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.08)
    axes.autoscale_view()
    labels = _Labels(axes, _marks(axes, places, summary.own.reference_quality))
    for model in sorted(models, key=lambda name: name not in (summary.reference, *summary.mixed_models))[:_MOST_LABELS]:
        labels.add(short_label(model.rpartition("/")[2] or model), models[model], DARK)
    for place, alike in places.items():
        labels.add(", ".join(f"{tested.within:g}" for tested in alike), place, ORANGE if summary.own in alike else BLUE)
    axes.legend(loc="upper center", bbox_to_anchor=(0.46, -0.14), ncols=6, frameon=False, fontsize=8.5)
    caption = (
        "A plan is labelled with its tolerance in points, and its bar is the 95% interval against the reference. The "
        "plans and the mixes were chosen before test was opened. The oracle knows the outcomes, luck and all."
    )
    return finished(axes, "cost", caption)


def _cost_plot(summary: PlanSummary) -> Plot | None:
    """None for a pool without costs."""
    if summary.own.test_cost is None:
        return None
    with styled():
        return _cost_and_quality(summary)


def _savings_frame(summary: PlanSummary) -> pd.DataFrame:
    rows = [as_json(tested) for tested in summary.savings]
    for row in rows:
        del row["shares"], row["over_best_mix"], row["short_plan"]
        row["without_category"] = row["without_category"] or {}
    return pd.json_normalize(rows, sep="_")


def write_plan_results(summary: PlanSummary, folder: Path) -> None:
    plot = _cost_plot(summary)
    page = rendered(
        "plans.html.jinja",
        summary=summary,
        is_advised=summary.verdict in (ROUTE, SWITCH),
        tolerances=plan_tables.tolerance_table(summary, narrow=False),
        remarks=plan_tables.remarks(summary),
        plot=plot,
        categories=plan_tables.category_table(summary),
        curve=plan_tables.curve_table(summary),
        models=plan_tables.model_table(summary),
        oracle=plan_tables.oracle_lines(summary),
    )
    with building(folder, replacing=_FILES) as private:
        (private / REPORT).write_text(page, encoding="utf-8")
        (private / "summary.json").write_text(to_json(summary), encoding="utf-8")
        (private / "savings.csv").write_text(csv_text(_savings_frame(summary)), encoding="utf-8")
        if plot:
            (private / "cost.svg").write_bytes(plot.svg)
            (private / "cost.png").write_bytes(plot.png)
