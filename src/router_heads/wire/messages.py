"""Anthropic's Messages protocol. `protocols.py` says what each public name here is for."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from router_heads.errors import InputError
from router_heads.wire import chat
from router_heads.wire.chat import Demands, Document, EmbeddedError, RequestProblem, are_objects, object_in, objects_in

NAME = "messages"
PATH = "/messages"
COUNT_PATH: str | None = "/messages/count_tokens"
KEY_HEADER = "x-api-key: KEY"
VERSION_HEADER = "anthropic-version"
BETA_HEADER = "anthropic-beta"
FORWARDED_HEADERS = (VERSION_HEADER, BETA_HEADER)
HOST = "api.anthropic.com"
HAS_LOGPROBS = False


def request_headers(key: str | None, host: str) -> dict[str, str]:
    """Return the headers of a request to an upstream, with the protocol's version and the key.

    Many servers that copy the protocol take only a Bearer key, so all but Anthropic get the key in both ways.
    """
    headers = chat.request_headers(None if host == HOST else key, host) | {VERSION_HEADER: "2023-06-01"}
    return headers | {"x-api-key": key} if key else headers


def betas_in(headers: Mapping[str, str]) -> Document:
    """Return the betas that a request's header turns on, for a log, as the field `betas` of Anthropic's library."""
    names = [name.strip() for name in headers.get(BETA_HEADER, "").split(",") if name.strip()]
    return {"betas": names} if names else {}


def model_document(name: str, created: float) -> Document:
    """Return a model's entry in `/v1/models`."""
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
    }


# Requests

CONVERSATION_FIELD = "messages"
FIELDS_WE_SET = ("model", "messages", "stream")
LIMIT_FIELDS = ("max_tokens",)
FIELDS_THAT_DEMAND = ("tools", "output_config", "output_format")
DEFAULT_LIMIT = 8192  # tokens, for a request that we make, since the protocol requires a limit
_SYSTEM = "system"
# The types of the built-in tools that the client runs, or that only look among the client's tools.
_CLIENT_TOOLS = re.compile(r"custom|(bash|text_editor|computer|memory|tool_search_tool)_\w+")


def request_problem(request: Document) -> RequestProblem | None:
    """Return what is wrong with a request's `system`, `messages` or stream fields, or None."""
    if not isinstance(request.get(_SYSTEM), str | list | None):
        return RequestProblem("`system` must be a text or a list of blocks.", _SYSTEM)
    return chat.request_problem(request)


def as_logged(request: Mapping[str, Any]) -> tuple[list[Any], list[Any], Document]:
    """Return the `system` field as a list of at most one message, the request's messages, and its other fields."""
    return (
        chat.field_as_messages(request, _SYSTEM),
        request["messages"],
        chat.without_fields(request, _SYSTEM, "messages"),
    )


def from_logged(conversation: list[Any], fields: Mapping[str, Any]) -> Document:
    """Rebuild a request from its logged conversation, which may open with the system prompt, and its other fields."""
    system, turns = chat.field_from_messages(conversation, _SYSTEM)
    return {**fields, **system, "messages": turns}


def _block(part: Document) -> Document:
    """Return a content part of Chat Completions as a block of Messages. Only images differ."""
    if not chat.is_image(part):
        return part
    url = part["image_url"]["url"]
    inline = re.match(r"data:([^;,]*);base64,", url)
    if inline is None:
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}}


def from_plain_chat(request: Mapping[str, Any]) -> Document:
    """Translate a Chat Completions request with only texts, images and sampling fields into Messages."""
    system, turns, fields = chat.plain_parts(request)
    if not turns:
        raise InputError("has only a system prompt")
    messages = [{"role": role, "content": list(map(_block, parts))} for role, parts in turns]
    fields |= {"max_tokens": chat.output_limit(request) or DEFAULT_LIMIT, "messages": messages}
    return fields | {_SYSTEM: system} if system else fields


def effort(request: Mapping[str, Any]) -> Any:
    """Return the reasoning effort that a request names, or None."""
    return object_in(request.get("output_config")).get("effort")


