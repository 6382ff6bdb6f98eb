"""Draws the plots of a study of pairs, and writes its `results/` whole or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from router_heads.reports import method_curves
from router_heads.reports.page import (
    BLUE,
    COLOURS,
    DARK,
    GREY,
    ORANGE,
    Plot,
    as_quality_axis,
    finished,
    rendered,
    short_label,
    styled,
)
from router_heads.reports.results_folder import plot_files, write_folder
from router_heads.reports.selection_tables import SelectionText
from router_heads.reports.study_tables import SD_SCOPE, access_table, category_table, router_table, study_tables
from router_heads.studies.findings import HINDSIGHT, Findings

OTHER_BASELINES = 2  # how many baselines a plot shows besides confidence and random


def _axes(title: str, x_label: str, y_label: str) -> Axes:
    """Return new axes with a title, and with room below for the legend."""
    axes = Figure(figsize=(5.2, 4.6)).add_axes((0.17, 0.33, 0.78, 0.59), xlabel=x_label, ylabel=y_label)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    return axes


def _finished(axes: Axes, name: str, caption: str) -> Plot:
    """Add the legend below the axes, and render the plot."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.44, -0.18), ncols=2, frameon=False, fontsize=8.5)
    return finished(axes, name, caption)


def _line(axes: Axes, curve: pd.DataFrame, x: str, colour: str, label: str, width: float, style: str = "-") -> None:
    """Draw a curve of the metric against the column `x`. A thick line also gets a band of one SD."""
    axes.plot(curve[x], curve["metric"], style, color=colour, label=label, linewidth=width, zorder=2 + width)
    if width > 1.5 and curve["metric_sd"].notna().all():
        low, high = (curve["metric"] + sign * curve["metric_sd"] for sign in (-1, 1))
        axes.fill_between(curve[x], low, high, color=colour, alpha=0.2, linewidth=0)


def _quality_plot(findings: Findings, pair: str, x: str) -> Plot:
    """Plot a pair's metric against `x`, which is "call" or "cost", for its router and the confidence baseline.

    The plot against calls also has the best other baselines, random routing and the ceiling.
    """
    about = findings.summary.pairs[pair]
    split = findings.summary.split
    curves = dict(list(findings.of_pair("curves", pair).groupby("router")))
    routers = findings.of_pair("routers", pair).set_index("router")
    x_label = "Calls to the large model" if x == "call" else f"Cost per input ({short_label(about.cost_unit or '')})"
    axes = _axes(
        f"{short_label(pair, 36)}, on {split}", x_label, "Accuracy" if about.metric == "accuracy" else "Macro-F1"
    )
    for name, colour, width in ((about.router, BLUE, 2.0), ("confidence", ORANGE, 1.4)):
        if name in curves:
            _line(axes, curves[name], x, colour, short_label(name), width)
            point = routers.loc[name, f"{split}_{x}"], routers.loc[name, f"{split}_metric"]
            axes.plot(*point, "o", color=colour, markeredgecolor="white", markersize=9, zorder=9)
    axes.plot([], [], "o", color=DARK, label="operating point")
    caption = "Thresholds fitted on validation, for every budget. The band is one SD over seeds."
    if x == "call":
        other_baselines = routers[(routers["kind"] == "baseline") & ~routers.index.isin(["confidence", "random"])]
        for name, colour in zip(
            other_baselines.nlargest(OTHER_BASELINES, "validation_score25").index, COLOURS, strict=False
        ):
            _line(axes, curves[name], x, colour, name, 1.0)
        _line(axes, curves["random"], x, GREY, "random", 1.0)
        _line(axes, curves[HINDSIGHT], x, DARK, "ceiling (exact budgets †)", 1.0, ":")
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        caption += " The ceiling ranks rows by their known outcomes, which no router can."
        if len(other_baselines):
            caption += " Of the other baselines, the best on validation are drawn."
    for model, model_metric, style in (("small", about.small_alone, "--"), ("large", about.large_alone, "-.")):
        axes.axhline(model_metric, color=GREY, linestyle=style, linewidth=0.9, label=f"{model} model alone")
    as_quality_axis(axes)
    return _finished(axes, "calls" if x == "call" else "cost", caption)


def _learning_plot(findings: Findings, pair: str) -> Plot:
    """Plot each run's validation Score25 against the epoch, and mark the epoch that was kept."""
    axes = _axes(f"{short_label(pair, 30)}, learning curves", "Epoch", "Validation Score25")
    for index, (objective, runs) in enumerate(findings.of_pair("histories", pair).groupby("objective")):
        colour = COLOURS[index % len(COLOURS)]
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


def _methods_plot(findings: Findings, pair: str, methods: Sequence[str]) -> Plot:
    """Plot these routers' metric against calls in one figure, for a paper."""
    about = findings.summary.pairs[pair]
    axes = method_curves.method_axes(findings.of_pair("curves", pair), methods, "call")
    metric = "Accuracy" if about.metric == "accuracy" else "Macro-F1"
    axes.set(xlim=(0, 1), xlabel="Calls to the large model", ylabel=f"{metric} on {findings.summary.split}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    as_quality_axis(axes)
    method_curves.add_legend(axes)
    caption = f"Thresholds fitted on validation, for every budget. {method_curves.band_words(methods)}"
    return finished(axes, method_curves.NAME, caption, with_pdf=True)


def _drawn_methods(findings: Findings, pair: str, chosen: Sequence[str]) -> list[str]:
    """Return those of the `chosen` routers that the pair has, or by default its objectives."""
    routers = findings.of_pair("routers", pair)
    if chosen:
        return [name for name in chosen if name in set(routers["router"])]
    return list(routers["router"][routers["kind"] == "head"])


def _plots(findings: Findings, pair: str, methods: Sequence[str]) -> Iterator[Plot]:
    """Yield a pair's plots: calls, cost if it has costs, learning curves, and the methods side by side."""
    yield _quality_plot(findings, pair, "call")
    if findings.summary.pairs[pair].cost_unit is not None:
        yield _quality_plot(findings, pair, "cost")
    yield _learning_plot(findings, pair)
    if methods:
        yield _methods_plot(findings, pair, methods)


def _page(findings: Findings, plots: Mapping[str, Sequence[Plot]]) -> str:
    """Return the study's report as HTML."""
    summary = findings.summary
    return rendered(
        "study.html.jinja",
        summary=summary,
        plots=plots,
        pair_tables={pair: [router_table(findings, pair), category_table(findings, pair)] for pair in summary.pairs},
        selection=SelectionText.of(summary).lines(),
        tables=study_tables(findings),
        sd_scope=SD_SCOPE,
        access=access_table(findings),
    )


def write_results(findings: Findings, folder: Path, curves: Sequence[str] = ()) -> None:
    """Write the results folder of a study of pairs.

    `curves` names the routers to draw side by side, which by default are the objectives.
    """
    pairs = findings.summary.pairs
    tables = study_tables(findings) + [router_table(findings, pair) for pair in pairs]
    frames = dict(findings.tables)
    plots = {}
    files: dict[str, bytes] = {}
    for pair in pairs:
        methods = _drawn_methods(findings, pair, curves)
        with styled():
            plots[pair] = list(_plots(findings, pair, methods))
        files |= plot_files(pair, plots[pair])
        points = findings.of_pair("curves", pair)
        frames[f"plots/{pair}-{method_curves.NAME}"] = points[points["router"].isin(methods)]
    write_folder(folder, findings.summary.to_json(), _page(findings, plots), frames, tables, files)
