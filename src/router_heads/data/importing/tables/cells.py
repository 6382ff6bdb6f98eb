"""What one cell means: its text, its number, or the list or object inside it."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np

from router_heads.features.spelling import clean_text

BLANKS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—", "<na>"})
_YES = "true t yes y correct right pass passed ✓ ✔ wahr vrai verdadero vero verdadeiro waar ja oui sí si"
_NO = "false f no n incorrect wrong fail failed ✗ ✘ falsch faux falso onwaar nein non"
TRUTHS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.ASCII)
# For each decimal mark, a number with thousands separators, such as 1,234.5 or 1.234,5.
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # as in 1,234, where the mark could be of either kind

_OPENING = re.compile(r"\s*[\[{]")
_MAX_LITERAL_CHARACTERS = 1 << 20


def name_key(name: str) -> str:
    """Return a key under which column names match whatever their case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-]+", "_", cell_text(name).casefold())


def cell_text(value: Any) -> str:
    """Return one spelling for a value, whichever format held it: a workbook's 7.0 is JSON's 7 and a CSV's "7"."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.isoformat() if isinstance(value, date | datetime) else str(value)


def bare_number(text: str) -> str:
    """Return the text without currency, a spreadsheet's leading apostrophe, and typographic minus signs and spaces."""
    text = re.sub(r"[$€£¥]|^'", "", unicodedata.normalize("NFKC", text).casefold().replace("−", "-").replace("–", "-"))
    return re.sub(r"\s", " ", text).strip()


def parse_number(text: str, decimal: str) -> float | None:
    """Read a `bare_number` whose decimal mark is `decimal`. Return None if it is no number."""
    if text.endswith("%"):
        number = parse_number(text.rstrip("% "), decimal)
        return None if number is None else float(f"{number / 100:.15g}")
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    text = text.replace(decimal, ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def structure(cell: Any) -> Any:
    """Return the list or object that a text spells, in JSON or as pandas writes it. Other cells stay as they are."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if not isinstance(cell, str) or not _OPENING.match(cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(cell.strip()) if len(cell) <= _MAX_LITERAL_CHARACTERS else cell
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell


def at_path(cell: Any, steps: Sequence[str]) -> Any:
    """Return what lies at a path inside a cell, or None if nothing does.

    Each step is a key, or a position in a list, counted from 0 or back from -1.
    """
    value = structure(cell)
    for step in steps:
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list | tuple | np.ndarray) and re.fullmatch(r"-?[0-9]{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return None
    return value
