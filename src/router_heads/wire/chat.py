"""OpenAI's Chat Completions protocol, with the dialects of the servers that copy it.

Requests and replies stay the JSON that they came as, and whatever is not named here passes through unchanged. The
sections below are the path and headers, messages, requests, replies, log-probabilities, usage, streams and errors.

This is also the form in which the other protocols are read; `protocols.py` says what all of them provide.
"""

import base64
import binascii
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from router_heads.errors import InputError
from router_heads.protocol.prices import TokenCounts

Document = dict[str, Any]  # a JSON object from outside
Messages = list[Document]
LISTS = (list, tuple, np.ndarray)  # a chat that was read from a table may hold any of these


def are_objects(items: Any) -> TypeGuard[list[Document]]:
    """Tell whether a value is a list of JSON objects."""
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def objects_in(items: Any) -> list[Document]:
    """Return the JSON objects in a list, or an empty list if the value is no list."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def object_in(value: Any) -> Document:
    """Return the value if it is a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


# The path and headers

NAME = "chat"
COUNT_PATH: str | None = None
FORWARDED_HEADERS = ()
HAS_LOGPROBS = True
PATH = "/chat/completions"  # below a base URL, which usually ends in /v1
KEY_HEADER = "Authorization: Bearer KEY"  # how a client sends its key, as an error message shows it


def request_headers(key: str | None, host: str) -> dict[str, str]:
    """Return the headers of a JSON request, with the key as a Bearer token if there is one."""
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    return headers


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    """Return a client's Bearer token and its `x-api-key`, each "" if absent. Anthropic's clients may send either."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return [key.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "").strip()]


# Messages: their text and images, which are all that a router sees, and how we write our own

_INLINE_IMAGE = re.compile(r"data:[^,]{0,100};base64,")


def content_text(content: Any) -> str:
    """Return the text of a message's content, without any reasoning.

    An image, a sound or a file leaves only its kind, as `[image]`: nothing that a message names is opened.
    """
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, LISTS):
        return "\n".join(filter(None, map(content_text, content)))
    if not isinstance(content, Mapping):
        return str(content)
    kind = str(content.get("type") or "part")
    if kind in ("reasoning", "thinking"):
        return ""
    for key in ("text", "content"):
        if content.get(key) is not None:
            return content_text(content[key])
    return f"[{kind.removeprefix('input_').removesuffix('_url')}]"


def _called_tool(call: Mapping[str, Any]) -> tuple[Document, Any]:
    """Return the object that names a call's tool, and the call's arguments. A custom tool's are its `input`."""
    tool = object_in(call.get("function") or call.get("custom"))
    return tool, tool.get("arguments", tool.get("input"))


def _tool_call_text(call: Any) -> str:
    """Return a tool call as `name(arguments)`. Its id is left out, since that differs between runs."""
    if not isinstance(call, Mapping):
        return str(call)
    tool: Mapping[str, Any]
    if call.get("custom"):
        tool, arguments = _called_tool(call)
    else:
        function = call.get("function")
        tool = function if isinstance(function, Mapping) else {"name": function, "arguments": call.get("arguments")}
        arguments = tool.get("arguments")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return f"{tool.get('name')}({arguments})"


def message_text(message: Mapping[str, Any]) -> str:
    """Return a message's text, followed by a line for each of its tool calls."""
    lines = [content_text(message.get("content"))]
    if isinstance(message.get("tool_calls"), LISTS):
        lines += map(_tool_call_text, message["tool_calls"])
    return "\n".join(lines)


def user_text(messages: Messages) -> str:
    """Return all that the user says in a chat."""
    return "\n".join(content_text(message["content"]) for message in messages if message["role"] == "user")


def content_parts(message: Mapping[str, Any]) -> list[Any]:
    """Return the parts of a message's content. Plain text has none."""
    content = message.get("content")
    return content if isinstance(content, list) else []


