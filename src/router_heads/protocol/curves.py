"""The metric at exact budgets, and areas under it."""

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError
from router_heads.protocol.outcomes import Outcomes, metric_of_totals

BUDGETS = np.arange(101)
AREA_STEP = 5
AREA_ENDS = tuple(range(AREA_STEP, 101, AREA_STEP))


def checked_scores(scores: ArrayLike, rows: int | None = None) -> np.ndarray:
    array = np.asarray(scores, dtype=np.float64)
    if array.ndim != 1 or not len(array) or rows not in (None, len(array)):
        raise InputError(f"Expected one score for each of {rows or 'one or more'} rows; got shape {array.shape}.")
    if np.isnan(array).any():
        raise InputError(f"The score of row {int(np.isnan(array).argmax())} (counted from 0) is NaN.")
    return array


def ranking(scores: np.ndarray) -> np.ndarray:
    """Rows from the highest score down, the earlier row first on a tie."""
    return np.argsort(-scores, kind="stable")


def budget_calls(rows: int) -> np.ndarray:
    return rows * BUDGETS // 100


def metric_of_top(order: np.ndarray, outcomes: Outcomes, calls: np.ndarray) -> np.ndarray:
    """The metric when the first `k` rows of `order` are called, for each `k` in `calls`."""
    top = order[: calls.max()]
    changes = np.zeros((len(top) + 1, outcomes.small_counts.shape[1]))
    np.cumsum(outcomes.large_counts[top] - outcomes.small_counts[top], axis=0, out=changes[1:])
    return metric_of_totals(outcomes.small_counts.sum(axis=0) + changes[calls])


def exact_curve(scores: ArrayLike, outcomes: Outcomes, up_to: int = 100) -> np.ndarray:
    """The metric at the exact budgets 0, 1, ..., `up_to` percent."""
    order = ranking(checked_scores(scores, len(outcomes)))
    return metric_of_top(order, outcomes, budget_calls(len(outcomes))[: up_to + 1])


def area(curve: np.ndarray, up_to: int = 25) -> float:
    """The trapezoidal mean of a curve over budgets 0, 5, ..., `up_to`."""
    points = curve[: up_to + 1 : AREA_STEP]
    return float((points.sum() - (points[0] + points[-1]) / 2) / (len(points) - 1))


def score25(scores: ArrayLike, outcomes: Outcomes) -> float:
    return area(exact_curve(scores, outcomes, 25))
