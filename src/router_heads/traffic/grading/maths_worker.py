"""The program that compares formulas for `maths.py`: a JSON line of two formulas in, and a line of 1 or 0 out.

math-verify bounds its time with SIGALRM, which works only in the main thread and cannot stop one long operation on
integers. Here the operating system ends the whole process instead, when a comparison has used its time.
"""

import json
import logging
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from math_verify import verify
from math_verify.grader import should_treat_as_complex
from sympy.parsing import sympy_parser

MOST_BYTES = 1 << 30
DIGITS = 30
# By default math-verify drops what may be a unit, such as the m of 2m.
_NORMALISATION = NormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none", equations=False
)


def _numeral(text: str, *_: Any, **__: Any) -> Any:
    """Read a numeral, and refuse any other text.

    This replaces SymPy's reader of strings, which calls `eval`. The LaTeX parser needs that only for numerals.
    """
    if re.fullmatch(r"[-+]?\d+", text):
        return sympy.Integer(int(text))
    if re.fullmatch(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d{1,3})?", text):
        return sympy.Float(text, DIGITS)
    raise ValueError("Only numerals are read from text.")


def _parsed(formula: str) -> Any:
    """Return a LaTeX formula as a SymPy expression."""
    latex = normalize_latex(formula, _NORMALISATION)
    return latex2sympy(latex, is_real=not should_treat_as_complex(latex), normalization_config=None)


def _are_equal(reference: str, answer: str, tolerance: float) -> bool:
    """Tell whether two LaTeX formulas are equal. Numbers with decimals may differ by the relative `tolerance`."""
    parsed_reference = _parsed(reference)
    parsed_answer = _parsed(answer)
    are_numbers = all(isinstance(side, sympy.Expr) and side.is_number for side in (parsed_reference, parsed_answer))
    if are_numbers and parsed_reference.is_finite and not parsed_reference.is_zero:
        is_close = abs((parsed_reference - parsed_answer).evalf(DIGITS)) <= tolerance * abs(
            parsed_reference.evalf(DIGITS)
        )
        has_decimals = parsed_reference.has(sympy.Float) or parsed_answer.has(sympy.Float)
        if has_decimals or not is_close:  # math-verify rounds, and takes any two tiny numbers for equal
            return bool(is_close)
    return bool(
        verify(
            parsed_reference, parsed_answer, float_rounding=DIGITS // 2, numeric_precision=DIGITS, timeout_seconds=None
        )
    )


def main(seconds: float, tolerance: float) -> None:
    """Print "ready", and then answer each line of the input, within `seconds` of processor time for each."""
    logging.disable()
    _are_equal("x^2 + 2x + 1", "(x + 1)^2", tolerance)  # SymPy's late imports read strings of their own
    sympy_parser.parse_expr = _numeral
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # processor time, so that a busy machine changes no grade
        try:
            reference, answer = json.loads(line)
            are_equal = _are_equal(reference, answer, tolerance)
        except Exception:  # the parser raises bare exceptions
            are_equal = False
        print(int(are_equal), flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
