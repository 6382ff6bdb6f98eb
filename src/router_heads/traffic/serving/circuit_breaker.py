"""Keeps requests away from an upstream that keeps failing. It rests, and is then probed with one call at a time."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.failures import TIMED_OUT

log = logging.getLogger(__name__)
RESTING = "resting"
FAILURES_IN_A_ROW = 3
FIRST_REST = 5.0  # seconds. Each failed probe doubles it.
LONGEST_REST = 60.0
LONGEST_RETRY_AFTER = 600.0  # so that a mistaken header does not send a day's traffic to an expensive model


def _is_the_upstreams_fault(call: Call) -> bool:
    """Tell whether a call failed by a timeout, a rate limit, a server's error or the operator's key.

    Only such failures count, so that one client's bad requests cannot send everyone's to an expensive model.
    """
    if call.error_reply is None:
        return call.error == TIMED_OUT
    return call.error_reply.status in (408, 429) or call.error_reply.status >= 500 or call.error_reply.is_about_the_key


@dataclass
class _State:
    """One upstream's recent failures, and its rest if it has one."""

    failures: int = 0  # in a row
    rests: int = 0  # since the server started
    cause: str | None = None  # the error that began the rest, or None while the upstream is in use
    since: float = float("-inf")  # the start of the latest rest
    until: float = float("-inf")  # the earliest time for a probe
    probe: Call | None = None  # the open call that tests whether it answers again


class CircuitBreakers:
    """The state of every upstream, by name. It belongs to the server, and so outlives each export."""

    def __init__(self, names: Iterable[str], clock: Callable[[], float] = time.perf_counter) -> None:
        """Start with no upstream resting. `clock` must be the one that `Call.started` is read from."""
        self._states = {name: _State() for name in names}
        self._clock = clock

    def is_resting(self, name: str) -> bool:
        """Tell whether an upstream is resting, which it does until a probe is answered."""
        return self._states[name].cause is not None

    def admits(self, call: Call) -> bool:
        """Tell whether to make the call. If so, `note` must follow, since it may be the upstream's one probe."""
        state = self._states[call.upstream.name]
        if state.cause is None:
            return True
        if state.probe is not None or self._clock() < state.until:
            return False
        state.probe = call
        return True

    def release(self, call: Call) -> None:
        """Let another call be the probe, if this one was."""
        state = self._states[call.upstream.name]
        if state.probe is call:
            state.probe = None

    def note_answer(self, call: Call) -> None:
        """Note that the model has answered, or that its stream has begun, which ends any rest."""
        self.release(call)
        state = self._states[call.upstream.name]
        if call.started < state.since:  # it says nothing about the time after the failures
            return
        if state.cause is not None:
            log.info("%s answers again.", call.upstream.name)
        state.cause = None
        state.until = float("-inf")
        if call.seconds is not None:  # a stream that has only begun may still time out
            state.failures = 0

    def note(self, call: Call) -> None:
        """Note how a call ended. One that has not ended was cancelled, and counts neither way."""
        self.release(call)
        if call.seconds is not None and call.error is None:
            self.note_answer(call)
        elif _is_the_upstreams_fault(call):
            self._note_failure(call)

    def _note_failure(self, call: Call) -> None:
        """Count a failure, and rest the upstream if it asked for a wait or has failed too often in a row."""
        state = self._states[call.upstream.name]
        now = self._clock()
        rest_seconds = min(call.error_reply.wait or 0, LONGEST_RETRY_AFTER) if call.error_reply else 0.0
        is_new_failure = call.started >= state.since  # calls that were open when the rest began share its cause
        if is_new_failure:
            state.failures += 1
            if state.failures >= FAILURES_IN_A_ROW:
                doublings = min(state.failures - FAILURES_IN_A_ROW, 10)
                rest_seconds = max(rest_seconds, min(FIRST_REST * 2**doublings, LONGEST_REST))
        if not rest_seconds:
            return
        if state.cause is None:
            state.rests += 1
            log.warning(
                "%s is resting after a failure (%s), so requests skip it. It will be tried again in %.3g s.",
                call.upstream.name,
                call.error,
                rest_seconds,
            )
        if is_new_failure:
            state.since = now
        state.cause = call.error
        state.until = max(state.until, now + rest_seconds)

    def summary(self) -> dict[str, dict[str, object]]:
        """Return what a health check shows of each upstream."""
        now = self._clock()
        return {
            name: {
                RESTING: state.cause is not None,
                "cause": state.cause,
                "probe_in_seconds": None if state.cause is None else round(max(state.until - now, 0.0), 3),
                "failures_in_a_row": state.failures,
                "rests": state.rests,
            }
            for name, state in self._states.items()
        }
