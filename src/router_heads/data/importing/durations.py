"""How long each of a model's calls took, where the log says so."""

import numpy as np

from router_heads.data.importing.models import ModelLog, wide_columns
from router_heads.data.importing.tables.table import Table

_WORDS = ("latency", "duration", "elapsed", "response_time")
_UNITS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 0.001}
# The usual names of a column, each with its unit in seconds. A bare `latency` does not tell its unit.
_COLUMNS = {"seconds": 1.0} | {f"{word}_{unit}": scale for word in _WORDS for unit, scale in _UNITS.items()}


def read_seconds(model: ModelLog, table: Table, named: str | None) -> tuple[str, np.ndarray] | None:
    """Return the name of the model's column of durations and its values in seconds, or None if it has none.

    A cell that is no duration gives NaN, unless the user has `named` the column. Then the log is refused.
    """
    scales = {named: 0.001 if named.casefold().endswith("_ms") else 1.0} if named else _COLUMNS
    columns = wide_columns(model, list(scales)) if model.is_wide else {name: table.find(name) for name in scales}
    for name, column in columns.items():
        if column is None:
            continue
        values, unreadable = table.parse(column)
        is_no_duration = unreadable | np.isinf(values) | (values < 0)
        if named:
            unit = "seconds" if scales[name] == 1 else "milliseconds"
            table.refuse(is_no_duration, column, f"is not a number of {unit}")
        seconds = np.where(is_no_duration, np.nan, values * scales[name])
        if not np.isnan(seconds).all():
            return column, seconds
    return None
