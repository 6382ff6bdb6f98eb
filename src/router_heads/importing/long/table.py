"""The long table: a row for each input and model.

It is kept model by model, and row `i` of every model's table is about input `i`. A model that lacks an input has a
blank row there. The cells stay where they were read, so the models of a wide table share them.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.importing.logs.log import Log
from router_heads.importing.long.models import ModelLog
from router_heads.importing.tables.table import Table


@dataclass(frozen=True)
class Reject:
    place: str
    reason: str


@dataclass
class Rejects:
    allowed: bool
    rows: list[Reject] = field(default_factory=list)
    without_large: int = 0

    def add(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        if bad.any() and not self.allowed:
            raise InputError(f"{table.complaint(bad, column, rule)} Mend it, or drop such rows with --drop-bad-rows.")
        self.rows += [Reject(table.place(row, column), rule) for row in np.flatnonzero(bad).tolist()]
        if without_large:
            self.without_large += int(bad.sum())


@dataclass
class LongTable:
    models: list[ModelLog]  # of a pair, the small one and then the large one
    tables: list[Table]  # each model's rows
    own: Table  # each input's row in the first model's log that has it
    ids: np.ndarray | None
    id_column: str | None
    positions: np.ndarray  # of the inputs as they were read, which is the order of ready-made arrays
    inputs_read: int
    rejects: Rejects
    described: list[tuple[Log, Table]] = field(default_factory=list)  # files that hold only inputs
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_one_table(self) -> bool:
        return all(model.log is self.models[0].log for model in self.models)

    @property
    def input_logs(self) -> list[Log]:
        """Those that may say what the input is, best first. Never the large model's own file."""
        return [*(log for log, _ in self.described), self.models[0].log]

    @property
    def input_tables(self) -> list[Table]:
        return [*(table for _, table in self.described), self.own]

    def keep(self, rows: np.ndarray) -> None:
        taken = {id(table): table.take(rows) for table in (*self.tables, *self.input_tables)}
        self.tables = [taken[id(table)] for table in self.tables]
        self.own = taken[id(self.own)]
        self.described = [(log, taken[id(table)]) for log, table in self.described]
        self.positions = self.positions[rows]
        self.ids = None if self.ids is None else self.ids[rows]

    def drop(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        self.rejects.add(table, bad, column, rule, without_large=without_large)
        if bad.all():
            raise InputError(f"No row is left. {table.complaint(bad, column, rule)}")
        if bad.any():
            self.keep(np.flatnonzero(~bad))

    def drop_bad_ids(self, ran: np.ndarray | None = None) -> None:
        """For a wide table. With `ran`, `(inputs, models)`, an id may repeat as long as no model ran on it twice."""
        if not (self.is_one_table and self.id_column):
            return
        ids = pd.Series(self.ids, dtype=object)
        repeated = ids.duplicated(keep=False).to_numpy(copy=True)
        if ran is not None and repeated.any():
            runs = pd.DataFrame(ran[repeated]).groupby(ids[repeated].to_numpy()).transform("sum")
            repeated[repeated] = (runs > 1).any(axis=1)
        blank = (ids == "").to_numpy()
        self.drop(self.own, blank, self.id_column, "is no id")
        self.drop(self.own, repeated[~blank], self.id_column, "is a repeated id")

    def holder(self, column: str) -> Table:
        """The table with a column about the input."""
        for table in self.input_tables:
            if table.find(column):
                return table
        self.own.require(column)
        return self.own

    def texts(self, column: str) -> np.ndarray:
        return self.holder(column).texts(column)
