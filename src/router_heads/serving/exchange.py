"""Takes one request through its plan, and to another model where one fails."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from starlette.responses import Response

from router_heads.deploy.router import Step
from router_heads.errors import InputError
from router_heads.serving import notices
from router_heads.serving.deciding import Decider, Stepper
from router_heads.serving.failover import is_owed_a_try, next_to_ask, nobody_answered, refusal_to_pass_on
from router_heads.serving.record import ANSWERED, BROKEN, FAILED, REFUSED, UNDECIDED, RequestRecord
from router_heads.serving.refusals import RefusalError
from router_heads.serving.relay import Relay
from router_heads.serving.replies import DONE, Outlet, event, json_response
from router_heads.serving.resting import Rests
from router_heads.upstreams.asking import NO_LOGPROBS, Call, ask
from router_heads.upstreams.client import Client
from router_heads.upstreams.completions import Document, has_answer, is_completion, is_the_limit
from router_heads.upstreams.failures import EMPTY, KEY_STATUSES, MODERATED, CallFailedError, ErrorReply
from router_heads.upstreams.streams import as_chunks
from router_heads.upstreams.upstream import Upstream
from router_heads.upstreams.usage import total_usage


def _retry_after(reply: ErrorReply | None) -> dict[str, str]:
    if reply is None or reply.wait is None:
        return {}
    given = reply.retry_after
    is_sendable = given and given.isascii() and given.isprintable()
    headers = {"retry-after": given if given and is_sendable else str(math.ceil(reply.wait))}
    return headers | ({"retry-after-ms": f"{1000 * reply.wait:.0f}"} if reply.retry_after_ms else {})


def _as_it_is(reply: ErrorReply, headers: dict[str, str]) -> Response:
    kind = "application/json" if reply.body.lstrip().startswith((b"{", b"[")) else "text/plain"
    return Response(reply.body, reply.status, headers | _retry_after(reply), kind)


@dataclass(frozen=True)
class Exchange:
    record: RequestRecord
    client: Client
    decider: Decider
    rests: Rests
    outlet: Outlet
    settle: Callable[[RequestRecord, str], Awaitable[None]]  # logs and counts it, before the reply's last bytes
    # For each call whose reply was empty, what sends that reply to the client if no model does better.
    _empty_replies: dict[Call, Callable[[], Awaitable[None]]] = field(default_factory=dict)

    def _start(self, upstream: Upstream, *, even_if_resting: bool = False) -> Call | None:
        """A new call, or None if the upstream is resting."""
        call = Call(upstream)
        resting = self.record.resting
        if not self.rests.admits(call) and not even_if_resting:
            if upstream.name not in resting:
                resting.append(upstream.name)
            return None
        if upstream.name in resting:
            resting.remove(upstream.name)
        self.record.calls.append(call)
        return call

    async def _ask(self, call: Call, logprob_kind: str | None = None) -> None:
        try:
            await ask(self.client, call, self.record.request.body, logprob_kind, adapts=False)
        except CallFailedError as failure:
            if failure.reason == EMPTY and failure.completion:
                self._empty_replies[call] = partial(self._send_whole, call, failure.completion)
            raise
        finally:
            self.rests.note(call)

    async def _step(self, stepper: Stepper, answer: Any = None) -> Step:
        started = time.perf_counter()
        try:
            return await stepper(answer)
        finally:
            self.record.deciding_seconds += time.perf_counter() - started

    async def _follow_plan(self) -> Upstream | None:
        """Returns the upstream whose answer is to be used, or None if one that the plan must hear is resting."""
        served = self.record.served
        stepper = self.decider.stepper(served.router, self.record.request)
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

    async def _candidates(self) -> list[Upstream]:
        """The upstreams whose answer the client may get, the best first."""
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
                notices.warn("%s gave no log-probabilities, so its inputs are escalated.", model)
        except Exception as error:  # a request that the router cannot read may still be one that a model can
            record.departure = UNDECIDED
            cause = "it could not read the input" if isinstance(error, InputError) else type(error).__name__
            notices.warn("The router made no decision (%s), so the request was escalated.", cause)
        others = [upstream for upstream in record.served.fallbacks if upstream is not chosen]
        return [chosen, *others] if chosen else others

    async def _begin_stream(self, call: Call) -> None:
        self.record.kept = call
        await self.outlet.begin_stream(self.record.headers)

    def _summed_usage(self, kept: Call) -> Document:
        """The usage of all calls. It is empty if only the kept one has any, whose own the client then gets as it is."""
        calls = self.record.calls
        has_more = kept.upstream.self_check or any(call.usage for call in calls if call is not kept)
        return total_usage(call.usage for call in calls) if has_more else {}

    async def _end_stream(self, last_chunk: Document, usage: Any, end: str) -> None:
        ending = DONE
        if usage and self.record.request.stream_options.get("include_usage"):
            ending = event(last_chunk | {"choices": [], "usage": usage}) + DONE
        await self.settle(self.record, end)
        await self.outlet.end(ending)

    async def _send_whole(self, call: Call, completion: Document, end: str = ANSWERED) -> None:
        """Sends a reply that is all there, as a stream if the client asked for one."""
        record = self.record
        record.kept = call
        usage = self._summed_usage(call) or completion.get("usage")
        if record.request.is_streamed:
            chunks = [chunk for chunk in as_chunks(completion) if chunk["choices"]]
            await self._begin_stream(call)
            await self.outlet.write(b"".join(map(event, chunks)))
            await self._end_stream(chunks[-1], usage, end)
            return
        if usage:
            completion = completion | {"usage": usage}
        await self.settle(record, end)
        await self.outlet.whole(json_response(completion, headers=record.headers))

    async def _send_if_answered(self, call: Call) -> bool:
        """Sends the answer that a call has got, if it has one."""
        if call.completion is None:
            return False
        if has_answer(call.completion) or self.record.is_named:
            await self._send_whole(call, call.completion)
            return True
        self.record.unanswered.append(call)
        self._empty_replies[call] = partial(self._send_whole, call, call.completion)
        return False

    async def _finish_relay(self, relay: Relay) -> None:
        await relay.flush()
        usage = self._summed_usage(relay.call) or relay.reported_usage
        await self._end_stream(relay.last_chunk, usage, REFUSED if relay.is_moderated else ANSWERED)

    async def _break_off(self, call: Call) -> None:
        message = f"The answer of {call.upstream.name} broke off ({call.error})."
        await self.settle(self.record, REFUSED if call.error == MODERATED else BROKEN)
        await self.outlet.end(event(RefusalError(502, "stream_broken", message).document))

    async def _follow_stream(self, relay: Relay) -> None:
        """Ends the relay's call, and raises if the upstream failed."""
        call = relay.call
        request = self.record.request
        body = {name: value for name, value in request.body.items() if name != "stream_options"}
        if call.upstream.stream_usage:
            body["stream_options"] = request.stream_options | {"include_usage": True}
        try:
            async with aclosing(self.client.stream(call.upstream, body)) as chunks:
                await relay.follow(chunks)
        except CallFailedError as failure:
            call.fail(failure)
            raise
        else:
            relay.end_call()
        finally:
            self.rests.note(call)

    async def _stream(self, call: Call) -> bool:
        """Returns whether the client has got its reply."""

        async def begin() -> None:
            if call.seconds is None:  # a probe need not wait for the end of a long stream
                self.rests.note_answer(call)
            await self._begin_stream(call)

        relay = Relay(call, self.outlet, begin)
        try:
            await self._follow_stream(relay)
        except CallFailedError:
            if not self.outlet.has_begun:
                raise
            await self._break_off(call)
            return True
        if relay.answer.has_answer or relay.is_moderated or self.record.is_named:
            await self._finish_relay(relay)
            return True
        if self.outlet.has_begun:  # with reasoning, which led to no answer
            await (self._break_off(call) if call.error else self._finish_relay(relay))
            return True
        if call.error is None:
            self.record.unanswered.append(call)
        self._empty_replies[call] = partial(self._finish_relay, relay)
        return False

    async def _answer_from(self, call: Call) -> bool:
        """Returns whether the client has got its reply."""
        if self.record.request.is_streamed:
            return await self._stream(call)
        await self._ask(call)
        return await self._send_if_answered(call)

    async def _try(self, upstream: Upstream, *, even_if_resting: bool) -> bool:
        """Returns whether the client has got its reply. Of the failures, only moderation is raised."""
        call = self._start(upstream, even_if_resting=even_if_resting)
        try:
            return call is not None and await self._answer_from(call)
        except CallFailedError as failure:
            if failure.is_moderation:
                raise
            return False

    async def _answer_from_any(self, candidates: list[Upstream]) -> bool:
        """Takes the candidates in turn, and asks those that are resting only when nothing else is left."""
        record = self.record
        unused = {call.upstream: call for call in record.calls if call.completion}
        while True:
            askable = next_to_ask(record, candidates)
            awake = [upstream for upstream in askable if upstream.name not in record.resting]
            at_hand = [upstream for upstream in candidates if upstream in unused]
            # An answer that is already there goes before the candidates below it, but not before a 4xx's one more try.
            goes_first = at_hand and (not awake or candidates.index(at_hand[0]) < candidates.index(awake[0]))
            if goes_first and not (awake and is_owed_a_try(record)):
                is_answered = await self._send_if_answered(unused.pop(at_hand[0]))
            elif askable:
                is_answered = await self._try((awake or askable)[0], even_if_resting=not awake)
            else:
                return False
            if is_answered:
                return True

    async def _pass_on(self, reply: ErrorReply) -> None:
        await self.settle(self.record, REFUSED if reply.is_about_the_request else FAILED)
        await self.outlet.whole(_as_it_is(reply, self.record.headers))

    async def _send_failure(self) -> None:
        failed = self.record.failed
        await self.settle(self.record, FAILED)
        waits = [call.reply for call in failed if call.reply and call.reply.wait is not None]
        headers = self.record.headers | _retry_after(waits[0] if waits else None)
        await self.outlet.whole(nobody_answered(failed).response(headers))

    def _best_empty_reply(self) -> Call | None:
        """An empty reply beats an error where it is the model's own doing, and no fault of its provider.

        That holds for the reference's, for one that was cut off at the client's limit, and if all gave one.
        """
        empty = list(self._empty_replies)
        of_the_reference = [call for call in empty if call.upstream is self.record.served.reference]
        at_the_limit = [call for call in empty if is_the_limit(call.finish_reason)]
        unanimous = empty if all(call.error == EMPTY for call in self.record.failed) else []
        return next(iter(of_the_reference + at_the_limit + unanimous), None)

    async def _give_up(self) -> None:
        refusal = refusal_to_pass_on(self.record)
        empty = self._best_empty_reply()
        if refusal and (empty is None or empty.upstream is not self.record.served.reference):
            await self._pass_on(refusal)
        elif empty:
            await self._empty_replies[empty]()
        else:
            await self._send_failure()

    async def _pass_on_failure(self, failure: CallFailedError) -> None:
        """Gives the client what the upstream of the latest call said, unless that is about the operator's key."""
        reply = failure.reply
        if reply and reply.status >= 400 and (reply.is_moderation or reply.status not in KEY_STATUSES):
            await self._pass_on(reply)
        elif failure.completion and is_completion(failure.completion):
            end = {MODERATED: REFUSED, EMPTY: ANSWERED}.get(failure.reason, FAILED)
            await self._send_whole(self.record.calls[-1], failure.completion, end)
        else:
            await self._send_failure()

    async def routed(self) -> None:
        try:
            if not await self._answer_from_any(await self._candidates()):
                await self._give_up()
        except CallFailedError as moderation:
            await self._pass_on_failure(moderation)

    async def named(self, upstream: Upstream) -> None:
        """The client chose the model, so no other answers for it."""
        call = self._start(upstream, even_if_resting=True)
        assert call
        try:
            await self._answer_from(call)
        except CallFailedError as failure:
            await self._pass_on_failure(failure)
