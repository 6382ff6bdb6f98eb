"""The cheapest of many plans that is within a tolerance of the reference, with a margin for the luck of choosing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from router_heads.protocol.outcomes import TIE

BLOCKS = 64
HALVINGS = 100
NEAR_EQUAL = 1.05  # a plan that costs up to this multiple of the cheapest is as cheap
MARGINS = np.arange(13) / 4  # in standard errors


@dataclass(frozen=True)
class Estimates:
    """For each plan, on some rows."""

    differences: np.ndarray  # its quality minus the reference's
    errors: np.ndarray  # their standard errors
    costs: np.ndarray

    def within(self, tolerance: float, margin: float) -> np.ndarray:
        return np.asarray(self.differences - margin * self.errors >= -tolerance - TIE)

    def cheapest(self, tolerance: float, margin: float) -> int:
        return int(np.where(self.within(tolerance, margin), self.costs, np.inf).argmin())


@dataclass(frozen=True)
class Tally:
    """Sums `(plans, blocks)` over blocks of rows that keep groups whole. One of the plans is the reference itself."""

    rows: np.ndarray  # (blocks,)
    differences: np.ndarray
    squares: np.ndarray  # of each group's sum of differences from the plan's mean
    costs: np.ndarray
    complexities: np.ndarray  # (plans,)

    def on(self, blocks: np.ndarray) -> Estimates:
        weights = blocks / (self.rows @ blocks)
        return Estimates(self.differences @ weights, np.sqrt(self.squares @ weights**2), self.costs @ weights)

    @cached_property
    def whole(self) -> Estimates:
        return self.on(np.ones(len(self.rows)))

    @cached_property
    def _halves(self) -> list[tuple[Estimates, Estimates]]:
        generator, halves = np.random.default_rng(0), []
        for _ in range(HALVINGS // 2):
            blocks = generator.permutation(len(self.rows)) % 2
            one, other = self.on(blocks), self.on(1 - blocks)
            halves += [(one, other), (other, one)]
        return halves

    def margin(self, tolerance: float) -> float:
        """The least that covers the luck of choosing, by simulation: choose on half of the rows, and see the rest."""
        for margin in MARGINS:
            luck = errors = 0.0
            for seen, unseen in self._halves:
                chosen = seen.cheapest(tolerance, margin)
                luck += seen.differences[chosen] - unseen.differences[chosen]
                errors += seen.errors[chosen]
            if luck <= margin * errors + TIE:
                break
        return float(margin)

    def _best(self, allowed: np.ndarray) -> int:
        whole = self.whole
        return int(np.lexsort((whole.costs, self.complexities, -whole.differences.round(12), ~allowed))[0])

    def best(self) -> int:
        """By quality alone."""
        return self._best(np.ones(len(self.complexities), dtype=bool))

    def choose(self, tolerance: float, margin: float) -> int:
        """Of the plans that are about as cheap as any, and about as good as the best of those, the simplest."""
        whole = self.whole
        cheapest = whole.costs[whole.cheapest(tolerance, margin)]
        near = whole.within(tolerance, margin) & (whole.costs <= NEAR_EQUAL * cheapest)
        best = self._best(near)
        near &= whole.differences >= whole.differences[best] - max(margin, 1) * whole.errors[best] - TIE
        return self._best(near & (self.complexities == self.complexities[near].min()))
