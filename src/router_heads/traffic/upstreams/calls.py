"""One call to a model: what is known of it, how it is made for a whole answer, and its fields in a log."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from router_heads.features.kinds.answer import LEAST_SURE
from router_heads.features.logprobs import FROM_TOKENS, SELF_CHECK
from router_heads.features.spelling import clean_text
from router_heads.protocol.prices import TOKEN_COLUMNS, TokenCounts
from router_heads.traffic.upstreams.client import Client, Request
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import NO_LOGPROBS, UNREACHABLE, CallFailedError, ErrorReply, WholeReply
from router_heads.traffic.upstreams.packed import extended, with_unpacked
from router_heads.wire import chat, responses
from router_heads.wire.chat import Document
from router_heads.wire.options import OPTION_COLUMN
from router_heads.wire.protocols import WireProtocol

log = logging.getLogger(__name__)
CALL_FIELDS = (
    *("model", "error", "response", "logprob", "logprob_kind", "finish_reason"),
    *TOKEN_COLUMNS,
    *("cost", "cost_is_billed", "cache_saving", "seconds", "unusable", OPTION_COLUMN),
)
_ALTERNATIVES = 5  # of a self-check's first token


@dataclass(eq=False)
class Call:
    """One call to an upstream. It is filled in as it goes, so what is known survives a failure or a cancellation."""

    upstream: Upstream
    started: float = field(default_factory=time.perf_counter)
    seconds: float | None = None  # None until it has ended
    error: str | None = None
    error_reply: ErrorReply | None = None  # of a call that the upstream refused
    usage: Document = field(default_factory=dict)  # as `chat.billed_usage` gives it
    is_charged: bool = False  # whether the model has begun to answer
    whole: WholeReply | None = None  # unless it was streamed or has failed
    answer: str | None = None
    finish_reason: str = ""
    logprob: float | None = None
    logprob_kind: str | None = None
    message: Document | None = None  # the answer as Chat Completions has it, with its tool calls
    held_ids: list[str] = field(default_factory=list)  # by which a later request may continue the answer
    unusable: str | None = None  # why the answer is plainly unusable, if it was checked and is

    @property
    def tokens(self) -> TokenCounts:
        """The token counts of its usage, each None if unknown."""
        return chat.token_counts(self.usage)

    @property
    def bill(self) -> float | None:
        """What the provider says that it charged, or None if it does not say."""
        return chat.stated_bill(self.usage)

    @property
    def belies_its_price(self) -> bool:
        """Whether its bill and its tokens at the upstream's price differ by more than a tenth."""
        priced = self.upstream.price.of(self.tokens) if self.upstream.price else None
        return self.bill is not None and priced is not None and abs(priced - self.bill) > self.bill / 10

    @property
    def cost(self) -> float | None:
        """The provider's bill, or else the tokens at the upstream's price, or None if neither is known."""
        price = self.upstream.price
        return self.bill or (price.of(self.tokens) if price else None)

    @property
    def lacks_cache_price(self) -> bool:
        """Whether its cost is too high, since it charges cached tokens at the full price."""
        price = self.upstream.price
        if price is None or price.cached_input is not None or self.bill:
            return False
        return bool(price.input and self.tokens.cached)

    @property
    def may_have_run(self) -> bool:
        """Whether the provider may have begun the work. It has not if it was out of reach or turned the call away."""
        if self.error_reply and not self.is_charged:
            return self.error_reply.status == 408 or (
                self.error_reply.status >= 500 and self.error_reply.status not in (503, 529)
            )
        return self.error not in (UNREACHABLE, NO_LOGPROBS)

    def set_answer(self, message: Document) -> None:
        """Keep the answer, and its text as import would read it from a log, since a router may decide by that."""
        self.message = message
        self.answer = clean_text(chat.message_text(message))

    def set_finish_reason(self, reason: str, request: Request) -> None:
        """Keep why the answer ended. On Responses, llama.cpp calls one that used up its token limit complete."""
        self.finish_reason = reason
        if request.protocol is responses and reason == chat.STOPPED:
            (name,) = responses.LIMIT_FIELDS
            limit = with_unpacked(request.as_sent_to(self.upstream).body, [name]).get(name)
            if isinstance(limit, int) and 0 < limit <= (self.tokens.output or 0):
                self.finish_reason = chat.CUT_OFF

    def end(self, error: str | None = None) -> None:
        """End the call, unless it has ended already."""
        if self.seconds is None:
            self.seconds = time.perf_counter() - self.started
            self.error = error

    def fail(self, failure: CallFailedError) -> None:
        """End the call as failed, and keep the upstream's error and any usage that is billed."""
        self.error_reply = failure.error_reply
        if failure.whole:
            self.is_charged = True
            self.usage = usage_of(failure.whole.view) or self.usage
            self.finish_reason = chat.finish_reason(failure.whole.view)
        self.end(failure.reason)


def usage_of(completion: Document) -> Document:
    """Return the usage that a reply is billed for."""
    return chat.billed_usage(chat.reported_usage(completion), has_output=chat.has_output(completion))


def _is_about_logprobs(failure: CallFailedError) -> bool:
    """Tell whether an upstream refused a request for asking for log-probabilities, as its error's text suggests."""
    reply = failure.error_reply
    return reply is not None and reply.status < 500 and not reply.is_moderation and b"logprob" in reply.body.lower()


