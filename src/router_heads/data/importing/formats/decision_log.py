"""The log of `router-heads serve`: a line for each decision, shadow or feedback, to which outcomes are added."""

from collections.abc import Iterator
from typing import Any

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import Record, records_table
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError
from router_heads.storage.lines import DECISION_MARKER, DECISION_VERSION, Line

FORMAT = "router-heads decision log"
# The keys that describe a line's decision. All its other keys are copied to the row of each of its calls.
_DECISION_KEYS = {DECISION_MARKER, "router", "decision", "end", "model", "called", "cost", "shadow", "calls"}
_TRIAL_KEYS = ("would_call", "would_keep")  # what the plan would have done in a canary's control arm
# A call's row keeps under these names what an audit needs of its line, so that a graded log can be audited alone.
EXPORT = "router_export"
DECISION = "router_decision"
REQUEST_COST = "router_cost"
FEEDBACK = "router_feedback"
ROLE = "router_role"
# The roles of a call.
SENT = "sent"  # the client got its answer
PASSED_OVER = "passed over"
SHADOW = "shadow"


def _is_feedback(line: Line) -> bool:
    """Tell whether a line holds only feedback on an earlier request, and no call."""
    return line.get("feedback") is True and not structure(line["calls"])


def _audit_fields(line: Line, call: Line, feedback: Any) -> Line:
    """Return what an audit needs of a call's line: the call's role and, unless it is a shadow, the decision.

    Only the call whose answer was sent carries the request's cost and feedback.
    """
    if line.get("shadow"):
        return {ROLE: SHADOW}
    fields = {EXPORT: line.get("router"), DECISION: line.get("decision"), ROLE: PASSED_OVER}
    if call["model"] == line.get("model") and not call.get("error"):
        fields |= {ROLE: SENT, REQUEST_COST: line.get("cost"), FEEDBACK: feedback}
    return fields


def call_rows(table: Table, outcome: str, *, with_failed: bool = False) -> Iterator[Record]:
    """Yield a row for each call that gave an answer, and with `with_failed` for each failed call too.

    A call's outcome is the line's `OUTCOME.MODEL`. Without that, the line's plain `OUTCOME` goes to the call whose
    answer the client got.
    """
    cells = {name: table.raw_cells(name) for name in table.columns}
    lines = [{name: column[row] for name, column in cells.items()} for row in range(len(table))]
    feedback = {line["id"]: line.get("correct") for line in lines if _is_feedback(line)}  # the latest counts
    # What the plan would have done may be known only in a shadow's line that has no calls.
    trials = {line["id"]: {name: line[name] for name in _TRIAL_KEYS} for line in lines if line.get("would_keep")}
    for row, line in enumerate(lines):
        calls = structure(line["calls"])
        if not isinstance(calls, list) or not all(isinstance(call, dict) and "model" in call for call in calls):
            raise InputError(f"{table.place(row)}: `calls` must be a list of objects, each with a `model`.")
        shared = {name: cell for name, cell in line.items() if name not in _DECISION_KEYS}
        shared |= trials.get(line["id"], {})
        model_outcomes = {name: shared.pop(name) for name in list(shared) if name.startswith(f"{outcome}.")}
        line_outcome = shared.pop(outcome, None)
        for call in calls:
            if with_failed or not call.get("error"):
                sent_outcome = line_outcome if call["model"] == line.get("model") else None
                model_outcome = model_outcomes.get(f"{outcome}.{call['model']}")
                call_outcome = sent_outcome if model_outcome is None else model_outcome
                audit_fields = _audit_fields(line, call, feedback.get(line["id"]))
                yield Record(int(table.lines[row]), shared | audit_fields | {outcome: call_outcome} | call)


def _with_feedback_as_outcome(record: Record, outcome: str) -> Record:
    """Return a call's row with the client's feedback as its outcome, unless it already has an outcome."""
    if record.value[outcome] is not None:
        return record
    return record._replace(value=record.value | {outcome: record.value.get(FEEDBACK)})


def is_decision_log(table: Table) -> bool:
    """Tell whether a table is the server's log. Refuse one with lines from elsewhere, or from a later release."""
    if not table.has(DECISION_MARKER, "id", "calls"):
        return False
    table.refuse(table.texts(DECISION_MARKER) == "", DECISION_MARKER, "marks a line that the server did not write")
    if (table.numbers(DECISION_MARKER) > DECISION_VERSION).any():
        raise InputError(f"{table.source} was written by a later release of router-heads. Upgrade to read it.")
    return True


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read the server's log as a row for each answered call, or return None for another format."""
    if not is_decision_log(file.table):
        return None
    outcome = settings.outcome or "correct"
    table = records_table(
        (_with_feedback_as_outcome(call, outcome) for call in call_rows(file.table, outcome)), file.name
    )
    log = usual_log(file, settings, FORMAT)
    log.table = table
    log.id = "id"
    log.model_column = "model"
    log.outcomes = [outcome] if any(table.texts(outcome)) else []
    log.awaits_grading = True
    log.fair = table.find("fair")
    log.cost_unit = max(table.texts_or_blank("cost_unit")) or None
    return log
