"""The HTTP client, which asks an upstream for a whole or streamed reply. It follows no redirect and keeps no cookie."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import aiohttp
from aiohttp.http import HttpProcessingError

from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import (
    BAD_REPLY,
    CUT_OFF,
    EMPTY,
    MODERATED,
    PROVIDER_ERROR,
    TIMED_OUT,
    UNREACHABLE,
    CallFailedError,
    ErrorReply,
)
from router_heads.traffic.upstreams.packed import Part, json_parts, with_unpacked
from router_heads.wire import chat
from router_heads.wire.chat import Document

MAX_REPLY_BYTES = 64 << 20
MAX_LINE_BYTES = 4 << 20  # of a stream
# A stream that sends only keep-alive comments is given up after this many timeouts, or these seconds if that is more.
KEPT_ALIVE_TIMEOUTS = 10
KEPT_ALIVE_SECONDS = 10
_SLICE_BYTES = 1 << 18  # of a request
_USAGE_SECONDS = 1  # for the usage of a stream that has failed
_KEEP_ALIVE = 4  # seconds, which is less than the 5 after which common servers drop an idle connection


@asynccontextmanager
async def _within(seconds: float | None) -> AsyncIterator[None]:
    """Limit the time of a block, and turn whatever goes wrong on the connection into a CallFailedError."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise CallFailedError(TIMED_OUT) from None
    except aiohttp.ClientConnectorError:
        raise CallFailedError(UNREACHABLE) from None
    except (aiohttp.ClientError, OSError):
        raise CallFailedError(CUT_OFF) from None
    except (HttpProcessingError, ValueError, RecursionError):
        raise CallFailedError(BAD_REPLY) from None


async def _slices(parts: list[Part]) -> AsyncIterator[bytes]:
    """A socket's buffer copies what it is given, so a large request is given to it bit by bit."""
    for part in parts:
        for start in range(0, len(part), _SLICE_BYTES):
            yield bytes(part[start : start + _SLICE_BYTES])


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for part in response.content.iter_any():
        body += part
        if len(body) > MAX_REPLY_BYTES:
            raise CallFailedError(BAD_REPLY)
    return bytes(body)


def _without_key(body: bytes, upstream: Upstream) -> bytes:
    return body.replace(upstream.key.encode(), b"[key]") if upstream.key else body


def _raise_if_moderated(document: Any, upstream: Upstream) -> None:
    """Raise if a reply with the status 200 holds an error of the provider's moderation."""
    for status, body in chat.embedded_errors(document):
        reply = ErrorReply(status, _without_key(body, upstream), None)
        if reply.is_moderation:
            raise CallFailedError(MODERATED, reply, document if chat.is_chunk(document) else None)


async def _completion(response: aiohttp.ClientResponse, upstream: Upstream) -> Document:
    completion: Document = json.loads(await _body(response))
    _raise_if_moderated(completion, upstream)
    if chat.is_chunk(completion) and chat.has_failed(completion):  # its choice may have no message
        raise CallFailedError(PROVIDER_ERROR, completion=completion)
    if not chat.is_completion(completion):
        raise CallFailedError(BAD_REPLY)
    return completion


async def _event(response: aiohttp.ClientResponse, timeout: float) -> bytes | None:
    """Return the data of the next server-sent event, or None at the end. Even a comment renews the timeout."""
    lines: list[bytes] = []
    loop = asyncio.get_running_loop()
    last_moment = loop.time() + max(KEPT_ALIVE_TIMEOUTS * timeout, KEPT_ALIVE_SECONDS)
    async with asyncio.timeout(timeout) as silence:
        while line := await response.content.readline():
            if line.startswith(b"data:"):
                lines.append(line[len(b"data:") :].strip())
            elif line.startswith(b"error:"):  # as some versions of llama.cpp end a stream
                raise CallFailedError(CUT_OFF)
            elif any(lines) and not line.strip():
                break
            else:
                silence.reschedule(min(loop.time() + timeout, last_moment))
    return b"\n".join(lines).strip() or None


