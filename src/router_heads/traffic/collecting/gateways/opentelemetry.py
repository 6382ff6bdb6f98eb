"""OpenTelemetry's spans of generative AI, as OTLP JSON.

The texts are in `gen_ai.input.messages` and `gen_ai.output.messages`, or in the numbered attributes that older
instrumentations write, such as `gen_ai.prompt.0.content`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from router_heads.traffic.collecting.gateways.logged_call import (
    Cause,
    LeftOutError,
    LoggedCall,
    count_in,
    first_of,
    new_usage,
    number_in,
    texts_of,
)
from router_heads.traffic.collecting.row_requests import fields_in, typed_cell, value_in
from router_heads.wire import chat, logged
from router_heads.wire.chat import Document, Messages, objects_in

NAME = "OpenTelemetry"
HOW_TO_LOG = (
    "Spans hold texts only where the instrumentation is told to capture them, as by "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only, and not every instrumentation logs tools."
)
MARKS_OF_CUTS: tuple[str, ...] = ()  # an attribute that was cut is no JSON any more
_OPERATIONS = ("chat", "generate_content")
_FAILED = (2, "STATUS_CODE_ERROR")
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "frequency_penalty", "presence_penalty", "seed")
_NO_SCHEMA = (
    "Some spans say that JSON was asked for, and lack its schema. The other models are asked for any JSON object, "
    "which may make them look worse than they are."
)


# OTLP


def _decoded(value: Any) -> Any:
    """Return the plain value of one of OTLP's typed values, which holds a whole number as text."""
    kind, content = next(iter(chat.object_in(value).items()), ("", None))
    if kind == "arrayValue":
        return [_decoded(item) for item in objects_in(chat.object_in(content).get("values"))]
    if kind == "kvlistValue":
        return _attributes(chat.object_in(content).get("values"))
    return count_in(content) if kind == "intValue" else content


def _attributes(pairs: Any) -> Document:
    """Return OTLP's list of keys and typed values as a plain dictionary."""
    return {str(pair.get("key")): _decoded(pair.get("value")) for pair in objects_in(pairs)}


def recognises(record: Document) -> bool:
    """Tell whether a record is an OTLP export of spans."""
    return "resourceSpans" in record or "scopeSpans" in record


def entries(record: Document) -> Iterator[Document]:
    """Yield each span of a chat, with its attributes and those of its events as further fields."""
    for resource in objects_in(record.get("resourceSpans")) or [record]:
        for scope in objects_in(resource.get("scopeSpans")):
            for span in objects_in(scope.get("spans")):
                entry = dict(span)
                for holder in (*objects_in(span.get("events")), span):
                    entry |= _attributes(holder.get("attributes"))
                if first_of(entry, "gen_ai.operation.name", "llm.request.type") in _OPERATIONS:
                    yield entry


# Messages


def _content_part(part: Document) -> Document:
    """Return a text or image part of a span's message as a part of a chat's content. Other parts stay as they are."""
    kind = part.get("type")
    if kind == "text":
        return chat.text_part(part.get("content"))
    if kind == "uri" and part.get("modality") == "image":
        return {"type": "image", "url": part.get("uri")}
    if kind == "blob" and part.get("modality") == "image":
        return {"type": "image", "url": f"data:{part.get('mime_type')};base64,{part.get('content')}"}
    return part


def _with_parts_read(message: Document) -> Iterator[Document]:
    """Yield the chat messages for one span message, which is made of parts. Each tool result becomes a message."""
    parts = objects_in(message.get("parts"))
    results = [part for part in parts if part.get("type") == "tool_call_response"]
    for result in results:
        yield {"role": "tool", "tool_call_id": result.get("id"), "content": first_of(result, "response", "result")}
    calls = [part for part in parts if part.get("type") == "tool_call"]
    other_parts = [_content_part(part) for part in parts if part not in calls and part not in results]
    if other_parts or calls or not results:
        content = (
            other_parts[0]["text"] if len(other_parts) == 1 and other_parts[0].get("type") == "text" else other_parts
        )
        yield {"role": message.get("role"), "content": content, "tool_calls": calls or None}


def _numbered(fields: Document, prefix: str) -> list[Document]:
    """Return the objects that are spelt as `PREFIX.0.name`, `PREFIX.1.name` and so on."""
    objects = defaultdict[int, Document](dict)
    for key, value in fields.items():
        number, _, name = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(f"{prefix}.") and number.isdecimal():
            objects[int(number)][name] = value
    return [objects[number] for number in sorted(objects)]


