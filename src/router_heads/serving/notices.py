"""Warnings that every request could cause. They hold nothing that a client or an upstream wrote."""

import logging
import time

log = logging.getLogger(__name__)
QUIET_SECONDS = 60
_last_given: dict[tuple[str, ...], float] = {}


def warn(message: str, *names: str) -> None:
    """Each at most once a minute."""
    key = (message, *names)
    now = time.monotonic()
    if key not in _last_given or now - _last_given[key] > QUIET_SECONDS:
        _last_given[key] = now
        log.warning(message, *names)
