"""Draws the plots of a study of pools, and writes its results."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from router_heads.reports import method_curves, pool_study_tables
from router_heads.reports.page import (
    DARK,
    GREY,
    Plot,
    as_cost_axis,
    as_quality_axis,
    finished,
    rendered,
    short_label,
    styled,
)
from router_heads.reports.results_folder import plot_files, write_folder
from router_heads.studies.pool_findings import FLOOR, PoolFindings, PoolStudySummary


def _plot(summary: PoolStudySummary, pool: str, curves: pd.DataFrame, methods: Sequence[str]) -> Plot:
    """Plot each method's quality against cost for one pool, with the best mixes and the single models."""
    figures = summary.pools[pool]
    curves = curves.assign(cost=1000 * curves["cost"])
    axes = method_curves.method_axes(curves, methods, "cost")
    floor = curves[curves["router"] == FLOOR]
    axes.plot(floor["cost"], floor["metric"], color=GREY, linewidth=1.0, label=FLOOR)
    axes.set_ylim(axes.get_ylim())  # a poor model would squeeze the curves together
    costs = [1000 * cost for cost, _ in figures.models.values()]
    axes.plot(
        costs, [quality for _, quality in figures.models.values()], "s", color=DARK, markersize=4, label="each model"
    )
    axes.set_xlabel(f"Cost of 1,000 inputs, in {short_label(figures.cost_unit or '')}")
    axes.set_ylabel(f"Quality on {summary.split}")
    as_cost_axis(axes, costs)
    as_quality_axis(axes)
    method_curves.add_legend(axes)
    caption = (
        f"Each method at the prices that were chosen on validation. {method_curves.band_words(methods)} Models below "
        "the curves are cut off."
    )
    return finished(axes, method_curves.NAME, caption, with_pdf=True)


def write_pool_results(findings: PoolFindings, folder: Path, curves: Sequence[str] = ()) -> None:
    """Write the results folder of a study of pools. `curves` names the methods to draw, which by default are all."""
    summary = findings.summary
    frames = dict(findings.tables)
    plots = {}
    files: dict[str, bytes] = {}
    for name, pool in summary.pools.items():
        methods = [method for method in curves or pool.routers if method in pool.routers]
        points = findings.tables["curves"]
        points = points[(points["pool"] == name) & points["router"].isin([*methods, FLOOR])]
        if pool.cost_unit is not None:
            with styled():
                plots[name] = _plot(summary, name, points, methods)
            files |= plot_files(name, [plots[name]])
            frames[f"plots/{name}-{method_curves.NAME}"] = points
    tables = pool_study_tables.study_tables(summary)
    by_pool = {
        name: [pool_study_tables.pool_method_table(summary, name), pool_study_tables.point_table(summary, name)]
        for name in summary.pools
    }
    page = rendered(
        "pool_study.html.jinja",
        summary=summary,
        question=pool_study_tables.QUESTION,
        answer=pool_study_tables.answer(summary),
        sentences={name: pool_study_tables.pool_sentence(summary, name) for name in summary.pools},
        remarks=pool_study_tables.remarks(summary),
        tables=tables,
        pool_tables=by_pool,
        plots=plots,
    )
    every_table = [*tables, *(table for pool_tables in by_pool.values() for table in pool_tables)]
    write_folder(folder, findings.to_json(), page, frames, every_table, files)
