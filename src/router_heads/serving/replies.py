"""Bytes for the client."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Send

DONE = b"data: [DONE]\n\n"
_OF_STREAMS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since half of a surrogate pair is valid in JSON and not in UTF-8."""
    return Response(json.dumps(document), status, headers, "application/json")


def event(document: Any) -> bytes:
    return b"data: %s\n\n" % json.dumps(document).encode()


class Outlet:
    """The reply to one request."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def whole(self, response: Response) -> None:
        await self._begin(response.status_code, response.raw_headers)
        await self.end(bytes(response.body))

    async def begin_stream(self, headers: Mapping[str, str]) -> None:
        await self._begin(200, [(name.encode(), value.encode()) for name, value in {**_OF_STREAMS, **headers}.items()])

    async def write(self, content: bytes) -> None:
        await self._send({"type": "http.response.body", "body": content, "more_body": True})

    async def end(self, content: bytes) -> None:
        await self._send({"type": "http.response.body", "body": content})
