"""The HTTP client, which asks an upstream for a whole or streamed reply. It follows no redirect and keeps no cookie."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import aiohttp
from aiohttp.http import HttpProcessingError

from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import (
    BAD_REPLY,
    BROKE_OFF,
    EMPTY,
    MODERATED,
    PROVIDER_ERROR,
    TIMED_OUT,
    UNREACHABLE,
    CallFailedError,
    ErrorReply,
    WholeReply,
)
from router_heads.traffic.upstreams.packed import Part, json_parts, with_unpacked
from router_heads.wire import chat
from router_heads.wire.chat import Document
from router_heads.wire.protocols import Stream, WireProtocol

MAX_REPLY_BYTES = 64 << 20
MAX_LINE_BYTES = 4 << 20  # in one line of a stream
# A stream that sends only keep-alive comments is given up after this many timeouts, or these seconds if that is more.
KEPT_ALIVE_TIMEOUTS = 10
KEPT_ALIVE_SECONDS = 10
_SLICE_BYTES = 1 << 18  # a larger request is sent in slices of this size
_USAGE_SECONDS = 1  # how long to wait for the usage of a stream that has failed
_KEEP_ALIVE = 4  # seconds, which is less than the 5 after which common servers drop an idle connection


@dataclass(frozen=True)
class Request:
    """A request on its way to an upstream. Members of its body may be `Packed`."""

    body: Mapping[str, Any]
    protocol: WireProtocol = chat
    headers: Mapping[str, str] = field(default_factory=dict)  # the client's headers that its protocol passes on
    is_in_tool_loop: bool = False

    def is_silent_end(self, finish_reason: str) -> bool:
        """Tell whether an empty reply is an answer: an agent's model may have nothing to add to its tools' results."""
        return self.is_in_tool_loop and self.protocol is not chat and finish_reason == chat.STOPPED

    def may_be_empty(self, finish_reason: str) -> bool:
        """Tell whether an empty reply that ends for this reason is no failure."""
        return chat.means_token_limit(finish_reason) or self.is_silent_end(finish_reason)

    def with_body(self, body: Mapping[str, Any]) -> "Request":
        return replace(self, body=body)

    def as_sent_to(self, upstream: Upstream) -> "Request":
        """Return the request with an upstream's `set` and `drop` applied. The upstream must serve its protocol."""
        settings = upstream.option.on(self.protocol.NAME)
        if self.protocol is chat and chat.effort(settings.set):  # a client's effort must not win under its other name
            settings = replace(settings, drop=(*settings.drop, *chat.EFFORT_PATHS))
        return self.with_body(settings.applied(with_unpacked(self.body, settings.touched_fields)))


@asynccontextmanager
async def _guarded_timeout(seconds: float | None) -> AsyncIterator[None]:
    """Limit the time of a block, and turn whatever goes wrong on the connection into a CallFailedError."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise CallFailedError(TIMED_OUT) from None
    except aiohttp.ClientConnectorError:
        raise CallFailedError(UNREACHABLE) from None
    except (aiohttp.ClientError, OSError):
        raise CallFailedError(BROKE_OFF) from None
    except (HttpProcessingError, ValueError, RecursionError):
        raise CallFailedError(BAD_REPLY) from None


async def _slices(parts: list[Part]) -> AsyncIterator[bytes]:
    """Yield a large request in small slices, since a socket's buffer copies whatever it is given."""
    for part in parts:
        for start in range(0, len(part), _SLICE_BYTES):
            yield bytes(part[start : start + _SLICE_BYTES])


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    """Read a response's whole body, and fail the call if that is too large."""
    body = bytearray()
    async for part in response.content.iter_any():
        body += part
        if len(body) > MAX_REPLY_BYTES:
            raise CallFailedError(BAD_REPLY)
    return bytes(body)


def _without_key(body: bytes, upstream: Upstream) -> bytes:
    """Return a body with the upstream's API key masked, since an error may quote it."""
    return body.replace(upstream.key.encode(), b"[key]") if upstream.key else body


