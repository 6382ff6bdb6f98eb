"""Requests as logs hold them: for Chat Completions, Responses, Messages, Gemini, ShareGPT, LangChain or Inspect.

They are read in two ways. A router only needs their text, so `speaker_and_text` and `with_chat_tool_calls` are lenient,
and must keep giving what stored routers were trained on. Where `collect` cannot send a request in its own protocol, the
`chat_` functions rewrite it as Chat Completions. They may raise an InputError, whose message is the rest of a sentence
that the caller begins with a column's name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from router_heads.errors import InputError, listing
from router_heads.wire import responses
from router_heads.wire.chat import (
    FIELDS_WE_SET,
    LISTS,
    Document,
    Messages,
    content_text,
    message_text,
    object_in,
    provider_tools,
    text_part,
)
from router_heads.wire.credentials import without_credentials

_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_ROLES |= {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_CONTENT_KEYS = ("content", "value", "parts")
_KEYS_NOT_COPIED = (*_CONTENT_KEYS, "tool_calls", "type", "id", "status", "phase", "from", "cache_control")
_ITEMS = ("message", "function_call", "function_call_output", "item_reference")  # of the Responses API
_TEXT_PARTS = ("text", "input_text", "output_text")
_CHAT_PARTS = ("image_url", "input_audio", "audio_url", "video_url", "file", "refusal")
_THINKING = ("thinking", "redacted_thinking", "reasoning")  # types that are signed for the model that wrote them
_ACCOUNT_FIELDS = ("user", "safety_identifier", "metadata", "store", "service_tier")  # these shape no answer
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


class _Blocks(NamedTuple):
    """The parts of a message's content, sorted by kind. Anthropic keeps tool calls and their results among them."""

    said: list[Any]  # every part that is neither a call nor a result
    tool_calls: list[Any]
    tool_results: list[Any]

    @classmethod
    def of(cls, parts: Iterable[Mapping[str, Any]]) -> "_Blocks":
        blocks = cls([], [], [])
        for part in parts:
            if part.get("type") == "tool_use":
                blocks.tool_calls.append(part)
            elif part.get("type") == "tool_result":
                blocks.tool_results.append(part)
            else:
                blocks.said.append(part)
        return blocks


def _first_filled(fields: Mapping[str, Any], keys: Iterable[str], default: Any = None) -> Any:
    """Return the value of the first key that is not null, or else the default."""
    return next((fields[key] for key in keys if fields.get(key) is not None), default)


# Reading a chat for its text


def is_chat(value: Any) -> bool:
    """Tell whether a value is a list that opens with a message, which has a speaker and content."""
    if not isinstance(value, LISTS) or not len(value) or not isinstance(value[0], Mapping):
        return False
    keys = value[0].keys()
    if "call_id" in keys and responses.is_call_output(value[0]):  # may open a request that continues a stored one
        return True
    return {"from", "value"} <= keys or ("role" in keys and not keys.isdisjoint(("content", "parts", "tool_calls")))


def is_text_setting(value: Any) -> bool:
    """Tell whether a value is the field `text` of the Responses API, which shapes the answer and is no prompt."""
    return isinstance(value, Mapping) and bool(value) and value.keys() <= {"format", "verbosity"}


def has_chat_roles(chat: Iterable[Mapping[str, Any]]) -> bool:
    """Tell whether every message has a role as in Chat Completions, and none has Gemini's parts."""
    return all("role" in message and "parts" not in message for message in chat)


def speaker_and_text(message: Any) -> tuple[str, str]:
    """Return who says a message, as the log spells it, and its text with its tool calls."""
    if not isinstance(message, Mapping):
        raise InputError(f"a chat's message must have a role and content, and one is a {type(message).__name__}")
    speaker = str(message.get("role") or message.get("from") or "tool")
    content = _first_filled(message, (*_CONTENT_KEYS, "output"))
    return speaker, message_text({"content": content, "tool_calls": message.get("tool_calls")})


