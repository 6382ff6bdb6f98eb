"""A log that a plan is replayed on: its inputs, and whatever answers and costs it has. It needs no outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.inputs.new_inputs import Columns, TableArguments, Wanted
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_logs
from router_heads.importing.logs.repeats import first_samples
from router_heads.importing.long.joining import join
from router_heads.importing.long.models import FILE_COLUMN, ModelLog, logs_by_model, stacked
from router_heads.importing.long.table import LongTable
from router_heads.importing.results.costs import logged_costs
from router_heads.importing.results.details import detail_column, read_logprobs
from router_heads.importing.results.prices import PriceList
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.table import Table
from router_heads.pairs.pool import is_without_prefix

ModelColumns = Mapping[str, Mapping[str, str]]  # for each of the pool's models, its columns at import, by role
_PRESENT = "(present)"


def _pools_name(logged: str, models: ModelColumns) -> str:
    if logged in models:
        return logged
    key = name_key(logged)
    keys = {model: name_key(model) for model in models}
    alike = [
        model for model, own in keys.items() if own == key or is_without_prefix(own, key) or is_without_prefix(key, own)
    ]
    return alike[0] if len(alike) == 1 else logged


def _model_logs(logs: Sequence[Log], models: ModelColumns) -> list[ModelLog]:
    found = logs_by_model(logs)
    by_task = any(len(own) > 1 for own in found.values())
    names = {logged: _pools_name(logged, models) for logged in found}
    if any(log.model_column for log in logs) or models.keys() & names.values():
        whole = {logged: stacked(own, by_task=by_task) for logged, own in found.items()}
        return [
            ModelLog(names[logged], replace(log, table=log.table.with_column(_PRESENT, ["1"] * len(log.table))), [])
            for logged, log in whole.items()
        ]
    wide = stacked(logs)
    return [ModelLog(model, wide, [own["outcome"]], is_wide=True) for model, own in models.items()]


def _read(paths: Sequence[Path], recorded: Columns, models: ModelColumns, settings: ImportSettings) -> LongTable:
    model_column = settings.model_column or next(iter(recorded.get("model", [])), None)
    settings = replace(settings, model_column=model_column)
    hints = [name for names in recorded.values() for name in names]
    logs = read_logs(paths, settings, [*hints, *(name for own in models.values() for name in own.values())])
    id_column = next(iter(recorded.get("id", [])), None)
    if id_column and not settings.id and all(log.table.find(id_column) for log in logs):
        settings = replace(settings, id=id_column)
    inputs = None if settings.inputs is None else stacked(read_logs([settings.inputs], settings, hints))
    results = [log for log in logs if not log.is_inputs_only] or logs
    requests = [log for log in logs if log.is_inputs_only and log not in results]
    return join(_model_logs(list(map(first_samples, results)), models), inputs, requests, settings, sparse=True)


class ReplayLog:
    def __init__(
        self, paths: Sequence[Path], wanted: Wanted, named: Columns, models: ModelColumns, settings: ImportSettings
    ) -> None:
        """`named` are the columns that the user names, by role."""
        self.wanted = wanted
        self.named = named
        self.models = models
        self.settings = settings
        self.long = _read(
            paths, {**wanted.recorded, **{role: own for role, own in named.items() if own}}, models, settings
        )
        pairs = zip(self.long.models, self.long.tables, strict=True)
        self._logs: dict[str, tuple[ModelLog, Table]] = {model.name: (model, table) for model, table in pairs}

    def __len__(self) -> int:
        return len(self.long)

    @cached_property
    def ids(self) -> list[Any]:
        """Without an id column, the inputs' numbers from 1."""
        return list(range(1, len(self) + 1)) if self.long.ids is None else list(self.long.ids)

    @property
    def log(self) -> Log:
        """With a row for each input."""
        return replace(self.long.input_logs[0], table=self.long.input_tables[0])

    @property
    def input_columns(self) -> list[str]:
        return [name for name in self.log.table.columns if name != _PRESENT]

    def arguments(self) -> dict[str, Any]:
        arguments = TableArguments(self.log, self.wanted, self.named).read()
        if "category" in self.wanted.branches and "category" not in arguments and self.long.own.find(FILE_COLUMN):
            arguments["category"] = list(self.long.own.texts(FILE_COLUMN))
        return arguments

    def _column(self, model: str, role: str) -> str | None:
        own, table = self._logs[model]
        named = self.named.get(role)
        if named:
            return detail_column(own, role, named[0])
        recorded = self.models[model].get(role)
        return (table.find(recorded) if recorded else None) or detail_column(own, role)

    def _require_rows(self, model: str, rows: np.ndarray) -> None:
        absent = rows
        if model in self._logs:
            own, table = self._logs[model]
            absent = rows[:0] if own.is_wide else rows[table.texts(_PRESENT)[rows] == ""]
        if len(absent):
            raise InputError(
                f"The plan calls {model!r} on the input {self.ids[absent[0]]!r} and reads its answer, which "
                f"{self.long.own.source} lacks, as it does for {len(absent) - 1:,} more. A cascade is replayed on a "
                "log of answers; for new inputs, use `run` in Python."
            )

    def answers(self, model: str, roles: Sequence[str], rows: np.ndarray) -> dict[str, np.ndarray]:
        self._require_rows(model, rows)
        table = self._logs[model][1].take(rows)
        found = {}
        for role in roles:
            column = self._column(model, role)
            if column is None:
                columns = [name for name in table.columns if name != _PRESENT]
                raise InputError(
                    f"The plan reads the {role} of {model!r}, and {table.source} has no column for it, such as "
                    f"{self.models[model][role]!r}. It has {listing(columns, 20)}. A cascade is replayed on a "
                    "log of answers; for new inputs, use `run` in Python."
                )
            found[role] = read_logprobs(table, column)[0] if role == "logprob" else table.texts(column)
        return found

    def costs(self, model: str) -> np.ndarray:
        """Of a call on each input, with NaN where the log has none."""
        if model in self._logs:
            own, table = self._logs[model]
            priced = (
                None if self.settings.prices is None else PriceList(self.settings.prices).costs(own, table, blank=True)
            )
            if priced is not None:
                return priced
            column = self._column(model, "cost")
            if column:
                return logged_costs(own, table, column, blank=True)
        return np.full(len(self), np.nan)
