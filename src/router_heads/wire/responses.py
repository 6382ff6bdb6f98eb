"""OpenAI's Responses protocol. `protocols.py` says what each public name here is for."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from router_heads.wire import chat
from router_heads.wire.chat import Demands, Document, EmbeddedError, RequestProblem, are_objects, object_in, objects_in

NAME = "responses"
PATH = "/responses"
COUNT_PATH: str | None = "/responses/input_tokens"
KEY_HEADER = chat.KEY_HEADER
FORWARDED_HEADERS = ()
HAS_LOGPROBS = True
request_headers = chat.request_headers
error_document = chat.error_document


# Requests

CONVERSATION_FIELD = "input"
FIELDS_WE_SET = ("model", "input", "stream", "previous_response_id", "conversation", "background")
LIMIT_FIELDS = ("max_output_tokens",)
FIELDS_THAT_DEMAND = ("tools", "text")
_INSTRUCTIONS = "instructions"
_LOGPROBS = "message.output_text.logprobs"
_NAMED_TOOLS = ("function", "custom")
# The other tools that the client runs, or that only look among the client's tools.
_BUILT_IN_TOOLS = (
    "local_shell",
    "shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
    "namespace",
    "tool_search",
)


def request_problem(request: Document) -> RequestProblem | None:
    """Return what is wrong with the fields that we read of a request, or None. The upstream checks the others."""
    items = request.get("input")
    if not (items is None or isinstance(items, str) or are_objects(items)):
        return RequestProblem("`input` must be a text or a list of objects.", "input")
    if not (items or any(request.get(name) for name in ("previous_response_id", "conversation", "prompt"))):
        return RequestProblem("The request has no `input`.", "input")
    for name in (_INSTRUCTIONS, "previous_response_id"):
        if not isinstance(request.get(name), str | None):
            return RequestProblem(f"`{name}` must be a text.", name)
    if not isinstance(request.get("include"), list | None):
        return RequestProblem("`include` must be a list.", "include")
    return chat.stream_problem(request)


def as_logged(request: Mapping[str, Any]) -> tuple[list[Any], list[Any], Document]:
    """Return the `instructions` as a list of at most one message, the input's items, and the other fields."""
    request_input = request.get("input")
    items = [chat.new_message("user", request_input)] if isinstance(request_input, str) else request_input or []
    return chat.field_as_messages(request, _INSTRUCTIONS), items, chat.without_fields(request, _INSTRUCTIONS, "input")


def from_logged(conversation: list[Any], fields: Mapping[str, Any]) -> Document:
    """Rebuild a request from its logged conversation, which may open with the instructions, and its other fields."""
    instructions, items = chat.field_from_messages(conversation, _INSTRUCTIONS)
    return {**fields, **instructions, "input": items}


def _input_message(role: str, parts: list[Document]) -> Document:
    """Return a turn's Chat Completions parts as an input message, whose content is plain text unless it has images."""
    if not any(map(chat.is_image, parts)):
        return chat.new_message(role, chat.content_text(parts))
    content = [
        {
            "type": "input_image",
            "image_url": part["image_url"]["url"],
            "detail": part["image_url"].get("detail", "auto"),
        }
        if chat.is_image(part)
        else {"type": "input_text", "text": part["text"]}
        for part in parts
    ]
    return {"role": role, "content": content}


def from_plain_chat(request: Mapping[str, Any]) -> Document:
    """Translate a Chat Completions request with only texts, images and sampling fields into Responses.

    The provider is asked not to store the reply, as it would not on Chat Completions.
    """
    system, turns, fields = chat.plain_parts(request)
    optional_fields = {_INSTRUCTIONS: system, "max_output_tokens": chat.output_limit(request)}
    fields |= {name: value for name, value in optional_fields.items() if value}
    return {"store": False, **fields, "input": [_input_message(*turn) for turn in turns]}


def effort(request: Mapping[str, Any]) -> Any:
    """Return the reasoning effort that a request names, or None."""
    return object_in(request.get("reasoning")).get("effort")


def _is_run_by_the_client(tool: Document) -> bool:
    is_hosted_shell = object_in(tool.get("environment")).get("type") not in (None, "local")
    return tool.get("type") in (*_NAMED_TOOLS, *_BUILT_IN_TOOLS) and not is_hosted_shell


