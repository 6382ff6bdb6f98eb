"""A client's request: how it is read within the server's limits, how it is refused, and how the router gets to see it.

A request of 1 MB or more is held packed, and its messages are unpacked only during a step of the router.
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.requests import Request as HttpRequest

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.document import BUDGET, WITHIN
from router_heads.deploy.inputs import DecideArguments
from router_heads.deploy.router import Step
from router_heads.errors import InputError
from router_heads.features.usability import why_unusable
from router_heads.storage.digests import digest
from router_heads.storage.documents import parse_json
from router_heads.traffic.serving.active_router import ServedRouter
from router_heads.traffic.serving.conversations import Turn
from router_heads.traffic.upstreams.client import Request
from router_heads.traffic.upstreams.packed import Packed, preceded, with_unpacked
from router_heads.wire import chat
from router_heads.wire.chat import Demands, Document, Messages
from router_heads.wire.conversation import tool_names
from router_heads.wire.credentials import without_credentials
from router_heads.wire.logged import with_chat_tool_calls
from router_heads.wire.messages import betas_in
from router_heads.wire.protocols import WireProtocol

BODY_SECONDS = 60  # for a client to send its request
MOST_NAME_CHARACTERS = 200  # of a category, a session or a trace
SESSION_HEADER = "x-router-session"
_CLAUDE_CODE_HEADERS = ("x-claude-code-session-id", "x-claude-code-agent-id")  # the second for a delegated task
MOST_FORWARDED_CHARACTERS = 4096
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_TRACE_HEADERS = ("x-trace-id", "x-litellm-trace-id", "x-request-id", "x-client-request-id")
LARGE_BYTES = 1 << 20  # a request of this size or more is kept packed
SHORT_BYTES = 1 << 13  # up to this size, a quick router decides without a thread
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
        self.parameter = parameter

    def document(self, protocol: WireProtocol) -> Document:
        """Return the error's body in a protocol's shape."""
        return protocol.error_document(self.status, self.code, str(self), self.parameter)


def invalid_request(message: str, parameter: str | None = None) -> RefusalError:
    """Return a 400 error, which may name the field at fault."""
    return RefusalError(400, "invalid_request", message, parameter)


@dataclass(frozen=True)
class ClientRequest:
    """A client's parsed request, with all that routing and the log read from it."""

    sent: Request  # as it goes upstream; if it is large, the members of its body are `Packed`
    conversation: list[Any] | Packed  # its messages or items; a system prompt in a separate field comes first
    size: int  # of its body, in bytes
    category: str
    session: str  # the conversation's name, if the client gives one
    trace_id: str
    turn: Turn
    tool_names: list[str]
    has_provider_tools: bool
    unroutable_field: str | None
    logged_fields: Any  # for the log, all but the conversation and any credentials; None unless the log keeps text

    @property
    def body(self) -> Mapping[str, Any]:
        return self.sent.body

    @property
    def protocol(self) -> WireProtocol:
        return self.sent.protocol

    @property
    def is_large(self) -> bool:
        """Whether it has 1 MB or more, and so is held packed."""
        return isinstance(self.conversation, Packed)

    @property
    def is_streamed(self) -> bool:
        return chat.wants_stream(self.body)

    def messages(self) -> Messages:
        """Return the conversation in the form of Chat Completions, for the router to read."""
        conversation: Messages = (
            self.conversation.unpacked() if isinstance(self.conversation, Packed) else self.conversation
        )
        return conversation if self.protocol is chat else with_chat_tool_calls(conversation)

    def demands(self) -> Demands:
        """Return the JSON schemas that the request sets for its answer and for its tools' arguments."""
        return self.protocol.demands(with_unpacked(self.body, self.protocol.FIELDS_THAT_DEMAND))


async def read_content(request: HttpRequest, most_bytes: int) -> bytearray:
    """Read a request's body, and refuse one that is too large or too slow to arrive."""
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


def json_body(content: bytearray) -> Document:
    """Parse a body, and refuse it unless it is a JSON object in UTF-8."""
    try:
        body = parse_json(content.decode("utf-8-sig"), "The request")
    except UnicodeDecodeError:
        raise invalid_request("The request is not UTF-8.") from None
    except InputError as error:
        raise invalid_request(str(error)) from None
    if not isinstance(body, dict):
        raise invalid_request("The request must be a JSON object.")
    return body


def _checked_body(content: bytearray, protocol: WireProtocol) -> Document:
    """Parse a body, and refuse it if a field that we read is wrong for the protocol."""
    body = json_body(content)
    problem = protocol.request_problem(body)
    if problem:
        raise invalid_request(problem.message, problem.field)
    return body


def _header_text(headers: Mapping[str, str], name: str) -> str:
    """Return a header's value, decoded from UTF-8 or percent-encoding, or "" if it is absent."""
    return unquote_to_bytes(headers.get(name, "").encode("latin-1")).decode(errors="replace")


def _session(headers: Mapping[str, str]) -> str:
    """Return the name that the headers give the conversation, or "" if they give none.

    A long name ends in its digest, since two may differ only in their last characters.
    """
    claude_code_ids = [_header_text(headers, name).strip() for name in _CLAUDE_CODE_HEADERS]
    name = _header_text(headers, SESSION_HEADER).strip() or "/".join(filter(None, claude_code_ids))
    return name if len(name) <= MOST_NAME_CHARACTERS else f"{name[: MOST_NAME_CHARACTERS // 2]}-{digest(name)}"


