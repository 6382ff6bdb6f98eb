"""What the plan would have done with a request that a canary gave to the reference. No client gets its answers."""

from collections.abc import Awaitable, Callable

from router_heads.traffic.serving.monitoring import warn_sparingly
from router_heads.traffic.serving.record import RequestRecord
from router_heads.traffic.serving.requests import RouterThreads
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.config import Upstream

AnswerOf = Callable[[Upstream], Awaitable[Call | None]]  # gives an upstream's answer to the request, or None


async def _walk(record: RequestRecord, threads: RouterThreads, answer_of: AnswerOf | None) -> Upstream | None:
    """Note the plan's calls on the record, and return the upstream whose answer it keeps.

    Return None if the plan needs an answer that cannot be had.
    """
    served = record.served
    stepper = threads.stepper(served.router, record.request)
    step = await stepper(None)
    while not step.final:
        upstream = served.by_model[step.model]
        record.would_call.append(upstream)
        call = await answer_of(upstream) if answer_of else None
        if call is None:
            return None
        if upstream.name in served.logprob_kinds and call.logprob is None:
            return served.by_model[served.router.models[-1]]
        step = await stepper({"answer": call.answer, "logprob": call.logprob, "finish_reason": call.finish_reason})
    return served.by_model[step.model]


async def try_plan(record: RequestRecord, threads: RouterThreads, answer_of: AnswerOf | None = None) -> None:
    """Fill in the record's `would_call` and `would_keep`, which say what the plan would have done.

    Without `answer_of`, which fetches a model's answer, a cascade is known only up to its first call.
    """
    record.would_call = []
    without_cascade = record.choice_without_cascade
    if record.stays_with:
        kept = record.conversation.would_keep
    elif without_cascade:
        kept = without_cascade[0]
    else:
        try:
            kept = await _walk(record, threads, answer_of)
        except Exception as error:  # the client's answer does not depend on this
            warn_sparingly("The router made no decision (%s) for a request of the control arm.", type(error).__name__)
            kept = record.served.fallbacks[0]
    record.would_keep = record.conversation.would_keep = kept
    if kept and kept not in record.would_call:
        record.would_call.append(kept)
