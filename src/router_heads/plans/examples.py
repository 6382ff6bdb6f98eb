"""A few test inputs on which a plan's outcome differs from the reference's, for whoever signs the plan off."""

from dataclasses import dataclass

import numpy as np

from router_heads.plans.results import PlanResults
from router_heads.protocol.outcomes import TIE
from router_heads.storage.text import excerpt

SHOWN = 3
MOST_BETTER = 1  # of those shown, how many may favour the plan while there are enough on which it is worse


@dataclass(frozen=True)
class Example:
    """One test input with the plan's answer and the reference's. A text is shortened, or None if the log lacks it."""

    id: str
    text: str | None
    model: str  # whose answer the plan uses
    answer: str | None
    outcome: float
    reference_answer: str | None
    reference_outcome: float


@dataclass(frozen=True)
class Examples:
    """How many test rows the plan did worse and better on, and a few of them to show."""

    worse: int  # the test rows on which the plan is worse than the reference
    better: int
    shown: list[Example]


def examples(results: PlanResults) -> Examples:
    """Return the test rows on which the active plan differs most from the reference.

    Of equal differences, the first in the split's order is shown.
    """
    rows = results.rows
    reference = results.choice.reference
    replayed = results.active_replay
    differences = replayed.qualities - rows.outcome(reference)
    worse = [row for row in np.argsort(differences, kind="stable") if differences[row] < -TIE]
    better = [row for row in np.argsort(-differences, kind="stable") if differences[row] > TIE]
    shown = [*worse[: SHOWN - min(len(better), MOST_BETTER)], *better][:SHOWN]

    def cell(column: np.ndarray | None, row: int) -> str | None:
        """Return a row's shortened text in a column of the split, or None if the split lacks the column."""
        return None if column is None else excerpt(str(column[rows.positions[row]]))

    def answer(model: str, row: int) -> str | None:
        return cell(results.split.column(f"answer_{rows.models.index(model)}"), row)

    ids = np.asarray(results.split.column("id"))
    texts = results.split.raw_column("text") if shown else None
    models = np.array(replayed.paths.models)[replayed.paths.answered_by]
    return Examples(
        worse=len(worse),
        better=len(better),
        shown=[
            Example(
                id=str(ids[rows.positions[row]]),
                text=cell(texts, row),
                model=str(models[row]),
                answer=answer(models[row], row),
                outcome=float(replayed.qualities[row]),
                reference_answer=answer(reference, row),
                reference_outcome=float(rows.outcome(reference)[row]),
            )
            for row in shown
        ],
    )
