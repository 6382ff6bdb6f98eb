"""Makes the calls for one request: those that the router's plan asks for, and others where a model fails.

`Dispatcher.routed` follows the plan to the model that should answer, tries that one and then its stand-ins, and gives
up with the most useful error. The rules of failover, which only read the request's record, come after the class. An
upstream is *resting* while its circuit breaker keeps requests away from it.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from router_heads.deploy.router import Step
from router_heads.errors import InputError
from router_heads.traffic.serving.circuit_breaker import CircuitBreakers
from router_heads.traffic.serving.monitoring import warn_sparingly
from router_heads.traffic.serving.record import ANSWERED, FAILED, REFUSED, UNDECIDED, RequestRecord
from router_heads.traffic.serving.replies import Relay, Reply
from router_heads.traffic.serving.requests import RefusalError, RouterThreads, Stepper
from router_heads.traffic.serving.trial import try_plan
from router_heads.traffic.upstreams.calls import Call, ask
from router_heads.traffic.upstreams.client import Client
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import (
    EMPTY,
    KEY_STATUSES,
    MODERATED,
    NO_LOGPROBS,
    OVERLOADED,
    TIMED_OUT,
    CallFailedError,
    ErrorReply,
)
from router_heads.wire import chat, messages
from router_heads.wire.protocols import GATEWAY_ADVICE

MOST_FAILURES = 3  # after which only an answer that is already there is tried


@dataclass(frozen=True)
class Dispatcher:
    """Takes one request to its reply. The methods that return a bool tell whether the client has got that reply."""

    record: RequestRecord
    reply: Reply
    client: Client
    threads: RouterThreads
    breakers: CircuitBreakers
    # For each call whose reply was empty, what sends that reply to the client if no model does better.
    _empty_replies: dict[Call, Callable[[], Awaitable[None]]] = field(default_factory=dict)

    async def routed(self) -> None:
        """Answer a request for the router. What a provider's moderation refuses goes to no other model."""
        try:
            if not await self._answer_from_any(await self._candidates()):
                await self._give_up()
        except CallFailedError as moderation:
            await self._pass_on_failure(moderation)

    async def pinned(self, upstream: Upstream) -> None:
        """Answer a request from the one upstream that can: the client named it, or it alone has the history."""
        call = self._start(upstream, even_if_resting=True)
        assert call
        try:
            await self._answer_from(call)
        except CallFailedError as failure:
            await self._pass_on_failure(failure)

    # Following the plan

    async def _candidates(self) -> list[Upstream]:
        """Return the upstreams whose answer the client may get: the plan's choice, and then its stand-ins."""
        record = self.record
        chosen = None
        try:
            chosen = await self._follow_plan()
        except CallFailedError as failure:
            if failure.is_moderation:
                raise
            if failure.reason == NO_LOGPROBS:
                record.departure = NO_LOGPROBS
                model = record.calls[-1].upstream.name
                warn_sparingly("%s gave no log-probabilities, so its inputs are escalated.", model)
        except Exception as error:  # a request that the router cannot read may still be one that a model can
            record.departure = UNDECIDED
            cause = "it could not read the input" if isinstance(error, InputError) else type(error).__name__
            warn_sparingly("The router made no decision (%s), so the request was escalated.", cause)
        stand_ins = [upstream for upstream in record.served.fallbacks if not chosen or upstream.name != chosen.name]
        return [chosen, *stand_ins] if chosen else stand_ins

    async def _follow_plan(self) -> Upstream | None:
        """Make the calls that the plan needs in order to decide, and return the upstream whose answer it chooses.

        Return None if an upstream whose answer the plan needs is resting.
        """
        served = self.record.served
        if self.record.is_control:
            await try_plan(self.record, self.threads)
        settled = self.record.settled_choice
        if settled:
            upstream, self.record.departure = settled
            return upstream
        stepper = self.threads.stepper(served.router, self.record.request)
        step = await self._step(stepper)
        while not step.final:
            call = self._start(served.by_model[step.model])
            if call is None:
                return None
            kind = served.logprob_kinds.get(call.upstream.name)
            await self._ask(call, kind)
            if kind and call.logprob is None:
                raise CallFailedError(NO_LOGPROBS)
            answer = {"answer": call.answer, "logprob": call.logprob, "finish_reason": call.finish_reason}
            step = await self._step(stepper, answer)
        return served.by_model[step.model]

    async def _step(self, stepper: Stepper, answer: Any = None) -> Step:
        """Return the plan's next step, and add the time that it took to the record."""
        started = time.perf_counter()
        try:
            return await stepper(answer)
        finally:
            self.record.deciding_seconds += time.perf_counter() - started

    # Trying the candidates

    async def _answer_from_any(self, candidates: list[Upstream]) -> bool:
        """Try the candidates in turn until one answers. Those that are resting are asked only if no other is left."""
        record = self.record
        unused_answers = {call.upstream: call for call in record.calls if call.whole}
        while True:
            askable = _next_to_ask(record, candidates)
            awake = [upstream for upstream in askable if upstream.name not in record.resting]
            already_answered = [upstream for upstream in candidates if upstream in unused_answers]
            # An answer that is already there goes before the candidates below it, but not before the try that the
            # reference is owed after a cheap model's 4xx.
            answer_ranks_first = already_answered and (
                not awake or candidates.index(already_answered[0]) < candidates.index(awake[0])
            )
            if answer_ranks_first and not (awake and _is_owed_a_try(record)):
                is_answered = await self._send_if_answered(unused_answers.pop(already_answered[0]))
            elif askable:
                is_answered = await self._try((awake or askable)[0], even_if_resting=not awake)
            else:
                return False
            if is_answered:
                return True

    async def _try(self, upstream: Upstream, *, even_if_resting: bool) -> bool:
        """Ask one candidate, and tell whether the client got a reply. Of its failures, only moderation is raised."""
        call = self._start(upstream, even_if_resting=even_if_resting)
        try:
            return call is not None and await self._answer_from(call)
        except CallFailedError as failure:
            if failure.is_moderation:
                raise
            return False

    # One call

    def _start(self, upstream: Upstream, *, even_if_resting: bool = False) -> Call | None:
        """Add a new call to the record and return it, or note that the upstream is resting and return None."""
        call = Call(upstream)
        resting = self.record.resting
        even_if_resting = even_if_resting or upstream is _owner_of_tool_loop(self.record)
        if not self.breakers.admits(call) and not even_if_resting:
            if upstream.name not in resting:
                resting.append(upstream.name)
            return None
        if upstream.name in resting:
            resting.remove(upstream.name)
        self.record.calls.append(call)
        return call

    async def _answer_from(self, call: Call) -> bool:
        """Make a call, streamed if the client asked for that, and tell whether the client got a reply."""
        if self.record.request.is_streamed:
            return await self._stream(call)
        await self._ask(call)
        return await self._send_if_answered(call)

    async def _ask(self, call: Call, logprob_kind: str | None = None) -> None:
        """Make a call for a whole answer, and raise if the upstream failed."""
        try:
            await ask(self.client, call, self.record.request.sent, logprob_kind, adapts=False)
        except CallFailedError as failure:
            if failure.reason == EMPTY and failure.whole:
                self._empty_replies[call] = partial(self.reply.send_whole, call, failure.whole.body)
            raise
        finally:
            self.breakers.note(call)

    def _takes_empty_reply(self, call: Call) -> bool:
        """Tell whether the client gets the call's reply even if it is empty, with no other model asked."""
        return self.record.is_pinned or self.record.request.sent.is_silent_end(call.finish_reason)

    async def _send_if_answered(self, call: Call) -> bool:
        """Send a finished call's answer, or a better model's if it is unusable, and tell whether one was sent.

        An empty reply is usually not sent, but kept in case no other model does better.
        """
        if call.whole is None:
            return False
        if chat.has_answer(call.whole.view) or self._takes_empty_reply(call):
            if not await self._escalate_if_unusable(call):
                await self.reply.send_whole(call, call.whole.body)
            return True
        self.record.unanswered.append(call)
        self._empty_replies[call] = partial(self.reply.send_whole, call, call.whole.body)
        return False

    async def _check(self, call: Call) -> None:
        """Note on the call why its answer is plainly unusable, if answers are checked and this one is."""
        if self.record.checks_answers and call.message:
            call.unusable = await self.threads.why_unusable(self.record.request, call.message)

    async def _escalate_if_unusable(self, call: Call) -> bool:
        """Ask a better model if the call's answer is unusable, and tell whether the client got that model's reply."""
        record = self.record
        await self._check(call)
        better = record.served.stand_in_for_unusable
        was_asked = any(earlier.upstream.name == better.name for earlier in record.calls)
        if not call.unusable or was_asked or not (record.may_call_again and better.serves(record.request.protocol)):
            return False
        return await self._try(better, even_if_resting=False)

    async def _stream(self, call: Call) -> bool:
        """Relay a call's stream, and tell whether the client got a reply.

        Raise if the upstream failed before the client saw any of it.
        """

        def note_beginning() -> None:
            if call.seconds is None:  # a probe need not wait for the end of a long stream
                self.breakers.note_answer(call)

        relay = Relay(call, self.record.request.protocol.Stream(), self.reply, note_beginning)
        try:
            await self._follow_stream(relay)
        except CallFailedError:
            if not self.reply.has_begun:
                raise
            await self.reply.break_off_stream(call, relay.stream)
            return True
        if relay.answer.has_answer or relay.is_moderated or self._takes_empty_reply(call):
            await self._check(call)  # too late to escalate, but it is counted
            await relay.finish()
            return True
        if self.reply.has_begun:  # with reasoning, which led to no answer
            await (self.reply.break_off_stream(call, relay.stream) if call.error else relay.finish())
            return True
        if call.error is None:
            self.record.unanswered.append(call)
        self._empty_replies[call] = relay.finish
        return False

    async def _follow_stream(self, relay: Relay) -> None:
        """Take the relay's call to its end, and raise if the upstream failed."""
        call = relay.call
        try:
            async with aclosing(self.client.stream(call.upstream, self.record.request.sent, relay.stream)) as events:
                await relay.follow(events)
        except CallFailedError as failure:
            call.fail(failure)
            raise
        else:
            relay.end_call(self.record.request.sent)
        finally:
            self.breakers.note(call)

    # When no model has answered

    async def _give_up(self) -> None:
        """Send the best that is left: an upstream's refusal of the request, an empty reply, or an error of our own.

        Only the reference's empty reply goes before a refusal.
        """
        refusal = _refusal_to_pass_on(self.record)
        empty_call = _best_empty_call(self.record, list(self._empty_replies))
        if refusal and (empty_call is None or empty_call.upstream is not self.record.served.reference):
            await self.reply.pass_on_error(refusal)
        elif empty_call:
            await self._empty_replies[empty_call]()
        else:
            await self.reply.send_failure(_nobody_answered(self.record))

    async def _pass_on_failure(self, failure: CallFailedError) -> None:
        """Give the client what the upstream of the latest call said, unless that is about the operator's key."""
        error = failure.error_reply
        if error and error.status >= 400 and (error.is_moderation or error.status not in KEY_STATUSES):
            await self.reply.pass_on_error(error)
        elif failure.whole and chat.is_completion(failure.whole.view):
            end = {MODERATED: REFUSED, EMPTY: ANSWERED}.get(failure.reason, FAILED)
            await self.reply.send_whole(self.record.calls[-1], failure.whole.body, end)
        else:
            await self.reply.send_failure(_nobody_answered(self.record))