def _raise_if_refused(
    document: Any, view: Document | None, upstream: Upstream, protocol: WireProtocol, opening: Document | None = None
) -> None:
    """Raise if a reply with the status 200 holds an error of the provider's moderation, or one of a known status.

    `opening` is the first event of the stream, if the document is a later one.
    """
    for status, body, is_status_known in protocol.embedded_errors(document):
        events = b""
        if opening and view and protocol is not chat:
            events = chat.typed_event(opening) + chat.typed_event(document)
        reply = ErrorReply(status, _without_key(body, upstream), None, events=_without_key(events, upstream))
        whole = WholeReply(document, view) if view else None
        if reply.is_moderation:
            raise CallFailedError(MODERATED, reply, whole)
        if is_status_known:
            raise CallFailedError(str(status), reply, whole if chat.reported_usage(view) else None)


async def _read_whole_reply(response: aiohttp.ClientResponse, upstream: Upstream, protocol: WireProtocol) -> WholeReply:
    """Read a reply that is not streamed, and raise if it holds an error or is no completion."""
    body = json.loads(await _read_body(response))
    view = protocol.view(body)
    _raise_if_refused(body, view, upstream, protocol)
    if view and chat.has_failed(view):
        raise CallFailedError(PROVIDER_ERROR, whole=WholeReply(body, view))
    if view is None or not chat.is_completion(view):
        raise CallFailedError(BAD_REPLY)
    return WholeReply(body, view)


async def _next_event(response: aiohttp.ClientResponse, timeout: float) -> bytes | None:
    """Return the data of the next server-sent event, or None at the end. Even a comment renews the timeout."""
    lines: list[bytes] = []
    loop = asyncio.get_running_loop()
    deadline = loop.time() + max(KEPT_ALIVE_TIMEOUTS * timeout, KEPT_ALIVE_SECONDS)
    async with asyncio.timeout(timeout) as silence:
        while line := await response.content.readline():
            if line.startswith(b"data:"):
                lines.append(line[len(b"data:") :].strip())
            elif line.startswith(b"error:"):  # as some versions of llama.cpp end a stream
                raise CallFailedError(BROKE_OFF)
            elif any(lines) and not line.strip():
                break
            else:
                silence.reschedule(min(loop.time() + timeout, deadline))
    return b"\n".join(lines).strip() or None


async def _usage_after(failed_chunk: Document, response: aiohttp.ClientResponse) -> Any:
    """Return the usage of a failed stream, which is in the chunk that reports the failure or in the next one."""
    usage = chat.reported_usage(failed_chunk)
    if not usage:
        with suppress(CallFailedError):
            async with _guarded_timeout(_USAGE_SECONDS):
                usage = chat.reported_usage(json.loads(await _next_event(response, _USAGE_SECONDS) or b"{}"))
    return usage