def _with_tidy_arguments(call: Any) -> Any:
    """Return a call with its JSON arguments parsed, since Messages keeps them as an object and loses their spacing."""
    function = call.get("function") if isinstance(call, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("arguments"), str)):
        return call
    try:
        return {**call, "function": {**function, "arguments": json.loads(function["arguments"] or "{}")}}
    except (ValueError, RecursionError):
        return call


def _in_chat_form(item: Mapping[str, Any]) -> list[Any]:
    """Return an item of any protocol as messages of Chat Completions. Thinking and the provider's runs give none."""
    if responses.is_call(item):
        return [{"role": "assistant", "tool_calls": [responses.call_view(item)]}]
    if responses.is_call_output(item):
        return [{"role": "tool", "content": item.get("output")}]
    if item.get("type") == "item_reference":  # to an earlier reply, which its provider holds
        return [{"role": "assistant"}]
    if item.get("type") in (*_THINKING, "compaction") or _PROVIDER_RUNS.fullmatch(str(item.get("type"))):
        return []
    parts = item["content"] if isinstance(item.get("content"), LISTS) else []
    blocks = [part for part in parts if isinstance(part, Mapping)]
    said, calls, results = _Blocks.of(block for block in blocks if block.get("type") != "redacted_thinking")
    if len(said) == len(blocks):
        return [item]
    messages: list[Any] = [{"role": "tool", "content": result.get("content")} for result in results]
    functions = [
        {"id": call.get("id"), "function": {"name": call.get("name"), "arguments": call.get("input")}} for call in calls
    ]
    if said or calls:
        messages.append({"role": item.get("role"), "content": said, "tool_calls": functions})
    return messages


def is_part_of_an_answer(item: Any) -> bool:
    """Tell whether a model wrote a message or an item, so that at the end of a chat it is the logged answer."""
    if not isinstance(item, Mapping) or item.get("type") in ("item_reference", "compaction"):
        return False
    return all(message.get("role") == "assistant" for message in _in_chat_form(item))


def with_chat_tool_calls(chat: Any) -> list[Any]:
    """Return a chat's messages, with the tool calls and results of Messages and Responses as in Chat Completions."""
    messages: list[Any] = []
    for item in chat:
        if not isinstance(item, Mapping):
            messages.append(item)
        elif responses.is_call(item) and messages and object_in(messages[-1]).get("role") == "assistant":
            earlier_calls = messages[-1].get("tool_calls")
            calls = [*(earlier_calls if isinstance(earlier_calls, LISTS) else ()), responses.call_view(item)]
            messages[-1] = messages[-1] | {"tool_calls": calls}
        else:
            messages += _in_chat_form(item)
    return messages


def with_tidy_arguments(message: Any) -> Any:
    """Return a Chat Completions message with its calls' arguments parsed, so that they read alike in any protocol."""
    calls = message.get("tool_calls") if isinstance(message, Mapping) else None
    return {**message, "tool_calls": list(map(_with_tidy_arguments, calls))} if isinstance(calls, LISTS) else message


# Rewriting a chat's messages, so that they can be sent


def without_nulls(value: Any, but: tuple[str, ...] = ()) -> Any:
    """Drop the keys whose value is null, except those in `but`. Parquet gives every object the keys of all."""
    if isinstance(value, dict):
        return {key: without_nulls(item, but) for key, item in value.items() if item is not None or key in but}
    return [without_nulls(item, but) for item in value] if isinstance(value, list) else value


def _schema(value: Any) -> Any:
    """Return a JSON schema without its null keys, but for `default` and `const`, where null has a meaning."""
    return without_nulls(value, but=("default", "const"))


def _filled_fields(fields: Mapping[str, Any], *names: str) -> Document:
    """Return the named fields that are not null."""
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _no_equivalent(what: str, kind: Any) -> InputError:
    """Return the error for something that Chat Completions has no equivalent of."""
    return InputError(f"has {what} {listing([kind])}, which cannot be sent to Chat Completions")


