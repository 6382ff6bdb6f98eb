"""The parts of OpenAI's chat completions that we read. Whatever else they hold passes through."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from router_heads.features.messages import message_text

Document = dict[str, Any]  # JSON from outside


def _are_objects(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _has_choices(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("error") or not _are_objects(document.get("choices")):
        return False
    return all(isinstance(choice.get("index", 0), int) for choice in document["choices"])


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and _are_objects(message.get("tool_calls") or [])


def is_completion(document: Any) -> bool:
    if not _has_choices(document) or not document["choices"]:
        return False
    return all(_is_message(choice.get("message")) for choice in document["choices"])


def is_chunk(document: Any) -> bool:
    return _has_choices(document) and all(_is_message(choice.get("delta") or {}) for choice in document["choices"])


def says_something(chunk: Document) -> bool:
    """Many servers open a stream with a chunk that holds only the role."""
    deltas = [choice.get("delta") or {} for choice in chunk["choices"]]
    has_content = any(value for delta in deltas for name, value in delta.items() if name != "role")
    return has_content or any(choice.get("finish_reason") for choice in chunk["choices"])


def answer_text(completion: Document) -> str:
    return message_text(completion["choices"][0]["message"])


def finish_reason(completion: Document) -> str:
    return str(completion["choices"][0].get("finish_reason") or "")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def _with_logprobs(tokens: Any) -> list[Document]:
    """None of them unless each has one."""
    return tokens if _are_objects(tokens) and all(_is_number(token.get("logprob")) for token in tokens) else []


def tokens_of(completion: Document) -> list[Document]:
    found = completion["choices"][0].get("logprobs")
    return _with_logprobs(found.get("content") if isinstance(found, dict) else None)


def alternatives_to(token: Document) -> list[Document]:
    return _with_logprobs(token.get("top_logprobs"))


def _sum(first: Mapping[str, Any], second: Mapping[str, Any]) -> Document:
    total = dict(first)
    for name, value in second.items():
        if isinstance(value, dict):
            total[name] = _sum(total[name] if isinstance(total.get(name), dict) else {}, value)
        elif _is_number(value) and math.isfinite(value) and value >= 0:
            total[name] = total[name] + value if _is_number(total.get(name)) else value
    return total


def total_usage(usages: Iterable[Any]) -> Document:
    """The counts of several calls, their details included."""
    total: Document = {}
    for usage in usages:
        if isinstance(usage, dict):
            total = _sum(total, usage)
    return total


def as_chunks(completion: Document) -> Iterator[Document]:
    """A whole answer as a stream gives it."""
    shared = {name: value for name, value in completion.items() if name not in ("choices", "usage")}
    shared["object"] = "chat.completion.chunk"
    for position, choice in enumerate(completion["choices"]):
        index = choice.get("index", position)
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": at} | call for at, call in enumerate(delta["tool_calls"])]
        rest = {name: value for name, value in choice.items() if name != "message"}
        yield shared | {"choices": [rest | {"index": index, "delta": delta, "finish_reason": None}]}
        yield shared | {"choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
    if completion.get("usage"):
        yield shared | {"choices": [], "usage": completion["usage"]}


class StreamedAnswer:
    """Gathers the first choice of a stream."""

    def __init__(self) -> None:
        self._content: list[str] = []
        self._tools: dict[str, dict[str, str]] = {}
        self.finish_reason = ""

    def add(self, chunk: Document) -> None:
        for choice in chunk["choices"]:
            if choice.get("index", 0) == 0:
                self._add_delta(choice.get("delta") or {})
                self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)

    def _add_delta(self, delta: Document) -> None:
        if isinstance(delta.get("content"), str):
            self._content.append(delta["content"])
        for call in delta.get("tool_calls") or ():
            function = self._tools.setdefault(str(call.get("index")), {"name": "", "arguments": ""})
            if isinstance(call.get("function"), dict):
                for part in function:
                    function[part] += str(call["function"].get(part) or "")

    @property
    def text(self) -> str:
        calls = [{"function": function} for function in self._tools.values()]
        return message_text({"role": "assistant", "content": "".join(self._content), "tool_calls": calls})
