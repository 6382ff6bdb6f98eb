"""What pairs and pools share in reading outcomes: the reader's interface, the refusals and the warnings.

A warning is about data that is valid but may mislead.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from router_heads.data.importing.column_names import LABELS, says_no_outcome
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import columns_of
from router_heads.data.importing.row_identity import row_hashes
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import BLANKS, structure
from router_heads.data.importing.tables.table import NOT_AN_OUTCOME, Table, same_answers
from router_heads.data.manifest import Description, PoolModel
from router_heads.data.writing import SplitData
from router_heads.errors import DoubtError, listing
from router_heads.features.rows import Picked

MOST_STRAY = 0.2  # the largest share of a column's cells that may be no outcome and still count as slips
MOST_WORDS = 0.5  # the same, where those cells are all words, such as `error`
# The ends of usual rating scales. Other ends show a count, or ratings that never reached an end of their scale.
_SCALE_LOWS = (-1, 0, 1)
_SCALE_HIGHS = (1, 2, 3, 4, 5, 7, 10, 100)

SAMPLE_ROWS = 20_000


class ResultReader(ABC):
    """Reads the models' outcomes and costs from the long table, for a pair or for a pool.

    Call `drop_unusable` first, then `read` once the rows are final, and then the other methods.
    """

    outcomes: np.ndarray  # (inputs, columns)
    outcome_columns: dict[str, np.ndarray]  # the outcomes, as columns of the stored table of rows
    more_columns: dict[str, np.ndarray]  # the other columns of that table, such as costs and answers

    def __init__(self, long: LongTable, settings: ImportSettings) -> None:
        self.long = long
        self.settings = settings
        self.labels = columns_of(long.input_tables[0], settings.label)

    @abstractmethod
    def drop_unusable(self) -> None:
        """Drop or refuse the rows whose outcomes or ids cannot be used."""

    @abstractmethod
    def read(self) -> None:
        """Read the outcomes and costs into this object, and add what is doubtful to the long table's warnings."""

    @abstractmethod
    def understood(self) -> dict[str, list[str]]:
        """Return the log's columns that were read, by role."""

    @abstractmethod
    def described(self, about: Description, splits: Mapping[str, SplitData], outside_test: np.ndarray) -> Description:
        """Return `about` with the models, their costs and the warnings about their outcomes."""

    def pool_models(self, outside_test: np.ndarray) -> list[PoolModel] | None:
        """Return the manifest's entry for each model of a pool, or None for a pair."""
        return None


class NotOutcomesError(DoubtError):
    """A column that was taken for outcomes holds something else, such as predictions or ratings."""


def outcome_rule(settings: ImportSettings) -> str:
    """Return the end of the message that refuses a cell which is no outcome."""
    return "is not a rating from {:g} to {:g}".format(*settings.scale) if settings.scale else NOT_AN_OUTCOME


def stray_cells(table: Table, column: str, outcomes: np.ndarray, settings: ImportSettings) -> np.ndarray:
    """Flag the cells that are neither an outcome nor blank. Too many to be slips are refused, and cannot be dropped."""
    stray = np.isnan(outcomes)
    if not stray.any():
        return stray
    rows = np.flatnonzero(stray)
    stray[rows] = [text[:8].lower() not in BLANKS for text in table.take(rows).texts(column)]
    filled = len(table) - len(rows) + stray.sum()
    share = stray.sum() / max(1, filled if settings.pool else len(table))
    is_single_slip = stray.sum() == 1 and len(table) > 1
    if share <= MOST_STRAY or is_single_slip:
        return stray
    values, unreadable = table.parse(column)
    if share <= MOST_WORDS and unreadable[stray].all():  # such as `error`, where a call failed
        return stray
    complaint = table.complaint(stray, column, outcome_rule(settings))
    if says_no_outcome(column):
        raise NotOutcomesError(
            f"{complaint} Its name suggests that the column does not hold outcomes. Name a column that does."
        )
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


def _is_probabilities(cell: object) -> bool:
    """Return whether a cell is a list of two or more numbers."""
    values = structure(cell)
    return isinstance(values, list) and len(values) > 1 and all(isinstance(value, int | float) for value in values)


def _first_class(table: Table, column: str, truth: np.ndarray, classes: int) -> int:
    """Return the label of the first class, 0 or 1. Labels that reach 0, or the number of classes, show which."""
    labels = set(truth)
    fitting = [first for first in (0, 1) if labels <= {str(label) for label in range(first, first + classes)}]
    if len(fitting) != 1:
        raise DoubtError(
            f"{table.source}: {column!r} holds the probabilities of {classes} classes, and the labels do not show "
            "which class each is. Add a column with the predicted label, and name it with --outcome."
        )
    return fitting[0]


