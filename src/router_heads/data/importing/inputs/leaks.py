"""Refuses as an input whatever a router would not know when it decides."""

import re
from collections.abc import Collection

import numpy as np

from router_heads.data.importing.column_names import DETAILS, name_words
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import detail_column, model_spellings
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import name_key
from router_heads.errors import DoubtError, listing

_SHORTEST_NAME = 3  # `a_1` need not be about a model called `a`


def _is_about(column: str, name: str) -> bool:
    """Tell whether a column's name is a model's name, or starts or ends with it next to a separator."""
    key = re.escape(name_key(name))
    separators = "|" if len(name) < _SHORTEST_NAME else "|_./:"
    return bool(re.fullmatch(rf"{key}([{separators}].*)?|.*[{separators}]{key}", name_key(column), re.DOTALL))


def _is_known_cost(column: str, settings: ImportSettings) -> bool:
    """Tell whether the column of the large model's cost is known before its call, as the input's size is."""
    words = name_words(column)
    is_size = bool(words & {"tokens", "length", "characters"}) and not words & {"output", "completion", "total"}
    return is_size or column in (settings.small_cost, settings.confidence)


class Leaks:
    """The check for leaks, which are columns that a router could not know when it decides.

    A pair's router decides after the small model has answered, and a pool's before any model has.
    """

    def __init__(self, long: LongTable, labels: list[str], settings: ImportSettings) -> None:
        """Gather the forbidden columns, and the names of the models that are and are not called before the decision."""
        self.long = long
        self.is_pool = settings.pool
        first = long.models[0]
        called = [] if self.is_pool else [first]
        uncalled = long.models[len(called) :]
        self._called_names = [name for model in called for name in model_spellings(model)]
        self._uncalled_names = [name for model in uncalled for name in model_spellings(model)]
        self._uncalled_names += [name for name in first.log.models if name not in self._called_names]
        self._forbidden_columns = {long.holder(name).require(name) for name in labels}
        self._forbidden_columns.update(name for log in long.input_logs for name in log.references)
        if not labels:
            self._forbidden_columns.update(first.outcomes)
        if self.is_pool or not first.log.is_plain:  # a plain table's other `score` may be a confidence
            self._forbidden_columns.update(first.log.outcomes, first.log.doubtful)
        for model in uncalled:
            if model.log is first.log:
                self._forbidden_columns.update(
                    model.outcomes, filter(None, (detail_column(model, role) for role in DETAILS))
                )
        if self.is_pool:
            self._forbidden_columns.update(filter(None, (settings.answer, settings.logprob, settings.cost)))
            return
        self._uncalled_names.append("large")
        cost = settings.large_cost
        if long.is_one_table and isinstance(cost, str) and not _is_known_cost(cost, settings):
            self._forbidden_columns.update(long.first_rows.present(cost))

    def _is_about_an_uncalled_model(self, column: str) -> bool:
        """Tell whether a column is about a model not yet called. The longest name that fits decides whose it is."""
        called_length, uncalled_length = (
            max((len(name) for name in names if _is_about(column, name)), default=0)
            for names in (self._called_names, self._uncalled_names)
        )
        return uncalled_length > called_length

    def forbids(self, column: str) -> bool:
        """Tell whether a column is a leak: a forbidden column, a path into one, or about a model not yet called."""
        is_path = not any(column in table.columns for table in self.long.input_tables)
        leads_into_forbidden = is_path and any(column.startswith(f"{name}.") for name in self._forbidden_columns)
        return column in self._forbidden_columns or leads_into_forbidden or self._is_about_an_uncalled_model(column)

    def refuse(self, use: str, columns: Collection[str]) -> None:
        """Raise a `DoubtError` if any of the columns is a leak. `use` says in the message what they were meant for."""
        leaks = [name for name in columns if self.forbids(name)]
        if leaks:
            whose = "a model" if self.is_pool else "the large model"
            raise DoubtError(
                f"{listing(leaks)} cannot be used as {use}: a router does not know the label, the outcomes or "
                f"anything from {whose} when it decides. If a column is known by then, rename it so that it does not "
                "contain the model's name."
            )

    def refuse_if_it_varies(self, use: str, columns: Collection[str]) -> None:
        """Refuse a column that differs between a pool's models for one input, since it came from their calls."""
        long = self.long
        if not self.is_pool or long.is_one_table:
            return
        for column in (name for name in columns if long.holder(name) is long.first_rows):
            input_texts = long.first_rows.texts(column)
            for model_texts in (table.texts(column) for table in long.tables if table.find(column)):
                if np.any((input_texts != model_texts) & (model_texts != "")):
                    raise DoubtError(
                        f"{column!r} cannot be used as {use}: it differs between models for the same input, so a "
                        "router would not know it before it calls one."
                    )
