"""Asks a model for a whole answer, with the kind of log-probability that a log holds."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from router_heads.features.logprobs import FROM_TOKENS, SELF_CHECK
from router_heads.upstreams import completions
from router_heads.upstreams.client import Client
from router_heads.upstreams.completions import Document
from router_heads.upstreams.failures import CallFailedError, ErrorReply
from router_heads.upstreams.packed import Packed, extended
from router_heads.upstreams.parameters import DEFAULT_TEMPERATURE
from router_heads.upstreams.upstream import Upstream
from router_heads.upstreams.usage import billed_usage, joint_usage

log = logging.getLogger(__name__)
NO_LOGPROBS = "no-logprobs"
_ALTERNATIVES = 5  # of a self-check's first token
_OF_STREAMS = ("stream", "stream_options")


@dataclass(eq=False)
class Call:
    """Filled in as it goes, so that what is known survives a failure or a cancellation."""

    upstream: Upstream
    started: float = field(default_factory=time.perf_counter)
    seconds: float | None = None
    error: str | None = None
    reply: ErrorReply | None = None  # of a call that the upstream refused
    usage: Document = field(default_factory=dict)  # as `billed_usage` gives it
    is_charged: bool = False  # whether the model has begun to answer
    completion: Document | None = None  # unless it was streamed or has failed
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
        if failure.completion is not None:
            self.is_charged = True
            self.usage = _usage_of(failure.completion) or self.usage
            self.finish_reason = completions.finish_reason(failure.completion)
        self.end(failure.reason)


def _usage_of(completion: Document) -> Document:
    return billed_usage(completion.get("usage"), has_output=completions.has_output(completion))


def _is_about_logprobs(failure: CallFailedError) -> bool:
    reply = failure.reply
    return reply is not None and reply.status < 500 and not reply.is_moderation and b"logprob" in reply.body.lower()


def _warn_of_self_check(client: Client, call: Call, cause: str) -> None:
    warning = f"The self-check of {call.upstream.name} gives no log-probability: {cause}."
    if warning not in client.warnings_given:
        client.warnings_given.add(warning)
        log.warning("%s", warning)


async def _self_check(client: Client, call: Call, messages: list[Any] | Packed) -> float | None:
    """A token that is not among the likeliest is at most as likely as the last of them."""
    check = call.upstream.self_check
    assert check
    turns = [{"role": "assistant", "content": call.answer}, {"role": "user", "content": check.prompt}]
    request = {"messages": extended(messages, turns), "max_tokens": 1, "temperature": DEFAULT_TEMPERATURE}
    request |= {"logprobs": True, "top_logprobs": _ALTERNATIVES}
    try:
        completion = await client.complete_adapting(call.upstream, request)
    except CallFailedError as failure:
        if failure.completion is not None:
            call.usage = joint_usage(call.usage, _usage_of(failure.completion))
        cause = "the model refuses to give any" if _is_about_logprobs(failure) else f"it failed ({failure.reason})"
        _warn_of_self_check(client, call, cause)
        return None
    call.usage = joint_usage(call.usage, _usage_of(completion))
    said = completions.tokens_of(completion)
    is_thinking = bool(said) and str(said[0].get("token")).strip() == "<think>"
    if is_thinking or completions.holds_reasoning(completion["choices"][0]["message"]):
        _warn_of_self_check(client, call, "the model reasons first, so its first token is no verdict")
        return None
    if not said:
        _warn_of_self_check(client, call, "the reply has none")
        return None
    tokens = [said[0], *completions.alternatives_to(said[0])]
    right = [token["logprob"] for token in tokens if str(token.get("token")).strip() == check.token.strip()]
    if right:
        return float(max(right))
    return float(min(token["logprob"] for token in tokens)) if len(tokens) > 1 else None


async def ask(
    client: Client, call: Call, request: Mapping[str, Any], logprob_kind: str | None = None, *, adapts: bool = True
) -> None:
    """The completion holds log-probabilities only if the request asked for them. `call.logprob` may stay None.

    With `adapts`, the request is fitted to a reasoning model that rejects it, as `parameters.py` describes.
    """
    sent = {name: value for name, value in request.items() if name not in _OF_STREAMS}
    adds_logprobs = logprob_kind in FROM_TOKENS and not request.get("logprobs")
    if adds_logprobs:
        sent |= {"logprobs": True, "top_logprobs": 1}  # without the second, some servers give none and some twenty
    complete = client.complete_adapting if adapts else client.complete
    try:
        completion = await complete(call.upstream, sent)
    except CallFailedError as failure:
        if adds_logprobs and _is_about_logprobs(failure):
            call.end(NO_LOGPROBS)
            raise CallFailedError(NO_LOGPROBS) from None
        call.fail(failure)
        raise
    call.completion = completion
    call.is_charged = True
    call.usage = _usage_of(completion)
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