def is_any_chat(value: Any) -> bool:
    """Tell whether a value is a list of messages in one of the forms that `chat_messages` reads."""

    def is_message(item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        has_speaker = "role" in item or {"from", "value"} <= item.keys() or str(item.get("type")) in _ROLES
        has_content = not item.keys().isdisjoint((*_CONTENT_KEYS, "tool_calls"))
        return (has_speaker and has_content) or item.get("type") in _ITEMS or item.keys() == {"parts"}

    return isinstance(value, list) and any(map(is_message, value))


def _image_part(part: Document) -> Document:
    """Return an image part of any form as an `image_url` part of Chat Completions."""
    source = part.get("source")
    url = part.get("image_url") or part.get("url")
    if isinstance(source, dict):
        is_inline = source.get("type") == "base64"
        url = f"data:{source.get('media_type')};base64,{source.get('data')}" if is_inline else source.get("url")
    if not isinstance(url, str):
        raise InputError("has an image with neither a URL nor its data")
    return {"type": "image_url", "image_url": {"url": url} | _filled_fields(part, "detail")}


def _content_part(part: Document) -> Document:
    """Return a content part of any form as one of Chat Completions, or raise if that has no equivalent."""
    kind = part.get("type") or next(iter(without_nulls(part)), None)  # Gemini's parts have no type
    if kind in _TEXT_PARTS:
        return text_part(str(part.get("text") or ""))
    if kind in _CHAT_PARTS:
        return dict(without_nulls(part))
    if kind in ("image", "input_image"):
        return _image_part(part)
    if kind == "input_file" and part.get("file_data"):
        return {"type": "file", "file": _filled_fields(part, "file_data", "filename")}
    raise _no_equivalent("a part of the type", kind)


def _parts(content: Any) -> list[Document]:
    """Return a message's content as a list of parts, without any thinking."""
    items = content if isinstance(content, list) else [] if content is None else [content]
    parts = [item if isinstance(item, dict) else text_part(str(item)) for item in items]
    return [part for part in parts if part.get("type") not in _THINKING and not part.get("thought")]


def _content(parts: list[Document], logged: Any) -> str | list[Document]:
    """Return a message's parts as the content to send.

    A lone text becomes a string, which every server takes, unless the `logged` content needed no change.
    """
    sent = list(map(_content_part, parts))
    if sent != without_nulls(logged) and len(sent) == 1 and sent[0]["type"] == "text":
        return str(sent[0]["text"])
    return sent or ""


def text_alone(content: Any) -> str:
    """Return the text of a system prompt or a tool's result, which can hold nothing else."""
    parts = list(map(_content_part, _parts(content)))
    for part in parts:
        if part["type"] != "text":
            raise _no_equivalent("a system prompt or a tool's result with a part of the type", part["type"])
    return "\n".join(part["text"] for part in parts)


def _tool_call(call: Any) -> Document:
    """Return a tool call of any form as one of Chat Completions, with its arguments as JSON text."""
    if not isinstance(call, dict):
        raise _no_equivalent("the tool call", call)
    if call.get("type") == "custom":
        return dict(without_nulls(call))
    is_nested = isinstance(call.get("function"), dict)
    function = call["function"] if is_nested else call
    name = function.get("name") or call.get("function")
    if not isinstance(name, str):
        raise InputError("has a tool call without a name")
    arguments = _first_filled(function, ("arguments", "input", "args"), default={})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    sent = {"id": call.get("call_id") or call.get("id"), "type": "function"}
    return sent | {"function": {"name": name, "arguments": arguments}} | _filled_fields(call, "extra_content")


def _tool_result(call_id: Any, result: Any) -> Document:
    """Return a tool's result as a `tool` message. A result that is neither text nor parts is written as JSON."""
    is_content = isinstance(result, str) or result is None
    is_content |= isinstance(result, list) and all(isinstance(part, dict) and "type" in part for part in result)
    text = text_alone(result) if is_content else json.dumps(result, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _messages_of_turn(turn: Document) -> Iterator[Document]:
    """Yield the messages of one turn. Anthropic's holds tools' results, each of which becomes a message of its own."""
    speaker = turn.get("role") or turn.get("from") or turn.get("type") or "user"
    role = _ROLES.get(str(speaker).strip().casefold())
    if role is None:
        raise _no_equivalent("a message of the role or type", speaker)
    for key in ("images", "attachments"):
        if turn.get(key):
            raise _no_equivalent("a message with", key)
    content = _first_filled(turn, _CONTENT_KEYS)
    message = {key: value for key, value in without_nulls(turn).items() if key not in _KEYS_NOT_COPIED}
    message["role"] = role
    if role == "tool":
        yield message | _tool_result(turn.get("tool_call_id"), content)
        return
    said, calls, results = _Blocks.of(_parts(content))
    yield from (_tool_result(result.get("tool_use_id"), result.get("content")) for result in results)
    calls = turn.get("tool_calls") or calls  # LangChain holds them in both places
    if not isinstance(calls, list):
        raise _no_equivalent("the tool calls", calls)
    if said or not (calls or "function_call" in message):
        message["content"] = _content(said, content)
    if calls:
        message["tool_calls"] = [_tool_call(call) for call in calls]
    if said or not results:
        yield message


def _with_call_ids(messages: Messages) -> Messages:
    """Give each tool call and its result an id, since some forms pair them by their order alone."""
    unanswered: list[str] = []
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            for number, call in enumerate(message.get("tool_calls", ())):
                call["id"] = call.get("id") or f"call_{position}_{number}"
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
        elif message["role"] == "tool":
            if not (message["tool_call_id"] or unanswered):
                raise InputError("has a tool's result that follows no call of a tool")
            message["tool_call_id"] = message["tool_call_id"] or unanswered[0]
            unanswered = [name for name in unanswered if name != message["tool_call_id"]]
    return messages


def _all_messages(chat: list[Any]) -> Messages:
    """Return a chat of any form as messages of Chat Completions, without the logged model's thinking."""
    messages: Messages = []
    for item in chat:
        if not isinstance(item, dict):
            raise _no_equivalent("the message", item)
        if item.get("type") == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            messages[-1].setdefault("tool_calls", []).append(_tool_call(item))
        elif item.get("type") == "function_call_output":
            messages.append(_tool_result(item.get("call_id"), item.get("output")))
        elif item.get("type") not in _THINKING:
            messages += _messages_of_turn(item)
    return messages


def chat_answer(items: list[Any]) -> Document:
    """Return a model's answer, which a log may hold as several messages or items, as one message."""
    messages = _all_messages(items)
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return {"content": content_text([message.get("content") for message in messages]), "tool_calls": calls or None}


def chat_messages(chat: list[Any]) -> Messages:
    """Return a chat's messages, without the logged model's thinking and without any answer at its end."""
    messages = _all_messages(chat)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return _with_call_ids(messages)


def has_cache_marks(value: Any) -> bool:
    """Tell whether a logged request asks for caching in Anthropic's way, which `chat_messages` leaves out."""
    if isinstance(value, dict):
        return bool(value.get("cache_control")) or any(map(has_cache_marks, value.values()))
    return isinstance(value, list) and any(map(has_cache_marks, value))


# Tools that the provider runs

_GEMINI_TOOLS = ("google_search", "google_search_retrieval", "code_execution", "url_context", "file_search")
_PROVIDER_RUNS = re.compile(
    r"(server|mcp)_tool_use|\w+_tool_result"  # Messages
    r"|(web_search|file_search|code_interpreter|image_generation|mcp)_call|mcp_list_tools"  # Responses
)


def _snake_case(name: str) -> str:
    """Return a name in snake case, as `google_search` for `googleSearch`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()


def _is_hosted(tool: Any) -> bool:
    """Tell whether the provider runs a tool, in whichever protocol it is defined."""
    if not isinstance(tool, dict):
        return False
    definition = without_nulls(tool)
    if definition.keys() & {"input_schema", "parameters"} and "name" in definition:
        return False
    if "type" in definition:
        return bool(provider_tools({"tools": [definition]}))
    return any(_snake_case(name) in _GEMINI_TOOLS for name in definition)


def provider_tools_in(field: str, value: Any) -> list[str]:
    """Return the tools that the provider would run for one field of a logged request. Nothing is refused."""
    if field == "tools":
        value = [without_nulls(tool) for tool in (value if isinstance(value, list) else [value]) if _is_hosted(tool)]
    return provider_tools({field: value})


def chat_provider_field(field: str, value: Any) -> Document:
    """Return `{field: value}` if it turns on a provider's tools, as `web_search_options` does, or else {} for data."""
    return without_credentials({field: without_nulls(value)}) if provider_tools_in(field, value) else {}


def without_provider_runs(chat: list[Any]) -> list[Any]:
    """Return a chat without the records of what the provider ran, for which Chat Completions has no place."""

    def is_a_run(item: Any) -> bool:
        return isinstance(item, dict) and bool(_PROVIDER_RUNS.fullmatch(str(item.get("type"))))

    def without_runs(item: Any) -> Any:
        if not (isinstance(item, dict) and isinstance(item.get("content"), list)):
            return item
        return item | {"content": [part for part in item["content"] if not is_a_run(part)]}

    return [without_runs(item) for item in chat if not is_a_run(item)]


# Rewriting the other fields of a request. Each function returns the fields of Chat Completions that a value sets.


def _tool(tool: Any) -> Document:
    """Return a tool's definition in the form of Chat Completions. One that the provider runs keeps its form."""
    if not isinstance(tool, dict):
        raise InputError(f"has the tool {listing([tool])}, and not its definition")
    if _is_hosted(tool):
        return dict(without_credentials({"tools": without_nulls(tool)})["tools"])
    if isinstance(tool.get("function"), dict):
        return {"type": "function", "function": _schema(tool["function"])}
    if isinstance(tool.get("custom"), dict):
        return dict(_schema(tool))
    if not tool.get("name") or not (tool.get("input_schema") or tool.get("type") in (None, "function")):
        raise _no_equivalent("the tool", tool.get("type") or next(iter(tool), ""))
    function = _filled_fields(tool, "name", "description", "parameters", "strict")
    if tool.get("input_schema") is not None:
        function["parameters"] = tool["input_schema"]
    return {"type": "function", "function": _schema(function)}


def chat_tools(tools: Any) -> Document:
    """Return the field `tools` of Chat Completions, for one tool or a list of tools in any form."""
    return {"tools": [_tool(tool) for tool in (tools if isinstance(tools, list) else [tools])]}


def chat_tool_choice(choice: Any) -> Document:
    """Return the request's field `tool_choice`, and `parallel_tool_calls` where Anthropic's choice implies it."""
    choice = without_nulls(choice) if isinstance(choice, dict) else {"type": choice}
    fields = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    kind = str(choice.get("type"))
    if kind in _TOOL_CHOICES:
        return fields | {"tool_choice": _TOOL_CHOICES[kind]}
    if kind in ("tool", "function", "None") and "name" in choice:
        return fields | {"tool_choice": {"type": "function", "function": {"name": choice["name"]}}}
    if isinstance(choice.get(kind), dict):
        return {"tool_choice": choice}
    raise _no_equivalent("the choice of a tool", kind)


def chat_response_format(wanted: Any) -> Document:
    """Return the field `response_format` of Chat Completions, for a format in any provider's form."""
    wanted = _schema(wanted) if isinstance(wanted, dict) else {"type": wanted}
    kind = {"json": "json_object", "application/json": "json_object"}.get(str(wanted.get("type")), wanted.get("type"))
    if kind in ("text", "json_object") or (kind == "json_schema" and "json_schema" in wanted):
        return {"response_format": wanted | {"type": kind}}
    if kind == "json_schema" and "schema" in wanted:
        schema = {"name": "response"} | _filled_fields(wanted, "name", "description", "schema", "strict")
        return {"response_format": {"type": kind, "json_schema": schema}}
    raise _no_equivalent("the format of a response", kind)


def chat_json_schema(wanted: Document) -> Document:
    """Return the field `response_format` for an answer's JSON schema, which may be bare or come with its name."""
    is_named = isinstance(wanted.get("schema"), dict) or isinstance(wanted.get("json_schema"), dict)
    return chat_response_format((wanted if is_named else {"schema": wanted}) | {"type": "json_schema"})


def chat_output_format(wanted: Any) -> Document:
    """Return the field `response_format` for Ollama's `format` or Anthropic's `output_format`.

    Any word but "json" under such a name is data, and sets no field.
    """
    if isinstance(wanted, dict) and "properties" in wanted:
        wanted = {"type": "json_schema", "schema": wanted}
    return chat_response_format(wanted) if isinstance(wanted, dict) or wanted == "json" else {}


def chat_output_options(options: Any) -> Document:
    """Return the fields for `text` or `reasoning` of the Responses API, or for Anthropic's `output_config`.

    A text under such a name is data, and sets no field.
    """
    if not isinstance(options, dict):
        return {}
    fields = chat_response_format(options["format"]) if options.get("format") else {}
    names = {"verbosity": "verbosity", "effort": "reasoning_effort"}
    return fields | {field: options[name] for name, field in names.items() if options.get(name)}


def chat_functions(functions: Any) -> Document:
    """Return the field `tools` for the older field `functions`. Other values, such as code, set no field."""
    is_defined = isinstance(functions, list) and all(isinstance(item, dict) and "name" in item for item in functions)
    return chat_tools(functions) if is_defined else {}


def chat_function_call(choice: Any) -> Document:
    """Return the field `tool_choice` for the older field `function_call`. One with arguments is an answer instead."""
    is_choice = choice in ("auto", "none") or (isinstance(choice, dict) and without_nulls(choice).keys() == {"name"})
    return chat_tool_choice(choice) if is_choice else {}


def refuse_thinking(setting: Any) -> Document:
    """Raise if Anthropic's `thinking` is enabled, since it cannot be left out then. Any other value sets no field."""
    if isinstance(setting, dict) and setting.get("type") not in (None, "disabled"):
        raise InputError(
            "sets Anthropic's thinking, which Chat Completions lacks; --set reasoning_effort=… has a similar effect"
        )
    return {}


def refuse_stored_prompt(prompt: Any) -> Document:
    """Raise if `prompt` refers to a prompt that its provider stores. Any other value sets no field."""
    if isinstance(prompt, dict) and str(prompt.get("id")).startswith("pmpt_"):
        raise InputError("refers to a prompt that only its provider has")
    return {}


def refuse_other_endpoint(url: Any) -> Document:
    """Raise if `url` is that of embeddings, moderations or images. Any other value sets no field."""
    if re.fullmatch(r"/v1/(embeddings|moderations|images/.*)", str(url)):
        raise InputError(f"is a request to {url}, which is not a chat endpoint")
    return {}


def replayed_fields(request: Mapping[str, Any]) -> Document:
    """Return the fields to send again of a request that came as Chat Completions, and so needs no rewriting."""
    left_out = (*FIELDS_WE_SET, *_ACCOUNT_FIELDS)
    fields = {name: value for name, value in request.items() if name not in left_out and value is not None}
    return without_credentials(fields)


def split_tools(fields: Document) -> tuple[Any, Document]:
    """Return a request's tools, or None if it has none, and its other fields.

    Logs hold a default choice of tools even where there are none, and servers refuse that, so it is left out.
    """
    left_out = ["tools"]
    if "tools" not in fields and fields.get("tool_choice", "auto") in ("auto", "none"):
        left_out += ["tool_choice", "parallel_tool_calls"]
    return fields.get("tools"), {name: value for name, value in fields.items() if name not in left_out}
