"""Logged requests that are sent again in their own protocol: which one that is, and the little that changes.

`logged.py` rewrites them for an upstream that speaks only Chat Completions.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from router_heads.errors import InputError
from router_heads.wire import chat, messages, responses
from router_heads.wire.chat import Document, object_in, objects_in
from router_heads.wire.credentials import without_credentials
from router_heads.wire.logged import is_part_of_an_answer
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

SYSTEM_FIELDS = {responses.NAME: "instructions", messages.NAME: "system"}
# Where a row mixes a request's fields with data, these names are fields, if their values have these types.
_KNOWN_FIELDS: dict[str, dict[str, Any]] = {
    responses.NAME: {
        **dict.fromkeys(("instructions", "previous_response_id", "truncation", "prompt_cache_key"), str),
        **dict.fromkeys(("tools", "include", "context_management"), list),
        **dict.fromkeys(("text", "reasoning", "prompt"), dict),
        **dict.fromkeys(("temperature", "top_p", "max_output_tokens", "max_tool_calls"), int | float),
        **dict.fromkeys(("parallel_tool_calls", "store"), bool),
        "tool_choice": str | dict,
    },
    messages.NAME: {
        **dict.fromkeys(("tools", "stop_sequences", "mcp_servers", "betas"), list),
        **dict.fromkeys(("tool_choice", "thinking", "output_config", "output_format"), dict),
        **dict.fromkeys(("cache_control", "context_management"), dict),
        **dict.fromkeys(("temperature", "top_p", "top_k", "max_tokens"), int | float),
        "system": str | list,
    },
}
# These say how a reply is delivered. Another tier has other prices than the spending cap assumes.
_NOT_SENT_AGAIN = ("model", "stream", "stream_options", "background", "service_tier")
_COMMON_SAMPLING_FIELDS = ("temperature", "top_p", *chat.LIMIT_FIELDS)  # that `from_plain_chat` can carry

_CHAT_FIELDS = ("response_format", "max_completion_tokens", "reasoning_effort", "functions", "stop")
_CHAT_PARTS = {"image_url", "input_audio", "file"}
_RESPONSES_KINDS = re.compile(r"(in|out)put_(text|image|file)|reasoning|item_reference|\w+_call(_output)?")
_MESSAGES_KINDS = re.compile(r"(\w+_)?tool_(use|result)|(redacted_)?thinking|document|search_result")
_DATED_TOOL = re.compile(r"\w+_\d{8}")


# Which protocol a logged request has


def _parts(turns: Sequence[Document]) -> list[Document]:
    """Return the content parts of all these turns."""
    return [part for turn in turns for part in objects_in(turn.get("content"))]


def _has_kind(items: Sequence[Document], kinds: re.Pattern[str]) -> bool:
    """Tell whether the `type` of any item matches the pattern."""
    return any(kinds.fullmatch(str(item.get("type"))) for item in items)


def _has_marks_of_chat(request: Mapping[str, Any]) -> bool:
    """Tell whether a request has a field, tool, role or part that only Chat Completions has.

    These marks are tested first, since gateways take Anthropic's `thinking` and `cache_control` in Chat Completions.
    """
    is_input = responses.CONVERSATION_FIELD in request
    turns = objects_in(request.get(responses.CONVERSATION_FIELD if is_input else chat.CONVERSATION_FIELD))
    roles = ("user", "assistant", "system", "developer", None) if is_input else ("user", "assistant")
    return (
        any(request.get(name) for name in _CHAT_FIELDS)
        or any(tool.get("function") for tool in objects_in(request.get("tools")))
        or any(turn.get("role") not in roles or turn.get("tool_calls") for turn in turns)
        or any(str(part.get("type")) in _CHAT_PARTS for part in _parts(turns))
    )


def _has_marks_of_responses(request: Mapping[str, Any]) -> bool:
    """Tell whether a request has a field, tool or item that is typical of Responses."""
    items = objects_in(request.get("input"))
    return (
        any(request.get(name) for name in ("instructions", "max_output_tokens", "previous_response_id"))
        or any(object_in(request.get(name)) for name in ("text", "reasoning"))
        or any(tool.get("type") for tool in objects_in(request.get("tools")) if not _is_anthropic_tool(tool))
        or any(item.get("type") == "message" for item in items)
        or _has_kind([*items, *_parts(items)], _RESPONSES_KINDS)
    )


def _is_anthropic_tool(tool: Document) -> bool:
    """Tell whether a tool is defined in Anthropic's way: with an `input_schema`, or a type that ends in a date."""
    return bool(tool.get("input_schema") or _DATED_TOOL.fullmatch(str(tool.get("type"))))


