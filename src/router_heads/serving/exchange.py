"""Takes one request through its plan, and to another model where one fails."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from router_heads.deploy.plans.router import Step, Walk
from router_heads.errors import InputError
from router_heads.serving import notices
from router_heads.serving.deciding import Decider
from router_heads.serving.record import ANSWERED, BROKEN, FAILED, REFUSED, UNDECIDED, RequestRecord
from router_heads.serving.refusals import RefusalError
from router_heads.serving.replies import DONE, Outlet, event, json_response
from router_heads.upstreams.asking import NO_LOGPROBS, Call, ask
from router_heads.upstreams.client import CUT_OFF, TIMED_OUT, CallFailedError, Client, ErrorReply
from router_heads.upstreams.completions import Document, StreamedAnswer, as_chunks, says_something, total_usage
from router_heads.upstreams.upstream import Upstream

MOST_FAILURES = 3  # after which only an answer that is already there is tried


def _retry_after(reply: ErrorReply | None) -> dict[str, str]:
    wait = reply.retry_after if reply else None
    return {"retry-after": wait} if wait and wait.isascii() and wait.isprintable() else {}


def _as_it_is(reply: ErrorReply, headers: dict[str, str]) -> Response:
    kind = "application/json" if reply.body.lstrip().startswith((b"{", b"[")) else "text/plain"
    return Response(reply.body, reply.status, headers | _retry_after(reply), kind)


def _nobody_answered(failed: list[Call]) -> RefusalError:
    reasons = {call.error for call in failed}
    if reasons == {"429"}:
        status = 429
    elif reasons == {TIMED_OUT}:
        status = 504
    else:
        status = 502
    causes = ", ".join(f"{call.upstream.name} ({call.error})" for call in failed)
    return RefusalError(status, "upstream_failed", f"No model answered: {causes}.")


@dataclass(frozen=True)
class Exchange:
    record: RequestRecord
    client: Client
    decider: Decider
    outlet: Outlet
    settle: Callable[[RequestRecord, str], Awaitable[None]]  # logs and counts it, before the reply's last bytes

    def _new_call(self, upstream: Upstream) -> Call:
        call = Call(upstream)
        self.record.calls.append(call)
        return call

    async def _step(self, walk: Walk, answer: Any = None) -> Step:
        started = time.perf_counter()
        try:
            return await self.decider.step(walk, answer)
        finally:
            self.record.deciding_seconds += time.perf_counter() - started

    async def _follow_plan(self) -> Upstream:
        """Returns the one whose answer is to be used."""
        served = self.record.served
        request = self.record.request
        walk = served.router.walk(request.messages, request.category)
        step = await self._step(walk)
        while not step.final:
            call = self._new_call(served.by_model[step.model])
            kind = served.logprob_kinds.get(call.upstream.name)
            await ask(self.client, call, request.body, kind)
            if kind and call.logprob is None:
                raise CallFailedError(NO_LOGPROBS)
            answer = {"answer": call.answer, "logprob": call.logprob, "finish_reason": call.finish_reason}
            step = await self._step(walk, answer)
        return served.by_model[step.model]

    async def _candidates(self) -> list[Upstream]:
        record = self.record
        try:
            return [await self._follow_plan(), *record.served.fallbacks]
        except CallFailedError as failure:
            if failure.would_fail_anywhere:
                raise
            if failure.reason == NO_LOGPROBS:
                record.departure = NO_LOGPROBS
                model = record.calls[-1].upstream.name
                notices.warn("%s gave no log-probabilities, so its inputs are escalated.", model)
        except Exception as error:  # a request that the router cannot read may still be one that a model can
            record.departure = UNDECIDED
            cause = "it could not read the input" if isinstance(error, InputError) else type(error).__name__
            notices.warn("The router made no decision (%s), so the request was escalated.", cause)
        return record.served.fallbacks

    async def _end_stream(self, last_chunk: Document) -> None:
        usage = total_usage(call.usage for call in self.record.calls)
        ending = DONE
        if usage and self.record.request.stream_options.get("include_usage"):
            ending = event(last_chunk | {"choices": [], "usage": usage}) + DONE
        await self.settle(self.record, ANSWERED)
        await self.outlet.end(ending)

    async def _send_kept(self, call: Call) -> None:
        record = self.record
        completion = call.completion
        assert completion
        record.kept = call
        if record.request.is_streamed:
            chunks = [chunk for chunk in as_chunks(completion) if chunk["choices"]]
            await self.outlet.begin_stream(record.headers)
            await self.outlet.write(b"".join(map(event, chunks)))
            await self._end_stream(chunks[-1])
            return
        if any(other.usage for other in record.calls if other is not call) or call.upstream.self_check:
            completion = completion | {"usage": total_usage(own.usage for own in record.calls)}
        await self.settle(record, ANSWERED)
        await self.outlet.whole(json_response(completion, headers=record.headers))

    async def _relay(self, call: Call, chunks: AsyncIterator[Document]) -> Document:
        """Returns the last chunk. Until one says something nothing is sent, so another model can step in."""
        answer = StreamedAnswer()
        waiting = b""
        chunk: Document = {}
        async for chunk in chunks:
            if chunk.get("usage"):
                call.usage = total_usage([chunk["usage"]])
                chunk["usage"] = None
                if not chunk["choices"]:
                    continue
            answer.add(chunk)
            waiting += event(chunk)
            if not self.outlet.has_begun and says_something(chunk):
                call.is_charged = True
                self.record.kept = call
                await self.outlet.begin_stream(self.record.headers)
            if self.outlet.has_begun:
                await self.outlet.write(waiting)
                waiting = b""
        if not self.outlet.has_begun:
            raise CallFailedError(CUT_OFF)
        call.answer = answer.text
        call.finish_reason = answer.finish_reason
        return chunk

    async def _stream(self, call: Call) -> None:
        request = self.record.request
        body = {name: value for name, value in request.body.items() if name != "stream_options"}
        if call.upstream.stream_usage:
            body["stream_options"] = request.stream_options | {"include_usage": True}
        try:
            async with aclosing(self.client.stream(call.upstream, body)) as chunks:
                last_chunk = await self._relay(call, chunks)
        except CallFailedError as failure:
            call.fail(failure)
            if not self.outlet.has_begun:
                raise
            message = f"The answer of {call.upstream.name} broke off ({failure.reason})."
            await self.settle(self.record, BROKEN)
            await self.outlet.end(event(RefusalError(502, "stream_broken", message).document))
            return
        call.end()
        await self._end_stream(last_chunk)

    async def _answer_from(self, upstream: Upstream) -> None:
        call = self._new_call(upstream)
        if self.record.request.is_streamed:
            await self._stream(call)
        else:
            await ask(self.client, call, self.record.request.body)
            await self._send_kept(call)

    async def _answer_from_any(self, candidates: list[Upstream]) -> bool:
        for upstream in candidates:
            earlier = next((call for call in self.record.calls if call.upstream is upstream), None)
            if earlier and earlier.completion:
                await self._send_kept(earlier)
                return True
            if earlier or len(self.record.failed) >= MOST_FAILURES:
                continue
            try:
                await self._answer_from(upstream)
                return True
            except CallFailedError as failure:
                if failure.would_fail_anywhere:
                    raise
        return False

    async def _pass_on(self, reply: ErrorReply) -> None:
        await self.settle(self.record, REFUSED if reply.is_about_the_request else FAILED)
        await self.outlet.whole(_as_it_is(reply, self.record.headers))

    async def _give_up(self) -> None:
        failed = self.record.failed
        if failed[-1].reply and all(call.reply and call.reply.is_too_long for call in failed):
            await self._pass_on(failed[-1].reply)
            return
        await self.settle(self.record, FAILED)
        headers = self.record.headers | _retry_after(failed[0].reply)
        await self.outlet.whole(_nobody_answered(failed).response(headers))

    async def routed(self) -> None:
        try:
            candidates = await self._candidates()
            if not await self._answer_from_any(candidates):
                await self._give_up()
        except CallFailedError as failure:
            if failure.reply is None:
                raise
            await self._pass_on(failure.reply)

    async def named(self, upstream: Upstream) -> None:
        """The client chose the model, so no other answers for it."""
        try:
            await self._answer_from(upstream)
        except CallFailedError as failure:
            reply = failure.reply
            if reply and reply.status >= 400 and not reply.is_about_the_key:
                await self._pass_on(reply)
            else:
                await self._give_up()
