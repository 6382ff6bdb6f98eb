"""What the two models did on each row: the four states, the two metrics, and which states a split has too few of."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError, listing

STATES = ("both_correct", "rescue", "harm", "both_wrong")
BOTH_CORRECT, RESCUE, HARM, BOTH_WRONG = range(4)
MISSING = -1  # in place of an event's prediction
TIE = 1e-12  # figures that differ by no more than this are equal
FEWEST_CASES = 20


def _columns(values: ArrayLike) -> np.ndarray:
    """Return the values in float64, with a flat array turned into one column."""
    array = np.asarray(values, dtype=np.float64)
    return array[:, None] if array.ndim == 1 else array


class Outcomes:
    """Both models' results on `n` rows, each array `(n,)` or `(n, events)`.

    Without `truth`, `small` and `large` are correctness in 0-1 and the metric is accuracy. With `truth` (0 or 1),
    they are event predictions (0, 1, or -1 for none) and the metric is event macro-F1.

    Both metrics are functions of sums over rows. `small_counts` and `large_counts` hold each row's terms, so that
    any set of calls, any budget and any resample costs one sum.
    """

    def __init__(self, small: ArrayLike, large: ArrayLike, truth: ArrayLike | None = None) -> None:
        self.small = _columns(small)
        self.large = _columns(large)
        self.truth = None if truth is None else _columns(truth)
        shapes = [array.shape for array in (self.small, self.large, self.truth) if array is not None]
        if len(set(shapes)) > 1 or self.small.ndim != 2 or not self.small.size:
            raise InputError(
                f"Outcomes need one shape, (rows,) or (rows, events), with at least one row; got {shapes}."
            )
        for name, array in (("small", self.small), ("large", self.large)):
            if self.truth is None:
                _require((array >= 0) & (array <= 1), f"The {name} model's correctness must be in 0-1")
            else:
                _require(np.isin(array, (MISSING, 0, 1)), f"The {name} model's predictions must be 0, 1 or -1 (none)")
        if self.truth is not None:
            _require(np.isin(self.truth, (0, 1)), "Event truths must be 0 or 1")

    def __len__(self) -> int:
        return len(self.small)

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.small[rows], self.large[rows], None if self.truth is None else self.truth[rows])

    @property
    def metric_name(self) -> str:
        return "accuracy" if self.truth is None else "macro_f1"

    @property
    def binary(self) -> bool:
        """Whether the metric is the mean of one 0 or 1 per row."""
        return self.truth is None and bool(np.isin((self.small_counts, self.large_counts), (0, 1)).all())

    @cached_property
    def states(self) -> np.ndarray:
        """Each row's distribution over the four `STATES`, as `(n, 4)`. These are the training targets `q`.

        A grade counts as the chance of being right, independently for each model.
        """
        small, large = (x if self.truth is None else 1.0 * (x == self.truth) for x in (self.small, self.large))
        terms = (small * large, (1 - small) * large, small * (1 - large), (1 - small) * (1 - large))
        return np.stack([term.mean(axis=1) for term in terms], axis=1)

    @property
    def gain(self) -> np.ndarray:
        """What a call gains on each row: the chance of a rescue minus that of a harm."""
        return self.states[:, RESCUE] - self.states[:, HARM]

    def _counts(self, answers: np.ndarray) -> np.ndarray:
        """Return each row's terms of the metric for one model's answers: the numerators, then the denominators."""
        if self.truth is None:
            return np.column_stack([answers.mean(axis=1), np.ones(len(self))])
        positive = answers == 1
        return np.hstack([2 * positive * self.truth, positive + self.truth])  # 2TP, then 2TP + FP + FN

    @cached_property
    def small_counts(self) -> np.ndarray:
        return self._counts(self.small)

    @cached_property
    def large_counts(self) -> np.ndarray:
        return self._counts(self.large)

    def counts(self, calls: ArrayLike) -> np.ndarray:
        """Return each row's terms when `calls` (one flag per row, or one for all) go to the large model."""
        return np.where(np.asarray(calls, dtype=bool)[..., None], self.large_counts, self.small_counts)

    def metric(self, calls: ArrayLike) -> float:
        """Return the accuracy or macro-F1 when the rows flagged in `calls` go to the large model."""
        return float(metric_of_totals(self.counts(calls).sum(axis=0)))


def metric_of_totals(totals: np.ndarray) -> np.ndarray:
    """Return the metric from summed counts `(..., numerators + denominators)`. An empty denominator scores 0."""
    half = totals.shape[-1] // 2
    numerators = totals[..., :half]
    denominators = totals[..., half:]
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0).mean(axis=-1)


def _require(valid: np.ndarray, rule: str) -> None:
    """Raise an error that names the `rule` and the first row that is not `valid`, if there is one."""
    if not valid.all():
        raise InputError(f"{rule}; row {int(np.argmin(valid.all(axis=1)))} (counted from 0) is not.")


def case_counts(outcomes: Outcomes) -> np.ndarray:
    """Count the rows with a rescue, those with a harm and, for macro-F1, those in which each event is true."""
    cases = outcomes.states[:, [RESCUE, HARM]] > 0
    if outcomes.truth is not None:
        cases = np.hstack([cases, outcomes.truth > 0])
    return cases.sum(axis=0)


def scarcity_warnings(split: str, outcomes: Outcomes, events: Sequence[str]) -> list[str]:
    """Return warnings if a split has too few rescues or harms, or too few rows with some event."""
    rescues, harms, *positives = case_counts(outcomes).tolist()
    purpose = "judge a router" if split == "test" else "choose a threshold"
    warnings = []
    if min(rescues, harms) < FEWEST_CASES:
        warnings.append(
            f"The {split} split has {rescues} rescue(s) and {harms} harm(s): too few to {purpose} reliably "
            f"(aim for {FEWEST_CASES} of each)."
        )
    rare = {event: count for event, count in zip(events, positives, strict=False) if count < FEWEST_CASES}
    if rare:
        warnings.append(
            f"The {split} split has as few as {min(rare.values())} row(s) with the event(s) {listing(rare)}: too few "
            f"for a steady macro-F1, in which every event weighs the same (aim for {FEWEST_CASES})."
        )
    return warnings
