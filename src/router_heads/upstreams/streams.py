"""Streamed answers: their chunks from a whole answer, their tool calls' indexes, and their text."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from router_heads.features.messages import content_text, message_text
from router_heads.upstreams.completions import Document, holds_answer, holds_reasoning


def as_chunks(completion: Document) -> Iterator[Document]:
    """A whole answer as a stream gives it."""
    shared = {name: value for name, value in completion.items() if name not in ("choices", "usage")}
    shared["object"] = "chat.completion.chunk"
    for position, choice in enumerate(completion["choices"]):
        index = choice.get("index", position)
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(delta["tool_calls"])]
        rest = {name: value for name, value in choice.items() if name != "message"}
        yield shared | {"choices": [rest | {"index": index, "delta": delta, "finish_reason": None}]}
        yield shared | {"choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
    if completion.get("usage"):
        yield shared | {"choices": [], "usage": completion["usage"]}


@dataclass
class _ToolCall:
    index: int
    upstream_index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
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

    def _continued(self, upstream_index: int | None, call_id: str, name: str, arguments: str) -> _ToolCall | None:
        """The call that a fragment goes on with, or None if it begins one."""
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
        """Also gives the fragment its call's index, and takes out what it repeats, since clients join all strings."""
        function = fragment["function"] if isinstance(fragment.get("function"), dict) else {}
        upstream_index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        call_id = str(fragment.get("id") or "")
        name = str(function.get("name") or "")
        arguments = str(function.get("arguments") or "")
        call = self._continued(upstream_index, call_id, name, arguments)
        if call is None:
            call = _ToolCall(len(self.calls), upstream_index)
            self.calls.append(call)
            if function and not fragment.get("type"):
                fragment["type"] = "function"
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
    """Follows a stream. Its text and finish reason are those of the first choice."""

    def __init__(self) -> None:
        self._content: list[str] = []
        self._tool_calls = defaultdict[int, _ToolCalls](_ToolCalls)
        self.finish_reason = ""
        self.has_answer = False
        self.has_reasoning = False

    def add(self, chunk: Document) -> None:
        """Also mends the indexes of the chunk's tool calls."""
        for choice in chunk["choices"]:
            delta = choice.get("delta") or {}
            self.has_answer = self.has_answer or holds_answer(delta)
            self.has_reasoning = self.has_reasoning or holds_reasoning(delta)
            for fragment in delta.get("tool_calls") or ():
                self._tool_calls[choice.get("index", 0)].add(fragment)
            if choice.get("index", 0) == 0:
                self._content.append(content_text(delta.get("content")))
                self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)

    @property
    def has_output(self) -> bool:
        return self.has_answer or self.has_reasoning

    @property
    def text(self) -> str:
        functions = [{"name": call.name, "arguments": "".join(call.arguments)} for call in self._tool_calls[0].calls]
        calls = [{"function": function} for function in functions]
        return message_text({"role": "assistant", "content": "".join(self._content), "tool_calls": calls})
