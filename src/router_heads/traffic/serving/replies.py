"""What the client gets: an answer that is all there, a stream that is relayed as it comes, or an error."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Send

from router_heads.traffic.serving.record import ANSWERED, BROKEN, FAILED, REFUSED, RequestRecord
from router_heads.traffic.serving.requests import RefusalError
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.client import Request
from router_heads.traffic.upstreams.failures import EMPTY, MODERATED, OVERLOADED, ErrorReply
from router_heads.wire import chat
from router_heads.wire.chat import Document
from router_heads.wire.protocols import Stream, WireProtocol

# Reasoning is held back for this many seconds. If the answer fails by then, as under a low token limit, another model
# can still step in. After that the client sees it as it comes.
HOLD_REASONING = 1.0
MOST_HELD_BYTES = 1 << 20
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return a JSON response in ASCII, since half of a surrogate pair is valid in JSON and not in UTF-8."""
    return Response(json.dumps(document), status, headers, "application/json")


def error_response(refusal: RefusalError, protocol: WireProtocol, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error of our own in the protocol's shape. A 429 asks for a wait of a second, unless `headers` do."""
    default_wait = {"retry-after": "1"} if refusal.status == 429 else {}
    return json_response(refusal.document(protocol), refusal.status, {**default_wait, **(headers or {})})


def _retry_after(error: ErrorReply | None) -> dict[str, str]:
    """Return the headers that pass on an upstream's wish to be left alone for a while."""
    if error is None or error.wait is None:
        return {}
    upstream_value = error.retry_after
    is_sendable = upstream_value and upstream_value.isascii() and upstream_value.isprintable()
    headers = {"retry-after": upstream_value if upstream_value and is_sendable else str(math.ceil(error.wait))}
    return headers | ({"retry-after-ms": f"{1000 * error.wait:.0f}"} if error.retry_after_ms else {})


def upstreams_error_response(error: ErrorReply, headers: Mapping[str, str] | None = None) -> Response:
    """Return an upstream's error as it is."""
    kind = "application/json" if error.body.lstrip().startswith((b"{", b"[")) else "text/plain"
    return Response(error.body, error.status, {**(headers or {}), **_retry_after(error)}, kind)


class Reply:
    """The reply to one request. However it ends, the request is settled before the last bytes are sent."""

    def __init__(
        self, record: RequestRecord, send: Send, settle: Callable[[RequestRecord, str], Awaitable[None]]
    ) -> None:
        """Prepare the reply. `settle` logs and counts the request, given how it ended."""
        self.has_begun = False
        self._record = record
        self._protocol = record.request.protocol
        self._send = send
        self._settle = settle

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        """Send the status and the headers."""
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _end(self, content: bytes) -> None:
        """Send the last bytes of the body."""
        await self._send({"type": "http.response.body", "body": content})

    async def _send_response(self, response: Response) -> None:
        await self._begin(response.status_code, response.raw_headers)
        await self._end(bytes(response.body))

    def _total_usage(self, kept: Call) -> Document | None:
        """Return the usage of all calls, or None if only the kept call has any."""
        calls = self._record.calls
        has_other_usage = kept.upstream.self_check or any(call.usage for call in calls if call is not kept)
        return (chat.total_usage(call.usage for call in calls) or None) if has_other_usage else None

    async def begin_stream(self, kept: Call) -> None:
        """Record the call as the one whose answer the client gets, and send the headers of a stream."""
        self._record.kept = kept
        headers = _STREAM_HEADERS | self._record.headers
        await self._begin(200, [(name.encode(), value.encode()) for name, value in headers.items()])

    async def write(self, content: bytes) -> None:
        """Send more bytes of a stream that has begun."""
        await self._send({"type": "http.response.body", "body": content, "more_body": True})

    async def end_stream(self, kept: Call, stream: Stream, end: str) -> None:
        """Settle the request as `end`, and send the stream's last bytes."""
        ending = stream.ending(self._record.request.body, self._total_usage(kept))
        await self._settle(self._record, end)
        await self._end(ending)

    async def break_off_stream(self, kept: Call, stream: Stream) -> None:
        """End a stream with an error. The client has seen some of it, so no other model can step in."""
        status = OVERLOADED if kept.error == str(OVERLOADED) else 502
        broken = RefusalError(status, "stream_broken", f"The answer of {kept.upstream.name} broke off ({kept.error}).")
        await self._settle(self._record, REFUSED if kept.error == MODERATED else BROKEN)
        await self._end(stream.breaking(broken.document(self._protocol)))

    async def send_whole(self, kept: Call, body: Document, end: str = ANSWERED) -> None:
        """Send an answer that is all there, as a stream if the client asked for one."""
        record = self._record
        record.kept = kept
        if record.request.is_streamed:
            stream = self._protocol.Stream()
            await self.begin_stream(kept)
            await self.write(b"".join(map(stream.passed_on, self._protocol.as_events(body))))
            await self.end_stream(kept, stream, end)
            return
        total_usage = self._total_usage(kept)
        if total_usage:
            body = self._protocol.with_total_usage(body, total_usage)
        await self._settle(record, end)
        await self._send_response(json_response(body, headers=record.headers))

    async def pass_on_error(self, error: ErrorReply) -> None:
        """Send an upstream's error as it is.

        A refusal that came within a stream is sent as its events, since Codex learns of a full context only from those.
        """
        await self._settle(self._record, REFUSED if error.is_about_the_request else FAILED)
        if error.events and error.is_about_the_request:
            await self._send_response(Response(error.events, headers=_STREAM_HEADERS | self._record.headers))
        else:
            await self._send_response(upstreams_error_response(error, self._record.headers))

    async def send_failure(self, refusal: RefusalError) -> None:
        """Send an error of our own, with the first wait that a failed upstream asked for."""
        errors = [
            call.error_reply for call in self._record.failed if call.error_reply and call.error_reply.wait is not None
        ]
        await self._settle(self._record, FAILED)
        headers = self._record.headers | _retry_after(errors[0] if errors else None)
        await self._send_response(error_response(refusal, self._protocol, headers))


class Relay:
    """Passes one call's stream on to the client, from the moment that it is plainly an answer.

    Until then its events are held back and nothing is sent, so that another model can step in.
    """

    def __init__(self, call: Call, stream: Stream, reply: Reply, on_begin: Callable[[], None]) -> None:
        """Prepare to relay a call. `on_begin` is called just before the first bytes are sent."""
        self.call = call
        self.stream = stream
        self.answer = chat.StreamedAnswer()
        self.is_moderated = False
        self._reply = reply
        self._on_begin = on_begin
        self._held = bytearray()
        self._writing = asyncio.Lock()

    async def _flush(self) -> None:
        """Send what is held back, after beginning the client's stream if that has not begun."""
        async with self._writing:
            if not self._reply.has_begun:
                self._on_begin()
                await self._reply.begin_stream(self.call)
            content = bytes(self._held)
            self._held.clear()
            await self._reply.write(content)

    async def _flush_later(self) -> None:
        """Send what is held back once reasoning has been held for long enough."""
        await asyncio.sleep(HOLD_REASONING)
        await self._flush()

    def _add_event(self, event: Document, chunk: Document) -> None:
        """Hold an event for the client, and update the answer and the call from `chunk`, which is its view."""
        call = self.call
        self.answer.add(chunk)
        self.is_moderated = self.is_moderated or chat.is_moderated(chunk)
        call.is_charged = call.is_charged or self.answer.has_output or bool(self.answer.finish_reason)
        call.held_ids += chat.held_ids(chunk)
        reported = chat.reported_usage(chunk)
        if reported:
            call.is_charged = True
            call.usage = chat.billed_usage(reported, has_output=self.answer.has_output)
        elif chat.has_output(chunk):
            call.usage = {}  # it was a count so far, and more has been written since
        self._held += self.stream.passed_on(event)

    async def follow(self, events: AsyncIterator[tuple[Document, Document]]) -> None:
        """Read the stream to its end. If it had no answer, all of it may still be held back."""
        timer = None
        try:
            async for event, chunk in events:
                self._add_event(event, chunk)
                if self._reply.has_begun or self.answer.has_answer or len(self._held) > MOST_HELD_BYTES:
                    await self._flush()
                elif self.answer.has_reasoning and timer is None:
                    timer = asyncio.create_task(self._flush_later())
        finally:
            if timer:
                timer.cancel()

    def end_call(self, request: Request) -> None:
        """Complete the call of a stream that came to its end. Reaching the token limit is no failure."""
        call = self.call
        call.set_finish_reason(self.answer.finish_reason, request)
        if self.is_moderated:
            call.end(MODERATED)
        elif self.answer.has_answer or request.may_be_empty(call.finish_reason):
            call.set_answer(self.answer.message)
            call.end()
        else:
            call.end(EMPTY)

    async def finish(self) -> None:
        """Send whatever is still held back, and end the client's stream."""
        await self._flush()
        end = REFUSED if self.is_moderated else ANSWERED
        await self._reply.end_stream(self.call, self.stream, end)
