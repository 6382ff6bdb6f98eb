"""A chat's messages as turns of text. They may be written as OpenAI, Anthropic, Inspect or ShareGPT write them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from router_heads.errors import InputError
from router_heads.features.spelling import clean_text, spelling_key

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant", "function": "tool"}
_LISTS = (list, tuple, np.ndarray)


class Turn(NamedTuple):
    role: str
    text: str


def is_chat(value: Any) -> bool:
    if not isinstance(value, _LISTS) or not len(value) or not isinstance(value[0], Mapping):
        return False
    keys = value[0].keys()
    return {"from", "value"} <= keys or ("role" in keys and not keys.isdisjoint(("content", "parts", "tool_calls")))


def content_parts(message: Mapping[str, Any]) -> list[Any]:
    """Of a message in a request. Plain text has none."""
    content = message.get("content")
    return content if isinstance(content, list) else []


def is_image(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "image_url"


def content_text(content: Any) -> str:
    """An image, a sound or a file leaves only its kind, as `[image]`: nothing that a message names is opened."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, _LISTS):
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


def _call_text(call: Any) -> str:
    """Without the call's id, which differs between runs."""
    if not isinstance(call, Mapping):
        return str(call)
    function = call.get("function")
    named = function if isinstance(function, Mapping) else {"name": function, "arguments": call.get("arguments")}
    arguments = named.get("arguments")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return f"{named.get('name')}({arguments})"


def _turn(message: Any) -> Turn:
    if not isinstance(message, Mapping):
        raise InputError(f"a chat's message must have a role and content, and one is a {type(message).__name__}")
    role = spelling_key(str(message.get("role") or message.get("from") or "tool"))
    content = next((message[key] for key in ("content", "value", "parts", "output") if _filled(message, key)), None)
    parts = [content_text(content)]
    if isinstance(message.get("tool_calls"), _LISTS):
        parts += map(_call_text, message["tool_calls"])
    return Turn(_ROLES.get(role, role), clean_text("\n".join(parts)))


def message_text(message: Mapping[str, Any]) -> str:
    """With its calls of tools."""
    return _turn(message).text


def _filled(message: Mapping[str, Any], key: str) -> bool:
    return message.get(key) is not None


def asked_turns(chat: Any) -> list[Turn]:
    """What the model was asked. A log may end with its answer, which a router must not read as the input."""
    turns = [_turn(message) for message in chat]
    while turns and turns[-1].role == "assistant":
        turns.pop()
    return turns


def _in_openai_form(message: Any) -> list[Any]:
    """Return a message of Anthropic's Messages, or an item of OpenAI's Responses, as messages of Chat Completions."""
    if not isinstance(message, Mapping):
        return [message]
    if message.get("type") == "function_call":
        return [{"role": "assistant", "tool_calls": [{"function": message}]}]
    content = message.get("content")
    parts = [part for part in content if isinstance(part, Mapping)] if isinstance(content, _LISTS) else []
    results = [{"role": "tool", "content": part.get("content")} for part in parts if part.get("type") == "tool_result"]
    uses = [part for part in parts if part.get("type") == "tool_use"]
    if not (results or uses):
        return [message]
    calls = [{"function": {"name": use.get("name"), "arguments": use.get("input")}} for use in uses]
    rest = [part for part in parts if part.get("type") not in ("tool_result", "tool_use")]
    return [*results, {"role": message.get("role"), "content": rest, "tool_calls": calls}]


def last_user_text(chat: Any) -> str:
    return next((turn.text for turn in reversed(asked_turns(chat)) if turn.role == "user"), "")


def chat_text(chat: Any) -> str:
    """A turn a line, after its role. A lone user turn is a plain prompt."""
    turns = [turn for turn in asked_turns(chat) if turn.text]
    if len(turns) == 1 and turns[0].role == "user":
        return turns[0].text
    return "\n".join(f"{turn.role}: {turn.text}" for turn in turns)


def request_text(chat: Any) -> str:
    """Return the `chat_text`, with tool calls and their results written alike whichever provider's form they have."""
    return chat_text([converted for message in chat for converted in _in_openai_form(message)])


def with_system_prompt(system: str, text: str) -> str:
    """Return a chat's text as it would be if the chat began with this system prompt. Its own takes precedence."""
    if not (system and text) or text.startswith("system: "):
        return text
    has_roles = text.startswith(("user: ", "assistant: ", "tool: "))
    return f"system: {system}\n{text if has_roles else f'user: {text}'}"