def _warn_of_self_check(client: Client, call: Call, cause: str) -> None:
    """Warn that a model's self-check gives no log-probability, once for each model and cause."""
    warning = f"The self-check of {call.upstream.name} gives no log-probability: {cause}."
    if warning not in client.warnings_given:
        client.warnings_given.add(warning)
        log.warning("%s", warning)


async def _self_check(client: Client, call: Call, request: Mapping[str, Any]) -> float | None:
    """Ask the model whether its answer is right, and return the log-probability of the token that says so.

    The question's usage is added to the call's. The result is None if the reply does not give that log-probability.
    """
    check = call.upstream.self_check
    assert check
    turns = [chat.new_message("assistant", call.answer), chat.new_message("user", check.prompt)]
    question = chat.greedy_request(extended(chat.messages_of(request), turns), chat.sampling_fields(limit=1))
    # An option's `set` overrides the request, so a token limit in it is lowered too.
    settings = call.upstream.option.on(chat.NAME)
    lowered = {name: 1 if name in chat.LIMIT_FIELDS else value for name, value in settings.set.items()}
    upstream = replace(call.upstream, settings={chat.NAME: replace(settings, set=lowered)})
    try:
        completion = (
            await client.complete_adapting(upstream, Request(chat.with_logprobs(question, _ALTERNATIVES)))
        ).view
    except CallFailedError as failure:
        if failure.whole:
            call.usage = chat.joint_usage(call.usage, usage_of(failure.whole.view))
        cause = "the model refuses to give any" if _is_about_logprobs(failure) else f"it failed ({failure.reason})"
        _warn_of_self_check(client, call, cause)
        return None
    call.usage = chat.joint_usage(call.usage, usage_of(completion))
    if chat.begins_with_reasoning(completion):
        _warn_of_self_check(client, call, "the model reasons first, so its first token is not a verdict")
        return None
    candidates = chat.first_token_candidates(completion)
    if not candidates:
        _warn_of_self_check(client, call, "the reply has none")
        return None
    verdict_logprobs = [token.logprob for token in candidates if token.text.strip() == check.token.strip()]
    if verdict_logprobs:
        return float(max(verdict_logprobs))
    # A token that is not among the likeliest is at most as likely as the last of them.
    return float(min(token.logprob for token in candidates)) if len(candidates) > 1 else None


def gives_logprobs(protocol: WireProtocol, kind: str) -> bool:
    """Tell whether this kind of log-probability can be had in a protocol. A self-check is asked only as a chat."""
    return protocol is chat if kind == SELF_CHECK else protocol.HAS_LOGPROBS


async def ask(
    client: Client, call: Call, request: Request, logprob_kind: str | None = None, *, adapts: bool = True
) -> None:
    """Make a call for a whole answer, and fill in `call`, with a log-probability of this kind if one is named.

    A failure is noted on the call and raised. `call.logprob` stays None if the reply has no log-probabilities, and the
    reply keeps them only if the request asked for them. With `adapts`, a request that a reasoning model rejects is sent
    again as `chat.adapted` changes it.
    """
    protocol = request.protocol
    if logprob_kind and not gives_logprobs(protocol, logprob_kind):
        logprob_kind = None
    sent = chat.for_whole_reply(request.body)
    adds_logprobs = logprob_kind in FROM_TOKENS and not protocol.wants_logprobs(sent)
    if adds_logprobs:
        sent = protocol.with_logprobs(sent)
    complete = client.complete_adapting if adapts else client.complete
    try:
        whole = await complete(call.upstream, request.with_body(sent))
    except CallFailedError as failure:
        if adds_logprobs and _is_about_logprobs(failure):
            call.end(NO_LOGPROBS)
            raise CallFailedError(NO_LOGPROBS) from None
        call.fail(failure)
        raise
    completion = whole.view
    call.whole = whole
    call.is_charged = True
    call.usage = usage_of(completion)
    call.set_answer(chat.answer_message(completion))
    call.set_finish_reason(chat.finish_reason(completion), request)
    call.held_ids = chat.held_ids(completion)
    call.logprob_kind = logprob_kind
    if logprob_kind == SELF_CHECK:
        call.logprob = await _self_check(client, call, request.body)
    elif logprob_kind:
        values = chat.token_logprobs(completion)
        call.logprob = FROM_TOKENS[logprob_kind](values) if values else None
    if call.logprob is not None:
        call.logprob = min(call.logprob, 0.0)
    if adds_logprobs:
        protocol.clear_logprobs(whole.body)
    call.end()


def call_fields(call: Call, cost: float | None, *, with_text: bool) -> dict[str, Any]:
    """Return the known fields of a call, as the logs of `serve` and `collect` hold them."""
    price = call.upstream.price
    tokens = call.tokens
    fields = {
        "model": call.upstream.name,
        "error": call.error,
        "response": call.answer if with_text else None,
        "logprob": None if call.logprob is None else max(call.logprob, -LEAST_SURE),  # JSON has no infinity
        "logprob_kind": None if call.logprob is None else call.logprob_kind,
        "finish_reason": call.finish_reason or None,
        **dict(zip(TOKEN_COLUMNS, tokens, strict=True)),
        "cost": cost,
        "cost_is_billed": (cost is not None and cost == call.bill) or None,
        "cache_saving": price.cache_saving(tokens) if price else None,
        "unusable": call.unusable,
        OPTION_COLUMN: call.upstream.option.text,
        "seconds": round(call.seconds or 0, 6),
    }
    return {name: fields[name] for name in CALL_FIELDS if fields[name] is not None}
