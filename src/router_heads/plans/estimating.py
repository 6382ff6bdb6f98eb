"""Reduces each candidate's rows to a few figures as they come, so that thousands of plans fit in memory."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import csr_array

from router_heads.plans.candidates import Trials
from router_heads.protocol.choosing import Estimates
from router_heads.protocol.plan import Plan


def _summing(units: np.ndarray, counted: np.ndarray) -> csr_array:
    """`(units, rows)`, with a 1 where a counted row lies in a unit."""
    rows = np.flatnonzero(counted)
    distinct, codes = np.unique(units[rows], return_inverse=True)
    return csr_array((np.ones(len(rows)), (codes, rows)), (len(distinct), len(units)))


def estimate(
    trials: Iterable[Trials],
    reference: np.ndarray,
    units: np.ndarray,
    counted: np.ndarray,
    overhead: Callable[[Plan], float],
) -> tuple[list[Plan], Estimates]:
    """`reference` holds that model's outcomes. `overhead` is what a plan's own encoder and heads cost an input."""
    by_unit = _summing(units, counted)
    sizes = by_unit.sum(axis=1)
    rows = counted.sum()
    plans: list[Plan] = []
    differences = []
    errors = []
    costs = []
    for found in trials:
        plans += found.plans
        sums = by_unit @ (found.qualities - reference).T
        means = sums.sum(axis=0) / rows
        differences.append(means)
        errors.append(np.linalg.norm(sums - sizes[:, None] * means, axis=0) / rows)
        costs.append(found.costs @ counted / rows + overhead(found.plans[0]))
    ranks = {complexity: at for at, complexity in enumerate(sorted({plan.complexity for plan in plans}))}
    complexities = np.array([ranks[plan.complexity] for plan in plans])
    return plans, Estimates(np.concatenate(differences), np.concatenate(errors), np.concatenate(costs), complexities)
