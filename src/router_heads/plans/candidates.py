"""Every kind's candidates, each reduced to a few figures as it comes, so that thousands of plans fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from router_heads.plans.out_of_fold import OutOfFold
from router_heads.plans.plan import Plan, Refitted
from router_heads.protocol.choosing import Estimates


@dataclass(frozen=True)
class Candidates:
    """The plans that were compared out of fold."""

    estimates: Estimates
    refits: list[Callable[[], Refitted]]  # in the same order


def _summing(units: np.ndarray, counted: np.ndarray) -> csr_array:
    """Return a matrix `(units, rows)`, with a 1 where a counted row lies in a unit."""
    rows = np.flatnonzero(counted)
    distinct, codes = np.unique(units[rows], return_inverse=True)
    return csr_array((np.ones(len(rows)), (codes, rows)), (len(distinct), len(units)))


def compare_candidates(
    open_rows: OutOfFold, reference: str, counted: np.ndarray, overhead: Callable[[Plan], float]
) -> Candidates:
    """Estimate each candidate's quality against the reference, and its cost, on the `counted` rows.

    `overhead` gives what a plan's own encoder and heads cost an input.
    """
    reference_outcomes = open_rows.rows.outcome(reference)
    by_unit = _summing(open_rows.rows.units, counted)
    sizes = by_unit.sum(axis=1)
    rows = counted.sum()
    refits: list[Callable[[], Refitted]] = []
    complexities: list[tuple[int, int]] = []
    differences = []
    errors = []
    costs = []
    for kind in sorted(Plan.members().values(), key=lambda kind: kind.rank):
        for trials in kind.candidates(open_rows):
            refits += trials.refits
            complexities += [(kind.rank, len(trials.example.models))] * len(trials.refits)
            sums = by_unit @ (trials.qualities - reference_outcomes).T
            means = sums.sum(axis=0) / rows
            differences.append(means)
            errors.append(np.linalg.norm(sums - sizes[:, None] * means, axis=0) / rows)
            costs.append(trials.costs @ counted / rows + overhead(trials.example))
    ranks = np.unique(complexities, axis=0, return_inverse=True)[1].ravel()
    estimates = Estimates(np.concatenate(differences), np.concatenate(errors), np.concatenate(costs), ranks)
    return Candidates(estimates, refits)