def provider_tools(request: Mapping[str, Any]) -> list[str]:
    """Return the types of a request's tools that the provider would run itself, such as search, code or MCP."""
    return [str(tool.get("type")) for tool in objects_in(request.get("tools")) if not _is_run_by_the_client(tool)]


def demands(request: Mapping[str, Any]) -> Demands:
    """Return the JSON schemas that a request sets for its answer and for its tools' arguments.

    With a built-in tool, the names that a model may call are not all known, so its calls are not checked.
    """
    text_format = object_in(object_in(request.get("text")).get("format"))
    answer_schema = text_format.get("schema", {}) if text_format.get("type") in ("json_object", "json_schema") else None
    tools = objects_in(request.get("tools"))
    if any(tool.get("type") in _BUILT_IN_TOOLS for tool in tools):
        return Demands(answer_schema, {})
    schemas = {
        str(tool.get("name")): (tool.get("parameters") or {}) if tool["type"] == "function" else None
        for tool in tools
        if tool.get("type") in _NAMED_TOOLS
    }
    return Demands(answer_schema, schemas)


def held_history(request: Mapping[str, Any]) -> str | None:
    """Return the id of the stored response or item that a request continues, or None if it refers to none."""
    references = [item.get("id") for item in objects_in(request.get("input")) if item.get("type") == "item_reference"]
    latest = request.get("previous_response_id") or next(reversed(references), None)
    return str(latest) if latest else None


def unroutable_field(request: Mapping[str, Any]) -> str | None:
    """Return `conversation` or `background` if the request sets one, since each needs a provider's other endpoints."""
    return next((name for name in ("conversation", "background") if request.get(name)), None)


def for_stream(request: Mapping[str, Any], *, with_usage: bool) -> Document:
    """Return a copy of the request. A stream of Responses reports its usage without being asked."""
    return dict(request)


def wants_logprobs(request: Mapping[str, Any]) -> bool:
    return _LOGPROBS in (request.get("include") or ())


def with_logprobs(request: Mapping[str, Any]) -> Document:
    """Return a copy of the request that asks for log-probabilities."""
    return {**request, "include": [*(request.get("include") or ()), _LOGPROBS]}


def clear_logprobs(reply: Document) -> None:
    """Remove the log-probabilities from a reply, in place."""
    for part in _parts(reply["output"], "output_text"):
        part["logprobs"] = []


# Replies

MOST_HELD_ITEMS = 4  # the ids of this many items at a reply's end are remembered
_INCOMPLETE = {"max_output_tokens": "length", "max_tokens": "length"}


def _parts(items: list[Document], kind: str) -> list[Document]:
    """Return the content parts of one type, from those items that are messages."""
    messages = [item for item in items if item.get("type") == "message"]
    return [part for message in messages for part in objects_in(message.get("content")) if part.get("type") == kind]


def is_call(item: Mapping[str, Any]) -> bool:
    """Tell whether an item is a call that the client is to answer."""
    return str(item.get("type")).endswith("_call") and bool(item.get("call_id") or item.get("type") == "function_call")


def is_call_output(item: Mapping[str, Any]) -> bool:
    """Tell whether an item is the client's result for a call."""
    return str(item.get("type")).endswith("_call_output")


def call_view(item: Mapping[str, Any]) -> Document:
    """Return a call item as a function call of Chat Completions. A built-in tool is named by the item's type."""
    arguments = next((item[name] for name in ("arguments", "input", "action", "operation") if item.get(name)), "")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return {"id": item.get("call_id"), "function": {"name": item.get("name") or item.get("type"), "arguments": text}}


def _message_view(items: list[Document]) -> Document:
    """Return a response's output items as one message of Chat Completions."""
    return {
        "content": "".join(str(part.get("text") or "") for part in _parts(items, "output_text")),
        "refusal": "".join(str(part.get("refusal") or "") for part in _parts(items, "refusal")),
        "tool_calls": [call_view(item) for item in items if is_call(item)],
        "reasoning": any(item.get("type") == "reasoning" for item in items),
        "other_output": any(item.get("type") not in ("message", "reasoning") and not is_call(item) for item in items),
    }


