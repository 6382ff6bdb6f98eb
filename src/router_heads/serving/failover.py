"""Which model a routed request goes to after a failure, and which error its client gets if none answers."""

from collections.abc import Sequence

from router_heads.serving.record import RequestRecord
from router_heads.serving.refusals import RefusalError
from router_heads.upstreams.asking import NO_LOGPROBS, Call
from router_heads.upstreams.failures import TIMED_OUT, ErrorReply
from router_heads.upstreams.upstream import Upstream

MOST_FAILURES = 3  # after which only an answer that is already there is tried


def _is_refused(call: Call) -> bool:
    """Whether it got a 4xx. A timeout or a rate limit is none, since it says only that the model is busy."""
    return call.reply is not None and 400 <= call.reply.status < 500 and call.reply.status not in (408, 429)


def _is_about_the_request(call: Call) -> bool:
    return call.reply is not None and call.reply.is_about_the_request


def _refusal_of_the_reference(record: RequestRecord) -> ErrorReply | None:
    """The error that the request would have got without a router."""
    own_calls = (call for call in record.calls if call.upstream is record.served.reference)
    return next((call.reply for call in own_calls if _is_about_the_request(call)), None)


def _calls_after_cheap_refusal(record: RequestRecord) -> list[Call] | None:
    """The calls that followed the first 4xx, or None if there was none before the reference was asked."""
    for position, call in enumerate(record.calls):
        if call.upstream is record.served.reference:
            break
        if _is_refused(call):
            return record.calls[position + 1 :]
    return None


def is_owed_a_try(record: RequestRecord) -> bool:
    """No wording tells whether a cheap model's 4xx would be every model's, so the reference gets one try to say."""
    return _calls_after_cheap_refusal(record) == []


def next_to_ask(record: RequestRecord, candidates: Sequence[Upstream]) -> list[Upstream]:
    """The upstreams that may still be asked, the best first."""
    reference = record.served.reference
    if is_owed_a_try(record):
        candidates = record.served.reference_and_stand_ins
    elif _calls_after_cheap_refusal(record):
        candidates = [reference] if reference else []  # which is unasked only if it was resting
    elif _refusal_of_the_reference(record) or len(record.failed) + len(record.unanswered) >= MOST_FAILURES:
        candidates = []
    asked = [call.upstream for call in record.calls]
    return [upstream for upstream in candidates if upstream not in asked]


def refusal_to_pass_on(record: RequestRecord) -> ErrorReply | None:
    """The upstream's own error, if the request is at fault: the reference says so, or all that were asked."""
    failed = [call for call in record.failed if call.error != NO_LOGPROBS]
    unanimous = failed[-1].reply if failed and all(map(_is_about_the_request, failed)) else None
    return _refusal_of_the_reference(record) or unanimous


def nobody_answered(failed: Sequence[Call]) -> RefusalError:
    reasons = {call.error for call in failed if call.error != NO_LOGPROBS and not _is_about_the_request(call)}
    if reasons == {"429"}:
        status = 429
    elif reasons == {TIMED_OUT}:
        status = 504
    else:
        status = 502
    causes = ", ".join(f"{call.upstream.name} ({call.error})" for call in failed)
    return RefusalError(status, "upstream_failed", f"No model answered: {causes}.")
