"""When a model may next be called: at its rate, and not before a `Retry-After` has passed."""

import random
import time

# Seconds between tries, where the upstream names none.
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0


def backoff(failures: int) -> float:
    return min(FIRST_WAIT * 2.0 ** min(failures - 1, 10), LONGEST_WAIT) * random.uniform(0.75, 1)


class Pace:
    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next = 0.0

    def hold(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)

    def wait_or_take(self) -> float:
        """The seconds to wait before asking again, or 0 if the turn is the caller's."""
        now = time.monotonic()
        if now < self._next:
            return self._next - now
        self._next = now + self._gap
        return 0.0
