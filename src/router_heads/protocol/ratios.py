"""Estimates a total from a related one, by their ratio in a sample of units."""

import math
from dataclasses import dataclass

import numpy as np

FEWEST_UNITS = 5  # that a margin of error needs


@dataclass(frozen=True)
class RatioSample:
    """The sums over a sample in which each unit has an `x`, and the `y` that is to be estimated from it."""

    units: int = 0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "RatioSample":
        """Return the sums of a sample, from each unit's `x` and `y`."""
        return cls(len(x), float(x.sum()), float(y.sum()), float(x @ x), float(x @ y), float(y @ y))

    def with_unit(self, x: float, y: float, times: int = 1) -> "RatioSample":
        """Return the sample with one more unit. `times=-1` removes a unit that was added before."""
        return RatioSample(
            units=self.units + times,
            x=self.x + times * x,
            y=self.y + times * y,
            xx=self.xx + times * x * x,
            xy=self.xy + times * x * y,
            yy=self.yy + times * y * y,
        )

    @property
    def ratio(self) -> float:
        return self.y / self.x

    @property
    def ratio_margin(self) -> float:
        """The half-width of the ratio's 95% interval."""
        freedom = self.units - 1
        scatter = max(self.yy - 2 * self.ratio * self.xy + self.ratio**2 * self.xx, 0.0) / freedom
        student = 1.96 + 2.4 / freedom + 3.5 / freedom**2  # Student's quantile, to within 0.01
        return student * math.sqrt(scatter * self.units) / self.x

    def margin(self, other_x: float) -> float:
        """Return the half-width of a 95% interval for the total `y` of other units, whose `x` sum to `other_x`.

        It counts the error of the ratio, and that those units scatter around it as the sample's do.
        """
        return self.ratio_margin * math.sqrt(other_x * (other_x + self.x)) if other_x else 0.0
