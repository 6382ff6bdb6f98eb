"""What all plots share. They use matplotlib's objects and not pyplot, so no window and no global state is involved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from router_heads.storage.text import printable

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#8a8a8a"
DARK = "#333333"
_STYLE = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "svg.hashsalt": "router-heads",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    svg: bytes
    png: bytes


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short_label(text: str, most: int = 26) -> str:
    text = printable(text).lstrip("_")  # matplotlib leaves a label with a leading underscore out of the legend
    return text if len(text) <= most else text[: most - 1] + "…"


def finished(axes: Axes, name: str, caption: str) -> Plot:
    figure = axes.figure
    svg = io.BytesIO()
    png = io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    figure.savefig(png, format="png", dpi=150)
    return Plot(name, caption, svg.getvalue(), png.getvalue())
