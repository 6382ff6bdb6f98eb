"""Each table is a LaTeX file of its own, with a label, and pdflatex sets it within the page."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from router_heads.reports.latex import MOST_ROWS, latex_files, latex_text
from router_heads.reports.text_table import TextTable

ODD = "x|y [1] 100% $\\input{x}$ _ # é ą 模型 λ → 🙂"
TABLES = [
    TextTable("Wide", ["Pair", *["Validation Score25 †"] * 12], [[ODD, *["0.8621 ± 0.0006"] * 12]], "Mean − SD."),
    TextTable("Long", ["Pair", "Rows"], [[f"[{row}]", "*"] for row in range(3 * MOST_ROWS)], "A note. " * 40),
    TextTable("long", ["A"], [["1"]]),
    TextTable("Every router of " + "a_long_name+" * 9, ["A"], [["1"]]),
]


def test_each_table_has_a_file_and_a_label_of_its_own():
    files = latex_files(TABLES)
    labels = re.findall(r"\\label\{tab:(.*?)\}", files.pop("tables.tex"))
    assert labels[:3] == ["wide", "long", "long-3"]
    assert list(files) == [f"tables/{label}.tex" for label in labels]


def test_a_cell_stays_text():
    assert latex_text("x|y\n[1] é 模") == "x\\textbar{}y {[}1{]} é (U+6A21)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_pdflatex_sets_every_table_within_its_page(columns):
    Path("tables.tex").write_text(latex_files(TABLES)["tables.tex"])
    preamble = rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}"
    Path("paper.tex").write_text(preamble + r"\begin{document}See \ref{tab:wide}.\input{tables}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], check=True, capture_output=True)
    assert not re.findall("Overfull.*|Float too large.*", Path("paper.log").read_text(errors="replace"))
