"""One pair's plots."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from router_heads.evaluation.pairs.findings import HINDSIGHT, Findings
from router_heads.reports.figures import BLUE, DARK, GREY, ORANGE, Plot, finished, short_label, styled

OTHERS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", BLUE, ORANGE, GREY, DARK)
OTHER_BASELINES = 2
PLOT_NAMES = ("calls", "cost", "learning")


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure(figsize=(5.2, 4.6)).add_axes((0.17, 0.33, 0.78, 0.59), xlabel=x, ylabel=y)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    return axes


def _finished(axes: Axes, name: str, caption: str) -> Plot:
    axes.legend(loc="upper center", bbox_to_anchor=(0.44, -0.18), ncols=2, frameon=False, fontsize=8.5)
    return finished(axes, name, caption)


def _line(axes: Axes, curve: pd.DataFrame, x: str, colour: str, label: str, width: float, style: str = "-") -> None:
    axes.plot(curve[x], curve["metric"], style, color=colour, label=label, linewidth=width, zorder=2 + width)
    if width > 1.5 and curve["metric_sd"].notna().all():
        low, high = (curve["metric"] + sign * curve["metric_sd"] for sign in (-1, 1))
        axes.fill_between(curve[x], low, high, color=colour, alpha=0.2, linewidth=0)


def _quality(findings: Findings, pair: str, x: str) -> Plot:
    about = findings.summary.pairs[pair]
    split = findings.summary.split
    curves = dict(list(findings.of_pair("curves", pair).groupby("router")))
    routers = findings.of_pair("routers", pair).set_index("router")
    label = "Calls to the large model" if x == "call" else f"Cost per input ({short_label(about.cost_unit or '')})"
    axes = _axes(
        f"{short_label(pair, 36)}, on {split}", label, "Accuracy" if about.metric == "accuracy" else "Macro-F1"
    )
    for name, colour, width in ((about.router, BLUE, 2.0), ("confidence", ORANGE, 1.4)):
        if name in curves:
            _line(axes, curves[name], x, colour, short_label(name), width)
            point = routers.loc[name, f"{split}_{x}"], routers.loc[name, f"{split}_metric"]
            axes.plot(*point, "o", color=colour, markeredgecolor="white", markersize=9, zorder=9)
    axes.plot([], [], "o", color=DARK, label="operating point")
    caption = "Thresholds fitted on validation, for every budget. The band is one SD over seeds."
    if x == "call":
        rest = routers[(routers["kind"] == "baseline") & ~routers.index.isin(["confidence", "random"])]
        for name, colour in zip(rest.nlargest(OTHER_BASELINES, "validation_score25").index, OTHERS, strict=False):
            _line(axes, curves[name], x, colour, name, 1.0)
        _line(axes, curves["random"], x, GREY, "random", 1.0)
        _line(axes, curves[HINDSIGHT], x, DARK, "ceiling (exact budgets †)", 1.0, ":")
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        caption += " The ceiling ranks rows by their known outcomes, which no router can."
        if len(rest):
            caption += " Of the other baselines, the best on validation are drawn."
    for model, alone, style in (("small", about.small_alone, "--"), ("large", about.large_alone, "-.")):
        axes.axhline(alone, color=GREY, linestyle=style, linewidth=0.9, label=f"{model} model alone")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _finished(axes, "calls" if x == "call" else "cost", caption)


def _learning(findings: Findings, pair: str) -> Plot:
    axes = _axes(f"{short_label(pair, 30)}, learning curves", "Epoch", "Validation Score25")
    for index, (objective, runs) in enumerate(findings.of_pair("histories", pair).groupby("objective")):
        colour = OTHERS[index % len(OTHERS)]
        kept = runs[runs["kept"]]
        for _, run in runs.groupby("seed"):
            axes.plot(run["epoch"], run["validation_score25"], color=colour, linewidth=0.8, alpha=0.6)
        axes.plot(
            kept["epoch"],
            kept["validation_score25"],
            "o",
            color=colour,
            markersize=4,
            label=short_label(str(objective)),
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finished(axes, "learning", "One line for each seed. The dot is the epoch that was kept.")


def _plots(findings: Findings, pair: str) -> Iterator[Plot]:
    yield _quality(findings, pair, "call")
    if findings.summary.pairs[pair].cost_unit is not None:
        yield _quality(findings, pair, "cost")
    yield _learning(findings, pair)


def pair_plots(findings: Findings, pair: str) -> list[Plot]:
    with styled():
        return list(_plots(findings, pair))
