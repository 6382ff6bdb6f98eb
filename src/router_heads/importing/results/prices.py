"""A user's price list: what each model charges for a million tokens in and out, and for a call."""

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.long.models import ModelLog
from router_heads.importing.results.details import detail_column, model_spellings, read_amounts, read_tokens
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.file import Reading
from router_heads.importing.tables.reading import open_files
from router_heads.importing.tables.records import table_of
from router_heads.importing.tables.table import Table
from router_heads.pairs.pool import is_without_prefix

# For each count, the columns that may price it, and how many of it a price is for.
_COLUMNS: dict[str, dict[str, float]] = {
    "input_tokens": {"input": 1e6, "input_cost_per_token": 1},
    "output_tokens": {"output": 1e6, "output_cost_per_token": 1},
    "calls": {"call": 1},
}
_NAMES = [name for columns in _COLUMNS.values() for name in columns]
_DATE = r"_(\d{4}_?\d\d_?\d\d|latest)$"
_LAYOUT = "A price list has `model`, and `input` and `output` for a million tokens, or `call` for one call."


def _same_model(listed: str, logged: str) -> bool:
    same_ending = listed.rpartition("/")[2] == logged.rpartition("/")[2]
    return same_ending or is_without_prefix(listed, logged) or is_without_prefix(logged, listed)


def _price_table(source: Any) -> Table:
    """From a table, or from an object that maps each model to its prices."""
    name = "the price list"
    document = source
    if isinstance(source, str | Path | pd.DataFrame):
        file = open_files(source, Reading(["model", *_NAMES]))[0]
        name = file.name
        document = file.document
        if document is None or "model" in document:
            return file.table
    if not isinstance(document, Mapping) or not all(isinstance(own, Mapping) for own in document.values()):
        raise InputError(f"{name} cannot be read. {_LAYOUT}")
    return table_of(
        ({"model": model} | {key: own[key] for key in _NAMES if key in own} for model, own in document.items()), name
    )


class PriceList:
    def __init__(self, source: Any) -> None:
        self.table = _price_table(source)
        if not self.table.find("model") or not self.table.find(*_NAMES):
            raise InputError(f"{self.table.source} has the columns {listing(self.table.columns)}. {_LAYOUT}")
        self.names = self.table.texts("model")
        self._keys = [name_key(name) for name in self.names]

    def row_of(self, spellings: Sequence[str]) -> Table | None:
        """By the model's name; failing that without a provider's prefix, and then without a date too."""
        exact = [name_key(name) for name in spellings]
        undated = [re.sub(_DATE, "", name) for name in exact]
        for wanted, alike in (
            (exact, operator.eq),
            (exact, _same_model),
            (undated, operator.eq),
            (undated, _same_model),
        ):
            rows = [row for row, key in enumerate(self._keys) if any(alike(key, name) for name in wanted)]
            if len(rows) > 1:
                raise InputError(
                    f"{self.table.source} has the prices {listing(self.names[rows])} for {spellings[0]!r}. Keep one."
                )
            if rows:
                return self.table.take(np.array(rows))
        return None

    def rates(self, spellings: Sequence[str]) -> dict[str, float] | None:
        """The price of one of each count that has a price; None if the model is not listed."""
        row = self.row_of(spellings)
        if row is None:
            return None
        rates = {}
        for role, columns in _COLUMNS.items():
            prices = [read_amounts(row, name, blank=True)[0] / per for name, per in columns.items() if row.find(name)]
            price = next((price for price in prices if not np.isnan(price)), None)
            if price is not None:
                rates[role] = float(price)
        if not rates:
            raise InputError(f"{row.place(0)}: {spellings[0]!r} has no price.")
        return rates

    def costs(self, model: ModelLog, table: Table, *, blank: bool) -> np.ndarray | None:
        """Each row's cost; None if the model is not listed."""
        rates = self.rates(model_spellings(model))
        if rates is None:
            return None
        parts = [price * self._counts(model, table, role, blank=blank) for role, price in rates.items() if price]
        return np.asarray(sum(parts, np.zeros(len(table))))

    def _counts(self, model: ModelLog, table: Table, role: str, *, blank: bool) -> np.ndarray:
        if role == "calls":
            return np.ones(len(table))
        column = detail_column(model, role)
        if column is None:
            raise InputError(
                f"{self.table.source} prices the tokens of {model.name!r}, and {table.source} has no column "
                f"{role!r} for it. Add one, or give a price for each call in a column `call`."
            )
        return read_tokens(table, column, blank=blank)

    def unlisted(self, model: str) -> InputError:
        return InputError(f"{self.table.source} has no price for {model!r}. It lists {listing(self.names, 20)}.")