def _forwarded(headers: Headers, protocol: WireProtocol) -> dict[str, str]:
    """Return the client's headers that the protocol passes upstream. One that is too long or not ASCII is refused."""
    forwarded = {name: ",".join(headers.getlist(name)) for name in protocol.FORWARDED_HEADERS if name in headers}
    for name, value in forwarded.items():
        if not (value.isascii() and value.isprintable() and len(value) <= MOST_FORWARDED_CHARACTERS):
            raise invalid_request(f"The header {name} takes at most {MOST_FORWARDED_CHARACTERS:,} ASCII characters.")
    return forwarded


def _trace_id(headers: Mapping[str, str]) -> str:
    """Return the trace id of a W3C `traceparent` header, or else of the first other tracing header, or else ""."""
    traceparent = _TRACEPARENT.match(headers.get("traceparent", ""))
    other_ids = (_header_text(headers, name) for name in _TRACE_HEADERS)
    return traceparent[1] if traceparent else next(filter(None, other_ids), "")[:MOST_NAME_CHARACTERS]


def _packed(request: ClientRequest, system: list[Any], items: list[Any]) -> ClientRequest:
    """Return a large request with its fields packed. Its body and its conversation share one copy of the items."""
    body = {name: value if name in _NEVER_PACKED else Packed.of(value) for name, value in request.body.items()}
    field = request.protocol.CONVERSATION_FIELD
    is_shared = bool(items) and items is request.body.get(field)
    return replace(
        request,
        sent=request.sent.with_body(body),
        conversation=preceded(system, body[field]) if is_shared else Packed.of([*system, *items]),
        logged_fields=request.logged_fields and Packed.of(request.logged_fields),
    )


def _parse(content: bytearray, headers: Headers, protocol: WireProtocol, *, is_logged: bool) -> ClientRequest:
    """Parse and check a client's request. A large one is packed, and its `content` is cleared."""
    body = _checked_body(content, protocol)
    system, items, other_fields = protocol.as_logged(body)
    conversation = [*system, *items]
    turn = Turn.of(conversation, protocol.held_history(body))
    forwarded = _forwarded(headers, protocol)
    request = ClientRequest(
        sent=Request(body, protocol, forwarded, turn.is_in_tool_loop),
        conversation=conversation,
        size=len(content),
        category=_header_text(headers, "x-router-category")[:MOST_NAME_CHARACTERS],
        session=_session(headers),
        trace_id=_trace_id(headers),
        turn=turn,
        tool_names=tool_names(chat.tools_of(body)),
        has_provider_tools=bool(protocol.provider_tools(body)),
        unroutable_field=protocol.unroutable_field(body),
        logged_fields=without_credentials(other_fields) | betas_in(forwarded) if is_logged else None,
    )
    if len(content) < LARGE_BYTES:
        return request
    content.clear()  # the caller would hold it until the reply
    return _packed(request, system, items)


def _level_asked(request: HttpRequest, served: ServedRouter) -> float | None:
    """Return the budget or tolerance that a header names, or None if there is no such header."""
    header = f"x-router-{served.router.level_name}"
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


def router_asked(request: HttpRequest, served: ServedRouter) -> tuple[ServedRouter, float | None]:
    """Return the router at the budget or tolerance that the request names, and that level or None."""
    level = _level_asked(request, served)
    try:
        return (served if level is None else served.at_level(level)), level
    except InputError as error:
        raise invalid_request(str(error)) from None


def _unpacking_for_each_step(router: ChatRouter, request: ClientRequest) -> Callable[[Any], Step]:
    """Return a function that takes the router's next step for a large request.

    The walk has the unpacked messages only during a step, and not while a model answers.
    """
    arguments: DecideArguments = {}
    walk = router.walk_with(arguments)

    def next_step(answer: Any) -> Step:
        arguments.update(router.reader.arguments(request.messages(), request.category, request.tool_names))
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

    def __init__(self, *, logs_text: bool) -> None:
        self._parse = partial(_parse, is_logged=logs_text)
        self._threads = ThreadPoolExecutor(THREADS, "deciding")
        self._large_thread = ThreadPoolExecutor(1, "deciding-large")
        self._checking_threads = ThreadPoolExecutor(THREADS, "checking")  # a slow schema must hold up no decision

    async def read(self, request: HttpRequest, protocol: WireProtocol, most_bytes: int) -> ClientRequest:
        """Read and parse a client's request, in a thread if it is large."""
        content = await read_content(request, most_bytes)
        if len(content) < LARGE_BYTES:
            return self._parse(content, request.headers, protocol)
        return await asyncio.get_running_loop().run_in_executor(
            self._large_thread, self._parse, content, request.headers, protocol
        )

    async def why_unusable(self, request: ClientRequest, answer: Document) -> str | None:
        """Return why an answer is plainly unusable for the request, or None if it is not."""

        def check() -> str | None:
            return why_unusable(request.demands(), *chat.said_and_called(answer))

        return await asyncio.get_running_loop().run_in_executor(self._checking_threads, check)

    def stepper(self, router: ChatRouter, request: ClientRequest) -> Stepper:
        """Return the function that takes the router's steps for a request, each in a thread unless it is quick."""
        if request.is_large:
            threads = self._large_thread
            next_step = _unpacking_for_each_step(router, request)
        else:
            threads = self._threads
            next_step = router.walk(request.messages(), request.category, request.tool_names).send

        async def step(answer: Any) -> Step:
            # Handing a step to a thread and back costs more than a quick one itself. Reading an answer is not quick.
            if answer is None and router.is_quick and request.size <= SHORT_BYTES:
                return next_step(None)
            return await asyncio.get_running_loop().run_in_executor(threads, next_step, answer)

        return step

    def close(self) -> None:
        for threads in (self._threads, self._large_thread, self._checking_threads):
            threads.shutdown(cancel_futures=True)
