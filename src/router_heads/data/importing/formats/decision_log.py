"""The log of `router-heads serve`: a line for each decision or shadow, with its calls, to which outcomes are added."""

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
from router_heads.storage.lines import DECISION_MARKER, DECISION_VERSION

FORMAT = "router-heads decision log"
_OF_THE_DECISION = {DECISION_MARKER, "router", "decision", "end", "model", "called", "cost", "shadow", "calls"}


def call_rows(table: Table, outcome: str) -> Iterator[Record]:
    """One for each call that gave an answer. A line's own outcome is that of the answer that the client got."""
    cells = {name: table.raw_cells(name) for name in table.columns}
    for row in range(len(table)):
        line: dict[str, Any] = {name: column[row] for name, column in cells.items()}
        calls = structure(line["calls"])
        if not isinstance(calls, list) or not all(isinstance(call, dict) and "model" in call for call in calls):
            raise InputError(f"{table.place(row)}: `calls` must be a list of objects, each with a `model`.")
        shared = {name: cell for name, cell in line.items() if name not in _OF_THE_DECISION}
        by_model = {name: shared.pop(name) for name in list(shared) if name.startswith(f"{outcome}.")}
        own = shared.pop(outcome, None)
        for call in calls:
            if not call.get("error"):
                given = own if call["model"] == line.get("model") else None
                named = by_model.get(f"{outcome}.{call['model']}")
                yield Record(int(table.lines[row]), shared | {outcome: given if named is None else named} | call)


def is_decision_log(table: Table) -> bool:
    if not table.has(DECISION_MARKER, "id", "calls"):
        return False
    table.refuse(table.texts(DECISION_MARKER) == "", DECISION_MARKER, "shows a line that the server did not write")
    if (table.numbers(DECISION_MARKER) > DECISION_VERSION).any():
        raise InputError(f"{table.source} was written by a later release of router-heads. Upgrade to read it.")
    return True


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    if not is_decision_log(file.table):
        return None
    outcome = settings.outcome or "correct"
    table = records_table(call_rows(file.table, outcome), file.name)
    log = usual_log(file, settings, FORMAT)
    log.table = table
    log.id = "id"
    log.model_column = "model"
    log.outcomes = [outcome] if any(table.texts(outcome)) else []
    log.awaits_grading = True
    log.fair = table.find("fair")
    log.cost_unit = max(table.texts_or_blank("cost_unit")) or None
    return log