def right_predictions(table: Table, column: str, truth: np.ndarray) -> np.ndarray:
    """Return 1 for a right prediction, 0 for a wrong one and NaN for a blank one.

    A list of class probabilities predicts its most probable class.
    """
    predictions = table.texts(column)
    rows = np.flatnonzero(predictions != "")
    right = np.full(len(table), np.nan)
    answered = table.take(rows)
    has_lists = len(rows) > 0 and all(map(_is_probabilities, answered.first_cells(column)))
    if has_lists and not any(map(_is_probabilities, set(truth))):
        probabilities = answered.vectors(column)
        first = _first_class(table, column, truth, probabilities.shape[1])
        right[rows] = (probabilities.argmax(axis=1) + first).astype(str) == truth[rows]
    else:
        right[rows] = same_answers(predictions[rows], truth[rows])
    return right


def punctuation_warnings(long: LongTable, labels: list[str]) -> list[str]:
    """Warn of predictions such as `B.` or `(B)`, which count as wrong for the label `B`."""
    warnings = []
    for model, table in zip(long.models, long.tables, strict=True):
        for column, label in zip(model.outcomes, labels, strict=True):
            predictions = table.texts(column)
            truth = long.texts(label)
            bare = np.array([text.lstrip("(*[\"' ").rstrip(".)*]\"'!: ") for text in predictions], dtype=object)
            rows = np.flatnonzero(bare != predictions)
            near = rows[same_answers(bare[rows], truth[rows]) > same_answers(predictions[rows], truth[rows])]
            if len(near):  # the rows that are right only without their punctuation
                example = listing([predictions[near[0]]])
                warnings.append(
                    f"{len(near):,} predictions of {model.name!r} count as wrong and differ from the label only in "
                    f"punctuation, as {example} does. If they are right, remove the punctuation and import again."
                )
    return warnings


def checked_outcomes(table: Table, column: str) -> np.ndarray:
    """Return a column of outcomes, in which a blank cell is NaN and any other that is no outcome is refused."""
    outcomes = table.outcomes(column)
    table.refuse(np.isnan(outcomes) & (table.texts(column) != ""), column, NOT_AN_OUTCOME)
    return outcomes


def totals_warnings(outcomes: np.ndarray) -> list[str]:
    """Warn of what may be a row of totals. `outcomes` are `(rows, columns)`, with NaN where one is missing."""
    graded = int(((outcomes > 0) & (outcomes < 1)).any(axis=1).sum())
    if not 0 < graded <= 2:
        return []
    return [
        f"{graded} rows have outcomes between 0 and 1, while all others have exactly 0 or 1. Is one of them a row of "
        "totals?"
    ]


def extreme_warnings(outcomes: Mapping[str, np.ndarray], *, from_labels: bool) -> list[str]:
    """Warn of models that score 0% or 100%. `outcomes` is keyed by the words that name each, and may hold NaN.

    Labels that match no prediction of any model are refused, since they have graded nothing.
    """
    never = " or ".join(model for model, values in outcomes.items() if np.nanmax(values) == 0)
    always = " or ".join(model for model, values in outcomes.items() if np.nanmin(values) == 1)
    warnings = []
    if never and from_labels:
        complaint = (
            f"No prediction of {never} equals its label. Are both written in the same way? --label compares whole "
            "texts; for a result that appears within a sentence, use `router-heads grade` with --reference."
        )
        if all(np.nanmax(values) == 0 for values in outcomes.values()):
            raise DoubtError(complaint)
        warnings.append(complaint)
    elif never:
        warnings.append(
            f"No answer of {never} is right: a score of 0%. Does the column hold outcomes? If the answers are not "
            "graded yet, `router-heads grade` does that."
        )
    if always:
        question = "Is the label read as the prediction?" if from_labels else "Does the column hold outcomes?"
        warnings.append(f"No answer of {always} is wrong: a score of 100%. {question}")
    return warnings


def guessed_column_warnings(long: LongTable, settings: ImportSettings) -> list[str]:
    """Warn of columns that were taken for outcomes unasked, though they are named as something else."""
    if settings.outcome or settings.label:
        return []
    is_wide_named = bool(settings.small or settings.models)
    guessed = [model for model in long.models if model.log.is_plain and not (model.is_wide and is_wide_named)]
    columns = dict.fromkeys(column for model in guessed for column in model.outcomes if says_no_outcome(column))
    if not columns:
        return []
    return [
        f"{listing(columns)} is read as an outcome, but is named like a setting, a number or a count. Name the "
        "outcomes with --outcome, --models, or --small and --large. If the log has none, `router-heads grade` adds "
        "them."
    ]


def feature_warnings(data: SplitData) -> list[str]:
    """Warn of branches whose features are equal for most rows."""
    warnings = []
    sample = data.rows.index.to_numpy()[:SAMPLE_ROWS]
    for branch in [name for name in ("text", "image", "features", "hidden") if name in data.features]:
        distinct = len(np.unique(row_hashes(Picked(data.features[branch], sample))))
        if distinct < len(sample) / 2:
            warnings.append(
                f"Only {distinct:,} of {len(sample):,} training rows have distinct {branch} features, so a router "
                "cannot tell most rows apart by them. If the rows differ by an image, add it with --image."
            )
    return warnings
