"""Sums the candidates' rows, so that thousands of plans fit in memory and can be compared on any half of the rows."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import csr_array

from router_heads.plans.candidates import Trials
from router_heads.protocol.choosing import BLOCKS, Tally
from router_heads.protocol.plan import Plan


def _summing(parts: np.ndarray, counted: np.ndarray) -> csr_array:
    """`(parts, items)`, with a 1 where a counted item lies in a part."""
    items = np.flatnonzero(counted)
    distinct, codes = np.unique(parts[items], return_inverse=True)
    return csr_array((np.ones(len(items)), (codes, items)), (len(distinct), len(parts)))


def tally(
    trials: Iterable[Trials],
    reference: np.ndarray,
    units: np.ndarray,
    counted: np.ndarray,
    overhead: Callable[[Plan], float],
) -> tuple[list[Plan], Tally]:
    """`reference` holds that model's outcomes. `overhead` is what a plan's own encoder and heads cost an input."""
    by_unit = _summing(units, counted)
    sizes = by_unit.sum(axis=1)
    by_block = _summing(np.random.default_rng(0).permutation(len(sizes)) % BLOCKS, np.ones(len(sizes), dtype=bool))
    rows_by_block = by_block @ by_unit
    plans, differences, squares, costs = list[Plan](), [], [], []
    for found in trials:
        plans += found.plans
        own = by_unit @ (found.qualities - reference).T
        differences.append(by_block @ own)
        squares.append(by_block @ np.square(own - sizes[:, None] * own.sum(axis=0) / sizes.sum()))
        costs.append(rows_by_block @ (found.costs.T + overhead(found.plans[0])))
    ranks = {complexity: at for at, complexity in enumerate(sorted({plan.complexity for plan in plans}))}
    sums = [np.ascontiguousarray(np.hstack(parts).T) for parts in (differences, squares, costs)]
    return plans, Tally(
        by_block @ sizes, sums[0], sums[1], sums[2], np.array([ranks[plan.complexity] for plan in plans])
    )
