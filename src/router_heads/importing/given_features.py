"""The features that a user brings: arrays, and the small model's confidence, probabilities and hidden state."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.importing.arrays import Picked, Slots, checked_array, matching_columns, names_columns
from router_heads.importing.joining import Joined
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.writing import Rows
from router_heads.protocol.branches import STORED, confidence_feature
from router_heads.protocol.confidence import confidence_statistics

STATISTICS = ("confidence", "margin", "entropy")


@dataclass
class GivenFeatures:
    joined: Joined
    log_rows: int
    forbidden: Collection[str]  # outcomes, labels and the large model's columns
    features: dict[str, Rows] = field(default_factory=dict)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    recipes: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)

    def _read(self, name: str, value: Any) -> Rows:
        joined = self.joined
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not names_columns(value):
            return Picked(checked_array(value, name, self.log_rows), joined.positions)
        try:
            columns = matching_columns(table := joined.inputs or joined.small, value)
        except InputError:
            columns = matching_columns(table := joined.small, value)
        self._note(name, columns)
        return np.hstack([table.vectors(column) for column in columns])

    def _note(self, name: str, columns: list[str]) -> None:
        refuse_leak(name, columns, self.forbidden)
        self.columns[name] = columns

    def _add(self, branch: str, rows: Rows) -> None:
        if branch in self.features:
            raise InputError(f"The {branch} branch is given twice.")
        if len(rows.shape) == 3:  # an empty slot is all zeros
            parts = np.array_split(np.arange(rows.shape[0]), 1 + rows.shape[0] // 1000)
            self.recipes["image_slots"] = rows.shape[1]
            rows = Slots(rows, np.concatenate([(rows[part] != 0).any(axis=2) for part in parts]))
        self.features[branch] = rows

    def read(self, settings: ImportSettings) -> "GivenFeatures":
        if settings.probabilities is not None:
            given = self._read("probabilities", settings.probabilities)
            parts = np.array_split(np.arange(len(self.joined)), 1 + given.shape[0] * given.shape[1] // 2**20)
            statistics = np.vstack([confidence_statistics(given[part]) for part in parts])
            self.statistics = dict(zip(STATISTICS, statistics.T, strict=True))
            self.features |= {"confidence": confidence_feature(statistics, flagged=False), "output": given}
            self.recipes |= {"confidence": "probabilities", "output": "probabilities"}
        if settings.confidence:
            table = self.joined.holder(settings.confidence)
            self._note("confidence", [table.require(settings.confidence)])
            values = table.numbers(settings.confidence, blank=True)
            table.refuse((values < 0) | (values > 1), settings.confidence, "is not a confidence in 0-1")
            flagged = bool(np.isnan(values).any())
            self._add("confidence", confidence_feature(values[:, None], flagged))
            self.statistics["confidence"], self.recipes["confidence"] = values, "flagged" if flagged else "value"
        hidden = [] if settings.hidden is None else [("hidden", settings.hidden)]
        for branch, value in (*hidden, *settings.features.items()):
            if branch not in STORED:
                raise unknown("branch", branch, STORED)
            self._add(branch, self._read(branch, value))
        return self


def refuse_leak(use: str, columns: Collection[str], forbidden: Collection[str]) -> None:
    if leaks := [name for name in columns if name in forbidden]:
        raise InputError(
            f"{listing(leaks)} cannot be used as {use}: a router does not know the label, the outcomes or anything "
            "from the large model when it decides."
        )
