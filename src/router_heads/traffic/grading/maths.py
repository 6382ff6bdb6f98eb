"""Tells whether two formulas are equal, by running math-verify in a process whose time and memory are bounded."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from router_heads.errors import InputError
from router_heads.features.answers.spelling import without_layout
from router_heads.features.answers.units import UNITS

TOLERANCE = 1e-6  # relative, where a number has decimals
MOST_SECONDS = 3.0  # of processor time for one comparison; ordinary ones take milliseconds
_WORKER = Path(__file__).with_name("maths_worker.py")
_LATEX = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "±": r"\pm ", "∪": r"\cup "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "°": ""}
)
_ROOT = re.compile(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|[a-z]))")
_BARE_NAME = re.compile(r"(?<![\\a-zA-Z])(pi|sin|cos|tan|log|ln|exp)(?![a-zA-Z])")
_LONG_EXPONENT = re.compile(r"\^(?:\(([^()]*)\)|(-?\d+))")
_UNIT_AT_THE_END = re.compile(r"(?:\\(?:text|mathrm)\{ ?([a-z]+) ?\}| ([a-z]{2,}))(?:\^\{?[23]\}?)?$|\^\{?\\circ\}?$")
_CONJUNCTION = re.compile(r",? ?(?:\\text\{ ?(?:and|or) ?\}|\b(?:and|or)\b) ?")
_NAME_OR_BASE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]+\d|\d_")
_RANGE_OR_DATE = re.compile(r"[\d.]+(?: ?[-:] ?[\d.]+)+|\d+/\d+/\d+")


def _split_unit(formula: str) -> tuple[str, str]:
    """Return a formula without its unit, and that unit's symbol or an empty string."""
    formula = without_layout(formula).replace("**", "^")
    unit = _UNIT_AT_THE_END.search(formula)
    name = (unit[1] or unit[2] or "degrees") if unit else ""
    if unit and name in (*UNITS, "unit", "units"):
        return formula[: unit.start()], UNITS.get(name, "")
    return formula, ""


def _latex(formula: str) -> str:
    """Return a formula in the spelling that math-verify reads."""
    formula = _ROOT.sub(r"\\sqrt{\1\2\3}", _CONJUNCTION.sub(", ", formula))
    return _LONG_EXPONENT.sub(r"^{\1\2}", _BARE_NAME.sub(r"\\\1 ", formula)).translate(_LATEX).strip()


def _outer_brackets(latex: str) -> str | None:
    """Return the first and last character of a bracketed sequence, such as `(]` for `(1, 2]`, or None."""
    is_a_sequence = "," in latex and latex.startswith(("(", "[", r"\{")) and latex.endswith((")", "]", r"\}"))
    return latex[0] + latex[-1] if is_a_sequence else None


def _may_be_compared(reference: str, answer: str) -> bool:
    """Tell whether math-verify can be trusted with two formulas, since it takes some different things for equal.

    It reads the range 3-5 as -2, `42_8` as 42, `H2O` as `HO2`, `(1, 2)` as `[1, 2]` or `{2, 1}`, and the equation `2x +
    y = 1` as 1.
    """
    sides = (reference, answer)
    if any(_RANGE_OR_DATE.fullmatch(side) or _NAME_OR_BASE.search(side) for side in sides):
        return False
    # Plain lists of numbers must have the same length.
    if all(re.fullmatch(r"[-\d., ()\[\]]+", side) for side in sides) and reference.count(",") != answer.count(","):
        return False
    # Sequences must have the same brackets, except for a set against a bare list, an inequality or an equation.
    brackets = {_outer_brackets(reference), _outer_brackets(answer)}
    is_an_inequality = any(re.search(r"[<>]|\\[lg]e|\\in\b", side) for side in sides)
    if len(brackets) > 1 and brackets != {None, "\\}"} and not is_an_inequality and "=" not in answer:
        return False
    # An equation whose left side is a compound expression does not state a result.
    left_side, is_an_equation, _ = answer.partition("=")
    has_unknowns = re.search(r"[a-z]", re.sub(r"\\[a-zA-Z]+", "", left_side))
    return not (is_an_equation and "=" not in reference and has_unknowns and re.search(r"[-+^]|\d[a-z]", left_side))


class MathsChecker:
    """Compares formulas. Its process starts with the first comparison, and ends when the `with` block does."""

    def __init__(self) -> None:
        self.given_up = 0  # comparisons that ran out of time
        self._worker: subprocess.Popen[str] | None = None
        self._results: dict[tuple[str, str], bool] = {}

    def __enter__(self) -> "MathsChecker":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._worker:
            self._worker.kill()
            with suppress(OSError):
                self._worker.communicate()
            self._worker = None

    def _start(self) -> subprocess.Popen[str]:
        """Start the worker process, and wait until it is ready."""
        # -P keeps this folder's modules from shadowing those of the standard library.
        command = [sys.executable, "-P", str(_WORKER), str(MOST_SECONDS), str(TOLERANCE)]
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # each reserves memory
        pipe = subprocess.PIPE
        worker = self._worker = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=one_thread
        )
        if not (worker.stdout and worker.stdout.readline()):
            raise InputError("Grading formulas needs math-verify. Run: pip install 'math-verify[antlr4_9_3]'")
        return worker

    def _ask(self, formulas: tuple[str, str]) -> bool:
        """Ask the worker whether two formulas are equal. If it dies, return False; the next question starts another."""
        worker = self._worker or self._start()
        print(json.dumps(formulas), file=worker.stdin, flush=True)
        reply = worker.stdout.readline() if worker.stdout else ""
        if not reply:
            self.given_up += 1
            self._stop()
        return reply == "1\n"

    def are_equal(self, reference: str, answer: str) -> bool:
        """Return whether two formulas are shown to be equal within the limits of time and memory."""
        (reference, reference_unit), (answer, answer_unit) = _split_unit(reference), _split_unit(answer)
        if reference_unit and answer_unit and reference_unit != answer_unit:
            return False
        formulas = (_latex(reference), _latex(answer))
        if formulas not in self._results:
            self._results[formulas] = _may_be_compared(*formulas) and self._ask(formulas)
        return self._results[formulas]
