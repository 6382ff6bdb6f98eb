"""Cost against quality: every model, the best mixes, the chosen plans and the ceiling."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import Bbox

from router_heads.evaluation.plan_results import Tested
from router_heads.evaluation.plan_summary import PlanSummary
from router_heads.reports.figures import BLUE, DARK, GREY, ORANGE, Plot, finished, short_label, styled

_OFFSETS = [(7, -3, "left"), (-7, -3, "right"), (7, 6, "left"), (7, -12, "left"), (-7, 6, "right"), (-7, -12, "right")]
_LOG_SCALE_RATIO = 8  # of the dearest cost to the cheapest
_MOST_LABELS = 20


class _Labels:
    """Each goes on the first side of its point where it covers no earlier one and stays inside the axes."""

    def __init__(self, axes: Axes) -> None:
        self.axes, self.placed = axes, list[Bbox]()

    def add(self, text: str, point: tuple[float, float], colour: str) -> None:
        frame = self.axes.get_window_extent()
        for right, up, side in _OFFSETS:
            label = self.axes.annotate(text, point, (right, up), textcoords="offset points", ha=side, color=colour)
            label.set_fontsize(8)
            box = label.get_window_extent()
            if frame.x0 < box.x0 and box.x1 < frame.x1 and not box.count_overlaps(self.placed):
                self.placed.append(box)
                return
            label.remove()


def _plans(axes: Axes, summary: PlanSummary) -> dict[tuple[float, float], list[Tested]]:
    """Returns the tolerances at each point."""
    places: dict[tuple[float, float], list[Tested]] = {}
    for tested in summary.savings:
        places.setdefault((1000 * (tested.test_cost or 0), tested.test_quality), []).append(tested)
    for (cost, quality), alike in places.items():
        gap, is_own = alike[0].difference, summary.own in alike
        reach = [[gap.value - gap.low], [gap.high - gap.value]]
        colour = ORANGE if is_own else BLUE
        axes.errorbar(cost, quality, reach, fmt="o", color=colour, elinewidth=0.8, markersize=7, zorder=4 + is_own)
    axes.plot([], [], "o", color=ORANGE, label=f"the plan within {summary.within:g}")
    axes.plot([], [], "o", color=BLUE, label="other tolerances")
    return places


def _cost_and_quality(summary: PlanSummary) -> Plot:
    axes = Figure(figsize=(9, 5.4)).add_axes((0.08, 0.2, 0.9, 0.77), ylabel="Quality on test")
    axes.set_xlabel(f"{short_label(summary.cost_unit or '')} per 1,000 inputs")
    models = {model: (1000 * (own.cost or 0), own.quality) for model, own in summary.models.items()}
    axes.plot(*zip(*models.values(), strict=True), "s", color=DARK, markersize=5, label="each model", zorder=3)
    segments = [np.linspace(models[cheap], models[dear], 40) for cheap, dear in pairwise(summary.mixed_models)]
    if segments:
        axes.plot(*np.vstack(segments).T, color=GREY, linewidth=1.2, label="best random mixes")
    axes.axhline(summary.own.reference_quality, color=GREY, linestyle="--", linewidth=0.8, label="the reference")
    ceiling = 1000 * (summary.ceiling.cost or 0), summary.ceiling.quality
    axes.plot(*ceiling, "*", color=DARK, markersize=11, label="ceiling")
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
    labels = _Labels(axes)
    for model in sorted(models, key=lambda name: name not in (summary.reference, *summary.mixed_models))[:_MOST_LABELS]:
        labels.add(short_label(model.rpartition("/")[2] or model), models[model], DARK)
    for place, alike in places.items():
        labels.add(", ".join(f"{tested.within:g}" for tested in alike), place, ORANGE if summary.own in alike else BLUE)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=6, frameon=False, fontsize=8.5)
    caption = (
        "A plan is labelled with its tolerance in points, and its bar is the 95% interval against the reference. The "
        "plans and the mixes were chosen before test was opened. The ceiling knows the outcomes, which no plan can."
    )
    return finished(axes, "cost", caption)


def cost_plot(summary: PlanSummary) -> Plot | None:
    """None for a pool without costs."""
    if summary.own.test_cost is None:
        return None
    with styled():
        return _cost_and_quality(summary)