def _finish_reason(response: Document, *, calls_tools: bool) -> str:
    """Return the finish reason of Chat Completions that matches a response's status."""
    status = response.get("status")
    if status in ("failed", "cancelled"):
        return "error"
    if status == "incomplete":
        reason = str(object_in(response.get("incomplete_details")).get("reason") or "length")
        return _INCOMPLETE.get(reason, reason)
    return "tool_calls" if calls_tools else "stop"


def _usage_view(reported: Any) -> Document | None:
    """Return a usage under the names of Chat Completions, or None if there is none."""
    names = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
    names |= {f"{name}_details": f"{chat_name}_details" for name, chat_name in names.items()}
    return {names.get(name, name): value for name, value in object_in(reported).items()} or None


def _held_ids(response: Document) -> dict[str, list[str]]:
    """Return the field of a view that lists the ids of a response and of its last items, if the provider stores it."""
    stored_objects = [*objects_in(response.get("output"))[-MOST_HELD_ITEMS:], response]
    ids = [str(stored["id"]) for stored in stored_objects if stored.get("id")]
    return {chat.HELD_IDS: [] if response.get("store") is False else ids}


def view(reply: Any) -> Document | None:
    """Return a whole reply as a completion, or None if it is no reply of this protocol."""
    items = object_in(reply).get("output")
    if not are_objects(items):
        return None
    message = _message_view(items)
    logprobs = {
        "content": [token for part in _parts(items, "output_text") for token in objects_in(part.get("logprobs"))]
    }
    reason = _finish_reason(reply, calls_tools=bool(message["tool_calls"]))
    return chat.completion_view(message, reason, _usage_view(reply.get("usage")), logprobs=logprobs, **_held_ids(reply))


def with_total_usage(reply: Document, total_usage: Document) -> Document:
    """Return the reply unchanged. An agent sizes its context by the usage, so that stays the kept call's."""
    return reply


# Streams

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# For each kind of part and of call, the name in its events, and its field that those fill.
_PART_EVENTS = {"output_text": ("output_text", "text"), "refusal": ("refusal", "refusal")}
_CALL_EVENTS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def _filling_events(name: str, field: str, value: Any, place: Document) -> Iterator[Document]:
    """Yield the `delta` and `done` events that fill one field. `place` has the ids and indexes that locate it."""
    yield {"type": f"response.{name}.delta", **place, "delta": value}
    yield {"type": f"response.{name}.done", **place, field: value}


def _part_events(part: Document, place: Document) -> Iterator[Document]:
    """Yield the events that stream one content part of a message."""
    name, field = _PART_EVENTS.get(str(part.get("type")), ("", ""))
    yield {"type": "response.content_part.added", **place, "part": part | {field: ""} if name else part}
    if name:
        logprobs = {"logprobs": part.get("logprobs") or []} if field == "text" else {}
        yield from _filling_events(name, field, part.get(field, ""), place | logprobs)
    yield {"type": "response.content_part.done", **place, "part": part}


def _item_events(index: int, item: Document) -> Iterator[Document]:
    """Yield the events that stream one output item: it is added, filled and done."""
    kind = str(item.get("type"))
    place = {"item_id": item.get("id"), "output_index": index}
    empty_item = item
    content_events: list[Document] = []
    if kind == "message":
        empty_item = item | {"status": "in_progress", "content": []}
        for position, part in enumerate(objects_in(item.get("content"))):
            content_events += _part_events(part, place | {"content_index": position})
    elif kind in _CALL_EVENTS:
        name, field = _CALL_EVENTS[kind]
        empty_item = item | {"status": "in_progress", field: ""}
        content_events += _filling_events(name, field, item.get(field, ""), place | {"name": item.get("name")})
    yield {"type": "response.output_item.added", "output_index": index, "item": empty_item}
    yield from content_events
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def as_events(reply: Document) -> Iterator[Document]:
    """Return the numbered events in which a stream would have delivered a whole reply."""
    empty_response: Document = reply | {"status": "in_progress", "output": [], "usage": None}
    events: list[Document] = [
        {"type": f"response.{kind}", "response": empty_response} for kind in ("created", "in_progress")
    ]
    for index, item in enumerate(reply["output"]):
        events += _item_events(index, item)
    last_type = f"response.{reply.get('status')}"
    events.append({"type": last_type if last_type in _LAST_EVENTS else _LAST_EVENTS[0], "response": reply})
    return (event | {"sequence_number": number} for number, event in enumerate(events))


