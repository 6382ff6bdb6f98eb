"""The curves of several methods in one plot, for a paper. Studies of pairs and of pools both draw it."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from router_heads.errors import unknown
from router_heads.reports.page import COLOURS, short_label

NAME = "methods"
_STYLES = ("-", "--", "-.", ":", (0, (8, 2)))  # so that the lines also differ in black and white
_MOST_BANDS = 4  # more would hide the lines


def require_methods(chosen: Sequence[str], present: Sequence[str]) -> None:
    """Refuse a name of `curves=` that is none of the study's methods."""
    for name in chosen:
        if name not in present:
            raise unknown("method in curves,", name, dict.fromkeys(present))


def method_axes(curves: pd.DataFrame, methods: Sequence[str], x: str) -> Axes:
    """Return axes with a line for each method. `curves` has the columns `router`, `metric`, `metric_sd` and `x`."""
    axes = Figure(figsize=(6.4, 4.6), layout="constrained").add_subplot()
    for method, style, colour in zip(methods, cycle(_STYLES), cycle(COLOURS[:6])):
        curve = curves[curves["router"] == method]
        axes.plot(curve[x], curve["metric"], linestyle=style, color=colour, label=short_label(method), linewidth=1.4)
        if len(methods) <= _MOST_BANDS and curve["metric_sd"].notna().all():
            low, high = (curve["metric"] + sign * curve["metric_sd"] for sign in (-1, 1))
            axes.fill_between(curve[x], low, high, color=colour, alpha=0.15, linewidth=0)
    return axes


def add_legend(axes: Axes) -> None:
    """Put the legend below the plot."""
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)


def band_words(methods: Sequence[str]) -> str:
    """Return the sentence of a caption that tells what the lines and the bands are."""
    bands = "and a band one SD" if len(methods) <= _MOST_BANDS else "and `curves=[...]` picks fewer"
    return f"A line is the mean over seeds, {bands}."
