"""The cheapest of many plans that is within a tolerance of the reference, with a margin for the luck of choosing."""

from dataclasses import dataclass

import numpy as np

from router_heads.protocol.outcomes import TIE

NEAR_EQUAL = 1.05  # a plan that costs up to this multiple of the cheapest is as cheap
# `benchmarks/plan_simulations.py` checks these.
MARGIN_GROWTH = 1.5
LEAST_MARGIN = 0.6
MOST_MARGIN = 2.0


def margins(errors: np.ndarray, tolerance: float) -> np.ndarray:
    """In standard errors. Luck can carry a plan further past the tolerance, the larger its error is beside that."""
    return np.clip(MARGIN_GROWTH * errors / max(tolerance, TIE), LEAST_MARGIN, MOST_MARGIN)


@dataclass(frozen=True)
class Estimates:
    """For each plan, out of fold. One of the plans is the reference itself."""

    differences: np.ndarray  # its quality minus the reference's
    errors: np.ndarray  # their standard errors
    costs: np.ndarray
    complexities: np.ndarray

    def _best(self, allowed: np.ndarray) -> int:
        return int(np.lexsort((self.costs, self.complexities, -self.differences.round(12), ~allowed))[0])

    def best(self) -> int:
        """By quality alone."""
        return self._best(np.ones(len(self.costs), dtype=bool))

    def choose(self, tolerance: float) -> int:
        """Of the plans that are about as cheap as any, and about as good as the best of those, the simplest."""
        within = self.differences - margins(self.errors, tolerance) * self.errors >= -tolerance - TIE
        near = within & (self.costs <= NEAR_EQUAL * self.costs[within].min())
        best = self._best(near)
        near &= self.differences >= self.differences[best] - self.errors[best] - TIE
        return self._best(near & (self.complexities == self.complexities[near].min()))