def provider_tools(request: Mapping[str, Any]) -> list[str]:
    """Return the tools of a request that the provider would run itself, such as search, code or MCP."""
    kinds = [str(tool["type"]) for tool in objects_in(request.get("tools")) if tool.get("type")]
    names = [kind for kind in kinds if not _CLIENT_TOOLS.fullmatch(kind)]
    return [*names, "mcp_servers"] if request.get("mcp_servers") else names


def demands(request: Mapping[str, Any]) -> Demands:
    """Return the JSON schemas that a request sets for its answer and for its tools' arguments."""
    output_format = object_in(object_in(request.get("output_config")).get("format") or request.get("output_format"))
    answer_schema = output_format.get("schema", {}) if output_format.get("type") == "json_schema" else None
    return Demands(
        answer_schema,
        {str(tool["name"]): tool.get("input_schema") for tool in objects_in(request.get("tools")) if "name" in tool},
    )


def held_history(request: Mapping[str, Any]) -> str | None:
    """Return None, since a request in this protocol always carries its whole history."""
    return None


def unroutable_field(request: Mapping[str, Any]) -> str | None:
    """Return None, since no field of this protocol needs a provider's other endpoints."""
    return None


def for_stream(request: Mapping[str, Any], *, with_usage: bool) -> Document:
    """Return a copy of the request. A stream of Messages reports its usage without being asked."""
    return dict(request)


def wants_logprobs(request: Mapping[str, Any]) -> bool:
    """Return False, since the protocol has no log-probabilities."""
    return False


def with_logprobs(request: Mapping[str, Any]) -> Document:
    """Return an unchanged copy of the request, since the protocol has no log-probabilities."""
    return dict(request)


def clear_logprobs(reply: Document) -> None:
    """Do nothing, since the protocol has no log-probabilities."""


# Replies

_THINKING = ("thinking", "redacted_thinking")
_FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")


def _finish_reason(stop_reason: Any) -> str:
    """Return a stop reason under its name in Chat Completions. An unknown one keeps its name."""
    return _FINISH_REASONS.get(str(stop_reason), str(stop_reason or ""))


def _usage_view(reported: Any) -> Document | None:
    """Return a usage in the form of Chat Completions, or None if there is none.

    The protocol counts the cached tokens beside `input_tokens`, and the view counts them within.
    """
    usage = object_in(reported)
    if not usage:
        return None
    counts = [usage.get("input_tokens"), *(usage.get(name) or 0 for name in _CACHE_COUNTS)]
    is_counted = all(isinstance(count, int | float) for count in counts)
    return {
        **{name: usage[name] for name in (*_CACHE_COUNTS, "cache_creation", "cost", "is_byok") if name in usage},
        "prompt_tokens": sum(counts) if is_counted else None,
        "completion_tokens": usage.get("output_tokens"),
        "reasoning_tokens": object_in(usage.get("output_tokens_details")).get("thinking_tokens"),
    }


def _call_view(block: Document, arguments: str) -> Document:
    """Return a `tool_use` block as a tool call of Chat Completions, with these arguments as JSON text."""
    return {"id": block.get("id"), "type": "function", "function": {"name": block.get("name"), "arguments": arguments}}


def view(reply: Any) -> Document | None:
    """Return a whole reply as a completion, or None if it is no reply of this protocol."""
    blocks = object_in(reply).get("content")
    if not are_objects(blocks):
        return None
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    message = {
        "content": "".join(str(block.get("text") or "") for block in blocks if block.get("type") == "text"),
        "tool_calls": [_call_view(block, json.dumps(block.get("input"), ensure_ascii=False)) for block in calls],
        "reasoning": any(block.get("type") in _THINKING for block in blocks),
        "other_output": any(block.get("type") not in ("text", "tool_use", *_THINKING) for block in blocks),
    }
    return chat.completion_view(message, _finish_reason(reply.get("stop_reason")), _usage_view(reply.get("usage")))


def with_total_usage(reply: Document, total_usage: Document) -> Document:
    """Return the reply unchanged. An agent sizes its context by the usage, so that stays the kept call's."""
    return reply


# Streams


