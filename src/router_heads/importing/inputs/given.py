"""The features that a user brings: arrays, and the small model's confidence, probabilities and hidden state."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from router_heads.errors import InputError, unknown
from router_heads.features.branches import READY_MADE, STORED
from router_heads.features.featuriser import Batch, FeatureForm
from router_heads.features.kinds.confidence import STATISTICS, Confidence
from router_heads.features.kinds.image import slotted
from router_heads.features.rows import Picked, Rows, whole
from router_heads.importing.inputs.arrays import checked_array, matching_columns, names_columns
from router_heads.importing.inputs.leaks import Leaks
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings

_STATISTICS = ("confidence", "margin", "entropy")


@dataclass
class GivenFeatures:
    long: LongTable
    leaks: Leaks
    form: FeatureForm
    features: dict[str, Rows] = field(default_factory=dict)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)

    def _read(self, name: str, value: Any) -> Rows:
        long = self.long
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not names_columns(value):
            return Picked(checked_array(value, name, long.inputs_read), long.positions)
        try:
            table = long.input_tables[0]
            columns = matching_columns(table, value)
        except InputError:
            table = long.own
            columns = matching_columns(table, value)
        self._note(name, columns)
        return np.hstack([table.vectors(column) for column in columns])

    def _note(self, name: str, columns: list[str]) -> None:
        self.leaks.refuse(name, columns)
        self.leaks.refuse_if_it_varies(name, columns)
        self.columns[name] = columns

    def add(self, branch: str, rows: Rows) -> None:
        if branch in self.features:
            raise InputError(f"The {branch} branch is given twice.")
        if len(rows.shape) == 3:  # an empty slot is all zeros
            parts = np.array_split(np.arange(rows.shape[0]), 1 + rows.shape[0] // 1000)
            self.form.recipes["image_slots"] = rows.shape[1]
            rows = slotted(rows, np.concatenate([(rows[part] != 0).any(axis=2) for part in parts]))
        self.features[branch] = rows

    def _add_confidence(self, batch: Batch) -> None:
        featuriser = Confidence().fit(batch)
        featuriser.store(self.form)
        made = featuriser.transform(batch)
        for branch in ("confidence", "output"):
            if branch in made:
                self.add(branch, made[branch])
        statistics = whole(made[STATISTICS]).T if STATISTICS in made else [batch["confidence"]]
        self.statistics = dict(zip(_STATISTICS, statistics, strict=False))

    def read(self, settings: ImportSettings) -> "GivenFeatures":
        if settings.probabilities is not None:
            self._add_confidence({"probabilities": self._read("probabilities", settings.probabilities)})
        if settings.confidence:
            table = self.long.holder(settings.confidence)
            self._note("confidence", [table.require(settings.confidence)])
            values = table.numbers(settings.confidence, blank=True)
            table.refuse((values < 0) | (values > 1), settings.confidence, "is not a confidence in 0-1")
            self._add_confidence({"confidence": values})
        if settings.hidden is not None:
            self.add("hidden", self._read("hidden", settings.hidden))
        for branch, value in settings.features.items():
            if branch not in STORED:
                raise unknown("branch", branch, STORED)
            if branch in READY_MADE:
                self.add(branch, self._read(branch, value))
        return self
