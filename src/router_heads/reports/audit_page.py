"""The page of an audit: its status, quality and money over time, and the answers that got worse."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from router_heads.errors import InputError
from router_heads.reports import audit_text
from router_heads.reports.page import BLUE, DARK, GREY, ORANGE, Plot, finished, rendered, short_label, styled
from router_heads.storage.atomic import write_file
from router_heads.storage.text import points_lost
from router_heads.traffic.auditing.findings import Course, Findings

_SIGNATURE = b'<meta name="generator" content="router-heads audit">'
_MARGIN = 2.0  # the margin, in points of quality, that the plot shows beyond its lines


def _axes(readings: pd.DataFrame, y_label: str) -> tuple[Axes, pd.Series]:
    """Return new axes and each reading's horizontal position: its time, or for a log without times its input count."""
    axes = Figure(figsize=(6.4, 4.2)).add_axes((0.14, 0.26, 0.82, 0.7), ylabel=y_label)
    if readings["time"].isna().any():
        axes.set_xlabel("Inputs")
        return axes, readings["last"] + 1
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set_xlabel("Time (UTC)")
    return axes, readings["time"]


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.18), ncols=3, frameon=False, fontsize=8.5)


def _quality_plot(findings: Findings, readings: pd.DataFrame) -> Plot:
    """Plot the plan's difference from the reference over time, with its interval and the tolerance."""
    axes, positions = _axes(readings, f"Points against {short_label(findings.reference)}")
    in_points = 100 * readings[["value", "low", "high", "recent"]]
    axes.fill_between(
        positions, in_points["low"], in_points["high"], color=BLUE, alpha=0.15, linewidth=0, label="95% interval"
    )
    axes.plot(positions, in_points["value"], color=BLUE, label="all requests so far")
    axes.plot(positions, in_points["recent"], ".", color=GREY, label="each period alone")
    axes.axhline(-findings.within, color=ORANGE, linestyle="--", label=f"a loss of {points_lost(findings.within)}")
    if findings.fall:
        noticed = pd.Timestamp(findings.fall.noticed)
        axes.axvline(noticed, color=DARK, linestyle=":", label="the drop is clear")
    # The first intervals span everything, and would flatten the rest.
    in_view = [*in_points["value"], *in_points["recent"], *in_points[["low", "high"]].iloc[-1], -findings.within]
    axes.set_ylim(max(min(in_view) - _MARGIN, -100), min(max(in_view) + _MARGIN, 100))
    _legend(axes)
    return finished(
        axes,
        "quality",
        "Quality. The plan holds once the band is above the dashed line, unless the sample had long pauses.",
    )


def _money_plot(findings: Findings, readings: pd.DataFrame) -> Plot:
    """Plot the running cost of the plan, and of the reference alone."""
    unit = f", in {short_label(findings.cost_unit)}" if findings.cost_unit else ""
    axes, positions = _axes(readings, f"Cost so far{unit}")
    axes.plot(positions, readings["reference_cost"], color=GREY, label=f"{short_label(findings.reference)} alone")
    axes.plot(positions, readings["cost"], color=BLUE, label="the plan")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    _legend(axes)
    return finished(
        axes,
        "money",
        "Cost, on the requests that compare the plan with the reference. It leaves out the cost of the shadow and the "
        "judge.",
    )


def require_replaceable(page: Path) -> None:
    """Refuse a path that exists and is not the page of an earlier audit."""
    if page.is_dir() or (page.exists() and _SIGNATURE not in page.read_bytes()):
        raise InputError(
            f"{page} exists and is not an audit's report, so it is left alone. Name another file with --out."
        )


def write_audit_page(page: Path, plans: list[Findings], course: Course) -> None:
    """Write the audit's HTML page. The latest plan is last in `plans`, and `course` holds its readings over time."""
    latest = plans[-1]
    plots = []
    with styled():
        if len(course.quality) > 1:
            plots.append(_quality_plot(latest, course.quality))
        if len(course.money) > 1:
            plots.append(_money_plot(latest, course.money))
    text = rendered(
        "audit.html.jinja",
        findings=latest,
        sentence=audit_text.status_sentence(latest),
        lines=[*audit_text.quality_lines(latest), *audit_text.money_lines(latest)],
        plots=plots,
        exports=audit_text.exports_table(plans) if len(plans) > 1 else None,
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    write_file(page, text)
