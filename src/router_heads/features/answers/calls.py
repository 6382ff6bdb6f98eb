"""Answers that are for a machine: tool calls, JSON and code. Every character of these may matter."""

import json
import re
from typing import Any

from router_heads.features.answers.statements import FENCE, json_value

_CALL_WITH_JSON = re.compile(r"^([\w.:-]{1,128})\((?=\{)", re.MULTILINE)  # as `message_text` writes a tool call
_CALL_IN_PYTHON = re.compile(r"\[?\s{0,9}[A-Za-z_][\w.-]{1,128}\(\s{0,9}(?:\w{1,80} ?=|[\"'\[)])")
_PYTHON_TOKEN = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|(\w+|\S)""")
_CODE = re.compile(
    r"^ {0,16}(?:def \w{1,80}\(|class \w{1,80}[:(]|import [\w.]{1,80};?$|from [\w.]{1,80} import |#include|#!/|SELECT "
    r"|function \w{0,80}\(|(?:const|let|var) \w{1,80} =|return\b|print\(|<tool_call>|<function)",
    re.MULTILINE,
)


def without_fence(text: str) -> str:
    """Return what is inside the code fence of a text that has nothing outside it, unless that is a program."""
    opening = FENCE.match(text)
    if not (opening and text.endswith("```") and text.count("```") == 2):
        return text
    content = text[opening.end() : -3].strip()
    return content if "\n" not in content or content.startswith(("[", "{")) else text


def _unpacked(value: Any) -> Any:
    """Return a JSON value with the JSON in its strings read too, as a tool call's arguments often are."""
    if isinstance(value, dict):
        is_a_call = "function" in value or {"name", "input"} <= value.keys()
        return {name: _unpacked(item) for name, item in value.items() if not (is_a_call and name == "id")}
    if isinstance(value, list):
        return list(map(_unpacked, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    inner = json_value(value) if isinstance(value, str) else None
    return _unpacked(inner) if isinstance(inner, dict) else value


def _canonical_json(value: Any) -> str:
    return json.dumps(_unpacked(value), sort_keys=True, ensure_ascii=False)


def _calls_with_json(text: str) -> str | None:
    calls = []
    position = 0
    while call := _CALL_WITH_JSON.search(text, position):
        arguments, position = json.JSONDecoder().raw_decode(text, call.end())
        calls.append(f"{call[1]}({_canonical_json(arguments)})")
    return " ".join(calls) or None


def _canonical_python(text: str) -> str:
    return "".join(other or repr(double or single) for double, single, other in _PYTHON_TOKEN.findall(text))


def is_code(text: str) -> bool:
    return "```" in text or bool(_CODE.search(text))


def canonical_calls(text: str) -> str | None:
    """Return tool calls or JSON in one spelling, whatever their spacing and order of keys. Return None for prose."""
    try:
        value = json_value(text)
        if value is not None:
            return _canonical_json(value)
        calls = _calls_with_json(text)
    except (ValueError, RecursionError):
        return repr(text)
    if calls or not (_CALL_IN_PYTHON.match(text) and text.endswith((")", "]"))):
        return calls
    return _canonical_python(text.removeprefix("[").removesuffix("]"))


def canonical_literal(text: str) -> str:
    """Return a literal that holds strings, such as `['a', 'B']`, with their case and spaces. Else return ""."""
    return _canonical_python(text) if re.match(r"[\[({ ]{0,9}[\"']", text) else ""
