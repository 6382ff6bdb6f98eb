"""Lines up the small model's rows, the large model's and the inputs, and drops or refuses those that do not fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.importing.formats import Log
from router_heads.importing.settings import ImportSettings
from router_heads.importing.sides import FILE_COLUMN, Side
from router_heads.importing.tables.table import Table


@dataclass
class Rejects:
    allowed: bool
    rows: list[dict[str, Any]] = field(default_factory=list)
    without_large: int = 0

    def add(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        if bad.any() and not self.allowed:
            raise InputError(f"{table.complaint(bad, column, rule)} Mend it, or drop such rows with --drop-bad-rows.")
        self.rows += [{"place": table.place(row, column), "reason": rule} for row in np.flatnonzero(bad).tolist()]
        self.without_large += int(bad.sum()) * without_large


@dataclass
class Joined:
    """Tables with the same rows in the same order."""

    small: Table
    large: Table
    inputs: Table | None
    ids: np.ndarray | None
    positions: np.ndarray  # in the small model's table as it was read, which is the order of ready-made arrays
    rejects: Rejects

    def __len__(self) -> int:
        return len(self.positions)

    def drop(self, table: Table, bad: np.ndarray, column: str, rule: str, *, without_large: bool = False) -> None:
        self.rejects.add(table, bad, column, rule, without_large=without_large)
        if bad.all():
            raise InputError(f"No row is left. {table.complaint(bad, column, rule)}")
        if bad.any():
            rows = np.flatnonzero(~bad)
            self.small, self.large, self.positions = self.small.take(rows), self.large.take(rows), self.positions[rows]
            self.inputs = self.inputs and self.inputs.take(rows)
            self.ids = None if self.ids is None else self.ids[rows]

    def drop_bad_ids(self, column: str) -> None:
        """For a wide table, once rows without outcomes are gone: their twins with outcomes are then no repeats."""
        self.drop(self.small, np.asarray(self.ids) == "", column, "is no id")
        self.drop(self.small, pd.Series(self.ids).duplicated(keep=False).to_numpy(), column, "is a repeated id")

    def holder(self, column: str) -> Table:
        """The table with a column about the input. Never the large model's own file."""
        if self.inputs and self.inputs.find(column):
            return self.inputs
        self.small.require(column)
        return self.small

    def texts(self, column: str) -> np.ndarray:
        return self.holder(column).texts(column)


@dataclass
class _Keyed:
    table: Table
    column: str
    ids: np.ndarray

    @classmethod
    def of(cls, log: Log, settings: ImportSettings, *, by_text: bool) -> "_Keyed | None":
        table = log.table
        column = table.require(settings.id) if settings.id else log.id
        if column is None and by_text and log.text:
            column = log.text[0]
        if column is None:
            return None
        ids = table.ids(column)
        if table.find(FILE_COLUMN) and "eval" in log.format:  # the harnesses count from 0 in each task
            ids = np.where(ids == "", "", table.texts(FILE_COLUMN) + "/" + ids)
        return cls(table, column, ids)

    def usable(self, rejects: Rejects) -> np.ndarray:
        blank = self.ids == ""
        repeated = pd.Series(self.ids).duplicated(keep=False).to_numpy() & ~blank
        rejects.add(self.table, blank, self.column, "is no id")
        rejects.add(self.table, repeated, self.column, "is a repeated id")
        return ~(blank | repeated)

    def rows_of(self, ids: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        return np.append(np.flatnonzero(usable), -1)[pd.Index(self.ids[usable]).get_indexer(ids)]


def _same_rows(small: _Keyed, large: _Keyed, text: list[str]) -> bool:
    shared = [column for column in text if large.table.find(column) and small.table.find(column)]
    if not np.array_equal(small.ids, large.ids) or (small.ids == "").any():
        return False
    return all(np.array_equal(small.table.texts(column), large.table.texts(column)) for column in shared)


def _join_models(small: Side, large: Side, settings: ImportSettings, rejects: Rejects) -> Joined:
    ours, theirs = (_Keyed.of(side.log, settings, by_text=True) for side in (small, large))
    if ours is None or theirs is None:
        raise InputError(f"{(large if ours else small).log.table.source} has no id to join on. Name it with --id.")
    rows = other = np.arange(len(ours.ids))
    if not _same_rows(ours, theirs, small.log.text):
        usable, their_usable = ours.usable(rejects), theirs.usable(rejects)
        other = theirs.rows_of(ours.ids, their_usable)
        rule = "is an id that {} does not have"
        rejects.add(ours.table, usable & (other < 0), ours.column, rule.format(theirs.table.source), without_large=True)
        only_theirs = their_usable & (ours.rows_of(theirs.ids, usable) < 0)
        rejects.add(theirs.table, only_theirs, theirs.column, rule.format(ours.table.source))
        if not len(rows := np.flatnonzero(usable & (other >= 0))):
            raise InputError(f"{ours.table.source} and {theirs.table.source} have no id in common.")
        other = other[rows]
    ids = ours.ids[rows] if settings.id or small.log.id else None
    joined = Joined(ours.table.take(rows), theirs.table.take(other), None, ids, rows, rejects)
    if joined.small.find("doc_hash") and joined.large.find("doc_hash"):
        differs = joined.small.texts("doc_hash") != joined.large.texts("doc_hash")
        joined.drop(joined.large, differs, theirs.column, "is another document in the small model's file")
    return joined


def join(small: Side, large: Side, inputs: Log | None, settings: ImportSettings) -> Joined:
    rejects = Rejects(settings.drop_bad_rows)
    if small.log is not large.log:
        joined = _join_models(small, large, settings, rejects)
    else:
        table, keyed = small.log.table, _Keyed.of(small.log, settings, by_text=False)
        joined = Joined(table, table, None, keyed.ids if keyed else None, np.arange(len(table)), rejects)
    if inputs:
        keyed = _Keyed.of(inputs, settings, by_text=False)
        if keyed is None or joined.ids is None:
            raise InputError(
                f"--inputs joins on an id, which {inputs.table.source} or the logs lack. Name it with --id."
            )
        rows = keyed.rows_of(joined.ids, keyed.usable(rejects))
        joined.inputs = keyed.table.take(rows)
        column = settings.id or str(small.log.id)
        joined.drop(joined.small, rows < 0, column, f"is an id that {keyed.table.source} does not have")
    return joined
