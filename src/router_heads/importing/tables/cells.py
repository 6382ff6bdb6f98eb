"""What the text of one cell means."""

import json
import math
import re
import unicodedata
from datetime import date, datetime
from typing import Any

import numpy as np

from router_heads.features.spelling import clean_text

BLANKS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—", "<na>"})
_YES = "true t yes y correct right pass passed ✓ ✔ wahr vrai verdadero vero verdadeiro waar ja oui sí si"
_NO = "false f no n incorrect wrong fail failed ✗ ✘ falsch faux falso onwaar nein non"
TRUTHS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def name_key(name: str) -> str:
    """Column names match whatever their case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-]+", "_", cell_text(name).casefold())


def cell_text(value: Any) -> str:
    """One spelling for a value, whichever format held it: a workbook's 7.0 is JSON's 7 and a CSV's "7"."""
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
    """Without currency, a spreadsheet's leading apostrophe, and typographic minus signs and spaces."""
    text = re.sub(r"[$€£¥]|^'", "", unicodedata.normalize("NFKC", text).casefold().replace("−", "-").replace("–", "-"))
    return re.sub(r"\s", " ", text).strip()


def parse_number(text: str, decimal: str) -> float | None:
    """A `bare_number` whose decimal mark is `decimal`, or None."""
    if text.endswith("%"):
        number = parse_number(text.rstrip("% "), decimal)
        return None if number is None else float(f"{number / 100:.15g}")
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    text = text.replace(decimal, ".")
    return float(text) if _PLAIN.fullmatch(text) else None
