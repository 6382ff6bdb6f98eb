"""Answers that are for a machine: tool calls, JSON and code. Every character of these may matter."""

import ast
import json
import re
import warnings
from typing import Any

from router_heads.features.answers.statements import FENCE, json_value

Call = tuple[str, Any]  # a tool's name, and its arguments
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters")
_CALL_KEYS = ("function", "functionCall", "function_call")
_BOOKKEEPING = ("id", "call_id", "type", "index", "status")
_LONGEST_PYTHON = 20_000  # in characters
_CALL_WITH_JSON = re.compile(r"^([\w.:-]{1,128})\((?=\{)|<tool_call>\s{0,9}(?=\{)", re.MULTILINE)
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
    """Return a JSON value with the JSON objects in its strings parsed too, as a tool call's arguments often are.

    Whole floats become integers, and a call loses its id, so that equal calls compare equal.
    """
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
    """Return a value as JSON text in one spelling, with sorted keys."""
    return json.dumps(_unpacked(value), sort_keys=True, ensure_ascii=False)


def _as_call(value: Any) -> Call | None:
    """Return the name and arguments of a JSON value that is one tool call, in any provider's layout, or else None.

    The value must have been through `_unpacked`.
    """
    if not isinstance(value, dict):
        return None
    fields = {key: item for key, item in value.items() if key not in _BOOKKEEPING}
    name = fields.pop("name", None)
    if len(fields) != 1:
        return None
    ((key, content),) = fields.items()
    if not isinstance(content, dict):
        return None
    if isinstance(name, str):
        return (name, content) if key in _ARGUMENT_KEYS else None
    if key in _CALL_KEYS:
        return _as_call(content)
    return (key, content) if len(value) == 1 else None


def _calls_in_json(value: Any) -> list[Call] | None:
    """Return the tool calls of a JSON value that is one call or a list of nothing but calls, or else None."""
    calls = [_as_call(item) for item in (value if isinstance(value, list) else [value])]
    return list(filter(None, calls)) if calls and all(calls) else None


def _calls_with_json(text: str) -> list[Call] | None:
    """Return the calls that are written as `name({...})` or between `<tool_call>` tags, or None if there are none.

    `message_text` writes the first form, and local models the second. A tag that holds no call also gives None.
    """
    calls: list[Call | None] = []
    position = 0
    while start := _CALL_WITH_JSON.search(text, position):
        value, position = json.JSONDecoder().raw_decode(text, start.end())
        calls.append((start[1], _unpacked(value)) if start[1] else _as_call(_unpacked(value)))
    return list(filter(None, calls)) if calls and all(calls) else None


def _calls_in_python(text: str) -> list[Call] | None:
    """Return the calls of a Python expression if all their arguments are named literals, or else None.

    The text is only parsed, and never run.
    """
    if len(text) > _LONGEST_PYTHON:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash that escapes nothing.
            expression = ast.parse(text, mode="eval").body
        calls = []
        for node in expression.elts if isinstance(expression, ast.List) else [expression]:
            if not isinstance(node, ast.Call) or node.args or not all(keyword.arg for keyword in node.keywords):
                return None
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            calls.append((ast.unparse(node.func), _unpacked(json.loads(json.dumps(arguments)))))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None
    return calls


def _canonical_spelling(calls: list[Call]) -> str:
    """Return the calls in one spelling. Providers allow no dot in a name, so tools get an underscore in its place."""
    return " ".join(f"{name.replace('.', '_')}({_canonical_json(arguments)})" for name, arguments in calls)


def _canonical_python(text: str) -> str:
    """Return Python code without the spaces between its tokens, and with its strings in one kind of quotes."""
    return "".join(
        token or repr(double_quoted or single_quoted)
        for double_quoted, single_quoted, token in _PYTHON_TOKEN.findall(text)
    )


def is_code(text: str) -> bool:
    """Return whether a text has a code fence, or a line that starts as program code does."""
    return "```" in text or bool(_CODE.search(text))


def canonical_calls(text: str) -> str | None:
    """Return tool calls or JSON in one spelling, whatever their layout, spacing and order of keys; None for prose."""
    try:
        value = json_value(text)
        calls = _calls_with_json(text) if value is None else _calls_in_json(_unpacked(value))
        if value is not None and not calls:
            return _canonical_json(value)
    except (ValueError, RecursionError):
        return repr(text)
    if calls:
        return _canonical_spelling(calls)
    if not (_CALL_IN_PYTHON.match(text) and text.endswith((")", "]"))):
        return None
    calls = _calls_in_python(text)
    return _canonical_spelling(calls) if calls else _canonical_python(text.removeprefix("[").removesuffix("]"))


def canonical_literal(text: str) -> str:
    """Return a literal that holds strings, such as `['a', 'B']`, in one spelling; "" for any other text.

    The strings keep their case and spaces.
    """
    return _canonical_python(text) if re.match(r"[\[({ ]{0,9}[\"']", text) else ""
