"""The parts of OpenAI's chat completions that we read. Whatever else they hold passes through."""

import math
from typing import Any

from router_heads.features.messages import content_text, message_text

Document = dict[str, Any]  # JSON from outside

_ANSWER_FIELDS = ("refusal", "tool_calls", "function_call", "audio", "images", "videos")  # beside `content`
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks")
# Finish reasons, in lower case. Gemini adds its cause after a colon.
_FAILED = (
    "error",
    "abort",  # vLLM and SGLang
    *("cancelled", "timeout"),  # TensorRT-LLM
    "canceled",  # mistral.rs
    "insufficient_system_resource",  # DeepSeek
    "network_error",  # Zhipu
)
_MODERATED = (
    *("content_filter", "content_filtered", "safety", "prohibited_content", "sensitive", "refusal"),
    *("recitation", "blocklist", "spii", "error_toxic", "guardrail_intervened"),
)
_AT_THE_LIMIT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")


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


def holds_answer(message: Document) -> bool:
    """Whether a message, or a stream's delta, has text, a refusal, a tool call, sound or an image for the client."""
    has_text = bool(content_text(message.get("content")).strip())
    return has_text or any(message.get(name) for name in _ANSWER_FIELDS)


def holds_reasoning(message: Document) -> bool:
    has_parts = isinstance(message.get("content"), list) and bool(message["content"])
    return any(message.get(name) for name in _REASONING_FIELDS) or (has_parts and not holds_answer(message))


def has_answer(completion: Document) -> bool:
    return any(holds_answer(choice["message"]) for choice in completion["choices"])


def has_output(completion: Document) -> bool:
    """Whether the model wrote anything, if only reasoning."""
    messages = [choice.get("message") or choice.get("delta") for choice in completion["choices"]]
    return any(holds_answer(message) or holds_reasoning(message) for message in messages if isinstance(message, dict))


def _is_among(reason: Any, reasons: tuple[str, ...]) -> bool:
    return str(reason).lower().partition(":")[0] in reasons


def _ends_with(choice: Document, reasons: tuple[str, ...]) -> bool:
    return _is_among(choice.get("finish_reason"), reasons)


def has_failed(document: Document) -> bool:
    """Whether a completion or a chunk says that the provider broke the answer off."""
    return any(choice.get("error") or _ends_with(choice, _FAILED) for choice in document["choices"])


def is_moderated(document: Document) -> bool:
    """Whether the provider's moderation stopped the first choice of a completion or a chunk."""
    return any(_ends_with(choice, _MODERATED) for choice in document["choices"][:1])


def is_the_limit(reason: str) -> bool:
    """Whether a finish reason says that the answer was cut off at the token limit."""
    return _is_among(reason, _AT_THE_LIMIT)


def answer_text(completion: Document) -> str:
    return message_text(completion["choices"][0]["message"])


def finish_reason(completion: Document) -> str:
    return str(completion["choices"][0].get("finish_reason") or "")


def _is_logprob(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isnan(value)
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**53


def _with_logprobs(tokens: Any) -> list[Document]:
    """The tokens if each has a log-probability, and else none."""
    return tokens if _are_objects(tokens) and all(_is_logprob(token.get("logprob")) for token in tokens) else []


def _from_parallel_lists(logprobs: Document) -> list[Document]:
    """Together gives the tokens, their log-probabilities and their alternatives as lists of the same length."""
    values = logprobs.get("token_logprobs")
    if not isinstance(values, list):
        return []
    tokens: list[Document] = [{"logprob": value} for value in values]
    if isinstance(logprobs.get("tokens"), list):
        for token, text in zip(tokens, logprobs["tokens"], strict=False):
            token["token"] = text
    if _are_objects(logprobs.get("top_logprobs")):
        for token, likeliest in zip(tokens, logprobs["top_logprobs"], strict=False):
            token["top_logprobs"] = [{"token": text, "logprob": value} for text, value in likeliest.items()]
    return tokens


def tokens_of(completion: Document) -> list[Document]:
    """The first choice's tokens with their log-probabilities, in OpenAI's form."""
    logprobs = completion["choices"][0].get("logprobs")
    if not isinstance(logprobs, dict):
        return []
    return _with_logprobs(logprobs.get("content") or _from_parallel_lists(logprobs))


def alternatives_to(token: Document) -> list[Document]:
    return _with_logprobs(token.get("top_logprobs"))