def is_image(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image_url", "input_image", "image")


def images_in(message: Mapping[str, Any]) -> list[Document]:
    """Return the parts of a message that are images."""
    return [part for part in content_parts(message) if is_image(part)]


def without_images(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a message without the parts that are images."""
    parts = content_parts(message)
    return {**message, "content": [part for part in parts if not is_image(part)]} if parts else message


def inline_image_bytes(part: Mapping[str, Any]) -> bytes:
    """Return the image that a part holds. A URL of any other kind than `data:` is refused, and never fetched."""
    image_url = part.get("image_url")
    url = image_url.get("url") if isinstance(image_url, Mapping) else image_url
    if object_in(part.get("source")).get("type") == "base64":  # as in Messages
        url = f"data:;base64,{part['source'].get('data')}"
    inline = _INLINE_IMAGE.match(url) if isinstance(url, str) else None
    if inline is None:
        raise InputError("an image for routing must come inline, as a data: URL in base64")
    try:
        return base64.b64decode(inline.string[inline.end() :])
    except (binascii.Error, ValueError):
        raise InputError("an image's data: URL is not valid base64") from None


def new_message(role: str, text: str | None) -> Document:
    return {"role": role, "content": text}


def text_part(text: Any) -> Document:
    return {"type": "text", "text": text}


def with_system(system: str | None, messages: Messages) -> Messages:
    """Put a system prompt before the messages, unless they open with it already."""
    opens_with_it = (
        messages[0]["role"] in ("system", "developer") and content_text(messages[0].get("content")) == system
    )
    return [new_message("system", system), *messages] if system and not opens_with_it else messages


def with_images(message: Document, urls: Sequence[str]) -> Document:
    """Put images before the content of a message."""
    if not urls:
        return message
    content = message.get("content")
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return message | {"content": [*images, *(content if isinstance(content, list) else [text_part(content)])]}


def append_to_question(messages: Messages, text: str) -> None:
    """Add text in place to the user's last message, or to the last message if none is the user's."""
    question = next((message for message in reversed(messages) if message["role"] == "user"), messages[-1])
    question["content"] += f"\n{text}" if isinstance(question["content"], str) else [text_part(text)]


# Requests: the fields that we read, and those that we set

CONVERSATION_FIELD = "messages"
FIELDS_READ = ("model", "stream", "stream_options", "logprobs", "include")  # in a request of any protocol
FIELDS_WE_SET = ("model", "messages", "stream", "stream_options", "n", "logprobs", "top_logprobs")
FIELDS_NEEDED = ("model", "messages", "input", "stream")  # which no option may drop
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class _OurDefault(int):
    """A default that we chose, which `is` tells from the same number set by a user. In JSON it is a plain number."""


_DEFAULT_TEMPERATURE = _OurDefault(0)


class RequestProblem(NamedTuple):
    """What is wrong with a client's request, and in which field."""

    message: str
    field: str


def request_problem(request: Document) -> RequestProblem | None:
    """Return what is wrong with the fields that we read of a request, or None. The upstream checks the others."""
    if not (are_objects(request.get("messages")) and request["messages"]):
        message = "`messages` must be a list of one or more objects, each with a role and content."
        return RequestProblem(message, "messages")
    return stream_problem(request)


def stream_problem(request: Document) -> RequestProblem | None:
    """Return what is wrong with a request's `stream` or `stream_options`, or None."""
    if not isinstance(request.get("stream"), bool | None):
        return RequestProblem("`stream` must be true or false.", "stream")
    if not isinstance(request.get("stream_options"), dict | None):
        return RequestProblem("`stream_options` must be an object.", "stream_options")
    return None


def messages_of(request: Mapping[str, Any]) -> Any:
    return request["messages"]


def without_fields(request: Mapping[str, Any], *names: str) -> Document:
    return {name: value for name, value in request.items() if name not in names}


def as_logged(request: Mapping[str, Any]) -> tuple[list[Any], list[Any], Document]:
    """Return no separate system message, the request's messages, and its other fields."""
    return [], request["messages"], without_fields(request, "messages")


def from_logged(conversation: list[Any], fields: Mapping[str, Any]) -> Document:
    """Rebuild a request from its logged messages and its other fields."""
    return {**fields, "messages": conversation}


def field_as_messages(request: Mapping[str, Any], field: str) -> Messages:
    """Return the system prompt in a request's `field` as a list of one message for the log, or [] without one."""
    return [{"role": "system", "content": request[field], "field": field}] if request.get(field) else []


def field_from_messages(conversation: list[Any], field: str) -> tuple[Document, list[Any]]:
    """Undo `field_as_messages`: return `{field: system prompt}`, or {} without one, and the other messages."""
    if conversation and object_in(conversation[0]).get("field") == field:
        return {field: conversation[0]["content"]}, conversation[1:]
    return {}, conversation


def from_plain_chat(request: Mapping[str, Any]) -> Document:
    """Return a copy of the request, which is in this protocol already."""
    return dict(request)


def plain_parts(request: Mapping[str, Any]) -> tuple[str, list[tuple[str, list[Document]]], Document]:
    """Split a plain request into its system prompt, each turn's role and parts, and its other fields.

    The other fields lack the token limit. A request with anything but texts, images and sampling fields is refused.
    """
    unsupported = [name for name in ("tools", "tool_choice", "response_format", "functions") if request.get(name)]
    system = []
    turns = []
    for message in request["messages"]:
        parts = content_parts(message) or [text_part(content_text(message.get("content")))]
        unsupported += [part.get("type") for part in parts if part.get("type") not in ("text", "image_url")]
        if message.get("tool_calls") or message["role"] in ("tool", "function"):
            unsupported.append("tool_calls")
        elif message["role"] in ("system", "developer"):
            system.append(content_text(parts))
        else:
            turns.append((message["role"], parts))
    if unsupported:
        raise InputError(f"has `{unsupported[0]}` in the form of Chat Completions")
    return "\n".join(system), turns, without_fields(request, "messages", *LIMIT_FIELDS)


EFFORT_PATHS = ("reasoning_effort", "reasoning.effort")  # as OpenAI and OpenRouter name it


def effort(request: Mapping[str, Any]) -> Any:
    """Return the reasoning effort that a request names, or None."""
    return request.get("reasoning_effort") or object_in(request.get("reasoning")).get("effort")


def held_history(request: Mapping[str, Any]) -> str | None:
    """Return None, since a request in this protocol always carries its whole history."""
    return None


def unroutable_field(request: Mapping[str, Any]) -> str | None:
    """Return None, since no field of this protocol needs a provider's other endpoints."""
    return None


def tools_of(request: Mapping[str, Any]) -> Any:
    return request.get("tools")


def is_request(value: Any) -> bool:
    """Tell whether a value is a whole request, and not its list of messages."""
    return isinstance(value, Mapping) and "messages" in value


def model_of(request: Mapping[str, Any]) -> Any:
    return request.get("model")


def wants_stream(request: Mapping[str, Any]) -> bool:
    return bool(request.get("stream"))


def wants_streamed_usage(request: Mapping[str, Any]) -> bool:
    """Tell whether the client asked for the usage at the end of its stream."""
    return bool(object_in(request.get("stream_options")).get("include_usage"))


def wants_logprobs(request: Mapping[str, Any]) -> bool:
    return bool(request.get("logprobs"))


def output_limit(request: Mapping[str, Any]) -> int | None:
    """Return the most tokens that the answer may have, or None if the request sets no limit."""
    limit = request.get("max_completion_tokens", request.get("max_tokens"))
    return limit if isinstance(limit, int) and limit > 0 else None


def is_repeatable(request: Mapping[str, Any]) -> bool:
    """Tell whether the request's sampling gives nearly the same answer each time."""
    return request.get("temperature") == 0 or "seed" in request


def sampling_fields(*, temperature: float | None = None, limit: int | None = None) -> Document:
    """Return the fields that set a temperature and a token limit, for those that are given."""
    fields = {"temperature": temperature, "max_tokens": limit}
    return {name: value for name, value in fields.items() if value is not None}


def overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Document:
    """Return a request's settings with the overrides in their place. Of two token limits, the lower holds."""
    fields = {**settings, **overrides}
    first_limit, second_limit = output_limit(settings), output_limit(overrides)
    if first_limit and second_limit:
        fields = {name: value for name, value in fields.items() if name not in LIMIT_FIELDS}
        fields |= {name: min(first_limit, second_limit) for name in LIMIT_FIELDS if name in overrides}
    return fields


def new_request(messages: Any, settings: Mapping[str, Any], tools: Any = None) -> Document:
    """Return a request with these messages and settings, and with the tools if there are any."""
    return {**settings, **({"tools": tools} if tools else {}), "messages": messages}


def greedy_request(messages: Any, settings: Mapping[str, Any]) -> Document:
    """Return a request at temperature 0, unless the settings have a temperature.

    `adapted` leaves this temperature out for a model that rejects it, but never one that a user set.
    """
    return new_request(messages, {"temperature": _DEFAULT_TEMPERATURE, **settings})


def for_model(request: Mapping[str, Any], model: str) -> Document:
    """Return a copy of the request that names this model."""
    return {**request, "model": model}


def for_whole_reply(request: Mapping[str, Any]) -> Document:
    """Return a copy of the request that does not ask for a stream."""
    return {name: value for name, value in request.items() if name not in ("stream", "stream_options")}


def for_stream(request: Mapping[str, Any], *, with_usage: bool) -> Document:
    """Return a request for a stream as it goes upstream. `with_usage` is False where `stream_options` is rejected."""
    sent = {name: value for name, value in request.items() if name != "stream_options"}
    if with_usage:
        sent["stream_options"] = object_in(request.get("stream_options")) | {"include_usage": True}
    return sent


def with_logprobs(request: Mapping[str, Any], alternatives: int = 1) -> Document:
    """Return a copy of the request that asks for log-probabilities.

    Without a number of alternatives, some servers give none and some twenty.
    """
    return {**request, "logprobs": True, "top_logprobs": alternatives}


def rejected_parameter(request: Mapping[str, Any], error: "ErrorDetails") -> str | None:
    """Return the parameter that a reasoning model rejected, or None unless `adapted` can do without it."""
    is_unsupported = error.parameter == "max_tokens" and error.code == "unsupported_parameter"
    if "max_tokens" in request and (is_unsupported or "max_completion_tokens" in error.message):
        return "max_tokens"
    names_temperature = error.parameter == "temperature" or "temperature" in error.message
    if request.get("temperature") is _DEFAULT_TEMPERATURE and names_temperature:
        return "temperature"
    return None


def adapted(request: Mapping[str, Any], rejected: Collection[str]) -> Document:
    """Return the request without the rejected parameters. A limit is only renamed, since the spending cap needs it."""
    sent = dict(request)
    if "max_tokens" in rejected and "max_tokens" in sent:
        limit = sent.pop("max_tokens")
        sent["max_completion_tokens"] = sent.get("max_completion_tokens") or limit
    if "temperature" in rejected and sent.get("temperature") is _DEFAULT_TEMPERATURE:
        del sent["temperature"]
    return sent


# Tools that the provider runs, as opposed to functions that the client does

_CLIENT_TOOLS = ("function", "custom")
_PROVIDER_TOOL_FIELDS = (
    "web_search_options",  # OpenAI. Even an empty object turns the search on.
    "mcp_servers",  # Anthropic
    "search_parameters",  # xAI
    "enable_search",  # Alibaba
)


def provider_tools(request: Mapping[str, Any]) -> list[str]:
    """Return the tools of a request that the provider would run itself, such as search, code or MCP."""
    names = [name for name in _PROVIDER_TOOL_FIELDS if request.get(name) not in (None, False, [])]
    if object_in(request.get("search_parameters")).get("mode") == "off":
        names.remove("search_parameters")
    plugins = request.get("plugins")  # OpenRouter
    if isinstance(plugins, list) and any(object_in(plugin).get("id") == "web" for plugin in plugins):
        names.append("plugins")
    tools = request.get("tools")
    for tool in map(object_in, tools if isinstance(tools, list) else []):
        is_function = tool.get("type") in _CLIENT_TOOLS or ("type" not in tool and tool.keys() & {"function", "name"})
        if tool and not is_function:
            names.append(str(tool.get("type") or next(iter(tool))))
    return names


# Replies: a whole one is a completion, and a streamed one comes in chunks

# The fields of a message, beside `content`, that can hold an answer.
_ANSWER_FIELDS = (
    "refusal",
    "tool_calls",
    "function_call",
    "audio",
    "images",
    "videos",
    "other_output",
)
HELD_IDS = "router_heads_held_ids"  # our key, in a view's choice, for the ids under which a provider stored the reply
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks")
STOPPED = "stop"
CUT_OFF = "length"
# Finish reasons, in lower case. Gemini adds its cause after a colon.
_FAILED = (
    "error",
    "abort",  # vLLM and SGLang
    *("cancelled", "timeout"),  # TensorRT-LLM
    "canceled",  # mistral.rs
    "insufficient_system_resource",  # DeepSeek
    "network_error",  # Zhipu
)
_MODERATED = (
    *("content_filter", "content_filtered", "safety", "prohibited_content", "sensitive", "refusal"),
    *("recitation", "blocklist", "spii", "error_toxic", "guardrail_intervened"),
)
_AT_THE_LIMIT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")


def _is_among(reason: Any, reasons: tuple[str, ...]) -> bool:
    """Tell whether a finish reason is one of these, ignoring its case and whatever follows a colon."""
    return str(reason).lower().partition(":")[0] in reasons


def means_failure(reason: Any) -> bool:
    """Tell whether a finish reason says that the provider broke the answer off."""
    return _is_among(reason, _FAILED)


def means_moderation(reason: Any) -> bool:
    """Tell whether a finish reason says that the provider's moderation stopped the answer."""
    return _is_among(reason, _MODERATED)


def means_token_limit(reason: Any) -> bool:
    """Tell whether a finish reason says that the answer was cut off at the token limit."""
    return _is_among(reason, _AT_THE_LIMIT)


def _is_reply(document: Any) -> bool:
    """Tell whether a document has a list of well-formed choices, and no error."""
    if not isinstance(document, dict) or document.get("error") or not are_objects(document.get("choices")):
        return False
    return all(isinstance(choice.get("index", 0), int) for choice in document["choices"])


def _is_message(message: Any) -> bool:
    """Tell whether a value is an object whose tool calls, if it has any, are objects."""
    return isinstance(message, dict) and are_objects(message.get("tool_calls") or [])


def is_completion(document: Any) -> bool:
    """Tell whether a document is a whole reply, with one or more choices that each have a message."""
    if not _is_reply(document) or not document["choices"]:
        return False
    return all(_is_message(choice.get("message")) for choice in document["choices"])


def is_chunk(document: Any) -> bool:
    """Tell whether a document has the shape of a chunk. A completion has that shape too."""
    return _is_reply(document) and all(_is_message(choice.get("delta") or {}) for choice in document["choices"])


def view(reply: Any) -> Document | None:
    """Return the reply itself, since it has the form of a view already, or None if it is no reply.

    The shape of a chunk is enough, since the choice of a failed call may have no message.
    """
    return reply if is_chunk(reply) else None


def completion_view(message: Document, reason: str, usage: Document | None, **more: Any) -> Document:
    """Return a completion with one choice, as the view of another protocol's reply. `more` goes into the choice."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason, **more}
    return {"choices": [choice], "usage": usage}


def chunk_view(delta: Document, reason: str | None = None, usage: Document | None = None, **more: Any) -> Document:
    """Return a chunk as the view of another protocol's event. Without a delta or a reason, it has no choice."""
    choices = [{"index": 0, "delta": delta, "finish_reason": reason, **more}] if delta or reason else []
    return {"choices": choices, "usage": usage}


def held_ids(reply: Document) -> list[str]:
    """Return the ids under which the provider stored a reply, from its view. A later request may refer to them."""
    return [name for choice in reply["choices"] for name in choice.get(HELD_IDS, ())]


def _holds_answer(message: Document) -> bool:
    """Tell whether a message or a delta has text, a refusal, a tool call, sound or an image for the client."""
    has_text = bool(content_text(message.get("content")).strip())
    return has_text or any(message.get(name) for name in _ANSWER_FIELDS)


def _holds_reasoning(message: Document) -> bool:
    """Tell whether a message or a delta has reasoning: in a field for it, or as parts that hold no answer."""
    has_parts = bool(content_parts(message))
    return any(message.get(name) for name in _REASONING_FIELDS) or (has_parts and not _holds_answer(message))


def has_answer(completion: Document) -> bool:
    """Tell whether any choice has something for the client beyond reasoning, such as text or a tool call."""
    return any(_holds_answer(choice["message"]) for choice in completion["choices"])


def has_output(reply: Document) -> bool:
    """Tell whether the model wrote anything in a completion or a chunk, if only reasoning."""
    messages = [choice.get("message") or choice.get("delta") for choice in reply["choices"]]
    return any(_holds_answer(message) or _holds_reasoning(message) for message in messages if isinstance(message, dict))


def has_failed(reply: Document) -> bool:
    """Tell whether a completion or a chunk says that the provider broke the answer off."""
    return any(choice.get("error") or means_failure(choice.get("finish_reason")) for choice in reply["choices"])


def is_moderated(reply: Document) -> bool:
    """Tell whether the provider's moderation stopped the first choice of a completion or a chunk."""
    return any(means_moderation(choice.get("finish_reason")) for choice in reply["choices"][:1])


def answer_message(completion: Document) -> Document:
    """Return the first choice's message."""
    return dict(completion["choices"][0]["message"])


def finish_reason(reply: Document) -> str:
    """Return the first choice's finish reason, or "" if there is none."""
    return str(reply["choices"][0].get("finish_reason") or "") if reply["choices"] else ""


# What a request demands of its answer, and the parts of an answer that can break that


FIELDS_THAT_DEMAND = ("response_format", "tools")


class Demands(NamedTuple):
    """What makes an answer usable, as a request states it."""

    answer_schema: Any  # of the JSON that the text must be; `{}` for any JSON, and None for any text
    tool_schemas: dict[str, Any]  # for each tool by name, the schema of its arguments, or None if they are free text


class ToolCall(NamedTuple):
    """A model's call of one of the client's tools."""

    name: str
    arguments: Any  # JSON text, or what a server has already parsed


def demands(request: Mapping[str, Any]) -> Demands:
    """Return the JSON schemas that a request sets for its answer and for its tools' arguments."""
    response_format = object_in(request.get("response_format"))
    answer_schema = None
    if response_format.get("type") in ("json_object", "json_schema"):
        answer_schema = object_in(response_format.get("json_schema")).get("schema", {})
    tool_schemas: dict[str, Any] = {}
    tools = request.get("tools")
    for tool in map(object_in, tools if isinstance(tools, list) else []):
        if isinstance(tool.get("function"), dict):
            tool_schemas[str(tool["function"].get("name"))] = tool["function"].get("parameters") or {}
        elif isinstance(tool.get("custom"), dict):
            tool_schemas[str(tool["custom"].get("name"))] = None
    return Demands(answer_schema, tool_schemas)


def said_and_called(message: Mapping[str, Any]) -> tuple[str | None, list[ToolCall]]:
    """Return an answer's text, which is None for a refusal, and its calls of the client's tools."""
    calls = []
    for call in message.get("tool_calls") or ():
        if call.get("type") in (None, *_CLIENT_TOOLS):
            tool, arguments = _called_tool(call)
            calls.append(ToolCall(str(tool.get("name") or ""), arguments))
    return None if message.get("refusal") else content_text(message.get("content")), calls


# Log-probabilities


class Token(NamedTuple):
    """A token with its log-probability."""

    text: str
    logprob: float


def _is_logprob(value: Any) -> bool:
    """Tell whether a value is a float other than NaN, or an integer that a float holds exactly."""
    if isinstance(value, float):
        return not math.isnan(value)
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**53


def _if_all_have_logprobs(tokens: Any) -> list[Document]:
    """Return the tokens if every one has a log-probability, or else an empty list."""
    return tokens if are_objects(tokens) and all(_is_logprob(token.get("logprob")) for token in tokens) else []


def _from_parallel_lists(logprobs: Document) -> list[Document]:
    """Return an object for each token, from Together's parallel lists of tokens, values and alternatives."""
    values = logprobs.get("token_logprobs")
    if not isinstance(values, list):
        return []
    tokens: list[Document] = [{"logprob": value} for value in values]
    if isinstance(logprobs.get("tokens"), list):
        for token, text in zip(tokens, logprobs["tokens"], strict=False):
            token["token"] = text
    if are_objects(logprobs.get("top_logprobs")):
        for token, likeliest in zip(tokens, logprobs["top_logprobs"], strict=False):
            token["top_logprobs"] = [{"token": text, "logprob": value} for text, value in likeliest.items()]
    return tokens


def _tokens_of(completion: Document) -> list[Document]:
    """Return the first choice's tokens, or an empty list unless every one has a log-probability."""
    logprobs = object_in(completion["choices"][0].get("logprobs"))
    return _if_all_have_logprobs(logprobs.get("content") or _from_parallel_lists(logprobs))


def token_logprobs(completion: Document) -> list[float]:
    """Return the log-probability of each token of the first choice, or none unless every token has one."""
    return [token["logprob"] for token in _tokens_of(completion)]


def first_token_candidates(completion: Document) -> list[Token]:
    """Return the answer's first token and then its likeliest alternatives, or none without log-probabilities."""
    tokens = _tokens_of(completion)
    candidates = [tokens[0], *_if_all_have_logprobs(tokens[0].get("top_logprobs"))] if tokens else []
    return [Token(str(token.get("token")), token["logprob"]) for token in candidates]


def begins_with_reasoning(completion: Document) -> bool:
    """Tell whether the first choice has reasoning, or opens with a `<think>` tag."""
    opens_a_tag = any(token.text.strip() == "<think>" for token in first_token_candidates(completion)[:1])
    return opens_a_tag or _holds_reasoning(completion["choices"][0]["message"])


def clear_logprobs(reply: Document) -> None:
    """Remove the log-probabilities from a reply, in place."""
    for choice in reply["choices"]:
        choice["logprobs"] = None


# Usage. Once `billed_usage` has read it, `completion_tokens` includes the reasoning and `prompt_tokens` the cache.

BILLED_COUNTS = ("prompt_tokens", "completion_tokens")
_LARGEST_COUNT = 2**53  # which a float still holds


_INPUT_DETAILS = "prompt_tokens_details"
_ONE_HOUR_FIELD = "ephemeral_1h_input_tokens"
# Where providers state each part of the input.
_CACHED = (
    (_INPUT_DETAILS, "cached_tokens"),  # OpenAI, and most that copy it
    ("cache_read_input_tokens",),  # Anthropic
    ("prompt_cache_hit_tokens",),  # DeepSeek
    ("cached_tokens",),  # Moonshot and Together
    ("num_cached_tokens",),  # Mistral
)
_CACHE_WRITE = (
    (_INPUT_DETAILS, "cache_write_tokens"),  # OpenAI and OpenRouter
    ("cache_creation_input_tokens",),  # Anthropic
    (_INPUT_DETAILS, "cache_creation_tokens"),  # LiteLLM
    (_INPUT_DETAILS, "cache_creation_input_tokens"),  # Alibaba
)
_CACHE_WRITE_HOUR = (
    ("cache_creation", _ONE_HOUR_FIELD),
    (_INPUT_DETAILS, "cache_creation_token_details", _ONE_HOUR_FIELD),
)
_REASONING = (("completion_tokens_details", "reasoning_tokens"), ("reasoning_tokens",))


def reported_usage(reply: Any) -> Any:
    """Return the usage of a completion or a chunk as the upstream wrote it, or None if it has none."""
    return object_in(reply).get("usage")


def with_usage(reply: Document, usage: Any) -> Document:
    return reply | {"usage": usage}


def _partial_count(usage: Document, paths: Iterable[Sequence[str]], whole: float | None) -> float | None:
    """Return the largest count at any of the paths, capped at the `whole` that it is a part of.

    It is None if no path has a count, or if the whole is unknown.
    """
    counts = []
    for path in (path for path in paths if path[0] in usage):
        value: Any = usage
        for name in path:
            value = object_in(value).get(name)
        if _is_count(value):
            counts.append(value)
    return min(max(counts), whole) if counts and whole is not None else None


def with_total_usage(reply: Document, total_usage: Document) -> Document:
    """Return the reply with the usage of all calls in place of its own."""
    return with_usage(reply, total_usage)


def token_counts(usage: Document) -> TokenCounts:
    """Return the counts in a usage that `billed_usage` gave, under whichever names the provider has for them."""
    input_tokens = usage.get("prompt_tokens")
    output_tokens = usage.get("completion_tokens")
    cached = _partial_count(usage, _CACHED, input_tokens)
    cache_write = _partial_count(usage, _CACHE_WRITE, input_tokens and input_tokens - (cached or 0))
    cache_write_hour = _partial_count(usage, _CACHE_WRITE_HOUR, cache_write)
    return TokenCounts(
        input_tokens,
        output_tokens,
        cached,
        cache_write,
        cache_write_hour,
        _partial_count(usage, _REASONING, output_tokens),
    )


def stated_bill(usage: Document) -> float | None:
    """Return what the provider says that it charged, in USD, as OpenRouter does. A bill of 0 is taken for none."""
    return usage["cost"] if _is_count(usage.get("cost")) and usage["cost"] else None


def _is_count(value: Any) -> bool:
    """Tell whether a value is a number from 0 up to what a float holds exactly."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST_COUNT


def _add_counts(first: Mapping[str, Any], second: Mapping[str, Any]) -> Document:
    """Return `first` plus the counts of `second`, nested details included. Whatever else `second` holds is left out."""
    total = dict(first)
    for name, value in second.items():
        if isinstance(value, dict) and name not in (*BILLED_COUNTS, "total_tokens"):
            total[name] = _add_counts(object_in(total.get(name)), value)
        elif _is_count(value):
            total[name] = total[name] + value if _is_count(total.get(name)) else value
    return total


def _unlisted_reasoning(usage: Document, stated_reasoning: float) -> float:
    """Return the output tokens that `completion_tokens` lacks, as Gemini and xAI leave their reasoning out."""
    listed = usage.get("completion_tokens", 0)
    if usage.get("total_tokens") and "prompt_tokens" in usage:
        return max(usage["total_tokens"] - usage["prompt_tokens"] - listed, 0)
    return stated_reasoning if "completion_tokens" in usage and stated_reasoning > listed else 0


def _unlisted_cached(usage: Document) -> float:
    """Return the cached input tokens that `prompt_tokens` lacks, as Anthropic counts them beside the others."""
    counts = [usage.get(name) for name in ("cache_read_input_tokens", "cache_creation_input_tokens")]
    cached = sum(count for count in counts if count and _is_count(count))
    rest_of_total = usage.get("total_tokens", 0) - usage["prompt_tokens"] - usage.get("completion_tokens", 0)
    return cached if cached > usage["prompt_tokens"] or cached == rest_of_total else 0


def billed_usage(reported: Any, *, has_output: bool) -> Document:
    """Return the usage that one call is billed for. A count that makes no sense is left out, and so is unknown.

    Servers that do not count send zeros, but no prompt has 0 tokens, nor does an answer that `has_output`.
    """
    usage = _add_counts({}, object_in(reported))
    if object_in(reported).get("is_byok") is True:  # OpenRouter's `cost` is then only its fee
        usage.pop("cost", None)
    if "prompt_tokens" in usage:
        usage["prompt_tokens"] += _unlisted_cached(usage)
    if not usage.get("prompt_tokens"):
        usage.pop("prompt_tokens", None)
    details = object_in(usage.get("completion_tokens_details"))
    stated_reasoning = details["reasoning_tokens"] if _is_count(details.get("reasoning_tokens")) else 0
    unlisted = _unlisted_reasoning(usage, stated_reasoning)
    if unlisted and "completion_tokens" in usage:
        usage["completion_tokens_details"] = details | {"reasoning_tokens": max(stated_reasoning, unlisted)}
    if unlisted:
        usage["completion_tokens"] = usage.get("completion_tokens", 0) + unlisted
    if not usage.get("completion_tokens") and (has_output or "prompt_tokens" not in usage):
        usage.pop("completion_tokens", None)
    if all(name in usage for name in BILLED_COUNTS):
        usage["total_tokens"] = sum(usage[name] for name in BILLED_COUNTS)
    return usage if any(name in usage for name in BILLED_COUNTS) else {}


def total_usage(usages: Iterable[Document]) -> Document:
    """Return the sum of several calls' usages, each as `billed_usage` gave it."""
    total: Document = {}
    for usage in usages:
        total = _add_counts(total, usage)
    return total


def joint_usage(first: Document, second: Document) -> Document:
    """Return the usage of two calls that are booked as one. A count that either lacks is unknown."""
    unknown = [name for name in BILLED_COUNTS if name not in first or name not in second]
    total = total_usage([first, second])
    return {name: total[name] for name in BILLED_COUNTS if name not in unknown} if unknown else total


# Streams

END_OF_STREAM = b"[DONE]"  # the data of the last event
LAST_EVENT = b"data: %s\n\n" % END_OF_STREAM


def _event_bytes(document: Any) -> bytes:
    """Return a chunk or an error as a server-sent event."""
    return b"data: %s\n\n" % json.dumps(document).encode()


def usage_chunk(last_chunk: Document, usage: Any) -> Document:
    """Return the chunk that follows the last one of an answer, and holds only the usage."""
    return last_chunk | {"choices": [], "usage": usage}


def as_events(reply: Document) -> Iterator[Document]:
    """Yield the chunks of a whole reply: for each choice its message and then its finish reason, and last the usage."""
    shared_fields = {name: value for name, value in reply.items() if name not in ("choices", "usage")}
    shared_fields["object"] = "chat.completion.chunk"
    for position, choice in enumerate(reply["choices"]):
        index = choice.get("index", position)
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(delta["tool_calls"])]
        choice_fields = {name: value for name, value in choice.items() if name != "message"}
        yield shared_fields | {"choices": [choice_fields | {"index": index, "delta": delta, "finish_reason": None}]}
        yield shared_fields | {"choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
    if reply.get("usage"):
        yield usage_chunk(shared_fields, reply["usage"])


def typed_event(document: Document) -> bytes:
    """Return a document as a server-sent event that is named by its `type`, as in Responses and Messages."""
    kind = str(document.get("type"))
    return (b"event: %s\n" % kind.encode() if re.fullmatch(r"[\w.]+", kind, re.ASCII) else b"") + _event_bytes(document)


class Stream:
    """A stream of chunks on its way to the client. Their usage is held back, and that of all calls is sent last."""

    has_ended = False  # what ends it is `END_OF_STREAM`, which is no chunk

    def __init__(self) -> None:
        self._last_chunk: Document = {}
        self._reported_usage: Any = None

    def view(self, event: Any) -> Document | None:
        """Return the chunk itself, or None if the event is no chunk."""
        return view(event)

    def passed_on(self, event: Document) -> bytes:
        """Return the bytes that the client gets for a chunk. Any usage is taken out, and kept for `ending`."""
        self._last_chunk = event
        if not reported_usage(event):
            return _event_bytes(event)
        self._reported_usage = reported_usage(event)
        return _event_bytes(with_usage(event, None)) if event["choices"] else b""

    def ending(self, request: Mapping[str, Any], total_usage: Document | None) -> bytes:
        """Return the bytes that end the stream: the usage if the client asked for it, and then `[DONE]`."""
        usage = total_usage or self._reported_usage
        if usage and wants_streamed_usage(request):
            return _event_bytes(usage_chunk(self._last_chunk, usage)) + LAST_EVENT
        return LAST_EVENT

    def breaking(self, error: Document) -> bytes:
        """Return an error as the last event of a stream that broke off."""
        return _event_bytes(error)


class StreamProgress:
    """Follows whether a stream has begun, and whether each of its choices has come to a finish reason."""

    def __init__(self) -> None:
        self.has_begun = False
        self._unfinished: set[int] = set()

    def add(self, chunk: Document) -> None:
        """Note which choices a chunk continues, and which it finishes."""
        for choice in chunk["choices"]:
            self.has_begun = True
            if choice.get("finish_reason"):
                self._unfinished.discard(choice.get("index", 0))
            else:
                self._unfinished.add(choice.get("index", 0))

    @property
    def is_finished(self) -> bool:
        """Whether the stream has begun, and every choice so far has a finish reason."""
        return self.has_begun and not self._unfinished


@dataclass
class _ToolCall:
    """A tool call that is being joined from the fragments of a stream."""

    index: int  # its position among the choice's calls, which the client gets
    upstream_index: int | None  # the index that the upstream gave it, if any
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Whether its arguments so far are complete JSON."""
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return True


class _ToolCalls:
    """Joins the fragments of one choice's tool calls.

    OpenAI tells by `index` which call a fragment belongs to. Gemini gives none, and some servers 0 to every call.
    """

    def __init__(self) -> None:
        self.calls: list[_ToolCall] = []

    def _continued_call(self, upstream_index: int | None, call_id: str, name: str, arguments: str) -> _ToolCall | None:
        """Return the call that a fragment continues, or None if it begins a new one."""
        latest_first = self.calls[::-1]
        if upstream_index is not None:
            call = next((call for call in latest_first if call.upstream_index == upstream_index), None)
            is_another = call is not None and name and call_id and call.id and call_id != call.id
            return None if is_another else call
        call = next((call for call in latest_first if not call_id or call.id == call_id), None)
        if call is None or not (name and call.name):
            return call
        # A name comes again where a server repeats it in each fragment, and where calls have no ids of their own.
        is_another = name != call.name or ((arguments or not call_id) and call.is_whole)
        return None if is_another else call

    def add(self, fragment: Document) -> None:
        """Add a fragment to its call, and fix the fragment in place.

        It gets its call's index, and loses a repeated id or name, since clients join all strings.
        """
        function, raw_arguments = _called_tool(fragment)
        upstream_index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        call_id = str(fragment.get("id") or "")
        name = str(function.get("name") or "")
        arguments = str(raw_arguments or "")
        call = self._continued_call(upstream_index, call_id, name, arguments)
        if call is None:
            call = _ToolCall(len(self.calls), upstream_index)
            self.calls.append(call)
            if function and not fragment.get("type"):
                fragment["type"] = "custom" if fragment.get("custom") else "function"
        fragment["index"] = call.index
        if call_id and call.id:
            del fragment["id"]
        call.id = call.id or call_id
        if name and name == call.name:
            del function["name"]
        else:
            call.name += name
        call.arguments.append(arguments)


class StreamedAnswer:
    """Gathers the answer of a stream. Its text and finish reason are those of the first choice."""

    def __init__(self) -> None:
        self._content: list[str] = []
        self._tool_calls = defaultdict[int, _ToolCalls](_ToolCalls)
        self.finish_reason = ""
        self.has_answer = False
        self.has_reasoning = False

    def add(self, chunk: Document) -> None:
        """Add a chunk to the answer, and fix the indexes of its tool calls in place."""
        for choice in chunk["choices"]:
            delta = choice.get("delta") or {}
            self.has_answer = self.has_answer or _holds_answer(delta)
            self.has_reasoning = self.has_reasoning or _holds_reasoning(delta)
            for fragment in delta.get("tool_calls") or ():
                self._tool_calls[choice.get("index", 0)].add(fragment)
            if choice.get("index", 0) == 0:
                self._content.append(content_text(delta.get("content")))
                self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)

    @property
    def has_output(self) -> bool:
        """Whether the model has written anything, if only reasoning."""
        return self.has_answer or self.has_reasoning

    @property
    def message(self) -> Document:
        """The first choice as a whole reply would have held it."""
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.arguments)}}
            for call in self._tool_calls[0].calls
        ]
        return {"role": "assistant", "content": "".join(self._content), "tool_calls": calls}

    @property
    def text(self) -> str:
        """The first choice's text, followed by a line for each of its tool calls."""
        return message_text(self.message)


# Errors

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


@dataclass(frozen=True)
class ErrorDetails:
    """What the body of an upstream's error says."""

    message: str  # the error's own words, or else the whole body
    code: Any
    parameter: Any  # the field of the request that it is about
    all_codes: frozenset[str]  # every machine-readable code and type in it, in lower case
    lists_flagged_input: bool  # as OpenRouter's moderation does


def _error_object(body: bytes) -> Document:
    """Return the JSON object that describes the error in a body, or an empty one if the body has none."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(document, list) and document:  # as Gemini wraps it
        document = document[0]
    document = object_in(document)
    if isinstance(document.get("error"), str):
        return document | {"message": document["error"]}
    return object_in(document.get("error")) or document


def read_error(body: bytes) -> ErrorDetails:
    """Return what the body of an error says. The body need not be JSON."""
    error = _error_object(body)
    metadata = object_in(error.get("metadata"))
    inner_error = object_in(error.get("innererror") or error.get("inner_error"))
    codes = [error.get("code"), error.get("type"), inner_error.get("code"), metadata.get("error_type")]
    if isinstance(error.get("details"), list):
        codes += [object_in(detail).get("reason") for detail in error["details"]]
    return ErrorDetails(
        message=str(error.get("message") or body.decode(errors="replace")).strip(),
        code=error.get("code"),
        parameter=error.get("param"),
        all_codes=frozenset(code.lower() for code in codes if isinstance(code, str)),
        lists_flagged_input=bool(metadata.keys() & {"reasons", "flagged_input", "patterns"}),
    )


class EmbeddedError(NamedTuple):
    """The status and body that an error within a 200 would have had as a reply of its own."""

    status: int
    body: bytes
    is_status_known: bool = True


def embedded_errors(document: Any) -> Iterator[EmbeddedError]:
    """Yield the errors in a 200 reply, whose status can only be guessed.

    Once OpenRouter has sent the status 200, it puts its errors into the body, or into a choice.
    """
    for part in document["choices"] if is_chunk(document) else [object_in(document)]:
        if isinstance(part.get("error"), dict):
            status = 403 if part["error"].get("code") == 403 else 400
            yield EmbeddedError(status, json.dumps({"error": part["error"]}).encode(), is_status_known=False)


def error_document(status: int, code: str, message: str, parameter: str | None = None) -> Document:
    """Return the body of an error of our own."""
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": parameter, "code": code}}
