"""What happened to one request. Its headers, its line in the log and the metrics are all read from this record."""

import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from router_heads.storage.lines import CONTROL_ARM
from router_heads.traffic.serving.active_router import ServedRouter
from router_heads.traffic.serving.circuit_breaker import RESTING
from router_heads.traffic.serving.conversations import Conversation
from router_heads.traffic.serving.requests import ClientRequest
from router_heads.traffic.upstreams.calls import Call, gives_logprobs
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import EMPTY, NO_LOGPROBS
from router_heads.wire.conversation import FIRST_REQUEST

# The decisions. `NO_LOGPROBS` is one too.
ROUTED = "routed"
ESCALATED = "escalated"
NAMED = "named"
FAILOVER = "failover"
UNDECIDED = "undecided"
CONTINUED = "continued"
FORGOTTEN = "forgotten"
UNUSABLE = "unusable"
PROVIDER_TOOLS = "provider-tools"
CONTROL = "control"  # a canary gave the conversation to the reference
# How a request ends.
ANSWERED = "answered"
REFUSED = "refused"
FAILED = "failed"
BROKEN = "broken"
CANCELLED = "cancelled"
ID_BYTES = 12


def _header_text(name: str) -> str:
    """Return a name percent-encoded, so that a header can carry it."""
    return quote(name, safe="/:@+", errors="replace")


@dataclass
class RequestRecord:
    """All that is known of one request. It is filled in while the request is answered."""

    request: ClientRequest
    served: ServedRouter
    level: float | None  # the budget or tolerance that the client asked for
    is_named: bool  # whether the client named a model, and so asked for no routing
    conversation: Conversation
    stays_with: Upstream | None = None  # the option that it names, or that has its conversation or tool loop
    was_decided: bool = False  # whether the plan has decided for it at an earlier request
    has_side_effects: bool = False  # whether it has tools that the provider runs, and no flag allows them
    checks_answers: bool = False  # whether answers are checked for being plainly unusable
    is_drawn: bool = False  # whether it is in the shadow's sample
    arm: str | None = None  # its arm, if a canary is running
    # In the canary's control arm, the plan's calls as far as they are known, and whose answer it would keep.
    would_call: list[Upstream] = field(default_factory=list)
    would_keep: Upstream | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(ID_BYTES))
    time: float = field(default_factory=time.time)
    calls: list[Call] = field(default_factory=list)
    kept: Call | None = None  # the call whose answer the client gets
    resting: list[str] = field(default_factory=list)  # the upstreams that were passed over, as they were resting
    # Calls that the token limit cut off before any text. The log has each as its model's answer, and as no failure.
    unanswered: list[Call] = field(default_factory=list)
    departure: str | None = None  # the decision's name, if the plan was not followed though no call failed
    deciding_seconds: float = 0.0
    end: str | None = None  # how it ended, once it has
    # Its conversation as the answer left it.
    earlier_input: float = 0.0  # the input tokens of the turn before, which this request repeats
    changed_model: bool = False  # whether another model answered the turn before
    only_reference_has_answered: bool = False  # whether the reference has given every answer so far

    @property
    def failed(self) -> list[Call]:
        """The calls that ended in an error, but for one whose reply the client got."""
        return [call for call in self.calls if call.error and call is not self.kept]

    @property
    def decision(self) -> str:
        """The word for how its model was chosen, as the header `x-router-decision` and the log give it."""
        if self.is_named:
            return NAMED
        if any(call.unusable for call in self.calls[:-1]):
            return UNUSABLE
        refusal_passed_on = self.calls[-1] if self.end == REFUSED else None
        failed = [
            call for call in self.failed if call.error not in (NO_LOGPROBS, CANCELLED) and call is not refusal_passed_on
        ]
        if failed or self.resting or self.unanswered:
            return FAILOVER
        if self.departure:
            return self.departure
        return ESCALATED if len(self.calls) > 1 else ROUTED

    @property
    def cost(self) -> float | None:
        """What the request cost, or None if the cost of any of its calls is unknown."""
        served = self.served
        is_later_turn = self.stays_with is not None and not self.is_named
        if is_later_turn and not served.is_priced and served.router.conversation_rule == FIRST_REQUEST:
            return None  # the log's mean costs are of first requests, or of whole runs
        total = 0.0 if self.is_named or self.stays_with else served.router.overhead
        for call in self.calls:
            cost = served.cost_of(call)
            if cost is None:
                return None
            total += cost
        return total

    @property
    def is_pinned(self) -> bool:
        """Whether only one upstream can answer: the client has named it, or it holds the request's history."""
        return self.is_named or self.request.turn.held_history is not None

    @property
    def is_control(self) -> bool:
        """Whether it is in a canary's control arm, which the reference answers."""
        return self.arm == CONTROL_ARM

    @property
    def settled_choice(self) -> tuple[Upstream, str] | None:
        """The upstream that answers without asking the plan, with the decision's name, or None if the plan decides."""
        if self.is_control:
            assert self.served.reference
            return self.stays_with or self.served.reference, CONTROL
        return (self.stays_with, CONTINUED) if self.stays_with else self.choice_without_cascade

    @property
    def choice_without_cascade(self) -> tuple[Upstream, str] | None:
        """The plan's last upstream, with the decision's name, if the plan is a cascade that cannot run, or else None.

        It cannot run in the middle of a forgotten conversation, with tools that the provider runs, or in a protocol
        that lacks the log-probabilities that it reads.
        """
        router = self.served.router
        if router.answer_parts and (self.was_decided or self.has_side_effects):
            return self.served.by_model[router.models[-1]], FORGOTTEN if self.was_decided else PROVIDER_TOOLS
        kinds = self.served.logprob_kinds.values()
        if kinds and not all(gives_logprobs(self.request.protocol, kind) for kind in kinds):
            return self.served.by_model[router.models[-1]], NO_LOGPROBS
        return None

    @property
    def may_call_again(self) -> bool:
        """Whether another model may get the request.

        None may if it is pinned, or if its provider's tools may have run.
        """
        if self.is_pinned:
            return False
        return not self.has_side_effects or not any(call.may_have_run for call in self.calls)

    @property
    def headers(self) -> dict[str, str]:
        """The `x-router-` headers of the reply: its id, the decision, the models that were called, and any failures."""
        headers = {"x-router-id": self.id, "x-router-decision": self.decision}
        if self.calls:
            headers["x-router-model"] = _header_text((self.kept or self.calls[-1]).upstream.name)
            headers["x-router-called"] = ",".join(_header_text(call.upstream.name) for call in self.calls)
        failures = [(name, RESTING) for name in self.resting]
        for call in self.calls:
            if call is not self.kept and (call.error or call.unusable or call in self.unanswered):
                failures.append((call.upstream.name, call.error or call.unusable or EMPTY))
        if failures:
            headers["x-router-failed"] = ",".join(f"{_header_text(name)}={reason}" for name, reason in failures)
        return headers
