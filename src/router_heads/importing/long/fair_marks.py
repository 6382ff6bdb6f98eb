"""The mark of the rows that were drawn for a fair sample."""

from dataclasses import replace

import numpy as np

from router_heads.errors import InputError
from router_heads.importing.logs.log import Log
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.table import Table


def _marks(table: Table, column: str) -> np.ndarray:
    """A blank cell is no mark."""
    values, unreadable = table.parse(column, words=True)
    table.refuse(unreadable | ~np.isin(np.nan_to_num(values), (0, 1)), column, "is neither true nor false")
    return np.asarray(values == 1)


def fair_inputs(long: LongTable, settings: ImportSettings) -> tuple[str | None, np.ndarray]:
    """The column, and a flag for each input. A mark on any model's row counts, so that a missing call shows."""
    logs = [*(model.log for model in long.models), *long.input_logs]
    column = settings.fair or next((log.fair for log in logs if log.fair), None)
    if column is None:
        return None, np.ones(len(long), dtype=bool)
    tables = [table for table in (*long.tables, *long.input_tables) if table.find(column)] or [long.holder(column)]
    return column, np.any([_marks(table, column) for table in tables], axis=0)


def fair_rows(log: Log, settings: ImportSettings) -> Log:
    """All of a pair's rows may choose and test, so it keeps only the fair ones."""
    column = settings.fair or log.fair
    if column is None:
        return log
    marks = _marks(log.table, column)
    if marks.all():
        return log
    if not marks.any():
        raise InputError(f"{log.table.source}: {column!r} marks no row as fair. Import it with --pool to train on it.")
    note = f"A pair keeps only the rows that {column!r} marks as fair. With --pool, the others serve for training."
    return replace(log, table=log.table.take(np.flatnonzero(marks)), notes=[*log.notes, note])
