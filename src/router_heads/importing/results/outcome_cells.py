"""What a column of outcomes holds that is no outcome."""

import numpy as np

from router_heads.errors import DoubtError
from router_heads.importing.logs.metrics import says_no_outcome
from router_heads.importing.logs.usual import LABELS
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import BLANKS
from router_heads.importing.tables.table import NOT_AN_OUTCOME, Table

MOST_STRAY = 0.2
MOST_WORDS = 0.5
# The ends of usual rating scales. Other ends show a count, or ratings that never reached an end of their scale.
_SCALE_LOWS = (-1, 0, 1)
_SCALE_HIGHS = (1, 2, 3, 4, 5, 7, 10, 100)


class NotOutcomesError(DoubtError):
    """A column holds predictions or ratings."""


def outcome_rule(settings: ImportSettings) -> str:
    return "is not a rating from {:g} to {:g}".format(*settings.scale) if settings.scale else NOT_AN_OUTCOME


def stray_cells(table: Table, column: str, outcomes: np.ndarray, settings: ImportSettings) -> np.ndarray:
    """The cells that are neither an outcome nor blank. Too many to be slips are refused, and cannot be dropped."""
    stray = np.isnan(outcomes)
    if not stray.any():
        return stray
    rows = np.flatnonzero(stray)
    stray[rows] = [text[:8].lower() not in BLANKS for text in table.take(rows).texts(column)]
    filled = len(table) - len(rows) + stray.sum()
    share = stray.sum() / max(1, filled if settings.pool else len(table))
    if share <= MOST_STRAY or stray.sum() == 1 < len(table):
        return stray
    values, unreadable = table.parse(column)
    if share <= MOST_WORDS and unreadable[stray].all():  # such as `error`, where a call failed
        return stray
    complaint = table.complaint(stray, column, outcome_rule(settings))
    if says_no_outcome(column):
        raise NotOutcomesError(f"{complaint} By its name, the column holds no outcomes. Name one that does.")
    advice = "If the column holds predictions, name the true answers with --label."
    if unreadable[stray].any() or not np.isfinite(values[stray]).all():
        raise NotOutcomesError(f"{complaint} {advice}")
    low, high = np.nanmin(values), np.nanmax(values)
    label = table.find(*LABELS)
    may_be_classes = label is not None and set(table.take(np.flatnonzero(stray)).texts(column)) <= set(
        table.texts(label)
    )
    is_rating = low in _SCALE_LOWS and high in _SCALE_HIGHS and low < high and not may_be_classes
    raise NotOutcomesError(
        f"{complaint} {advice} If it holds ratings, give the worst and the best with --scale LOW HIGH.",
        [["--scale", f"{low:g}", f"{high:g}"]] if is_rating else [],
    )
