"""A table of finished text, and its terminal and Markdown forms. Cells stay text in both."""

import math
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from router_heads.protocol.selection import Spread
from router_heads.storage.text import markdown_text, printable

WIDTH = 80  # of a verdict in the terminal
NOT_AVAILABLE = "n/a"
WIDEST = 170  # where there is no terminal to ask
_KEPT_WHOLE = ("  ", "Next:", "Report:")  # lines that hold a command or a path
_WORD = re.compile(r"(?:`[^`]*`|\S)+")  # a command in backticks counts as one


def number(value: float | None, form: str = ".4f") -> str:
    """Format a number, or return "n/a" for None and NaN."""
    return NOT_AVAILABLE if value is None or math.isnan(value) else format(value, form)


def spread(value: Spread, form: str = ".4f") -> str:
    """Return "mean ± SD", or the mean alone if the SD is NaN."""
    mean = number(value.mean, form)
    return mean if math.isnan(value.sd) else f"{mean} ± {number(value.sd, form)}"


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already formatted as text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1  # how many columns on the left hold names, not numbers
    more: str = ""  # a sentence that says where to find or how to get more; a paper's caption leaves it out

    @property
    def full_note(self) -> str:
        return f"{self.note} {self.more}".strip()

    def markdown(self) -> str:
        """Return the table as a Markdown section, with its title as the heading and all text escaped."""
        rule = ["---" if index < self.labels else "---:" for index in range(len(self.header))]
        header, *rows = ([markdown_text(cell) for cell in row] for row in (self.header, *self.rows))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"## {markdown_text(self.title)}\n\n{lines}\n\n{markdown_text(self.full_note)}".rstrip() + "\n"


def _wrapped_line(line: str, width: int) -> list[str]:
    """Wrap a line between words, and indent the continuation of a list item. Commands and paths stay whole."""
    from rich.cells import cell_len

    if line.startswith(_KEPT_WHOLE) or cell_len(line) <= width:
        return [line]
    indent = "  " if line.startswith("- ") else ""
    lines: list[str] = []
    for word in _WORD.findall(line):
        if not lines:
            lines.append(word)
        elif cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    return lines


def _paragraph(text: str, width: int | None) -> str:
    """Return a text without control characters, wrapped to `width` unless that is None."""
    if width is None:
        return printable(text)
    return "\n".join(part for line in printable(text).split("\n") for part in _wrapped_line(line, width))


def show(parts: Iterable[TextTable | str], *, width: int | None = None, stderr: bool = False) -> None:
    """Print tables and paragraphs. A narrow terminal folds cells; it never cuts a figure short.

    With `width`, tables fit that many columns and paragraphs wrap between words. A line that starts with two spaces,
    "Next:" or "Report:" stays whole, so that a command or a path can be copied.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDEST
    if width is not None:
        width = min(width, columns)
        columns = width
    console = Console(width=columns, highlight=False, stderr=stderr)
    for part in parts:
        if isinstance(part, str):
            console.print(Text(_paragraph(part, width)), soft_wrap=True)
            continue
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(part.header):
            table.add_column(Text(printable(name)), justify="left" if index < part.labels else "right", overflow="fold")
        for row in part.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(f"\n{printable(part.title)}", style="bold"), table, sep="\n")
        note = f"{part.full_note}\n" if part.full_note else ""
        console.print(Text(_paragraph(note, width), style="dim"), soft_wrap=True)
