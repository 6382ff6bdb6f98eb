"""The lines of the decision log. `importing/formats/decision_log.py` reads them."""

from datetime import UTC, datetime
from typing import Any

from router_heads.importing.logs.decision_marker import MARKER, VERSION
from router_heads.serving.record import RequestRecord
from router_heads.serving.resting import RESTING
from router_heads.upstreams.asking import Call
from router_heads.upstreams.call_fields import call_fields


def _line(record: RequestRecord, fields: dict[str, Any], calls: list[Call], with_text: bool) -> dict[str, Any]:
    line = {
        MARKER: VERSION,
        "id": record.id,
        "time": datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds"),
        "fair": record.is_fair,
        **fields,
    }
    if record.request.category:
        line["category"] = record.request.category
    if with_text:
        line["messages"] = record.request.body["messages"]
    return line | {"calls": [call_fields(call, record.served.cost_of(call), with_text=with_text) for call in calls]}


def decision_line(record: RequestRecord, *, with_text: bool) -> dict[str, Any]:
    fields = {
        "router": record.served.version,
        "decision": record.decision,
        "end": record.end,
        "model": record.kept.upstream.name if record.kept else None,
        "called": [call.upstream.name for call in record.calls],
        "cost": record.cost,
    }
    if record.resting:
        fields[RESTING] = record.resting
    if record.level is not None:
        fields[record.served.router.level] = record.level
    return _line(record, fields, record.calls, with_text)


def shadow_line(record: RequestRecord, calls: list[Call], resting: list[str], *, with_text: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"shadow": True}
    if resting:
        fields[RESTING] = resting
    return _line(record, fields, calls, with_text)