def _listed(entry: Document, name: str) -> list[Document]:
    """Return the objects that an attribute lists. Raise `LeftOutError` if it was cut, and so is no longer JSON."""
    value = value_in(entry.get(name))
    if value and isinstance(value, str):
        raise LeftOutError(Cause.SHORTENED)
    return objects_in(value)


def _messages(entry: Document, name: str, older_prefix: str) -> Messages:
    """Return the messages in the attribute `name`, or else in the numbered attributes under `older_prefix`."""
    if entry.get(name):
        return [chat_message for message in _listed(entry, name) for chat_message in _with_parts_read(message)]
    return [
        {
            "role": fields.get("role", "assistant"),
            "content": fields.get("content"),
            "tool_call_id": fields.get("tool_call_id"),
            "tool_calls": _numbered(fields, "tool_calls") or None,
        }
        for fields in _numbered(entry, older_prefix)
    ]


# The call


def _tools(entry: Document) -> list[Document]:
    """Return the definitions of the request's tools, from the current attribute or else the older numbered ones."""
    older_tools = _numbered(entry, "llm.request.functions")
    return _listed(entry, "gen_ai.tool.definitions") or [
        tool | {"parameters": fields_in(tool.get("parameters"))} for tool in older_tools
    ]


def _request(entry: Document) -> Document:
    """Rebuild a span's request as Chat Completions, or raise `LeftOutError` if its messages were not logged."""
    turns = _messages(entry, "gen_ai.input.messages", "gen_ai.prompt")
    if not turns:
        raise LeftOutError(Cause.NO_TEXT)
    instructions = chat.content_text(value_in(entry.get("gen_ai.system_instructions")))
    request = {name: typed_cell(name, entry.get(f"gen_ai.request.{name}")) for name in _SAMPLING}
    request["stop"] = entry.get("gen_ai.request.stop_sequences")
    request["messages"] = chat.with_system(instructions, logged.chat_messages(turns))
    tools = _tools(entry)
    if tools:
        request |= logged.chat_tools(tools)
    schema = fields_in(entry.get("gen_ai.request.structured_output_schema"))
    if schema:
        request |= logged.chat_json_schema(schema)
    return request


def _completion(entry: Document) -> Document | None:
    """Return a span's first answer and its usage as Chat Completions, or raise `LeftOutError` if none was logged."""
    answers = _messages(entry, "gen_ai.output.messages", "gen_ai.completion")
    if not answers:
        raise LeftOutError(Cause.NO_TEXT)
    reasons = entry.get("gen_ai.response.finish_reasons")
    reason = reasons[0] if reasons and isinstance(reasons, list) else entry.get("gen_ai.completion.0.finish_reason")

    def count(*names: str) -> int | None:
        return count_in(first_of(entry, *(f"gen_ai.usage.{name}" for name in names)))

    usage = new_usage(
        input_tokens=count("input_tokens", "prompt_tokens"),
        output_tokens=count("output_tokens", "completion_tokens"),
        cached=count("cache_read.input_tokens", "cache_read_input_tokens"),
        cache_write=count("cache_creation.input_tokens", "cache_creation_input_tokens"),
        reasoning=count("reasoning.output_tokens", "reasoning_tokens"),
    )
    return chat.completion_view(
        logged.chat_answer(answers[:1]), "tool_calls" if reason == "tool_call" else reason or "", usage
    )


def read_call(entry: Document) -> LoggedCall:
    """Return a span's call, or raise `LeftOutError` if it failed or lacks its texts."""
    if entry.get("error.type") or chat.object_in(entry.get("status")).get("code") in _FAILED:
        raise LeftOutError(Cause.FAILED)
    request = _request(entry)
    lacks_schema = entry.get("gen_ai.output.type") == "json" and "response_format" not in request
    if lacks_schema:
        request["response_format"] = {"type": "json_object"}
    start, end = count_in(entry.get("startTimeUnixNano")), count_in(entry.get("endTimeUnixNano"))
    return LoggedCall(
        id=str(first_of(entry, "gen_ai.response.id", "spanId") or ""),
        model_names=texts_of(entry, "gen_ai.request.model", "gen_ai.response.model"),
        protocol=chat,
        request=request,
        completion=_completion(entry),
        cost=number_in(first_of(entry, "gen_ai.usage.cost", "gen_ai.cost.total_cost")),
        seconds=(end - start) / 1e9 if start and end else None,
        session=first_of(entry, "gen_ai.conversation.id", "session.id"),
        doubt=_NO_SCHEMA if lacks_schema else None,
    )
