"""Writes tables as LaTeX that pdflatex sets within the page. No cell is read as a command."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from router_heads.reports.text_table import TextTable
from router_heads.storage.text import one_line

PACKAGES = "% Needs \\usepackage{booktabs}, and \\usepackage{graphicx} to shrink a table that is wider than the page.\n"
MOST_ROWS = 36  # on one page; a longer table goes on in another
_HEADING_WIDTH = 10  # in characters, from which a heading takes another line
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}", "−": "$-$"}
_ESCAPES |= {"λ": r"$\lambda$", "→": r"$\rightarrow$", "…": r"\dots{}", "–": "--", "—": "---"}
_ESCAPES |= {"[": "{[}", "]": "{]}", "*": "{*}"} | {character: "\\" + character for character in "&%$#_{}"}
_OTHER_LETTERS = "ßæÆøØœŒłŁ"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"  # that the default font has


def _character(character: str) -> str:
    """Return a character as LaTeX. One that pdflatex would stop at becomes its code point."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = ord(character) < 0x180 and letter.isascii() and set(accents) <= set(_ACCENTS)
    return character if is_latin or character in _OTHER_LETTERS else f"(U+{ord(character):04X})"


def latex_text(text: str) -> str:
    """Return a text on one line, escaped for LaTeX."""
    return "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))


def _heading(text: str, alignment: str) -> str:
    """Return a column's heading as LaTeX, stacked on several lines if it is long."""
    lines = list(map(latex_text, textwrap.wrap(text.replace(" †", "†"), _HEADING_WIDTH, break_long_words=False)))
    stacked = r" \\ ".join(lines)
    return stacked if len(lines) < 2 else rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}"


def _float(table: TextTable, rows: Sequence[Sequence[str]], caption: str) -> str:
    """Return one `table*` environment with the table's header and these rows, shrunk if it is wider than the page."""
    alignments = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = [
        r"\begin{table*}[tp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        caption,
        r"\providecommand{\resizebox}[3]{#3}",
        rf"\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        " & ".join(map(_heading, table.header, alignments)) + r" \\",
        r"\midrule",
        *(" & ".join(map(latex_text, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def latex_table(table: TextTable, name: str) -> str:
    """Return the table as LaTeX with the label `tab:NAME`, in several floats if it has more than `MOST_ROWS` rows."""
    # A caption is justified, so a long name in it must be able to break.
    title = re.sub(r"(\\_|\+|/)", r"\1\\allowbreak{}", latex_text(table.title))
    caption = rf"\caption{{\sloppy {title}. {latex_text(table.note)}}}\label{{tab:{name}}}"
    floats = [_float(table, table.rows[:MOST_ROWS], caption)]
    for start in range(MOST_ROWS, len(table.rows), MOST_ROWS):
        floats.append(_float(table, table.rows[start : start + MOST_ROWS], rf"\caption{{\sloppy {title}, continued.}}"))
    return "\n".join(floats)


def latex_files(tables: Sequence[TextTable]) -> dict[str, str]:
    """Return the LaTeX files by path: `tables.tex` with all tables, and one in `tables/` for each, named by title."""
    by_name: dict[str, str] = {}
    for table in tables:
        words = re.findall(r"[a-z0-9]+", table.title.lower())
        name = "-".join(words)[:100]
        if name in by_name:
            name = f"{name}-{len(by_name) + 1}"
        by_name[name] = latex_table(table, name)
    files = {f"tables/{name}.tex": PACKAGES + text for name, text in by_name.items()}
    return files | {"tables.tex": PACKAGES + "\n".join(by_name.values())}
