"""Draws the plots of a study of pairs, and writes its `results/` whole or not at all."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from router_heads.errors import InputError
from router_heads.reports.csv_text import csv_text
from router_heads.reports.page import (
    BLUE,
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
from router_heads.reports.selection_tables import SelectionText
from router_heads.reports.study_tables import SD_SCOPE, access_table, category_table, router_table, study_tables
from router_heads.storage.atomic import building
from router_heads.storage.documents import to_json
from router_heads.studies.findings import HINDSIGHT, Findings

OTHERS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", BLUE, ORANGE, GREY, DARK)
OTHER_BASELINES = 2
PLOT_NAMES = ("calls", "cost", "learning")
_TABLES = ("runs", "controls", "pairs", "objectives", "routers", "curves", "categories")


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
    as_quality_axis(axes)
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


def _pair_plots(findings: Findings, pair: str) -> list[Plot]:
    with styled():
        return list(_plots(findings, pair))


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
        "study.html.jinja",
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
    plots = {pair: _pair_plots(findings, pair) for pair in findings.summary.pairs}
    files["report.html"] = _page(findings, plots)
    with building(folder, replacing=_earlier_files(folder, files)) as private:
        (private / "plots").mkdir()
        for pair, own in plots.items():
            for plot in own:
                (private / _plot_file(pair, plot.name, "svg")).write_bytes(plot.svg)
                (private / _plot_file(pair, plot.name, "png")).write_bytes(plot.png)
        for name, text in files.items():
            (private / name).write_text(text, encoding="utf-8")
