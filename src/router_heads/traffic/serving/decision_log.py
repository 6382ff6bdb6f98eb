"""The log of `serve`: a line for each decision, each shadow and each piece of feedback.

`data/importing/formats/decision_log.py` reads it. Lines are appended in a thread. Several processes may share the
file, and it may be rotated.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from router_heads.errors import InputError
from router_heads.storage.lines import DECISION_MARKER, DECISION_VERSION
from router_heads.traffic.serving.circuit_breaker import RESTING
from router_heads.traffic.serving.feedback import Feedback
from router_heads.traffic.serving.monitoring import warn_sparingly
from router_heads.traffic.serving.record import RequestRecord
from router_heads.traffic.serving.reference_cost import cost_alone
from router_heads.traffic.upstreams.calls import Call, call_fields
from router_heads.traffic.upstreams.packed import json_parts
from router_heads.wire import chat

MOST_WAITING = 1000  # lines
PATIENCE = 0.1  # the seconds for which a reply waits for its line


def _append(path: Path, content: bytes) -> None:
    """Append all of the content or none of it. A line that a crash left open is closed first."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    with open(descriptor, "ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            content = b"\n" + content
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            if os.fstat(descriptor).st_size > size:
                file.truncate(size)
            raise


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class DecisionLog:
    """Appends the server's lines to a JSONL file. A line that cannot be written is counted, and fails no answer."""

    def __init__(self, path: Path, count_loss: Callable[[], None], *, with_text: bool, is_shadow_fair: bool) -> None:
        """Create the file if it is missing, and raise if it cannot be written.

        `with_text` logs the requests and answers too. `count_loss` is called for each line that is lost.
        `is_shadow_fair` tells whether the shadow asks every model, since only then are the drawn requests a fair sample
        for choosing plans.
        """
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _append(path, b"")
        except OSError as error:
            raise InputError(f"The log {path} cannot be written: {error.strerror}.") from None
        self.path = path
        self._with_text = with_text
        self._is_shadow_fair = is_shadow_fair
        self._count_loss = count_loss
        self._thread = ThreadPoolExecutor(1, "log")
        self._waiting: set[asyncio.Future[bool]] = set()

    async def add_decision(self, record: RequestRecord) -> None:
        """Append the line of a request that has ended, with its decision, cost and calls."""
        fields = {
            "router": record.served.version,
            "decision": record.decision,
            "end": record.end,
            "model": record.kept.upstream.name if record.kept else None,
            "called": [call.upstream.name for call in record.calls],
            "cost": record.cost,
            "compared_with": record.served.reference_name,
        }
        if record.served.router.tolerance is not None:
            fields["tolerance"] = record.served.router.tolerance
        if record.resting:
            fields[RESTING] = record.resting
        if record.level is not None:
            fields[record.served.router.level_name] = record.level
        await self._add(self._line(record, fields, record.calls))

    async def add_shadow(self, record: RequestRecord, calls: list[Call], resting: list[str]) -> None:
        """Append the line of the shadow's calls for a request. `resting` names the upstreams that it passed over."""
        fields: dict[str, Any] = {"shadow": True}
        if resting:
            fields[RESTING] = resting
        reference = record.served.reference
        reference_cost = reference and cost_alone(reference, [*record.calls, *calls])
        # It is logged only where it differs from the cost of the reference's call, which a shared cache may lower.
        call_costs = (call.cost for call in (*record.calls, *calls) if call.upstream == reference)
        if reference_cost and reference_cost not in call_costs:
            fields["reference_alone"] = reference_cost
        await self._add(self._line(record, fields, calls))

    async def add_feedback(self, feedback: Feedback) -> bool:
        """Append what a client says of an answer, and tell whether that worked."""
        line = {DECISION_MARKER: DECISION_VERSION, "id": feedback.id, "time": _timestamp(time.time())}
        return await self._add(line | {"feedback": True, "correct": feedback.correct, "calls": []})

    def _line(self, record: RequestRecord, fields: dict[str, Any], calls: list[Call]) -> dict[str, Any]:
        """Return a line with these fields and calls, and with the fields that a decision and its shadow share."""
        line = {
            DECISION_MARKER: DECISION_VERSION,
            "id": record.id,
            "time": _timestamp(record.time),
            "session": record.conversation.name,
            "fair": record.is_drawn and self._is_shadow_fair,
            **fields,
        }
        if record.is_drawn:
            line["drawn"] = True
        if record.arm:
            line["arm"] = record.arm
        if record.would_call:
            line["would_call"] = [upstream.name for upstream in record.would_call]
        if record.would_keep:
            line["would_keep"] = record.would_keep.name
        if record.served.cost_unit:
            line["cost_unit"] = record.served.cost_unit
        if record.request.protocol is not chat:
            line["protocol"] = record.request.protocol.NAME
        if record.request.category:
            line["category"] = record.request.category
        if record.request.trace_id:
            line["trace_id"] = record.request.trace_id
        if self._with_text:
            line["messages"] = record.request.conversation
            line["request"] = record.request.logged_fields
        line["calls"] = [call_fields(call, record.served.cost_of(call), with_text=self._with_text) for call in calls]
        return line

    def _lose(self, cause: str) -> None:
        """Count a lost line, and warn of its cause."""
        self._count_loss()
        warn_sparingly("Lines of the log are being lost: %s. Requests are answered all the same.", cause)

    def _write(self, line: dict[str, Any]) -> bool:
        """Append a line to the file, and tell whether that worked. This runs in the log's thread."""
        try:
            _append(self.path, b"".join([*json_parts(line), b"\n"]))
        except OSError as error:
            self._lose(str(error.strerror))
            return False
        return True

    async def _add(self, line: dict[str, Any]) -> bool:
        """Append a line, and return False if it is known to be lost.

        Unless the disk is slow, the line is in the file when this returns, and so survives if the server is killed.
        """
        if len(self._waiting) >= MOST_WAITING:
            self._lose("the disk is too slow")
            return False
        written = asyncio.get_running_loop().run_in_executor(self._thread, self._write, line)
        self._waiting.add(written)
        written.add_done_callback(self._waiting.discard)
        await asyncio.wait([written], timeout=PATIENCE)
        return not written.done() or written.result()

    def close(self) -> None:
        """Wait until the lines in the queue are written."""
        self._thread.shutdown()