# The rules of failover


def _is_refused(call: Call) -> bool:
    """Tell whether a call got a 4xx. A timeout or a rate limit is none, since it says only that the model is busy."""
    return (
        call.error_reply is not None
        and 400 <= call.error_reply.status < 500
        and call.error_reply.status not in (408, 429)
    )


def _owner_of_tool_loop(record: RequestRecord) -> Upstream | None:
    """Return the upstream whose tool call the request answers, or None. Any other may refuse it for that alone."""
    return record.stays_with if record.request.turn.is_in_tool_loop else None


def _is_about_the_request(call: Call) -> bool:
    """Tell whether a call failed with an error that blames the request, and not the upstream or its key."""
    return call.error_reply is not None and call.error_reply.is_about_the_request


def _refusal_of_the_reference(record: RequestRecord) -> ErrorReply | None:
    """Return the reference's refusal of the request, which the client would have got without a router, or None."""
    reference_calls = (call for call in record.calls if call.upstream is record.served.reference)
    return next((call.error_reply for call in reference_calls if _is_about_the_request(call)), None)


def _calls_after_cheap_refusal(record: RequestRecord) -> list[Call] | None:
    """Return the calls that followed the first 4xx, or None if there was none before the reference was asked."""
    for position, call in enumerate(record.calls):
        if call.upstream is record.served.reference:
            break
        if _is_refused(call):
            return record.calls[position + 1 :]
    return None


