"""Inference on a stream of differences that stays valid however often it is read. `benchmarks/audits.py` checks it.

Both methods bet against a claimed mean. If the claim is true, the chance that the wealth ever grows to `1 / alpha` is
at most `alpha` (Ville's inequality). See Howard, Ramdas, McAuliffe and Sekhon (2021) on confidence sequences, and Shin,
Ramdas and Rinaldo (2023) on e-detectors.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

ALPHA = 0.025  # the chance of error at each end of the interval
FALSE_ALARMS = 0.02  # the chance that the detector ever reports a fall where there is none
# The shares of the wealth that are staked. Large bets settle a wide gap soon, and small ones a narrow gap at all.
_BETS = 0.8 / 2 ** np.arange(8)
_BETS_ON_A_FALL = _BETS[:5]
_EARLY_UNITS = 5000  # half of the detector's false alarms are spent on falls that would begin among the first so many
_HALVINGS = 40
_MOST_GROWTH = 1e9


@dataclass(frozen=True)
class Totals:
    """The sums over some units from which the interval is computed.

    Each field is a number, or an array with one for each of several readings.
    """

    units: np.ndarray  # how many there are
    sums: np.ndarray  # the total of their differences
    sizes: np.ndarray  # how many differences they have
    squared_sums: np.ndarray
    products: np.ndarray  # the total of each unit's sum times its size
    squared_sizes: np.ndarray
    largest: np.ndarray  # the size of the largest unit, which bounds what one bet can lose

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.sums / self.sizes)

    def shows_above(self, claim: np.ndarray | float, alpha: float = ALPHA) -> np.ndarray:
        """Tell whether the mean is shown to lie above the claim.

        The wealth is bounded from below by Fan's inequality, which takes only the gains' sum and their squares.
        """
        scale = (1 + np.abs(claim)) * self.largest
        gains = (self.sums - claim * self.sizes) / scale
        squares = (self.squared_sums - 2 * claim * self.products + claim**2 * self.squared_sizes) / scale**2
        log_wealths = np.multiply.outer(_BETS, gains) + np.multiply.outer(np.log1p(-_BETS) + _BETS, squares)
        return np.asarray(np.logaddexp.reduce(log_wealths) - math.log(len(_BETS)) >= -math.log(alpha))

    def mirrored(self) -> Self:
        """Return the totals of the same differences with the opposite sign."""
        return replace(self, sums=-self.sums, products=-self.products)

    def _low(self) -> np.ndarray:
        """Return the interval's lower end: the highest claim that the mean is shown to lie above, by bisection."""
        low = np.full(np.shape(self.sums), -1.0)
        high = self.mean
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_shown = self.shows_above(middle)
            low = np.where(is_shown, middle, low)
            high = np.where(is_shown, high, middle)
        return low

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper end of the 95% confidence sequence."""
        return self._low(), -self.mirrored()._low()

    def _grown(self, factor: float) -> Self:
        """Return the totals of `factor` times as many such units."""
        summed = [field.name for field in fields(self) if field.name != "largest"]
        return replace(self, **{name: factor * getattr(self, name) for name in summed})

    def growth_to_settle(self, limit: float) -> float | None:
        """Return how many times as many such units would put the interval on one side of the limit.

        It is None if the mean lies too near the limit for any amount to do so.
        """
        totals, claim = (self, limit) if self.mean > limit else (self.mirrored(), -limit)
        if not totals._grown(_MOST_GROWTH).shows_above(claim):
            return None
        too_little, enough = 1 / _MOST_GROWTH, _MOST_GROWTH
        for _ in range(_HALVINGS):
            middle = math.sqrt(too_little * enough)
            too_little, enough = (too_little, middle) if totals._grown(middle).shows_above(claim) else (middle, enough)
        return enough


class Fall(NamedTuple):
    """A stretch of units whose mean was shown to lie below the limit, by their positions."""

    start: int  # where it most likely began
    alarm: int  # where it was shown


@dataclass(frozen=True)
class Stream:
    """Independent units in the order of their arrival. A unit is a conversation, with a difference for each request.

    A difference lies between −1 and 1, and the mean is that of all requests.
    """

    sums: np.ndarray  # the sum of each unit's differences
    sizes: np.ndarray  # the number of each unit's differences

    def __len__(self) -> int:
        return len(self.sums)

    def totals(self, counts: np.ndarray | int | None = None) -> Totals:
        """Return the totals of the first `counts` units, or of all."""
        last = (len(self) if counts is None else counts) - 1
        sums, sizes = self.sums, self.sizes.astype(np.float64)
        running = np.cumsum([np.ones(len(self)), sums, sizes, sums**2, sums * sizes, sizes**2], axis=1)
        return Totals(*np.vstack([running, np.maximum.accumulate(sizes)])[:, last])

    def first_fall(self, limit: float) -> Fall | None:
        """Return the first stretch that is shown to lie below a limit of 0 or less, however good the time before was.

        A new bet starts at every unit, with a share of the wealth that shrinks so that all shares sum to 1.
        """
        gains = (limit * self.sizes - self.sums) / ((1 - limit) * self.sizes.max())
        log_wealths = np.cumsum(np.log1p(np.multiply.outer(_BETS_ON_A_FALL, gains)), axis=1)
        log_wealths_before = np.pad(log_wealths[:, :-1], ((0, 0), (1, 0)))
        places = _EARLY_UNITS + np.arange(len(self), dtype=np.float64)
        log_shares = np.log(_EARLY_UNITS / (places * (places + 1) * len(_BETS_ON_A_FALL)))
        log_evidence_by_bet = log_wealths + np.logaddexp.accumulate(log_shares - log_wealths_before, axis=1)
        alarms = np.flatnonzero(np.logaddexp.reduce(log_evidence_by_bet) >= -math.log(FALSE_ALARMS))
        if not len(alarms):
            return None
        alarm = int(alarms[0])
        best_bet = log_evidence_by_bet[:, alarm].argmax()
        return Fall(int(log_wealths_before[best_bet, : alarm + 1].argmin()), alarm)
