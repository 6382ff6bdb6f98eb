"""What the reports share: the page, and the style of its plots.

`report.html` has no script and no outside resource, and its plots are images, so users' text cannot run. Plots use
matplotlib's objects and not pyplot, so no window and no global state is involved.
"""

import base64
import io
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from router_heads.storage.text import printable

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#8a8a8a"
DARK = "#333333"
COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", BLUE, ORANGE, GREY, DARK)  # safe for colour-blind readers
LOG_SCALE_RATIO = 8  # a cost axis is logarithmic if the highest cost is more than this times the lowest
_STYLE = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "svg.hashsalt": "router-heads",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
}


@dataclass(frozen=True)
class Plot:
    """A finished plot, as the bytes of its image files."""

    name: str
    caption: str
    svg: bytes
    png: bytes
    pdf: bytes | None = None  # only for a plot that is meant for a paper


@contextmanager
def styled() -> Iterator[None]:
    """Apply the reports' style to the plots drawn in the block, and hide warnings of glyphs that the font lacks."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short_label(text: str, most: int = 26) -> str:
    """Return a name as a plot's label: printable, and cut to `most` characters."""
    text = printable(text).lstrip("_")  # matplotlib leaves a label with a leading underscore out of the legend
    return text if len(text) <= most else text[: most - 1] + "…"


def as_quality_axis(axes: Axes) -> None:
    """Show the vertical axis in percent, and never beyond 0 or 100. Call it once all is drawn."""
    axes.autoscale_view(scalex=axes.get_autoscalex_on())
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, 0), min(top, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def as_cost_axis(axes: Axes, costs: Collection[float]) -> None:
    """Show the horizontal axis in plain numbers, on a logarithmic scale if these costs lie far apart."""
    if max(costs) > LOG_SCALE_RATIO * min(costs) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 300 * min(costs) else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def finished(axes: Axes, name: str, caption: str, *, with_pdf: bool = False) -> Plot:
    """Render the axes' figure as SVG and PNG, and optionally PDF. Dates are left out, so that the bytes repeat."""
    figure = axes.figure
    svg = io.BytesIO()
    png = io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    figure.savefig(png, format="png", dpi=150)
    pdf = io.BytesIO()
    if with_pdf:
        figure.savefig(pdf, format="pdf", metadata=dict.fromkeys(("CreationDate", "Creator", "Producer")))
    return Plot(name, caption, svg.getvalue(), png.getvalue(), pdf.getvalue() or None)


def _with_code(text: str) -> Markup:
    """Return a line as escaped HTML, with the text between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def rendered(template: str, **values: object) -> str:
    """Return a page from one of the templates, with the values escaped for HTML."""
    loader = FileSystemLoader(Path(__file__).parent / "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["with_code"] = _with_code
    return printable(environment.get_template(template).render(**values))
