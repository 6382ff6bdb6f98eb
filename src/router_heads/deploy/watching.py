"""A router's watch over its own decisions."""

import threading

import numpy as np

from router_heads.protocol.drift import Drift, DriftMonitor, DriftState, expected_range

_UNSEEN_DECISIONS = 256  # the monitor takes them in batches, which keeps a single decision quick


class DriftWatch:
    """Threads may share it."""

    def __init__(self, share: float, reference_rows: int, state: DriftState | None) -> None:
        self._monitor = DriftMonitor(*expected_range(share, reference_rows))
        if state:
            self._monitor.restore(state)
        self._unseen: list[np.ndarray] = []
        self._lock = threading.Lock()

    def _catch_up(self) -> None:
        if self._unseen:
            self._monitor.observe(np.concatenate(self._unseen))
            self._unseen.clear()

    def observe(self, calls: np.ndarray) -> None:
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
