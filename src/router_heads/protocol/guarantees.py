"""Thresholds with exact finite-sample guarantees, for new inputs that are drawn like the calibration rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from router_heads.errors import InputError, unknown
from router_heads.protocol.outcomes import HARM, Outcomes
from router_heads.protocol.policies import Policy

CLAIMS = {
    "calls": "the call rate is at most {:.3g}%",
    "accuracy": "the accuracy is at most {:.3g} points below the large model's",
    "harm": "harmful calls are at most {:.3g}% of all inputs",
}

PLAN_CLAIMS = {
    "calls": "at most {:.3g}% of the inputs are put to the reference",
    "accuracy": "the quality is at most {:.3g} points below the reference's",
    "harm": "at most {:.3g}% of all inputs get a worse answer than the reference's",
}


def upper_rate(hits: float, rows: int, delta: float) -> float:
    """Return the Clopper-Pearson upper bound: the true rate is above it with probability at most `delta`."""
    return 1.0 if hits >= rows else float(betaincinv(hits + 1, rows - hits, 1 - delta))


def lower_rate(hits: float, rows: int, delta: float) -> float:
    """Return the Clopper-Pearson lower bound: the true rate is below it with probability at most `delta`."""
    return 1 - upper_rate(rows - hits, rows, delta)


class Effects(NamedTuple):
    """What a plan does on each calibration row. A pair's reference is its large model."""

    calls: np.ndarray  # flags the rows on which it calls the reference
    differences: np.ndarray  # its quality minus the reference's
    harms: np.ndarray  # what a pair's call loses against the small model, or a pool's plan against the reference


@dataclass(frozen=True)
class Guarantee:
    """A claim that an exported router must meet, shown on calibration rows.

    Args:
        kind: What is at most `limit`: the share of `calls`, the `accuracy` that is lost against the large model, or
            the share of inputs on which a call does `harm`.
        limit: A share from 0 to 1.
        delta: The chance that the claim fails all the same.
    """

    kind: str
    limit: float
    delta: float = 0.05

    def __post_init__(self) -> None:
        if self.kind not in CLAIMS:
            raise unknown("guarantee", self.kind, CLAIMS)
        if not (0 < self.limit < 1 and 0 < self.delta < 1):
            raise InputError(
                f"A guarantee's limit and delta must be between 0 and 1; got {self.limit} and {self.delta}."
            )

    def __str__(self) -> str:
        return self.worded(CLAIMS)

    def worded(self, claims: Mapping[str, str]) -> str:
        """Return the claim in words, from the templates for a pair (`CLAIMS`) or for a plan (`PLAN_CLAIMS`)."""
        return f"with {100 * (1 - self.delta):.4g}% confidence, {claims[self.kind].format(100 * self.limit)}"

    @property
    def _level(self) -> float:
        """The chance of error for each bounded rate. A claim on accuracy bounds two rates, which share `delta`."""
        return self.delta / 2 if self.kind == "accuracy" else self.delta

    def require_rows(self, rows: int) -> None:
        """Refuse a number of calibration rows so small that even a flawless sample would not show the claim."""
        fewest = math.ceil(math.log(self._level) / math.log1p(-self.limit))
        if rows < fewest:
            raise InputError(
                f"To show that {self}, calibration needs at least {fewest:,} independent rows, and about "
                f"{10 * fewest:,} for a threshold that is not overcautious. It has {rows:,}."
            )

    def call_cap(self, scores: np.ndarray) -> Policy:
        """Return the policy with the lowest threshold that keeps the true call rate within `limit`.

        More than `limit` lies above the (k + 1)-th highest of n scores with chance P(Binomial(n, limit) <= k).
        """
        rows = len(scores)
        self.require_rows(rows)
        admitted = int((bdtr(np.arange(rows), rows, self.limit) <= self.delta).sum())
        return Policy("gt", float(np.sort(scores)[rows - max(admitted, 1)]))

    def holds_for(self, effects: Effects) -> bool:
        """Return whether the rows show the claim for one plan that was chosen without them."""
        rows = len(effects.calls)
        self.require_rows(rows)
        # A grade becomes 0 or 1 by a draw with that mean, which keeps the binomial bounds exact.
        draws = np.random.default_rng(0).random(rows)
        risks = {"calls": effects.calls, "harm": effects.harms, "accuracy": -effects.differences}[self.kind]
        bound = upper_rate((risks > draws).sum(), rows, self._level)
        if self.kind == "accuracy":
            bound -= lower_rate((effects.differences > draws).sum(), rows, self._level)
        return bound <= self.limit

    def passed(self, ladder: Iterable[Effects | None]) -> int:
        """Return how many plans keep the claim, tried in a fixed order up to the first failure (Learn-then-Test).

        The `ladder` starts with its safest plan, and so all that pass hold together. None in it is a plan without risk.
        """
        return sum(1 for _ in takewhile(lambda effects: effects is None or self.holds_for(effects), ladder))

    def certified(self, policies: Sequence[Policy], scores: np.ndarray, outcomes: Outcomes) -> list[int]:
        """Return the positions of a pair's `policies` that keep the claim. The policies go from never to always."""
        self.require_rows(len(scores))
        order = list(range(len(policies)))
        if self.kind == "accuracy":  # whose safe end is always to call
            order.reverse()

        def effects(position: int) -> Effects | None:
            """Return what a policy does on each row, or None for the safest one, which has no risk."""
            if position == order[0]:
                return None
            calls = policies[position].calls(scores)
            return Effects(calls, -outcomes.gain * ~calls, outcomes.states[:, HARM] * calls)

        return sorted(order[: self.passed(map(effects, order))])
