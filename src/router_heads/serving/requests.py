"""What a client sends, within the server's limits."""

import asyncio
import math
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from starlette.requests import Request

from router_heads.deploy.chat_router import BUDGET, WITHIN
from router_heads.errors import InputError
from router_heads.serving.refusals import RefusalError, invalid_request
from router_heads.serving.served import Served
from router_heads.storage.documents import parse_json
from router_heads.upstreams.completions import Document
from router_heads.upstreams.packed import Packed

BODY_SECONDS = 60  # for a client to send its request
MOST_CATEGORY_CHARACTERS = 200
LARGE_BYTES = 1 << 20  # from which a request is kept packed
_READ_BY_US = ("model", "stream", "stream_options", "logprobs", "answers")  # and so never packed


@dataclass(frozen=True)
class ChatRequest:
    body: Document  # if it is large, its members are `Packed`
    category: str

    @property
    def is_large(self) -> bool:
        return isinstance(self.body["messages"], Packed)

    def messages(self) -> list[Document]:
        stored = self.body["messages"]
        messages: list[Document] = stored.unpacked() if self.is_large else stored
        return messages

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def stream_options(self) -> Document:
        return self.body.get("stream_options") or {}


async def read_content(request: Request, most_bytes: int) -> bytearray:
    too_large = RefusalError(413, "request_too_large", f"The request has more than {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    content = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                content += part
                if len(content) > most_bytes:
                    raise too_large
    except TimeoutError:
        raise RefusalError(408, "request_timeout", f"The request did not arrive in {BODY_SECONDS} seconds.") from None
    return content


def _document(content: bytearray) -> Document:
    try:
        body = parse_json(content.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError:
        raise invalid_request("The request is not UTF-8.") from None
    except InputError as error:
        raise invalid_request(str(error)) from None
    if not isinstance(body, dict):
        raise invalid_request("The request must be a JSON object.")
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages or not all(isinstance(own, dict) for own in messages):
        raise invalid_request(
            "`messages` must be a list of one or more objects, each with a role and content.", "messages"
        )
    if not isinstance(body.get("stream"), bool | None):
        raise invalid_request("`stream` must be true or false.", "stream")
    if not isinstance(body.get("stream_options"), dict | None):
        raise invalid_request("`stream_options` must be an object.", "stream_options")
    return body


def parse_chat(content: bytearray, category: str) -> ChatRequest:
    body = _document(content)
    if len(content) >= LARGE_BYTES:
        content.clear()  # the caller would hold it until the reply
        body = {name: value if name in _READ_BY_US else Packed.of(value) for name, value in body.items()}
    return ChatRequest(body, category)


def category_named(request: Request) -> str:
    category = unquote_to_bytes(request.headers.get("x-router-category", "").encode("latin-1"))
    return category.decode(errors="replace")[:MOST_CATEGORY_CHARACTERS]


def level_asked(request: Request, served: Served) -> float | None:
    """The budget or tolerance that a header names."""
    own = f"x-router-{served.router.level}"
    for name in (f"x-router-{BUDGET}", f"x-router-{WITHIN}"):
        if name != own and name in request.headers:
            raise invalid_request(f"This router takes the header {own}, and not {name}.")
    if own not in request.headers:
        return None
    try:
        level = float(request.headers[own])
    except ValueError:
        level = math.nan
    if not math.isfinite(level):
        raise invalid_request(f"The header {own} takes a number.")
    return level


def served_at(served: Served, level: float | None) -> Served:
    try:
        return served if level is None else served.at(level)
    except InputError as error:
        raise invalid_request(str(error)) from None
