"""Inputs whose featuriser takes a column for each of its arguments, such as the small model's answer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from router_heads.errors import InputError
from router_heads.features.branches import KINDS
from router_heads.features.featuriser import FeatureForm, Featuriser
from router_heads.features.rows import Rows
from router_heads.importing.inputs.leaks import Leaks
from router_heads.importing.long.table import LongTable
from router_heads.importing.results.details import detail_column, read_logprobs
from router_heads.importing.settings import ImportSettings, names
from router_heads.importing.tables.table import Table


def argument_values(kind: type[Featuriser], argument: str, table: Table, column: str) -> np.ndarray:
    if argument == "logprob":
        return read_logprobs(table, column)[0]
    return table.numbers(column, blank=True) if argument in kind.numeric else table.texts(column)


@dataclass(frozen=True)
class ColumnInput:
    kind: type[Featuriser]
    columns: dict[str, str]  # by argument
    batch: dict[str, np.ndarray]

    def features(self, form: FeatureForm, in_train: np.ndarray) -> Mapping[str, Rows]:
        featuriser = self.kind().fit({name: values[in_train] for name, values in self.batch.items()})
        featuriser.store(form)
        return featuriser.transform(self.batch)


def _named_columns(kind: type[Featuriser], long: LongTable, settings: ImportSettings) -> dict[str, str]:
    """From `--features KIND=COLUMN`, in the order of the arguments. In a pool, --answer names what is stored."""
    given = names(settings.features.get(kind.name, ()))
    if len(given) > len(kind.arguments):
        raise InputError(f"The {kind.name} input takes a column for each of {list(kind.arguments)}; got {given}.")
    columns = dict(zip(kind.arguments, given, strict=False))
    for argument, named in (("answer", settings.answer), ("logprob", settings.logprob)):
        if named and argument in kind.arguments and not settings.pool:
            columns[argument] = detail_column(long.models[0], argument, named) or named
    if "answer" in columns and "finish_reason" in kind.arguments:
        usual = detail_column(long.models[0], "finish_reason")
        if usual:
            columns.setdefault("finish_reason", usual)
    return columns


def read_column_inputs(long: LongTable, leaks: Leaks, settings: ImportSettings) -> list[ColumnInput]:
    found = []
    for kind in (kind for kind in KINDS if kind.reads_columns):
        named = _named_columns(kind, long, settings)
        # What the small model gave is in its own rows, whatever a file of inputs calls the true answer.
        tables = {argument: long.own if kind.after else long.holder(column) for argument, column in named.items()}
        columns = {argument: tables[argument].require(column) for argument, column in named.items()}
        leaks.refuse(f"the {kind.name}", columns.values())
        leaks.refuse_if_it_varies(f"the {kind.name}", columns.values())
        batch = {argument: argument_values(kind, argument, tables[argument], columns[argument]) for argument in columns}
        if columns:
            found.append(ColumnInput(kind, columns, batch))
    return found
