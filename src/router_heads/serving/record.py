"""What happened to one request."""

import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from router_heads.serving.requests import ChatRequest
from router_heads.serving.served import Served
from router_heads.upstreams.asking import NO_LOGPROBS, Call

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
    served: Served
    level: float | None
    is_named: bool
    is_fair: bool  # whether it was drawn for the shadow's sample
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    time: float = field(default_factory=time.time)
    calls: list[Call] = field(default_factory=list)
    kept: Call | None = None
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
        if any(call.error not in (NO_LOGPROBS, CANCELLED) for call in self.failed) and self.end != REFUSED:
            return FAILOVER
        if self.departure:
            return self.departure
        return ESCALATED if len(self.calls) > 1 else ROUTED

    @property
    def cost(self) -> float | None:
        """None if that of any call is unknown."""
        total = 0.0 if self.is_named else self.served.router.overhead
        for call in self.calls:
            cost = self.served.cost_of(call)
            if cost is None:
                return None
            total += cost
        return total

    @property
    def headers(self) -> dict[str, str]:
        headers = {"x-router-id": self.id, "x-router-decision": self.decision}
        if self.calls:
            headers["x-router-model"] = _header_text((self.kept or self.calls[-1]).upstream.name)
            headers["x-router-called"] = ",".join(_header_text(call.upstream.name) for call in self.calls)
        if self.failed:
            headers["x-router-failed"] = ",".join(
                f"{_header_text(call.upstream.name)}={call.error}" for call in self.failed
            )
        return headers
