"""How long plans take. A plan's calls are made one after another, and a time that the log lacks is unknown."""

from dataclasses import dataclass

import numpy as np

from router_heads.protocol.outcomes import TIE

LEAST_TIMED = 0.9  # the share of the rows whose time must be known
_MOST_TOO_SLOW = 0.05  # the share of the rows that may be over a limit, which is thus on the 95th percentile
_MARGIN = 2.0  # in standard errors of that share
HOW_TO_TIME = (
    "Give the durations in a column `seconds`, or name their column with --seconds. If the pool is already imported, "
    "add --force."
)


@dataclass(frozen=True)
class Seconds:
    """The time that an input's calls take, without the router's own."""

    median: float
    p95: float

    @classmethod
    def of(cls, seconds: np.ndarray) -> "Seconds | None":
        """Summarise each row's time, or return None if too many are unknown."""
        known = seconds[~np.isnan(seconds)]
        if len(known) < LEAST_TIMED * len(seconds):
            return None
        return cls(float(np.median(known)), float(np.quantile(known, 1 - _MOST_TOO_SLOW, method="inverted_cdf")))


def are_fast_enough(too_slow: np.ndarray, *, with_margin: bool) -> np.ndarray:
    """Flag the plans whose 95th percentile is known to be within the limit. `too_slow` is as in `Trials`.

    A plan of several models needs a margin. The search would otherwise send just 5% to a slow model, and on half of all
    samples that model's time would be the percentile.
    """
    timed_rows = np.sum(~np.isnan(too_slow), axis=1)
    is_timed = timed_rows >= LEAST_TIMED * too_slow.shape[1]
    most_too_slow = _MOST_TOO_SLOW * timed_rows
    if with_margin:
        most_too_slow = np.maximum(most_too_slow - _MARGIN * np.sqrt(most_too_slow), 0)
    return np.asarray(is_timed & (np.nansum(too_slow, axis=1) <= most_too_slow + TIE))
