"""Tells whether an answer is plainly unusable: it is not the JSON that was asked for, or it calls a tool wrongly.

Whatever cannot be told for certain counts as usable.
"""

import builtins
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from router_heads.features.schemas import (
    MOST_CHARACTERS,
    Budget,
    CannotTellError,
    NotJsonError,
    breaks_schema,
    parsed_json,
)
from router_heads.wire.chat import Demands, ToolCall

INVALID_JSON = "invalid-json"
BROKEN_SCHEMA = "schema"
UNKNOWN_TOOL = "unknown-tool"
INVALID_ARGUMENTS = "invalid-arguments"
CAUSES = (INVALID_JSON, BROKEN_SCHEMA, UNKNOWN_TOOL, INVALID_ARGUMENTS)

MOST_LOGGED_CALLS = 1_000


def why_unusable(demands: Demands, text: str | None, calls: Sequence[ToolCall]) -> str | None:
    """Return why an answer is plainly unusable, as one of `CAUSES`, or None if it is usable or we cannot tell.

    `demands` are the schemas that the request set, `text` is the answer's text or None for a refusal, and `calls` are
    the answer's tool calls.
    """
    budget = Budget()
    if not calls:
        is_unconstrained = text is None or demands.answer_schema is None
        return None if is_unconstrained else _why_text_is_unusable(demands.answer_schema, text or "", budget)
    if demands.tool_schemas and any(call.name not in demands.tool_schemas for call in calls):
        return UNKNOWN_TOOL
    for call in calls:
        schema = demands.tool_schemas.get(call.name)
        if schema is not None and _are_invalid_arguments(schema, call.arguments, budget):
            return INVALID_ARGUMENTS
    return None


def _why_text_is_unusable(schema: Any, text: str, budget: Budget) -> str | None:
    """Return `INVALID_JSON` or `BROKEN_SCHEMA` if the text certainly has that fault, and otherwise None."""
    try:
        answer = parsed_json(text, budget)
    except NotJsonError:
        return INVALID_JSON
    except CannotTellError:
        return None
    return BROKEN_SCHEMA if breaks_schema(schema, answer, budget) else None


def _are_invalid_arguments(schema: Any, arguments: Any, budget: Budget) -> bool:
    """Tell whether a tool call's arguments are certainly not a JSON object that fits the tool's schema."""
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        parsed = {} if _is_empty(text) else parsed_json(text, budget)
    except NotJsonError:
        return True
    except (CannotTellError, TypeError, ValueError, RecursionError):
        return False
    return not isinstance(parsed, dict) or breaks_schema(schema, parsed, budget)


def _is_empty(arguments: str) -> bool:
    """Tell whether this is one of the ways in which servers write that a call has no arguments."""
    return arguments.strip() in ("", "null")


# Logged answers, in which a tool call is only a line of text

_CALL_START = re.compile(r"^([\w.-]{1,128})\(", re.MULTILINE)
_PROSE_AFTER_A_CALL = re.compile(r"\}\)[\s.,;:]")


def why_logged_answer_is_unusable(demands: Demands, answer: str) -> str | None:
    """Return what `why_unusable` does, for an answer that a log holds as the text of `chat.message_text`.

    An empty answer may have been a refusal, and a line that looks like a call may be code. Neither counts as unusable.
    """
    if not answer.strip() or len(answer) > MOST_CHARACTERS:
        return None
    may_hold_calls = bool(demands.tool_schemas) and answer.rstrip().endswith(")")
    starts = list(_CALL_START.finditer(answer)) if may_hold_calls else []
    if len(starts) > MOST_LOGGED_CALLS:
        return None
    if not starts:
        return why_unusable(demands, answer, [])
    return why_unusable(demands, None, _logged_calls(demands, answer, starts))


def _logged_calls(demands: Demands, answer: str, starts: list[re.Match[str]]) -> list[ToolCall]:
    """Return the tool calls that a logged answer certainly ends with. `starts` are the lines that open like a call."""
    offered = demands.tool_schemas
    budget = Budget()
    end = len(answer)
    for start in starts:
        takes_free_text = offered.get(start[1], {}) is None
        if takes_free_text:  # Any later line may be a part of that text.
            end = start.start()
            break
    calls: list[ToolCall] = []
    for start in reversed([start for start in starts if start.start() < end]):
        after_bracket = answer[start.end() : end].rstrip()
        call = ToolCall(start[1], after_bracket.removesuffix(")"))
        has_no_content = start.start() == 1 and answer[0] == "\n"
        if not after_bracket.endswith(")") or not _reads_as_a_call(call, call.name in offered, has_no_content, budget):
            break
        calls.insert(0, call)
        end = start.start()
    content = answer[:end].strip()
    if content.count("```") % 2:  # The calls are inside a code fence.
        return []
    follows_a_sentence = not content or content.endswith((".", "!", "?"))
    return calls if follows_a_sentence or any(call.name in offered for call in calls) else []


def _reads_as_a_call(call: ToolCall, is_offered: bool, has_no_content: bool, budget: Budget) -> bool:
    """Tell whether a line is a tool call, and not code or prose. A tool that was not offered needs more evidence.

    `has_no_content` says that the message had no text before this line.
    """
    is_object = False
    with contextlib.suppress(NotJsonError, CannotTellError):
        is_object = isinstance(parsed_json(call.arguments, budget), dict)
    if not is_offered:
        is_code = "." in call.name or hasattr(builtins, call.name)
        return is_object and not is_code
    if is_object:
        return True
    if _PROSE_AFTER_A_CALL.search(call.arguments):
        return False
    return has_no_content or call.arguments.lstrip().startswith("{")
