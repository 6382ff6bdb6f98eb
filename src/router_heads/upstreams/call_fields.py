"""A call as the logs of `serve` and `collect` hold it."""

from typing import Any

from router_heads.features.kinds.answer import LEAST_SURE
from router_heads.upstreams.asking import Call

CALL_FIELDS = (
    *("model", "error", "response", "logprob", "logprob_kind", "finish_reason"),
    *("input_tokens", "output_tokens", "cost", "seconds"),
)


def call_fields(call: Call, cost: float | None, *, with_text: bool) -> dict[str, Any]:
    """Those that are known."""
    fields = {
        "model": call.upstream.name,
        "error": call.error,
        "response": call.answer if with_text else None,
        "logprob": None if call.logprob is None else max(call.logprob, -LEAST_SURE),  # JSON has no infinity
        "logprob_kind": None if call.logprob is None else call.logprob_kind,
        "finish_reason": call.finish_reason or None,
        "input_tokens": call.usage.get("prompt_tokens"),
        "output_tokens": call.usage.get("completion_tokens"),
        "cost": cost,
        "seconds": round(call.seconds or 0, 6),
    }
    return {name: fields[name] for name in CALL_FIELDS if fields[name] is not None}