async def _usage_after(failed_chunk: Document, response: aiohttp.ClientResponse) -> Any:
    """Return what a failed stream is billed for, which stands in the chunk that says so or in the next."""
    usage = chat.reported_usage(failed_chunk)
    if not usage:
        with suppress(CallFailedError):
            async with _within(_USAGE_SECONDS):
                usage = chat.reported_usage(json.loads(await _event(response, _USAGE_SECONDS) or b"{}"))
    return usage


class Client:
    def __init__(self) -> None:
        self._rejected = defaultdict[str, set[str]](set)  # by upstream, the parameters that it does not take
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

    async def _post(self, upstream: Upstream, request: Mapping[str, Any]) -> aiohttp.ClientResponse:
        option = upstream.option
        request = option.applied(with_unpacked(request, option.touched_fields))
        parts = json_parts(chat.for_model(request, option.model))
        size = sum(map(len, parts))
        response = await self._session.post(
            upstream.endpoint,
            data=b"".join(parts) if size <= _SLICE_BYTES else _slices(parts),
            headers=upstream.headers | {"Content-Length": str(size)},
            allow_redirects=False,
            proxy=upstream.proxy,
        )
        if response.status == 200:
            return response
        async with response:
            body = await _body(response)
        waits = response.headers.get("Retry-After"), response.headers.get("retry-after-ms")
        reply = ErrorReply(response.status, _without_key(body, upstream), *waits)
        raise CallFailedError(str(reply.status), reply)

    async def complete(self, upstream: Upstream, request: Mapping[str, Any]) -> Document:
        """Return the model's answer, which is empty only if it was cut off at the token limit."""
        async with _within(upstream.timeout), await self._post(upstream, request) as response:
            completion = await _completion(response, upstream)
        if chat.is_moderated(completion):
            raise CallFailedError(MODERATED, completion=completion)
        if not (chat.has_answer(completion) or chat.means_token_limit(chat.finish_reason(completion))):
            raise CallFailedError(EMPTY, completion=completion)
        return completion

    async def complete_adapting(self, upstream: Upstream, request: Mapping[str, Any]) -> Document:
        """Do as `complete`, but ask again as a reasoning model wants, and remember that for the upstream."""
        rejected = set(self._rejected[upstream.name])
        while True:
            sent = chat.adapted(request, rejected)
            try:
                completion = await self.complete(upstream, sent)
            except CallFailedError as failure:
                reply = failure.reply
                if reply is None or not reply.may_blame_a_parameter:
                    raise
                parameter = chat.rejected_parameter(sent, reply.error)
                if parameter is None:
                    raise
                rejected.add(parameter)
            else:
                self._rejected[upstream.name] |= rejected  # only now is it sure that they were the cause
                return completion

    async def stream(self, upstream: Upstream, request: Mapping[str, Any]) -> AsyncGenerator[Document, None]:
        """Yield the chunks of a stream, each within the timeout, and raise unless the answer comes to its end."""
        async with _within(upstream.timeout):
            response = await self._post(upstream, request)
        async with response:
            if response.content_type == "application/json":  # it does not stream
                async with _within(upstream.timeout):
                    completion = await _completion(response, upstream)
                for chunk in chat.as_chunks(completion):
                    yield chunk
                return
            progress = chat.StreamProgress()
            while True:
                async with _within(None):
                    data = await _event(response, upstream.timeout)
                    if data is None or data == chat.END_OF_STREAM:
                        break
                    chunk = json.loads(data)
                _raise_if_moderated(chunk, upstream)
                if not chat.is_chunk(chunk):
                    raise CallFailedError(CUT_OFF if progress.has_begun else BAD_REPLY)
                if chat.has_failed(chunk):
                    billed_chunk = chat.with_usage(chunk, await _usage_after(chunk, response))
                    raise CallFailedError(PROVIDER_ERROR, completion=billed_chunk)
                progress.add(chunk)
                yield chunk
            # Some servers leave out the event that marks the end, and then only the finish reasons show it.
            is_complete = progress.is_finished if data is None else progress.has_begun
            if not is_complete:
                raise CallFailedError(CUT_OFF)