def _block_events(index: int, block: Document) -> Iterator[Document]:
    """Yield the events that stream one content block: its start, its deltas and its stop."""
    kind = block.get("type")
    start = block
    deltas = []
    if kind == "text":
        start = {"type": "text", "text": ""}
        deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
        deltas.append({"type": "text_delta", "text": block.get("text", "")})
    elif kind == "thinking":
        start = block | {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": block.get("thinking", "")}]
        deltas.append({"type": "signature_delta", "signature": block.get("signature", "")})
    elif "input" in block:  # a call of a tool
        start = block | {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"], ensure_ascii=False)}]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def as_events(reply: Document) -> Iterator[Document]:
    """Yield the events in which a stream would have delivered a whole reply."""
    stop_fields = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
    usage = object_in(reply.get("usage"))
    empty_message = reply | dict.fromkeys(stop_fields) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": empty_message}
    for index, block in enumerate(reply["content"]):
        yield from _block_events(index, block)
    yield {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": 0} | usage}
    yield {"type": "message_stop"}


class Stream:
    """A stream of events, which are passed on as they are."""

    def __init__(self) -> None:
        self.has_ended = False
        self._usage: Document = {}
        self._calls: set[Any] = set()  # the indexes of the blocks that call a client's tool

    def _block_view(self, index: int, block: Document) -> Document:
        """Return the start of a content block as a delta of Chat Completions, and note a block that calls a tool."""
        kind = block.get("type")
        if kind == "text":
            return {"content": block.get("text")}
        if kind == "tool_use":
            self._calls.add(index)
            arguments = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
            return {"tool_calls": [_call_view(block, arguments) | {"index": index}]}
        return {"reasoning": True} if kind in _THINKING else {"other_output": True}

    def _delta_view(self, index: int, delta: Document) -> Document:
        """Return a block's delta as one of Chat Completions, which is empty unless it adds text or arguments."""
        if delta.get("type") == "text_delta":
            return {"content": delta.get("text")}
        if index in self._calls:
            return {"tool_calls": [{"index": index, "function": {"arguments": delta.get("partial_json")}}]}
        return {}

    def view(self, event: Any) -> Document | None:
        """Return an event as a chunk of Chat Completions, or None if it is no event of this protocol."""
        kind = object_in(event).get("type")
        if not isinstance(kind, str) or not isinstance(event.get("index", 0), int):
            return None
        if kind == "content_block_start":
            return chat.chunk_view(self._block_view(event.get("index", 0), object_in(event.get("content_block"))))
        if kind == "content_block_delta":
            return chat.chunk_view(self._delta_view(event.get("index", 0), object_in(event.get("delta"))))
        if kind == "message_start":
            self._usage = chat.without_fields(object_in(object_in(event.get("message")).get("usage")), "output_tokens")
        elif kind == "message_delta":  # whose counts are totals so far, and may leave out the input
            self._usage |= {name: count for name, count in object_in(event.get("usage")).items() if count}
            reason = _finish_reason(object_in(event.get("delta")).get("stop_reason"))
            return chat.chunk_view({}, reason or None, _usage_view(self._usage))
        self.has_ended = kind == "message_stop"
        return chat.chunk_view({})

    def passed_on(self, event: Document) -> bytes:
        """Return the bytes that the client gets for an event. `message_stop` is held back for `ending`."""
        return b"" if event["type"] == "message_stop" else chat.typed_event(event)

    def ending(self, request: Mapping[str, Any], total_usage: Document | None) -> bytes:
        """Return the `message_stop` event that ends the stream."""
        return chat.typed_event({"type": "message_stop"})

    def breaking(self, error: Document) -> bytes:
        """Return an error as the last event of a stream that broke off."""
        return chat.typed_event(error)


# Errors

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def embedded_errors(document: Any) -> Iterator[EmbeddedError]:
    """Yield the error that a reply or an event with the status 200 is, with the status that its type implies."""
    if object_in(document).get("type") == "error":
        kind = object_in(document.get("error")).get("type")
        status = next((status for status, name in _ERROR_TYPES.items() if name == kind), 500)
        yield EmbeddedError(status, json.dumps(document).encode())


def error_document(status: int, code: str, message: str, parameter: str | None = None) -> Document:
    """Return the body of an error of our own, in Anthropic's shape."""
    kind = _ERROR_TYPES.get(status) or _ERROR_TYPES[500 if status >= 500 else 400]
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}}
