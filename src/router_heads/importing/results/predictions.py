"""Whether each prediction is the true answer."""

import numpy as np

from router_heads.errors import DoubtError, listing
from router_heads.importing.long.table import LongTable
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.table import Table, same_answers


def _is_probabilities(cell: object) -> bool:
    values = structure(cell)
    return isinstance(values, list) and len(values) > 1 and all(isinstance(value, int | float) for value in values)


def _first_class(table: Table, column: str, truth: np.ndarray, classes: int) -> int:
    """Labels that reach 0, or the number of classes, show where the count starts."""
    labels = set(truth)
    fitting = [first for first in (0, 1) if labels <= {str(label) for label in range(first, first + classes)}]
    if len(fitting) != 1:
        raise DoubtError(
            f"{table.source}: {column!r} holds the probabilities of {classes} classes, and the labels do not show "
            "which class each is. Add a column with the predicted label, and name it with --outcome."
        )
    return fitting[0]


def right_predictions(table: Table, column: str, truth: np.ndarray) -> np.ndarray:
    """1 or 0, and NaN for a blank prediction. A list of class probabilities predicts its most probable class."""
    said = table.texts(column)
    rows = np.flatnonzero(said != "")
    right = np.full(len(table), np.nan)
    answered = table.take(rows)
    has_lists = len(rows) > 0 and all(map(_is_probabilities, answered.first_cells(column)))
    if has_lists and not any(map(_is_probabilities, set(truth))):
        probabilities = answered.vectors(column)
        first = _first_class(table, column, truth, probabilities.shape[1])
        right[rows] = (probabilities.argmax(axis=1) + first).astype(str) == truth[rows]
    else:
        right[rows] = same_answers(said[rows], truth[rows])
    return right


def punctuation_warnings(long: LongTable, labels: list[str]) -> list[str]:
    """Of predictions such as `B.` or `(B)`, which are wrong for the label `B`."""
    warnings = []
    for model, table in zip(long.models, long.tables, strict=True):
        for column, label in zip(model.outcomes, labels, strict=True):
            said = table.texts(column)
            truth = long.texts(label)
            bare = np.array([text.lstrip("(*[\"' ").rstrip(".)*]\"'!: ") for text in said], dtype=object)
            rows = np.flatnonzero(bare != said)
            near = rows[same_answers(bare[rows], truth[rows]) > same_answers(said[rows], truth[rows])]
            if len(near):
                warnings.append(
                    f"{len(near):,} predictions of {model.name!r} count as wrong and differ from the label only in "
                    f"punctuation, as {listing([said[near[0]]])} does. If they are right, remove it and import again."
                )
    return warnings