class Stream:
    """A stream of events, which are passed on as they are.

    Servers differ in which events they send, so the view takes the answer from the finished items. The earlier events
    only show that it has begun.
    """

    def __init__(self) -> None:
        self.has_ended = False
        self._items: list[Document] = []
        self._response: Document = {}
        self._last_event: Document = {}

    def _last_view(self, response: Document) -> Document:
        """Return the chunk for the stream's last event, which holds the whole answer, its finish reason and usage."""
        message = _message_view(objects_in(response.get("output")) or self._items)
        for index, call in enumerate(message["tool_calls"]):
            call["index"] = index
        reason = _finish_reason(response, calls_tools=bool(message["tool_calls"]))
        return chat.chunk_view(message, reason, _usage_view(response.get("usage")), **_held_ids(response))

    def view(self, event: Any) -> Document | None:
        """Return an event as a chunk of Chat Completions, or None if it is no event of this protocol."""
        kind = object_in(event).get("type")
        if not isinstance(kind, str):
            return None
        if kind in _LAST_EVENTS:
            self.has_ended = True
            return self._last_view({"status": kind.removeprefix("response."), **object_in(event.get("response"))})
        item = object_in(event.get("item"))
        if kind == "response.output_item.done":
            self._items.append(item)
        if item.get("type") == "reasoning" or kind.startswith("response.reasoning"):
            return chat.chunk_view({"reasoning": True})
        has_text = kind in ("response.output_text.delta", "response.refusal.delta") and str(event.get("delta")).strip()
        has_begun = has_text or (item and item.get("type") != "message")
        return chat.chunk_view({"other_output": True} if has_begun else {})

    def passed_on(self, event: Document) -> bytes:
        """Return the bytes that the client gets for an event. The last event is held back for `ending`."""
        self._last_event = event
        self._response = object_in(event.get("response")) or self._response
        return b"" if event["type"] in _LAST_EVENTS else chat.typed_event(event)

    def ending(self, request: Mapping[str, Any], total_usage: Document | None) -> bytes:
        """Return the event that `passed_on` held back, which ends the stream."""
        return chat.typed_event(self._last_event)

    def breaking(self, error: Document) -> bytes:
        """Return a `response.failed` event and an `error` event, to end a stream that broke off.

        Some clients stop at `response.failed`, and OpenAI's own raises at an event with an `error`.
        """
        number = self._last_event.get("sequence_number")
        number = number if isinstance(number, int) else 0
        details = error["error"]
        response = self._response | {
            "status": "failed",
            "error": {"code": "server_error", "message": details["message"]},
        }
        failed = {"type": "response.failed", "sequence_number": number + 1, "response": response}
        return chat.typed_event(failed) + chat.typed_event(
            details | error | {"type": "error", "sequence_number": number + 2}
        )


# Errors

_STATUSES = {"rate_limit_exceeded": 429, "insufficient_quota": 429, "server_is_overloaded": 503, "slow_down": 503}
_ABOUT_THE_REQUEST = ("invalid", "context_length", "image_", "unsupported", "previous_response", "bio_", "cyber_")


def embedded_errors(document: Any) -> Iterator[EmbeddedError]:
    """Yield the error in a reply or an event that came with the status 200, with the status that its code implies.

    An error is an event of its own, or the field `error` of a response that failed.
    """
    fields = object_in(document)
    error = object_in(fields.get("error") or object_in(fields.get("response")).get("error"))
    if not error and fields.get("type") == "error":
        error = chat.without_fields(fields, "type", "sequence_number")
    if error:
        code = str(error.get("code"))
        is_about_the_request = code.startswith(_ABOUT_THE_REQUEST) or error.get("type") == "invalid_request_error"
        status = _STATUSES.get(code, 400 if is_about_the_request else 500)
        body = {"error": error_document(status, code, "")["error"] | error}
        yield EmbeddedError(status, json.dumps(body).encode())
