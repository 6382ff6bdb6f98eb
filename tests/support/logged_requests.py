"""One agent's request in each protocol, with thinking, a tool call and its result, and as each kind of log holds it."""

import json

from router_heads.wire.protocols import PROTOCOLS
from tests.support.protocols import PATHS, TERMS

SYSTEM = "Answer only in French."
CACHED = {"cache_control": {"type": "ephemeral"}}
LIMITS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}
_ARGUMENTS = {"a": 1, "b": 2}


def _chat(question):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": json.dumps(_ARGUMENTS)}}
    turns = [
        {"role": "user", "content": question},
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Adding.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
    ]
    tools = [{"type": "function", "function": {"name": "add", "parameters": TERMS}}]
    return [{"role": "system", "content": SYSTEM}], turns, {"tools": tools}


def _responses(question):
    turns = [
        {"role": "user", "content": [{"type": "input_text", "text": question}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Adding."}]},
        {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a":1,"b":2}'},
        {"type": "function_call_output", "call_id": "c1", "output": "3"},
    ]
    tools = [{"type": "function", "name": "add", "parameters": TERMS}]
    return [], turns, {"instructions": SYSTEM, "tools": tools}


def _messages(question):
    said = [{"type": "thinking", "thinking": "Hm.", "signature": "sealed"}, {"type": "text", "text": "Adding."}]
    turns = [
        {"role": "user", "content": [{"type": "text", "text": question}]},
        {"role": "assistant", "content": [*said, {"type": "tool_use", "id": "c1", "name": "add", "input": _ARGUMENTS}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "3"} | CACHED]},
    ]
    system = [{"type": "text", "text": SYSTEM} | CACHED]
    return [], turns, {"system": system, "tools": [{"name": "add", "input_schema": TERMS}]}


def agent_request(protocol, question="Add 1 and 2", *, is_opening=False):
    """The request that brings the tool's result, or with `is_opening` the one before it."""
    system, turns, fields = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol](question)
    conversation = [*system, *(turns[:1] if is_opening else turns)]
    return fields | {LIMITS[protocol]: 2000, PROTOCOLS[protocol].CONVERSATION_FIELD: conversation}


def as_row(layout, protocol, request, name="a"):
    """`layout` is `flat`, `batch`, `served`, or the name of the object that holds the request."""
    if layout == "flat":
        return {"id": name} | request
    if layout == "batch":
        return {"custom_id": name, "method": "POST", "url": PATHS[protocol], "body": request}
    if layout != "served":
        return {"id": name, layout: request}
    system, conversation, fields = PROTOCOLS[protocol].as_logged(request)
    line = {"router_log": 1, "id": name, "fair": True, "messages": [*system, *conversation], "request": fields}
    line["calls"] = [{"model": "old", "response": "3"}]
    return line if protocol == "chat" else line | {"protocol": protocol}
