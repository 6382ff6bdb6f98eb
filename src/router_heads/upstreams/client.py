"""Asks an upstream for a chat completion, whole or streamed. It follows no redirect and keeps no cookie."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from aiohttp.http import HttpProcessingError

from router_heads.upstreams.completions import Document, as_chunks, is_chunk, is_completion
from router_heads.upstreams.upstream import Upstream

MAX_REPLY_BYTES = 64 << 20
MAX_LINE_BYTES = 4 << 20  # of a stream
TIMED_OUT = "timeout"
UNREACHABLE = "unreachable"
CUT_OFF = "cut-off"
BAD_REPLY = "bad-reply"
_KEEP_ALIVE = 4  # seconds, which is less than the 5 after which common servers drop an idle connection
_OUR_OWN_FAULT = (401, 402, 403, 407)  # the operator's key or bill, since no client's key is forwarded
_TRY_ELSEWHERE = (404, 405, 408, 429)  # the URL and the model's name are the operator's too
_TOO_LONG = re.compile(rb"context[ _](length|size|window)|prompt is too long", re.IGNORECASE)


@dataclass(frozen=True)
class ErrorReply:
    status: int
    body: bytes
    retry_after: str | None

    @property
    def is_about_the_key(self) -> bool:
        return self.status in _OUR_OWN_FAULT

    @property
    def is_about_the_request(self) -> bool:
        return 400 <= self.status < 500 and self.status not in (*_OUR_OWN_FAULT, *_TRY_ELSEWHERE)

    @property
    def is_too_long(self) -> bool:
        """For this model's context. Another's may be longer."""
        return self.is_about_the_request and bool(_TOO_LONG.search(self.body))


class CallFailedError(Exception):
    def __init__(self, reason: str, reply: ErrorReply | None = None) -> None:
        """`reason` is one of the words above or a status, and so never an upstream's text."""
        super().__init__(reason)
        self.reason = reason
        self.reply = reply

    @property
    def is_about_the_request(self) -> bool:
        return self.reply is not None and self.reply.is_about_the_request

    @property
    def would_fail_anywhere(self) -> bool:
        return self.reply is not None and self.reply.is_about_the_request and not self.reply.is_too_long


@asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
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


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for part in response.content.iter_any():
        body += part
        if len(body) > MAX_REPLY_BYTES:
            raise CallFailedError(BAD_REPLY)
    return bytes(body)


async def _completion(response: aiohttp.ClientResponse) -> Document:
    completion: Document = json.loads(await _body(response))
    if not is_completion(completion):
        raise CallFailedError(BAD_REPLY)
    return completion


async def _event(response: aiohttp.ClientResponse) -> bytes | None:
    """The data of the next server-sent event; None at the end."""
    lines: list[bytes] = []
    while line := await response.content.readline():
        if line.startswith(b"data:"):
            lines.append(line[len(b"data:") :].strip())
        elif line.startswith(b"error:"):  # as some versions of llama.cpp end a stream
            raise CallFailedError(CUT_OFF)
        elif any(lines) and not line.strip():
            break
    return b"\n".join(lines).strip() or None


class Client:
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
        body = json.dumps({**request, "model": upstream.served_name}).encode()
        response = await self._session.post(
            upstream.endpoint, data=body, headers=upstream.headers, allow_redirects=False, proxy=upstream.proxy
        )
        if response.status == 200:
            return response
        async with response:
            body = await _body(response)
        if upstream.key:
            body = body.replace(upstream.key.encode(), b"[key]")
        reply = ErrorReply(response.status, body, response.headers.get("Retry-After"))
        raise CallFailedError(str(reply.status), reply)

    async def complete(self, upstream: Upstream, request: Mapping[str, Any]) -> Document:
        async with _within(upstream.timeout), await self._post(upstream, request) as response:
            return await _completion(response)

    async def stream(self, upstream: Upstream, request: Mapping[str, Any]) -> AsyncGenerator[Document, None]:
        """The chunks. The timeout is for each. It raises unless the answer came to its end."""
        async with _within(upstream.timeout):
            response = await self._post(upstream, request)
        async with response:
            if response.content_type == "application/json":  # it does not stream
                async with _within(upstream.timeout):
                    completion = await _completion(response)
                for chunk in as_chunks(completion):
                    yield chunk
                return
            unfinished: set[int] = set()
            has_begun = False
            while True:
                async with _within(upstream.timeout):
                    data = await _event(response)
                    if data is None or data == b"[DONE]":
                        break
                    chunk = json.loads(data)
                if not is_chunk(chunk):
                    raise CallFailedError(CUT_OFF if has_begun else BAD_REPLY)
                for choice in chunk["choices"]:
                    has_begun = True
                    if choice.get("finish_reason"):
                        unfinished.discard(choice.get("index", 0))
                    else:
                        unfinished.add(choice.get("index", 0))
                yield chunk
            if not has_begun or (data is None and unfinished):  # some servers end without [DONE]
                raise CallFailedError(CUT_OFF)
