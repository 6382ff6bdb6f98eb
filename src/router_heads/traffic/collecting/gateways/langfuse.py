"""Langfuse's observations, as its interface, its API and its export to blob storage write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from router_heads.traffic.collecting.gateways.logged_call import (
    Cause,
    LeftOutError,
    LoggedCall,
    count_in,
    first_of,
    in_snake_case,
    new_usage,
    number_in,
    texts_of,
)
from router_heads.traffic.collecting.row_requests import fields_in, typed_cell, value_in
from router_heads.wire import chat, logged, messages, replay, responses
from router_heads.wire.chat import Document
from router_heads.wire.protocols import WireProtocol

NAME = "Langfuse"
HOW_TO_LOG = "Export its observations, not its traces, with their input and output."
MARKS_OF_CUTS: tuple[str, ...] = ("@@@langfuseMedia:", "<truncated due to size exceeding limit>")
_MODEL_FIELDS = ("provided_model_name", "model")
# Integrations log many parameters of their own. These are the ones of a request.
_PARAMETERS = (
    *("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed", "stop", "stop_sequences"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "reasoning_effort", "reasoning", "thinking"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "text"),
    *("system", "instructions", "previous_response_id"),
)
# Langfuse's wrapper of OpenAI logs these values where a request has none.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def recognises(record: Document) -> bool:
    """Tell whether a record has the fields of a Langfuse observation."""
    fields = in_snake_case(record).keys()
    return fields >= {"type", "trace_id", "input", "output"} and not fields.isdisjoint(_MODEL_FIELDS)


def entries(record: Document) -> Iterator[Document]:
    """Yield the record with its names in snake case, if it is a generation and not an embedding."""
    entry = in_snake_case(record)
    is_embedding = "embedding" in str(first_of(entry, *_MODEL_FIELDS))  # which older libraries log as generations
    if str(entry.get("type")).upper() == "GENERATION" and not is_embedding:
        yield entry


def _is_tool_definition(message: Any) -> bool:
    """Tell whether a message is really a tool's definition, which LangChain's integration logs as a message."""
    return message.get("role") == "tool" and "function" in chat.object_in(message.get("content"))


def _logged_request(entry: Document) -> Document:
    """Return the request's fields, with its conversation as `messages` whichever protocol it has."""
    logged_input = value_in(entry.get("input"))
    if not logged_input:
        raise LeftOutError(Cause.NO_TEXT)
    holder = logged_input if isinstance(logged_input, dict) else {"messages": logged_input}
    turns = first_of(holder, "messages", "input")
    if isinstance(turns, str):
        turns = [chat.new_message("user", turns)]
    if not (chat.are_objects(turns) and logged.is_any_chat(turns)):
        raise LeftOutError(Cause.UNREADABLE)
    logged_fields = fields_in(entry.get("model_parameters")) | holder
    logged_fields.setdefault("response_format", fields_in(entry.get("metadata")).get("response_format"))
    fields = {name: typed_cell(name, logged_fields.get(name)) for name in _PARAMETERS}
    request = {
        name: value for name, value in fields.items() if value not in (None, "Infinity", "inf", _FILLED_IN.get(name))
    }
    definitions = [message["content"] for message in turns if _is_tool_definition(message)]
    if definitions:
        request["tools"] = definitions
    return request | {"messages": [message for message in turns if not _is_tool_definition(message)]}


def _in_its_protocol(request: Document) -> tuple[WireProtocol, Document]:
    """Infer a request's protocol from its shape, and return that protocol and the request in its form."""
    if replay.protocol_by_shape(request) is messages:
        return messages, request
    as_responses = chat.without_fields(request, "messages") | {"input": request["messages"]}
    if replay.protocol_by_shape(as_responses) is responses:
        return responses, as_responses
    turns = [chat.without_fields(turn, "additional_kwargs") for turn in request["messages"]]
    system = chat.content_text(request.get("system"))
    fields = chat.without_fields(request, "system") | {
        "messages": chat.with_system(system, logged.chat_messages(turns))
    }
    return chat, fields | (logged.chat_tools(request["tools"]) if "tools" in request else {})


def _usage(entry: Document) -> Document:
    """Return the counts of tokens. Langfuse keeps each kind apart, so that `input` lacks the cached tokens."""
    details = fields_in(entry.get("usage_details")) or fields_in(entry.get("usage"))
    if "prompt_tokens" in details:
        return details
    counts = {name: count_in(count) or 0 for name, count in details.items()}

    def total(*patterns: str) -> int | None:
        """Return the sum of the counts whose names match all the patterns, or None if none does."""
        matching = [count for name, count in counts.items() if all(re.search(pattern, name) for pattern in patterns)]
        return sum(matching) if matching else None

    return new_usage(
        input_tokens=total("input"),
        output_tokens=total("output"),
        cached=total("input", "cached|cache_read"),
        cache_write=total("input", "cache_creation|cache_write"),
        reasoning=total("output", "reasoning"),
    )


def _completion(entry: Document) -> Document | None:
    """Return the reply as Chat Completions, or None if there is no output.

    An output is a whole reply, a message, items of Responses, blocks of Messages, or a text.
    """
    cell = entry.get("output")
    output = value_in(cell)
    if not output:
        return None
    items = output if isinstance(output, list) else [output]
    is_a_whole_reply = isinstance(output, dict) and "id" in output and "model" in output
    completion = replay.reply_view(output) if is_a_whole_reply else None
    if completion:
        return chat.with_usage(completion, chat.reported_usage(completion) or _usage(entry))
    if logged.is_any_chat(items):
        answer = logged.chat_answer(items)
    elif chat.are_objects(items) and all(item.get("type") in ("text", "thinking", "tool_use") for item in items):
        answer = logged.chat_answer([{"role": "assistant", "content": items}])
    else:
        answer = {"content": cell if isinstance(cell, str) else json.dumps(output, ensure_ascii=False)}
    return chat.completion_view(answer, "", _usage(entry))


def _seconds(entry: Document) -> float | None:
    """Return how long the call took, from its start and end, or None. The unit of `latency` differs by export."""
    with suppress(KeyError, TypeError, ValueError):
        return (datetime.fromisoformat(entry["end_time"]) - datetime.fromisoformat(entry["start_time"])).total_seconds()
    return None


def read_call(entry: Document) -> LoggedCall:
    """Return an observation's call, or raise `LeftOutError` if it failed or its input is missing or unreadable."""
    if entry.get("level") == "ERROR":
        raise LeftOutError(Cause.FAILED)
    protocol, request = _in_its_protocol(_logged_request(entry))
    total_cost = first_of(entry, "total_cost", "calculated_total_cost")
    return LoggedCall(
        id=str(entry.get("id") or ""),
        model_names=texts_of(entry, *_MODEL_FIELDS),
        protocol=protocol,
        request=request,
        completion=_completion(entry),
        cost=number_in(total_cost or fields_in(entry.get("cost_details")).get("total")),
        seconds=_seconds(entry),
        session=first_of(entry, "session_id"),
    )
