"""The tokens that calls are billed for, in OpenAI's form: `completion_tokens` includes the reasoning."""

from collections.abc import Iterable, Mapping
from typing import Any

from router_heads.upstreams.completions import Document

BILLED_COUNTS = ("prompt_tokens", "completion_tokens")
_LARGEST_COUNT = 2**53  # which a float still holds


def _is_count(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST_COUNT


def _sum(first: Mapping[str, Any], second: Mapping[str, Any]) -> Document:
    """Adds the counts of `second`, with their details. Whatever else it holds is left out."""
    total = dict(first)
    for name, value in second.items():
        if isinstance(value, dict) and name not in (*BILLED_COUNTS, "total_tokens"):
            total[name] = _sum(total[name] if isinstance(total.get(name), dict) else {}, value)
        elif _is_count(value):
            total[name] = total[name] + value if _is_count(total.get(name)) else value
    return total


def _unlisted_reasoning(usage: Document, stated_reasoning: float) -> float:
    """The output tokens that are missing from `completion_tokens`, as Gemini and xAI leave their reasoning out."""
    listed = usage.get("completion_tokens", 0)
    if usage.get("total_tokens") and "prompt_tokens" in usage:
        return max(usage["total_tokens"] - usage["prompt_tokens"] - listed, 0)
    return stated_reasoning if "completion_tokens" in usage and stated_reasoning > listed else 0


def _unlisted_cached(usage: Document) -> float:
    """The cached input tokens that are missing from `prompt_tokens`, as Anthropic counts them beside the others."""
    counts = [usage.get(name) for name in ("cache_read_input_tokens", "cache_creation_input_tokens")]
    cached = sum(count for count in counts if count and _is_count(count))
    beyond_both = usage.get("total_tokens", 0) - usage["prompt_tokens"] - usage.get("completion_tokens", 0)
    return cached if cached > usage["prompt_tokens"] or cached == beyond_both else 0


def billed_usage(reported: Any, *, has_output: bool) -> Document:
    """The usage that an upstream reported for one call. A count that makes no sense is left out, and so is unknown.

    Servers that do not count send zeros, but no prompt has 0 tokens, nor does an answer that `has_output`.
    """
    usage = _sum({}, reported) if isinstance(reported, dict) else {}
    if "prompt_tokens" in usage:
        usage["prompt_tokens"] += _unlisted_cached(usage)
    if not usage.get("prompt_tokens"):
        usage.pop("prompt_tokens", None)
    details = usage.get("completion_tokens_details")
    details = details if isinstance(details, dict) else {}
    stated_reasoning = details["reasoning_tokens"] if _is_count(details.get("reasoning_tokens")) else 0
    unlisted = _unlisted_reasoning(usage, stated_reasoning)
    if unlisted and "completion_tokens" in usage:
        usage["completion_tokens_details"] = details | {"reasoning_tokens": max(stated_reasoning, unlisted)}
    if unlisted:
        usage["completion_tokens"] = usage.get("completion_tokens", 0) + unlisted
    if not usage.get("completion_tokens") and (has_output or "prompt_tokens" not in usage):
        usage.pop("completion_tokens", None)
    if all(name in usage for name in BILLED_COUNTS):
        usage["total_tokens"] = sum(usage[name] for name in BILLED_COUNTS)
    return usage if any(name in usage for name in BILLED_COUNTS) else {}


def total_usage(usages: Iterable[Document]) -> Document:
    """The sum of the counts that several calls have, each as `billed_usage` gave it."""
    total: Document = {}
    for usage in usages:
        total = _sum(total, usage)
    return total


def joint_usage(first: Document, second: Document) -> Document:
    """The usage of two calls that are booked as one. A count that either lacks is unknown."""
    unknown = [name for name in BILLED_COUNTS if name not in first or name not in second]
    total = total_usage([first, second])
    return {name: total[name] for name in BILLED_COUNTS if name not in unknown} if unknown else total
