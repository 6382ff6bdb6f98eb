"""Asks a model for a whole answer, with the kind of log-probability that a log holds."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from router_heads.features.logprobs import FROM_TOKENS, SELF_CHECK
from router_heads.upstreams import completions
from router_heads.upstreams.client import CallFailedError, Client, ErrorReply
from router_heads.upstreams.completions import Document
from router_heads.upstreams.upstream import Upstream

NO_LOGPROBS = "no-logprobs"
_ALTERNATIVES = 5  # of a self-check's first token
_OF_STREAMS = ("stream", "stream_options")


@dataclass
class Call:
    """Filled in as it goes, so that what is known survives a failure or a cancellation."""

    upstream: Upstream
    started: float = field(default_factory=time.perf_counter)
    seconds: float | None = None
    error: str | None = None
    reply: ErrorReply | None = None  # of a call that the upstream refused
    usage: Document = field(default_factory=dict)
    is_charged: bool = False  # whether the model has begun to answer
    completion: Document | None = None  # unless it was streamed
    answer: str | None = None
    finish_reason: str = ""
    logprob: float | None = None
    logprob_kind: str | None = None

    def end(self, error: str | None = None) -> None:
        if self.seconds is None:
            self.seconds = time.perf_counter() - self.started
            self.error = error

    def fail(self, failure: CallFailedError) -> None:
        self.reply = failure.reply
        self.end(failure.reason)


def _is_about_logprobs(failure: CallFailedError) -> bool:
    return failure.reply is not None and failure.reply.status < 500 and b"logprob" in failure.reply.body.lower()


async def _self_check(client: Client, call: Call, messages: list[Any]) -> float | None:
    """A token that is not among the likeliest is at most as likely as the last of them."""
    check = call.upstream.self_check
    assert check
    turns = [*messages, {"role": "assistant", "content": call.answer}, {"role": "user", "content": check.prompt}]
    request = {"messages": turns, "max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": _ALTERNATIVES}
    try:
        completion = await client.complete(call.upstream, request)
    except CallFailedError:
        return None
    call.usage = completions.total_usage([call.usage, completion.get("usage")])
    said = completions.tokens_of(completion)
    if not said:
        return None
    tokens = [said[0], *completions.alternatives_to(said[0])]
    right = [token["logprob"] for token in tokens if str(token.get("token")).strip() == check.token.strip()]
    if right:
        return float(max(right))
    return float(min(token["logprob"] for token in tokens)) if len(tokens) > 1 else None


async def ask(client: Client, call: Call, request: Mapping[str, Any], logprob_kind: str | None = None) -> None:
    """The completion holds log-probabilities only if the request asked for them. `call.logprob` may stay None."""
    sent = {name: value for name, value in request.items() if name not in _OF_STREAMS}
    adds_logprobs = logprob_kind in FROM_TOKENS and not request.get("logprobs")
    if adds_logprobs:
        sent |= {"logprobs": True, "top_logprobs": 1}  # without the second, some servers give none and some twenty
    try:
        completion = await client.complete(call.upstream, sent)
    except CallFailedError as failure:
        if adds_logprobs and _is_about_logprobs(failure):
            call.end(NO_LOGPROBS)
            raise CallFailedError(NO_LOGPROBS) from None
        call.fail(failure)
        raise
    call.completion = completion
    call.is_charged = True
    call.usage = completions.total_usage([completion.get("usage")])
    call.answer = completions.answer_text(completion)
    call.finish_reason = completions.finish_reason(completion)
    call.logprob_kind = logprob_kind
    if logprob_kind == SELF_CHECK:
        call.logprob = await _self_check(client, call, request["messages"])
    elif logprob_kind:
        values = [token["logprob"] for token in completions.tokens_of(completion)]
        call.logprob = FROM_TOKENS[logprob_kind](values) if values else None
    if call.logprob is not None:
        call.logprob = min(call.logprob, 0.0)
    if adds_logprobs:
        for choice in completion["choices"]:
            choice["logprobs"] = None
    call.end()
