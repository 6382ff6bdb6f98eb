"""The lines of the decision log. `importing/formats/decision_log.py` reads them."""

from datetime import UTC, datetime
from typing import Any

from router_heads.features.kinds.answer import LEAST_SURE
from router_heads.serving.record import Record
from router_heads.serving.served import Served
from router_heads.upstreams.asking import Call

VERSION = 1


def _call(call: Call, served: Served, with_text: bool) -> dict[str, Any]:
    fields = {
        "model": call.upstream.name,
        "error": call.error,
        "response": call.answer if with_text else None,
        "logprob": None if call.logprob is None else max(call.logprob, -LEAST_SURE),  # JSON has no infinity
        "logprob_kind": None if call.logprob is None else call.logprob_kind,
        "finish_reason": call.finish_reason or None,
        "input_tokens": call.usage.get("prompt_tokens"),
        "output_tokens": call.usage.get("completion_tokens"),
        "cost": served.cost_of(call),
        "seconds": round(call.seconds or 0, 6),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _line(record: Record, fields: dict[str, Any], calls: list[Call], with_text: bool) -> dict[str, Any]:
    line = {
        "router_log": VERSION,
        "id": record.id,
        "time": datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds"),
        "fair": record.is_fair,
        **fields,
    }
    if record.request.category:
        line["category"] = record.request.category
    if with_text:
        line["messages"] = record.request.messages
    return line | {"calls": [_call(call, record.served, with_text) for call in calls]}


def decision_line(record: Record, *, with_text: bool) -> dict[str, Any]:
    fields = {
        "router": record.served.version,
        "decision": record.decision,
        "end": record.end,
        "model": record.kept.upstream.name if record.kept else None,
        "called": [call.upstream.name for call in record.calls],
        "cost": record.cost,
    }
    if record.level is not None:
        fields[record.served.router.level] = record.level
    return _line(record, fields, record.calls, with_text)


def shadow_line(record: Record, calls: list[Call], *, with_text: bool) -> dict[str, Any]:
    return _line(record, {"shadow": True}, calls, with_text)
