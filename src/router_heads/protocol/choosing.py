"""The choice among many plans, with a margin for the luck of choosing. `benchmarks/true_losses.py` checks it.

The best of many estimates is partly luck. A multiplier bootstrap shows how large that luck can be among the plans that
could be chosen by mistake, which are called rivals here. Plans that err together count as one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from router_heads.protocol.outcomes import TIE

NEAR_EQUAL = 0.05  # a plan is as cheap as another if it differs by at most this share in its cost and in its saving
PROOF_QUANTILE = 0.97  # of the rivals' luck; it is above the 95% that is promised, since the bootstrap is approximate
# The margin that aims at the tolerance on average, in standard errors.
MARGIN_GROWTH = 1.5
LEAST_MARGIN = 0.6
MOST_MARGIN = 2.0
USUAL_QUANTILE = 0.6  # it is also at least this quantile of the rivals' luck
DOUBT = 1.0  # a plan that falls short of the tolerance by up to so many standard errors may truly lie at it
_OUT_OF_REACH = 2.5  # standard errors beyond that doubt, from which a plan is no rival
BLOCKS = 128  # the units are summed into this many blocks for the bootstrap
_DRAWS = 1000  # draws of the bootstrap; each also counts with the opposite sign
_CHUNK = 512  # rivals at a time


@cache
def _multipliers() -> np.ndarray:
    """Return the bootstrap's fixed standard normal multipliers, as `(blocks, draws)`."""
    return np.random.default_rng(0).standard_normal((BLOCKS, _DRAWS), dtype=np.float32)


class Units:
    """The independent units of the rows that are `counted`: inputs with their duplicates, conversations or groups."""

    def __init__(self, units: np.ndarray, counted: np.ndarray) -> None:
        rows = np.flatnonzero(counted)
        distinct, codes = np.unique(units[rows], return_inverse=True)
        count = len(distinct)
        self.rows = len(rows)
        self.sizes = np.bincount(codes)
        # Two sparse matrices: one sums rows into their units, and the other units into blocks.
        self.membership = csr_array((np.ones(len(rows)), (codes, rows)), (count, len(units)))
        self.blocks = csr_array((np.ones(count), (np.arange(count) % BLOCKS, np.arange(count))), (BLOCKS, count))


