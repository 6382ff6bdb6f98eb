"""Writes tables as CSV in which a spreadsheet cannot take users' text for a formula."""

from typing import Any

import pandas as pd

from router_heads.storage.text import printable


def _inert(value: Any) -> Any:
    """Return a cell without control characters, and with an apostrophe first if it starts like a formula.

    A spreadsheet would otherwise run it. A cell that is not text is unchanged.
    """
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(frame: pd.DataFrame) -> str:
    """Return a frame as CSV, without its index and with its text cells made safe for a spreadsheet."""
    texts = {name: frame[name].map(_inert) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return str(frame.assign(**texts).to_csv(index=False, lineterminator="\n"))
