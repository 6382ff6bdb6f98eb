"""A client's request: how it is read within the server's limits, how it is refused, and how the router gets to see it.

A request of 1 MB or more is held packed, and its messages are unpacked only during a step of the router.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

from starlette.requests import Request

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.document import BUDGET, WITHIN
from router_heads.deploy.inputs import DecideArguments
from router_heads.deploy.router import Step
from router_heads.errors import InputError
from router_heads.storage.documents import parse_json
from router_heads.traffic.serving.active_router import ServedRouter
from router_heads.traffic.upstreams.packed import Packed
from router_heads.wire import chat
from router_heads.wire.chat import Document, Messages

BODY_SECONDS = 60  # for a client to send its request
MOST_CATEGORY_CHARACTERS = 200
LARGE_BYTES = 1 << 20  # from which a request is kept packed
THREADS = 4  # in which the router decides
_NEVER_PACKED = (*chat.FIELDS_READ, "answers")
# Gives a request's first step when it is called with None, and each next one when it is called with a model's answer.
Stepper = Callable[[Any], Awaitable[Step]]


class RefusalError(Exception):
    """An error of the server's own, as opposed to one that it passes on from an upstream."""

    def __init__(self, status: int, code: str, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.document = chat.error_document(status, code, message, parameter)


def invalid_request(message: str, parameter: str | None = None) -> RefusalError:
    return RefusalError(400, "invalid_request", message, parameter)


@dataclass(frozen=True)
class ChatRequest:
    body: Document  # if it is large, its members are `Packed`
    category: str

    @property
    def is_large(self) -> bool:
        return isinstance(chat.messages_of(self.body), Packed)

    @property
    def is_streamed(self) -> bool:
        return chat.wants_stream(self.body)

    def messages(self) -> Messages:
        stored = chat.messages_of(self.body)
        messages: Messages = stored.unpacked() if self.is_large else stored
        return messages


async def _read_content(request: Request, most_bytes: int) -> bytearray:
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


def _checked_body(content: bytearray) -> Document:
    try:
        body = parse_json(content.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError:
        raise invalid_request("The request is not UTF-8.") from None
    except InputError as error:
        raise invalid_request(str(error)) from None
    if not isinstance(body, dict):
        raise invalid_request("The request must be a JSON object.")
    problem = chat.request_problem(body)
    if problem:
        raise invalid_request(problem.message, problem.field)
    return body


def _parse(content: bytearray, category: str) -> ChatRequest:
    body = _checked_body(content)
    if len(content) >= LARGE_BYTES:
        content.clear()  # the caller would hold it until the reply
        body = {name: value if name in _NEVER_PACKED else Packed.of(value) for name, value in body.items()}
    return ChatRequest(body, category)


def _category_named(request: Request) -> str:
    category = unquote_to_bytes(request.headers.get("x-router-category", "").encode("latin-1"))
    return category.decode(errors="replace")[:MOST_CATEGORY_CHARACTERS]


def _level_asked(request: Request, served: ServedRouter) -> float | None:
    """Return the budget or tolerance that a header names, or None if there is no such header."""
    header = f"x-router-{served.router.level}"
    for name in (f"x-router-{BUDGET}", f"x-router-{WITHIN}"):
        if name != header and name in request.headers:
            raise invalid_request(f"This router takes the header {header}, and not {name}.")
    if header not in request.headers:
        return None
    try:
        level = float(request.headers[header])
    except ValueError:
        level = math.nan
    if not math.isfinite(level):
        raise invalid_request(f"The header {header} takes a number.")
    return level


def router_asked(request: Request, served: ServedRouter) -> tuple[ServedRouter, float | None]:
    """Return the router at the budget or tolerance that the request names, and that level or None."""
    level = _level_asked(request, served)
    try:
        return (served if level is None else served.at(level)), level
    except InputError as error:
        raise invalid_request(str(error)) from None


def _unpacking_for_each_step(router: ChatRouter, request: ChatRequest) -> Callable[[Any], Step]:
    """Step through a large request. The walk has the messages only during a step, and not while a model answers."""
    arguments: DecideArguments = {}
    walk = router.walk_with(arguments)

    def next_step(answer: Any) -> Step:
        arguments.update(router.reader.arguments(request.messages(), request.category))
        try:
            step = walk.send(answer)
        finally:
            arguments.clear()
        if step.final:
            walk.close()  # which frees any copy that it made
        return step

    return next_step


class RouterThreads:
    """Parses large requests and takes the router's steps in threads, so that neither holds up a stream.

    Large requests have one thread, and are unpacked only there, so that at most one is in memory as objects.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "deciding")
        self._large_thread = ThreadPoolExecutor(1, "deciding-large")

    async def read(self, request: Request, most_bytes: int) -> ChatRequest:
        content = await _read_content(request, most_bytes)
        category = _category_named(request)
        if len(content) < LARGE_BYTES:
            return _parse(content, category)
        return await asyncio.get_running_loop().run_in_executor(self._large_thread, _parse, content, category)

    def stepper(self, router: ChatRouter, request: ChatRequest) -> Stepper:
        if request.is_large:
            threads = self._large_thread
            next_step = _unpacking_for_each_step(router, request)
        else:
            threads = self._threads
            next_step = router.walk(request.messages(), request.category).send
        return lambda answer: asyncio.get_running_loop().run_in_executor(threads, next_step, answer)

    def close(self) -> None:
        for threads in (self._threads, self._large_thread):
            threads.shutdown(cancel_futures=True)