@dataclass(frozen=True)
class Gaps:
    """Each plan's quality minus the reference's, and how uncertain that is."""

    differences: np.ndarray
    errors: np.ndarray  # their standard errors
    # For a proof, each plan is given one made-up unit that it loses, since such losses may be too rare to be seen.
    padded_variances: np.ndarray
    variance_slopes: np.ndarray  # how much the variance would grow for each unit of quality that the plan were worse
    directions: np.ndarray  # (plans, BLOCKS), of length 1 or 0; the product of two is their errors' correlation

    @classmethod
    def of(cls, differences: np.ndarray, units: Units) -> Self:
        """Summarise some plans' `differences` from the reference on each row, which are `(plans, rows)`."""
        sums = units.membership @ differences.T
        means = sums.sum(axis=0) / units.rows
        residuals = (sums - units.sizes[:, None] * means) / units.rows
        squares = np.square(residuals)
        variances = squares.sum(axis=0)
        made_up_loss = 1 / len(units.sizes)
        padded_variances = variances + made_up_loss**2
        third_moments = np.einsum("up,up->p", squares, residuals) - made_up_loss**3
        blocks = (units.blocks @ residuals).T
        lengths = np.linalg.norm(blocks, axis=1, keepdims=True)
        directions = np.divide(blocks, lengths, out=np.zeros_like(blocks), where=lengths > TIE)
        slopes = np.maximum(-third_moments / padded_variances, 0)
        return cls(means, np.sqrt(variances), padded_variances, slopes, directions.astype(np.float32))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the gaps of several sets of plans."""
        return cls(*(np.concatenate([getattr(part, spec.name) for part in parts]) for spec in fields(cls)))

    def scores(self, tolerance: float) -> np.ndarray:
        """Return how many standard errors each plan lies above the tolerance.

        A plan that only ever loses has a smaller error on lucky rows, which would count its luck twice. So the variance
        is taken two thirds of the way to the tolerance, which gives the likelihood ratio's root to the second order.
        """
        room = self.differences + tolerance
        return np.asarray(room / np.sqrt(self.padded_variances + 2 / 3 * self.variance_slopes * np.maximum(room, 0)))


class _Luck:
    """How many standard errors the luckiest rival may lie above its true quality, by a multiplier bootstrap.

    A plan that is clearly beyond the tolerance must first make up for that, which is its handicap. This is the moment
    selection of Andrews and Soares (2010), without which thousands of hopeless plans would widen the margin.
    """

    def __init__(self, gaps: Gaps, costs: np.ndarray, allowed: np.ndarray, tolerance: float) -> None:
        handicaps = np.maximum(-gaps.scores(tolerance) - DOUBT, 0).astype(np.float32)
        rivals = np.flatnonzero(allowed & (handicaps < _OUT_OF_REACH) & (gaps.errors > TIE))
        self._rivals = rivals[np.argsort(costs[rivals], kind="stable")]
        self._costs = costs[self._rivals]
        self._directions = gaps.directions
        self._handicaps = handicaps
        self._after_chunks = [np.full(2 * _DRAWS, -_OUT_OF_REACH)]  # the luckiest so far, after each chunk of rivals

    def _luckiest(self, chunk: int, end: int) -> np.ndarray:
        """Return the luckiest rival's luck in each draw, among the rivals before position `end`.

        Only the rivals of this `chunk` are computed, since the result of the earlier chunks is kept.
        """
        rivals = self._rivals[chunk * _CHUNK : end]
        draws = self._directions[rivals] @ _multipliers()
        handicaps = self._handicaps[rivals, None]
        luckiest = [(signed - handicaps).max(axis=0, initial=-np.inf) for signed in (draws, -draws)]
        return np.asarray(np.maximum(self._after_chunks[chunk], np.concatenate(luckiest)))

    def up_to(self, cost: float, quantile: float) -> float:
        """Return a quantile of the luck among the rivals that cost no more than this.

        It is never below that quantile of a single plan's luck, which is standard normal.
        """
        count = int(np.searchsorted(self._costs, cost, side="right"))
        for chunk in range(len(self._after_chunks) - 1, count // _CHUNK):
            self._after_chunks.append(self._luckiest(chunk, (chunk + 1) * _CHUNK))
        return float(max(np.quantile(self._luckiest(count // _CHUNK, count), quantile), ndtri(quantile)))


@dataclass(frozen=True)
class Estimates:
    """The out-of-fold quality, cost and complexity of each candidate. Its methods return a candidate's position."""

    gaps: Gaps
    costs: np.ndarray
    complexities: np.ndarray
    allowed: np.ndarray  # flags the plans that may be chosen, such as those that are fast enough
    reference: int  # the position of the plan that is the reference alone
    _lucks: dict[float, _Luck] = field(default_factory=dict, init=False)  # by tolerance

    @property
    def _is_reference(self) -> np.ndarray:
        """Flags that are true only for the plan that is the reference alone."""
        return np.asarray(np.arange(len(self.costs)) == self.reference)

    def _best(self, among: np.ndarray) -> int:
        """Return the best of the flagged plans; of equals the simplest, and then the cheapest."""
        # The last key sorts first: flagged, then best, simplest and cheapest.
        return int(np.lexsort((self.costs, self.complexities, -self.gaps.differences.round(12), ~among))[0])

    def _as_cheap_as(self, cost: float) -> float:
        """Return the highest cost that counts as about as cheap as this one.

        It gives up at most `NEAR_EQUAL` of the saving, unless the whole saving is too small to count.
        """
        saved = self.costs[self.reference] - cost
        return float(cost + NEAR_EQUAL * (min(cost, saved) if saved > NEAR_EQUAL * cost else cost))

    def _cheapest(self, among: np.ndarray) -> int:
        """Return the simplest of the flagged plans that are about the cheapest, and about the best among those."""
        differences = self.gaps.differences
        near = among & (self.costs <= self._as_cheap_as(self.costs[among].min()))
        best = self._best(near)
        near &= differences >= differences[best] - self.gaps.errors[best] - TIE
        return self._best(near & (self.complexities == self.complexities[near].min()))

    def _passing(self, tolerance: float, quantile: float, passes: Callable[[float], np.ndarray]) -> np.ndarray:
        """Flag the allowed plans that pass, given the luck of the luckiest rival at this quantile.

        Once a plan has passed, no more expensive one can be chosen by mistake. So the rivals are narrowed to the
        cheaper ones and the test is repeated, until it lets no cheaper plan through.
        """
        if tolerance not in self._lucks:
            self._lucks[tolerance] = _Luck(self.gaps, self.costs, self.allowed, tolerance)
        luck = self._lucks[tolerance]
        ceiling = self.costs[self.reference] if self.allowed[self.reference] else np.inf
        while True:
            passing = self.allowed & (passes(luck.up_to((1 + NEAR_EQUAL) * ceiling, quantile)) | self._is_reference)
            cheapest = self.costs[passing].min(initial=np.inf)
            if cheapest >= ceiling:
                return np.asarray(passing)
            ceiling = cheapest

    def _within_on_average(self, tolerance: float) -> np.ndarray:
        """Flag the allowed plans that keep the tolerance by a margin for the luck of choosing."""
        gaps = self.gaps
        # Luck can carry a plan further past the tolerance, the larger its error is beside that.
        least_margins = np.clip(MARGIN_GROWTH * gaps.errors / max(tolerance, TIE), LEAST_MARGIN, MOST_MARGIN)

        def passes(luck: float) -> np.ndarray:
            return gaps.differences - np.maximum(least_margins, luck) * gaps.errors >= -tolerance - TIE

        return self._passing(tolerance, USUAL_QUANTILE, passes)

    def best(self) -> int:
        """Return the best plan by quality alone."""
        return self._best(self.allowed)

    def best_for(self, budget: float) -> int:
        """Return the best plan that fits the budget. If the reference does, another must beat it by the margin."""
        affordable = self.allowed & (self.costs <= budget)
        return self._best(affordable & self._within_on_average(0) if affordable[self.reference] else affordable)

    def choose(self, tolerance: float) -> int:
        """Return the cheapest plan that keeps the tolerance on average, or the best one if no allowed plan does."""
        within = self._within_on_average(tolerance)
        return self._cheapest(within) if within.any() else self.best()

    def prove(self, tolerance: float, *, by_quality: bool = False) -> int:
        """Return the cheapest plan, or the best, that is proven to keep the tolerance; or else the reference."""
        scores = self.gaps.scores(tolerance)
        proven = self._passing(tolerance, PROOF_QUANTILE, lambda luck: scores >= luck)
        if not proven.any():
            return self.reference
        return self._best(proven) if by_quality else self._cheapest(proven)