class Client:
    """The connections to all upstreams, to be used as an async context manager. A failed call is a CallFailedError."""

    def __init__(self) -> None:
        # By upstream and protocol, the parameters that it does not take.
        self._rejected = defaultdict[tuple[str, str], set[str]](set)
        self.warnings_given: set[str] = set()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=MAX_LINE_BYTES // 2,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _post(self, upstream: Upstream, request: Request, path: str) -> aiohttp.ClientResponse:
        """Send a request as it is, but for the model's name, and raise unless the status is 200."""
        parts = json_parts(chat.for_model(request.body, upstream.served_name))
        size = sum(map(len, parts))
        response = await self._session.post(
            upstream.endpoint(path),
            data=b"".join(parts) if size <= _SLICE_BYTES else _slices(parts),
            headers={**upstream.headers(request.protocol), **request.headers, "Content-Length": str(size)},
            allow_redirects=False,
            proxy=upstream.proxy,
        )
        if response.status == 200:
            return response
        async with response:
            body = await _read_body(response)
        retry_headers = response.headers.get("Retry-After"), response.headers.get("retry-after-ms")
        reply = ErrorReply(response.status, _without_key(body, upstream), *retry_headers)
        raise CallFailedError(str(reply.status), reply)

    async def count_tokens(self, upstream: Upstream, request: Request) -> Any:
        """Return the upstream's reply to a request for a count of tokens.

        That path takes fewer fields, so the option's `set` changes only those that the request has.
        """
        assert request.protocol.COUNT_PATH
        fields = {name: value for name, value in request.as_sent_to(upstream).body.items() if name in request.body}
        async with (
            _guarded_timeout(upstream.timeout),
            await self._post(upstream, request.with_body(fields), request.protocol.COUNT_PATH) as response,
        ):
            return json.loads(await _read_body(response))

    async def complete(self, upstream: Upstream, request: Request) -> WholeReply:
        """Return the model's answer, which is empty only where the request `may_be_empty`."""
        protocol = request.protocol
        sent = request.as_sent_to(upstream)
        async with _guarded_timeout(upstream.timeout), await self._post(upstream, sent, protocol.PATH) as response:
            whole = await _read_whole_reply(response, upstream, protocol)
        if chat.is_moderated(whole.view):
            raise CallFailedError(MODERATED, whole=whole)
        if not (chat.has_answer(whole.view) or request.may_be_empty(chat.finish_reason(whole.view))):
            raise CallFailedError(EMPTY, whole=whole)
        return whole

    async def complete_adapting(self, upstream: Upstream, request: Request) -> WholeReply:
        """Return the answer as `complete` does, but ask again without a parameter that a reasoning model rejects.

        The rejected parameters are remembered for the upstream's later calls.
        """
        remembered = self._rejected[upstream.name, request.protocol.NAME]
        rejected = set(remembered)
        while True:
            sent = chat.adapted(request.body, rejected)
            try:
                whole = await self.complete(upstream, request.with_body(sent))
            except CallFailedError as failure:
                reply = failure.error_reply
                if reply is None or not reply.may_blame_a_parameter:
                    raise
                parameter = chat.rejected_parameter(sent, reply.error)
                if parameter is None:
                    raise
                rejected.add(parameter)
            else:
                remembered |= rejected  # only now is it sure that they were the cause
                return whole

    async def stream(
        self, upstream: Upstream, request: Request, stream: Stream
    ) -> AsyncGenerator[tuple[Document, Document], None]:
        """Yield each event of a streamed reply with its view as a chunk.

        Raise if an event does not come within the timeout, or if the answer does not come to its end.
        """
        protocol = request.protocol
        sent = request.with_body(protocol.for_stream(request.body, with_usage=upstream.stream_usage))
        async with _guarded_timeout(upstream.timeout):
            response = await self._post(upstream, sent.as_sent_to(upstream), protocol.PATH)
        async with response:
            if response.content_type == "application/json":  # the upstream does not stream
                async with _guarded_timeout(upstream.timeout):
                    whole = await _read_whole_reply(response, upstream, protocol)
                for event in protocol.as_events(whole.body):
                    yield event, stream.view(event) or chat.chunk_view({})
                return
            progress = chat.StreamProgress()
            opening = None
            while not stream.has_ended:
                async with _guarded_timeout(None):
                    data = await _next_event(response, upstream.timeout)
                    if data is None or data == chat.END_OF_STREAM:
                        break
                    event = json.loads(data)
                chunk = stream.view(event)
                _raise_if_refused(event, chunk, upstream, protocol, opening)
                if chunk is None:
                    raise CallFailedError(BROKE_OFF if progress.has_begun else BAD_REPLY)
                if chat.has_failed(chunk):
                    billed_chunk = chat.with_usage(chunk, await _usage_after(chunk, response))
                    raise CallFailedError(PROVIDER_ERROR, whole=WholeReply(billed_chunk, billed_chunk))
                progress.add(chunk)
                opening = opening or event
                yield event, chunk
            # Some servers leave out the event that marks the end, and then only the finish reasons show it.
            has_end_mark = stream.has_ended or (data is not None and protocol is chat)
            if not (progress.has_begun if has_end_mark else progress.is_finished):
                raise CallFailedError(BROKE_OFF)
