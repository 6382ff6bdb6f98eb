"""Tables as CSV in which users' text stays text."""

from typing import Any

import pandas as pd

from router_heads.storage.text import printable


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(frame: pd.DataFrame) -> str:
    texts = {name: frame[name].map(_inert) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return str(frame.assign(**texts).to_csv(index=False, lineterminator="\n"))