def _is_owed_a_try(record: RequestRecord) -> bool:
    """Tell whether the latest call is the first 4xx, from a cheap model, so that the reference is to be asked next.

    No wording tells whether a cheap model's 4xx would be every model's, so the reference gets one try to show that.
    """
    return _calls_after_cheap_refusal(record) == []


def _next_to_ask(record: RequestRecord, candidates: Sequence[Upstream]) -> list[Upstream]:
    """Return the upstreams that may still be asked, the best first."""
    reference = record.served.reference
    if not record.may_call_again:
        return []
    if _is_owed_a_try(record):
        candidates = record.served.reference_and_stand_ins
    elif _calls_after_cheap_refusal(record):
        candidates = [reference] if reference else []  # which is unasked only if it was resting
    elif _refusal_of_the_reference(record) or len(record.failed) + len(record.unanswered) >= MOST_FAILURES:
        candidates = []
    asked = [call.upstream for call in record.calls]
    return [upstream for upstream in candidates if upstream not in asked and upstream.serves(record.request.protocol)]


def _refusal_to_pass_on(record: RequestRecord) -> ErrorReply | None:
    """Return an upstream's error if the request is at fault, or else None.

    It is at fault if the reference says so, or every failed call does. In a tool loop, only the loop's upstream counts.
    """
    failed = [call for call in record.failed if call.error != NO_LOGPROBS]
    owner = _owner_of_tool_loop(record)
    if owner:  # the others may reject its signatures, which must not end a loop that a retry could continue
        return next(
            (call.error_reply for call in failed if call.upstream is owner and _is_about_the_request(call)), None
        )
    unanimous_refusal = failed[-1].error_reply if failed and all(map(_is_about_the_request, failed)) else None
    return _refusal_of_the_reference(record) or unanimous_refusal