def _has_marks_of_messages(request: Mapping[str, Any]) -> bool:
    """Tell whether a request has a field, tool or block that is typical of Messages."""
    blocks = [*_parts(objects_in(request.get("messages"))), *objects_in(request.get("system"))]
    return (
        any(object_in(request.get(name)) for name in ("thinking", "output_config", "output_format", "cache_control"))
        or any(map(_is_anthropic_tool, objects_in(request.get("tools"))))
        or any(block.get("cache_control") or object_in(block.get("source")) for block in blocks)
        or _has_kind(blocks, _MESSAGES_KINDS)
    )


def protocol_by_shape(request: Mapping[str, Any]) -> WireProtocol | None:
    """Return the protocol that a request, or some fields of one, must have, or None if its shape leaves a doubt."""
    if _has_marks_of_chat(request):
        return chat
    if responses.CONVERSATION_FIELD not in request and _has_marks_of_messages(request):
        return messages
    if chat.CONVERSATION_FIELD not in request and _has_marks_of_responses(request):
        return responses
    return None


def protocol_of_batch_line(line: Mapping[str, Any]) -> WireProtocol | None:
    """Return the protocol that a line of a batch states: OpenAI's by its `url`, and Anthropic's by its `params`."""
    if line.get("custom_id") and line.get("params"):
        return messages
    path = str(line.get("url")).partition("?")[0]
    return next((protocol for protocol in PROTOCOLS.values() if path.endswith(f"/v1{protocol.PATH}")), None)


def protocol_with_field(field: str) -> WireProtocol | None:
    """Return Responses or Messages if it keeps its conversation in a field of this name, or else None."""
    candidates: list[WireProtocol] = [responses, messages]
    return next((protocol for protocol in candidates if field == protocol.CONVERSATION_FIELD), None)


def is_known_field(protocol: WireProtocol, name: str, value: Any) -> bool:
    """Tell whether a column is a field of the protocol's requests, and not data."""
    return isinstance(value, _KNOWN_FIELDS[protocol.NAME].get(name, ()))


# What changes in a request that is sent again


def replayed(protocol: WireProtocol, request: Mapping[str, Any]) -> Document:
    """Return a logged request to send again: without credentials, delivery fields or any answer at its end."""
    prompt_fields = (protocol.CONVERSATION_FIELD, SYSTEM_FIELDS[protocol.NAME])
    fields = {name: value for name, value in request.items() if value is not None and name not in _NOT_SENT_AGAIN}
    body = without_credentials(chat.without_fields(fields, *prompt_fields))
    body |= {name: fields[name] for name in prompt_fields if name in fields}
    turns = body.get(protocol.CONVERSATION_FIELD)
    if isinstance(turns, list):
        body[protocol.CONVERSATION_FIELD] = turns = list(turns)
        while turns and is_part_of_an_answer(turns[-1]):
            turns.pop()
    return body


def field_held_by_provider(protocol: WireProtocol, request: Mapping[str, Any]) -> str | None:
    """Return what in a request refers to a history or a prompt that only its provider has, or None."""
    if protocol is not responses:
        return None
    field = next((name for name in ("previous_response_id", "conversation", "prompt") if request.get(name)), None)
    return field or ("item_reference" if protocol.held_history(request) else None)


