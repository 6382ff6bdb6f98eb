"""What happened to one request. Its headers, its line in the log and the metrics are all read from this record."""

import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from router_heads.traffic.serving.active_router import ServedRouter
from router_heads.traffic.serving.circuit_breaker import RESTING
from router_heads.traffic.serving.requests import ChatRequest
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.failures import EMPTY, NO_LOGPROBS

# The decisions. `NO_LOGPROBS` is one too.
ROUTED = "routed"
ESCALATED = "escalated"
NAMED = "named"
FAILOVER = "failover"
UNDECIDED = "undecided"
# How a request ends.
ANSWERED = "answered"
REFUSED = "refused"
FAILED = "failed"
BROKEN = "broken"
CANCELLED = "cancelled"


def _header_text(name: str) -> str:
    return quote(name, safe="/:@+", errors="replace")


@dataclass
class RequestRecord:
    request: ChatRequest
    served: ServedRouter
    level: float | None  # the budget or tolerance that the client asked for
    is_named: bool  # whether the client named a model, and so asked for no routing
    is_fair: bool  # whether it was drawn for the shadow's sample
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    time: float = field(default_factory=time.time)
    calls: list[Call] = field(default_factory=list)
    kept: Call | None = None  # the call whose answer the client gets
    resting: list[str] = field(default_factory=list)  # the upstreams that were passed over for that
    # Calls that the token limit cut off before any text. The log has each as its model's answer, and as no failure.
    unanswered: list[Call] = field(default_factory=list)
    departure: str | None = None  # why the plan was left, if no call failed
    deciding_seconds: float = 0.0
    end: str | None = None

    @property
    def failed(self) -> list[Call]:
        return [call for call in self.calls if call.error and call is not self.kept]

    @property
    def decision(self) -> str:
        if self.is_named:
            return NAMED
        passed_on = self.calls[-1] if self.end == REFUSED else None
        failed = [call for call in self.failed if call.error not in (NO_LOGPROBS, CANCELLED) and call is not passed_on]
        if failed or self.resting or self.unanswered:
            return FAILOVER
        if self.departure:
            return self.departure
        return ESCALATED if len(self.calls) > 1 else ROUTED

    @property
    def cost(self) -> float | None:
        """What the request cost, or None if the cost of any of its calls is unknown."""
        total = 0.0 if self.is_named else self.served.router.overhead
        for call in self.calls:
            cost = self.served.cost_of(call)
            if cost is None:
                return None
            total += cost
        return total

    @property
    def reference_cost(self) -> float | None:
        """What the reference alone would have cost. Where the client got no reply, that is what its own call did."""
        if self.kept:
            return self.served.reference_cost(self.kept)
        reference_call = next((call for call in self.calls if call.upstream is self.served.reference), None)
        return self.served.cost_of(reference_call) if reference_call else 0.0

    @property
    def headers(self) -> dict[str, str]:
        headers = {"x-router-id": self.id, "x-router-decision": self.decision}
        if self.calls:
            headers["x-router-model"] = _header_text((self.kept or self.calls[-1]).upstream.name)
            headers["x-router-called"] = ",".join(_header_text(call.upstream.name) for call in self.calls)
        failures = [(name, RESTING) for name in self.resting]
        for call in self.calls:
            if call is not self.kept and (call.error or call in self.unanswered):
                failures.append((call.upstream.name, call.error or EMPTY))
        if failures:
            headers["x-router-failed"] = ",".join(f"{_header_text(name)}={reason}" for name, reason in failures)
        return headers
