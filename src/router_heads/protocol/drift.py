"""Tells when a running call rate has left its expected range, however often one looks."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FALSE_ALARMS = 0.05  # half for the range, which validation only estimates, and half for all looks together
RANGE_LEVEL = FALSE_ALARMS / 4  # the chance of error at each end of the range
_ODDS = np.array([1.2, 1.5, 2.0, 4.0, 10.0])  # the sizes of change that are tested, as factors on the odds of a call
_CHUNK = 4096
_UNSEEN_DECISIONS = 256  # the monitor takes them in batches, which keeps a single decision quick


class Drift(NamedTuple):
    """Whether a router's call rate has left its expected range, with the figures behind that."""

    drifted: bool  # stays true once it is
    decisions: int
    call_rate: float
    expected: tuple[float, float]


@dataclass(frozen=True)
class DriftState:
    """What a monitor has seen so far, in the form that is stored and restored."""

    decisions: int
    calls: int
    drifted: bool
    evidence: list[float]


class DriftMonitor:
    """Detects that the true call rate lies outside the range from `low` to `high`.

    It mixes likelihood ratios against the range's ends, over sizes of change and over the moment that it began.
    While the true rate is in the range, the mixture is a supermartingale that starts at 1. By Ville's inequality it
    ever reaches 2 / FALSE_ALARMS with probability at most FALSE_ALARMS / 2.
    """

    def __init__(self, low: float, high: float) -> None:
        self.expected = (low, high)
        ends = np.repeat([high, low], len(_ODDS))
        odds = np.concatenate([_ODDS, 1 / _ODDS])
        # Each tested change's log likelihood ratio, for an input that the small model keeps and for a call.
        self._if_kept = -np.log1p(ends * (odds - 1))
        self._if_called = self._if_kept + np.log(odds)
        self._evidence = np.full(len(odds), -np.inf)
        self._decisions = 0
        self._calls = 0
        self._drifted = False

    def observe(self, calls: np.ndarray) -> None:
        """Add new decisions to the evidence. `calls` flags each that was a call, in the order they were made."""
        for start in range(0, len(calls), _CHUNK):
            chunk = np.asarray(calls[start : start + _CHUNK], dtype=bool)
            steps = np.where(chunk[:, None], self._if_called, self._if_kept)
            moments = self._decisions + np.arange(1.0, len(chunk) + 1)
            # The prior of a change at moment t is 1 / log2(t + 1) - 1 / log2(t + 2). It sums to 1, and falls slowly
            # enough to catch a late change.
            log_prior = np.log(np.log(2) * np.log1p(1 / (moments + 1)) / (np.log(moments + 1) * np.log(moments + 2)))
            sums = steps.cumsum(axis=0)
            begun = np.logaddexp.accumulate(log_prior[:, None] - (sums - steps), axis=0)
            evidence = sums + np.logaddexp(self._evidence, begun)
            mixture = np.logaddexp.reduce(evidence, axis=1) - np.log(steps.shape[1])
            self._drifted |= bool(mixture.max() >= np.log(2 / FALSE_ALARMS))
            self._evidence = evidence[-1]
            self._decisions = self._decisions + len(chunk)
            self._calls = self._calls + int(chunk.sum())

    def state(self) -> DriftState | None:
        """Return what the monitor has seen, or None before the first decision."""
        if not self._decisions:
            return None
        return DriftState(self._decisions, self._calls, self._drifted, self._evidence.tolist())

    def restore(self, state: DriftState) -> None:
        self._decisions = state.decisions
        self._calls = state.calls
        self._drifted = state.drifted
        self._evidence = np.array(state.evidence, dtype=np.float64)

    def status(self) -> Drift:
        rate = self._calls / self._decisions if self._decisions else np.nan
        return Drift(self._drifted, self._decisions, rate, self.expected)


def expected_range(call: float, rows: int) -> tuple[float, float]:
    """Return the lowest and highest plausible true call rate, given the share `call` among `rows` independent rows.

    It uses the Chernoff bound on the binomial, which needs no SciPy in a deployment and is a little wider than the
    exact one.
    """

    def end(outer: float) -> float:
        """Find the range's end between the observed rate and `outer`, by bisection."""
        inner = call
        if inner == outer:
            return outer
        for _ in range(40):
            p = (inner + outer) / 2
            divergence = sum(a * np.log(a / b) for a, b in ((call, p), (1 - call, 1 - p)) if a > 0)
            inner, outer = (p, outer) if rows * divergence < -np.log(RANGE_LEVEL) else (inner, p)
        return outer

    return end(0.0), end(1.0)


class DriftWatch:
    """A router's `DriftMonitor`, which threads may share and which is fed its decisions in batches."""

    def __init__(self, share: float, reference_rows: int, state: DriftState | None) -> None:
        self._monitor = DriftMonitor(*expected_range(share, reference_rows))
        if state:
            self._monitor.restore(state)
        self._unseen: list[np.ndarray] = []
        self._lock = threading.Lock()

    def _catch_up(self) -> None:
        """Pass the queued decisions to the monitor. The caller holds the lock."""
        if self._unseen:
            self._monitor.observe(np.concatenate(self._unseen))
            self._unseen.clear()

    def observe(self, calls: np.ndarray) -> None:
        """Queue new decisions, and pass the queue to the monitor once it is long enough."""
        if not len(calls):
            return
        with self._lock:
            self._unseen.append(calls.copy())
            if len(self._unseen) * len(calls) >= _UNSEEN_DECISIONS:
                self._catch_up()

    def status(self) -> Drift:
        with self._lock:
            self._catch_up()
            return self._monitor.status()

    def state(self) -> DriftState | None:
        with self._lock:
            self._catch_up()
            return self._monitor.state()
