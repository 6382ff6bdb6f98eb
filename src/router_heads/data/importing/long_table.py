"""The long table: a row for each input and model.

It is kept model by model, and row `i` of every model's table is about input `i`. A model that lacks an input has a
blank row there. The cells stay where they were read, so the models of a wide table share them.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from router_heads.data.importing.log import Log
from router_heads.data.importing.models import ModelLog
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError


@dataclass(frozen=True)
class Reject:
    """A row that was dropped, by its place in the file."""

    place: str
    reason: str


@dataclass
class Rejects:
    """The bad rows so far. Unless they are `allowed`, the first one is refused."""

    allowed: bool
    rows: list[Reject] = field(default_factory=list)
    without_large: int = 0  # how many of them were dropped for lack of the large model's outcome

    def add(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        """Record the rows that `bad` flags, which break the `rule`, or refuse the first unless they are `allowed`."""
        if bad.any() and not self.allowed:
            raise InputError(f"{table.complaint(bad, column, rule)} Fix it, or drop such rows with --drop-bad-rows.")
        self.rows += [Reject(table.place(row, column), rule) for row in np.flatnonzero(bad).tolist()]
        if without_large:
            self.without_large += int(bad.sum())


@dataclass
class LongTable:
    """Every model's rows, lined up by input, with the notes, warnings and dropped rows of the import so far."""

    models: list[ModelLog]  # of a pair, the small one and then the large one
    tables: list[Table]  # each model's rows
    first_rows: Table  # each input's row in the first model's log that has it
    ids: np.ndarray | None
    id_column: str | None
    positions: np.ndarray  # each input's position as it was read, which is its row in any ready-made array
    inputs_read: int  # how many inputs there were before any was dropped
    rejects: Rejects
    described: list[tuple[Log, Table]] = field(default_factory=list)  # the files of inputs, each with its lined-up rows
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_one_table(self) -> bool:
        """Whether all models share one log, as the columns of a wide table do."""
        return all(model.log is self.models[0].log for model in self.models)

    @property
    def input_logs(self) -> list[Log]:
        """The logs that may say what the input is, best first: the files of inputs, then the first model's log.

        The large model's separate file is never one of them.
        """
        return [*(log for log, _ in self.described), self.models[0].log]

    @property
    def input_tables(self) -> list[Table]:
        """The lined-up rows of each of the `input_logs`, in the same order."""
        return [*(table for _, table in self.described), self.first_rows]

    def keep(self, rows: np.ndarray) -> None:
        """Keep only the inputs at these positions, in every table. Tables that were shared stay shared."""
        taken = {id(table): table.take(rows) for table in (*self.tables, *self.input_tables)}
        self.tables = [taken[id(table)] for table in self.tables]
        self.first_rows = taken[id(self.first_rows)]
        self.described = [(log, taken[id(table)]) for log, table in self.described]
        self.positions = self.positions[rows]
        self.ids = None if self.ids is None else self.ids[rows]

    def drop(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        """Drop the inputs that `bad` flags, or refuse them unless bad rows may be dropped.

        The message or the record names their `column` of `table`, and the `rule` that they break.
        """
        self.rejects.add(table, bad, column, rule, without_large=without_large)
        if bad.all():
            raise InputError(f"No row is left. {table.complaint(bad, column, rule)}")
        if bad.any():
            self.keep(np.flatnonzero(~bad))

    def drop_bad_ids(self, ran: np.ndarray | None = None) -> None:
        """Drop a wide table's rows with a blank or repeated id.

        With `ran`, of shape `(inputs, models)`, an id may repeat as long as no model ran on it twice.
        """
        if not (self.is_one_table and self.id_column):
            return
        ids = pd.Series(self.ids, dtype=object)
        repeated = ids.duplicated(keep=False).to_numpy(copy=True)
        if ran is not None and repeated.any():
            runs = pd.DataFrame(ran[repeated]).groupby(ids[repeated].to_numpy()).transform("sum")
            repeated[repeated] = (runs > 1).any(axis=1)
        blank = (ids == "").to_numpy()
        self.drop(self.first_rows, blank, self.id_column, "is no id")
        self.drop(self.first_rows, repeated[~blank], self.id_column, "is a repeated id")

    def holder(self, column: str) -> Table:
        """Return the first of the `input_tables` that has this column, or refuse the column if none has it."""
        for table in self.input_tables:
            if table.find(column):
                return table
        self.first_rows.require(column)
        return self.first_rows

    def texts(self, column: str) -> np.ndarray:
        """Return the texts of a column about the input, from whichever table has it."""
        return self.holder(column).texts(column)


def _fair_marks(table: Table, column: str) -> np.ndarray:
    """Flag the rows that a column marks as part of the fair sample. A blank cell is no mark."""
    values, unreadable = table.parse(column, words=True)
    table.refuse(unreadable | ~np.isin(np.nan_to_num(values), (0, 1)), column, "is neither true nor false")
    return np.asarray(values == 1)


def fair_inputs(long: LongTable, settings: ImportSettings) -> tuple[str | None, np.ndarray]:
    """Return the column that marks the fair sample and a flag for each input, or None and all true without one.

    A mark on any model's row counts, so that a missing call shows.
    """
    logs = [*(model.log for model in long.models), *long.input_logs]
    column = settings.fair or next((log.fair for log in logs if log.fair), None)
    if column is None:
        return None, np.ones(len(long), dtype=bool)
    tables = [table for table in (*long.tables, *long.input_tables) if table.find(column)] or [long.holder(column)]
    return column, np.any([_fair_marks(table, column) for table in tables], axis=0)


def fair_rows(log: Log, settings: ImportSettings) -> Log:
    """Keep only a log's fair rows, since any row of a pair may serve to choose and to test."""
    column = settings.fair or log.fair
    if column is None:
        return log
    marks = _fair_marks(log.table, column)
    if marks.all():
        return log
    if not marks.any():
        raise InputError(f"{log.table.source}: {column!r} marks no row as fair. Import it with --pool to train on it.")
    note = (
        f"A pair keeps only the rows that {column!r} marks as fair. With --pool, the other rows are used for training."
    )
    return replace(log, table=log.table.take(np.flatnonzero(marks)), notes=[*log.notes, note])