def flags_in(protocol: WireProtocol, parameters: Mapping[str, Any]) -> Document:
    """Return the fields that the command's flags set, with their token limit under the protocol's name for it."""
    limit = chat.output_limit(parameters)
    if protocol is chat or limit is None:
        return dict(parameters)
    return {protocol.LIMIT_FIELDS[0]: limit} | chat.without_fields(parameters, *chat.LIMIT_FIELDS)


def output_bound(protocol: WireProtocol, request: Mapping[str, Any]) -> int | None:
    """Return the most tokens that the answer can have. Of two limits it is the higher, as either may be read."""
    limits = [request.get(name) for name in protocol.LIMIT_FIELDS]
    return max((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def thinking_budget(request: Mapping[str, Any]) -> int:
    """Return the tokens that a request of Messages gives to thinking, which its token limit must exceed."""
    budget = object_in(request.get("thinking")).get("budget_tokens")
    return budget if isinstance(budget, int) else 0


def _with_system(system: str, request_system: Any) -> Any:
    """Return a request's system prompt with `system` before it, unless the two are the same."""
    if not request_system or chat.content_text(request_system) == system:
        return request_system or system
    return (
        [chat.text_part(system), *request_system] if isinstance(request_system, list) else f"{system}\n{request_system}"
    )


def with_flags(
    protocol: WireProtocol, request: Mapping[str, Any], system: str | None, parameters: Mapping[str, Any]
) -> Document:
    """Return a request of Responses or Messages with the flags' system prompt and parameters applied.

    The parameters replace the request's, but of two token limits the lower holds. `system` goes before the request's
    system prompt.
    """
    flags = flags_in(protocol, parameters)
    body = {**request, **flags}
    limit = min(filter(None, (output_bound(protocol, request), output_bound(protocol, flags))), default=None)
    if limit:
        body[protocol.LIMIT_FIELDS[0]] = limit
    if system:
        field = SYSTEM_FIELDS[protocol.NAME]
        body[field] = _with_system(system, body.get(field))
    return body


def completed(protocol: WireProtocol, request: Document, betas: Sequence[str]) -> tuple[Document, dict[str, str]]:
    """Return the body and the headers to send, with what Messages needs and a log may lack.

    That is a token limit, and the header that turns on betas. Anthropic's library takes those as the field `betas`.
    """
    if protocol is not messages:
        return request, {}
    request_betas = request.get("betas")
    names = dict.fromkeys([*betas, *map(str, request_betas if isinstance(request_betas, list) else ())])
    body = {"max_tokens": messages.DEFAULT_LIMIT + thinking_budget(request)} | chat.without_fields(request, "betas")
    return body, {messages.BETA_HEADER: ",".join(names)} if names else {}


def require_plain(protocol: WireProtocol, request: Mapping[str, Any]) -> None:
    """Raise an InputError if a Chat Completions request has more than texts, images and common sampling fields."""
    protocol.from_plain_chat(request)  # called only for what it refuses
    for name in chat.without_fields(request, chat.CONVERSATION_FIELD, *_COMMON_SAMPLING_FIELDS):
        raise InputError(f"has `{name}` in the form of Chat Completions")


# Reading a request or a reply of any protocol


def images_within(value: Any) -> list[Document]:
    """Return the images in a conversation, also those in the results of tools."""
    if isinstance(value, list):
        return [image for item in value for image in images_within(item)]
    if chat.is_image(value):
        return [value]
    return images_within([value.get("content"), value.get("output")]) if isinstance(value, dict) else []


PATHS_THAT_DEMAND = ("tools", "response_format", "text.format", "output_config.format", "output_format")
# What a judge is shown of a request beside its messages, and where the protocols keep each.
SHOWN_TO_A_JUDGE = {"tools": ("tools", "functions"), "tool_choice": ("tool_choice",), "format": PATHS_THAT_DEMAND[1:]}
REPLY_FIELDS = ("choices", "output", "content")  # in which the protocols keep an answer


def reply_view(reply: Any) -> Document | None:
    """Return a whole reply of any protocol as a completion, or None if it is no reply."""
    views = (protocol.view(reply) for protocol in PROTOCOLS.values())
    return next((view for view in views if chat.is_completion(view)), None)
