"""Asks an upstream for a chat completion, whole or streamed. It follows no redirect and keeps no cookie."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import aiohttp
from aiohttp.http import HttpProcessingError

from router_heads.upstreams import completions
from router_heads.upstreams.completions import Document
from router_heads.upstreams.failures import (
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
from router_heads.upstreams.packed import Part, json_parts
from router_heads.upstreams.parameters import adapted, rejected_parameter
from router_heads.upstreams.streams import as_chunks
from router_heads.upstreams.upstream import Upstream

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
    """Once OpenRouter has sent the status 200, it puts its errors into the body, or into a choice."""
    if not isinstance(document, dict):
        return
    has_choices = completions.is_chunk(document)
    for part in document["choices"] if has_choices else [document]:
        if isinstance(part.get("error"), dict):
            status = 403 if part["error"].get("code") == 403 else 400
            reply = ErrorReply(status, _without_key(json.dumps({"error": part["error"]}).encode(), upstream), None)
            if reply.is_moderation:
                raise CallFailedError(MODERATED, reply, document if has_choices else None)


async def _completion(response: aiohttp.ClientResponse, upstream: Upstream) -> Document:
    completion: Document = json.loads(await _body(response))
    _raise_if_moderated(completion, upstream)
    if completions.is_chunk(completion) and completions.has_failed(completion):  # its choice may have no message
        raise CallFailedError(PROVIDER_ERROR, completion=completion)
    if not completions.is_completion(completion):
        raise CallFailedError(BAD_REPLY)
    return completion


async def _event(response: aiohttp.ClientResponse, timeout: float) -> bytes | None:
    """The data of the next server-sent event, or None at the end. Each line, even a comment, renews the timeout."""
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
    """What a failed stream is billed for stands in the chunk that says so, or in the next."""
    if not failed_chunk.get("usage"):
        with suppress(CallFailedError):
            async with _within(_USAGE_SECONDS):
                following = json.loads(await _event(response, _USAGE_SECONDS) or b"{}")
                return following.get("usage") if isinstance(following, dict) else None
    return failed_chunk.get("usage")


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
        parts = json_parts({**request, "model": upstream.served_name})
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
        """Returns the model's answer, which is empty only if it was cut off at the token limit."""
        async with _within(upstream.timeout), await self._post(upstream, request) as response:
            completion = await _completion(response, upstream)
        if completions.is_moderated(completion):
            raise CallFailedError(MODERATED, completion=completion)
        if not (completions.has_answer(completion) or completions.is_the_limit(completions.finish_reason(completion))):
            raise CallFailedError(EMPTY, completion=completion)
        return completion

    async def complete_adapting(self, upstream: Upstream, request: Mapping[str, Any]) -> Document:
        """Like `complete`, but it asks again as a reasoning model wants, and remembers that for the upstream."""
        rejected = set(self._rejected[upstream.name])
        while True:
            sent = adapted(request, rejected)
            try:
                completion = await self.complete(upstream, sent)
            except CallFailedError as failure:
                parameter = rejected_parameter(sent, failure.reply)
                if parameter is None:
                    raise
                rejected.add(parameter)
            else:
                self._rejected[upstream.name] |= rejected  # only now is it sure that they were the cause
                return completion

    async def stream(self, upstream: Upstream, request: Mapping[str, Any]) -> AsyncGenerator[Document, None]:
        """The chunks. The timeout is for each. It raises unless the answer came to its end."""
        async with _within(upstream.timeout):
            response = await self._post(upstream, request)
        async with response:
            if response.content_type == "application/json":  # it does not stream
                async with _within(upstream.timeout):
                    completion = await _completion(response, upstream)
                for chunk in as_chunks(completion):
                    yield chunk
                return
            unfinished: set[int] = set()
            has_begun = False
            while True:
                async with _within(None):
                    data = await _event(response, upstream.timeout)
                    if data is None or data == b"[DONE]":
                        break
                    chunk = json.loads(data)
                _raise_if_moderated(chunk, upstream)
                if not completions.is_chunk(chunk):
                    raise CallFailedError(CUT_OFF if has_begun else BAD_REPLY)
                if completions.has_failed(chunk):
                    chunk["usage"] = await _usage_after(chunk, response)
                    raise CallFailedError(PROVIDER_ERROR, completion=chunk)
                for choice in chunk["choices"]:
                    has_begun = True
                    if choice.get("finish_reason"):
                        unfinished.discard(choice.get("index", 0))
                    else:
                        unfinished.add(choice.get("index", 0))
                yield chunk
            if not has_begun or (data is None and unfinished):  # some servers end without [DONE]
                raise CallFailedError(CUT_OFF)