def _best_empty_call(record: RequestRecord, empty_calls: list[Call]) -> Call | None:
    """Return a call whose empty reply beats an error, since the model and not its provider caused it, or None.

    That is the reference's, or else one that was cut off at the client's limit, or else any if no call failed
    otherwise.
    """
    reference_calls = [call for call in empty_calls if call.upstream is record.served.reference]
    cut_off_calls = [call for call in empty_calls if chat.means_token_limit(call.finish_reason)]
    unanimous = empty_calls if all(call.error == EMPTY for call in record.failed) else []
    return next(iter(reference_calls + cut_off_calls + unanimous), None)


def _nobody_answered(record: RequestRecord) -> RefusalError:
    """Return our error for a request that no model answered. Its status is 502, unless the failures share a cause."""
    failed = record.failed
    reasons = {call.error for call in failed if call.error != NO_LOGPROBS and not _is_about_the_request(call)}
    if reasons == {"429"}:
        status = 429
    elif reasons == {TIMED_OUT}:
        status = 504
    elif reasons == {str(OVERLOADED)} and record.request.protocol is messages:
        status = OVERLOADED
    else:
        status = 502
    causes = ", ".join(f"{call.upstream.name} ({call.error})" for call in failed)
    message = f"No model answered: {causes}."
    if reasons and reasons <= {"404", "405"}:
        message += (
            " The model's name may be wrong, or the upstream's URL (which usually ends in /v1), or its server may "
            f"lack this path. {GATEWAY_ADVICE}"
        )
    elif "401" in reasons:
        message += (
            " A 401 means that the upstream refused the router's key. `key_env` in --config names the key's variable."
        )
    return RefusalError(status, "upstream_failed", message)
