"""A column of dates as numbers in time order."""

import re

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.importing.tables.table import Table

_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.\-])(\d{1,2})\2\d{2,4}\b")


def _day_first(table: Table, column: str, texts: np.ndarray) -> bool:
    parts = {row: match for row, text in enumerate(texts) if (match := _NUMERIC_DATE.match(text))}
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in parts.values())
    month_first = any(int(match[3]) > 12 for match in parts.values())
    if day_first == month_first:
        row = next((row for row, match in parts.items() if int(match[1]) != int(match[3])), None)
        if row is not None:
            raise InputError(
                f"{table.place(row, column)}: in {texts[row]!r} the day could come first or the month. Write dates "
                "as 2026-01-31."
            )
    return day_first


def read_times(table: Table, column: str) -> np.ndarray:
    """Numbers stay as they are. Dates without a zone count as UTC."""
    texts = table.labels(column)
    values, unreadable = table.parse(column)
    if not unreadable.any() and np.isfinite(values).all():
        return values
    times = pd.to_datetime(pd.Series(texts), format="ISO8601", utc=True, errors="coerce")
    rest = times.isna().to_numpy()
    if rest.any():
        day_first = _day_first(table, column, texts)
        times = times.astype("datetime64[us, UTC]")
        dated = np.array([bool(re.search(r"\d{4}|\d[/.\-]\d+[/.\-]\d", text)) for text in texts])
        year_first = np.array([bool(re.match(r"\d{4}", text)) for text in texts])
        for rows, first in ((rest & dated & year_first, False), (rest & dated & ~year_first, day_first)):
            parsed = pd.to_datetime(pd.Series(texts[rows]), format="mixed", dayfirst=first, utc=True, errors="coerce")
            times[rows] = parsed.astype(times.dtype).array
    table.refuse(times.isna().to_numpy(), column, "is not a date")
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
