"""A pair's outcomes, from columns of outcomes or of predictions, and its costs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.logs.usual import LABELS, OUTCOMES
from router_heads.importing.long.table import LongTable
from router_heads.importing.results.base import ResultReader
from router_heads.importing.results.checks import (
    escalation_warning,
    extreme_warnings,
    guessed_column_warnings,
    pair_warnings,
    totals_warnings,
)
from router_heads.importing.results.costs import components, cost_unit, read_costs
from router_heads.importing.results.details import detail_column
from router_heads.importing.results.outcome_cells import outcome_rule, stray_cells
from router_heads.importing.results.predictions import punctuation_warnings, right_predictions
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.table import Table
from router_heads.pairs.manifest import Description
from router_heads.pairs.writing import SplitData, outcome_columns
from router_heads.protocol.outcomes import MISSING, Outcomes

ROLES = ("small", "large")


class PairReader(ResultReader):
    def __init__(self, long: LongTable, settings: ImportSettings) -> None:
        super().__init__(long, settings)
        self.small, self.large = long.models
        counts = [len(columns) for columns in (self.small.outcomes, self.large.outcomes, self.labels) if columns]
        if len(set(counts)) > 1:
            raise InputError(f"--small, --large and --label need one column for each event; got {counts}.")
        self.f1 = (settings.metric or ("macro_f1" if len(self.labels) > 1 else "accuracy")) == "macro_f1"
        if self.f1 and not self.labels:
            raise InputError("Macro-F1 needs each event's truth: name its column with --label.")
        self.events = (self.labels or self.small.outcomes) if self.f1 or counts[0] > 1 else []

    def _unusable(self, table: Table, column: str, *, blank_allowed: bool = False) -> tuple[np.ndarray, str]:
        if not self.labels:
            outcomes = table.outcomes(column, self.settings.scale)
            stray_cells(table, column, outcomes, self.settings)
            return np.isnan(outcomes), outcome_rule(self.settings)
        if not self.f1:
            return table.texts(column) == "", "is no answer"
        values, unreadable = table.parse(column, words=True)
        return unreadable | ~(np.isin(values, (0, 1)) | (np.isnan(values) & blank_allowed)), "is not true or false"

    def drop_unusable(self) -> None:
        long = self.long
        for label in self.labels:
            bad, rule = self._unusable(long.holder(label), label)
            long.drop(long.holder(label), bad, label, rule)
        for at, model in enumerate(long.models):
            for column in model.outcomes:
                bad, rule = self._unusable(long.tables[at], column, blank_allowed=True)
                long.drop(long.tables[at], bad, column, rule, without_large=model is self.large)
        if self.f1:  # one blank event is a missing prediction; a wholly blank row may never have been asked
            blank = np.all([long.tables[1].texts(column) == "" for column in self.large.outcomes], axis=0)
            rule = "is one of a row with no prediction at all (write `null` for a model that gave none)"
            long.drop(long.tables[1], blank, self.large.outcomes[0], rule, without_large=True)
        long.drop_bad_ids()  # last, since the twin of a row without outcomes is no repeat

    def _answers(self, table: Table, columns: list[str]) -> np.ndarray:
        if self.labels and not self.f1:
            pairs = zip(columns, self.labels, strict=True)
            return np.column_stack([right_predictions(table, name, self.long.texts(label)) for name, label in pairs])
        values = np.column_stack([table.outcomes(column, self.settings.scale) for column in columns])
        return np.nan_to_num(values, nan=MISSING)

    def _doubts(self, outcomes: Outcomes) -> list[str]:
        """Warnings about columns that may have been read as something that they are not."""
        doubts = [] if self.events else totals_warnings(self.outcomes)
        if self.labels and not self.f1:
            doubts += punctuation_warnings(self.long, self.labels)
        if not self.f1:
            for role in ROLES:
                doubts += extreme_warnings(
                    {f"the {role} model": getattr(outcomes, role)}, from_labels=bool(self.labels)
                )
        if self.labels:
            return doubts
        doubts += guessed_column_warnings(self.long, self.settings)
        table = self.long.own
        named = " ".join(self.small.outcomes).casefold()
        is_guessed = self.small.log.is_plain and not any(word in named for word in OUTCOMES)
        label = table.find(*LABELS) if is_guessed else None
        if label and not table.column(label).bulky and np.isin(table.outcomes(label), (0, 1)).all():
            doubts.append(
                f"{listing(self.small.outcomes + self.large.outcomes)} are read as right or wrong, and the column "
                f"{label!r} is not used. If they are predictions of it, import again with --label."
            )
        return doubts

    def read(self) -> None:
        long = self.long
        truth = np.column_stack([long.holder(name).outcomes(name) for name in self.labels]) if self.f1 else None
        small, large = (
            self._answers(table, model.outcomes) for model, table in zip(long.models, long.tables, strict=True)
        )
        outcomes = Outcomes(small, large, truth)
        self.pair_outcomes = outcomes
        self.outcomes = np.hstack([outcomes.small, outcomes.large])
        self.outcome_columns = outcome_columns(outcomes)
        self.costs = read_costs(long, self.settings)
        self.more_columns = {
            f"{role}_cost": cost.values
            for role, cost in zip(ROLES, self.costs, strict=True)
            if cost and isinstance(cost.values, np.ndarray)
        }
        if long.rejects.without_large:
            long.warnings.append(escalation_warning(long.rejects.without_large))
        long.warnings += self._doubts(outcomes)
        unused = None if self.costs[1] else detail_column(self.large, "cost")
        if unused:
            long.notes.append(f"The column {unused!r} is not used; --cost, or --small-cost and --large-cost, take it.")

    def understood(self) -> dict[str, list[str]]:
        found = {"small": self.small.outcomes, "large": self.large.outcomes, "label": self.labels}
        for role, cost in zip(ROLES, self.costs, strict=True):
            if cost and cost.read_from:
                found[f"{role}_cost"] = [cost.read_from]
        return found

    def described(self, about: Description, splits: Mapping[str, SplitData], outside_test: np.ndarray) -> Description:
        unit = cost_unit(self.costs, self.settings)
        small, large = (cost.mean(outside_test) if cost else None for cost in self.costs)
        return replace(
            about,
            small=self.small.name,
            large=self.large.name,
            events=self.events,
            costs={} if large is None else {unit: components(self.settings, small or 0.0, large)},
            row_cost_unit=unit if "large_cost" in self.more_columns else None,
            warnings=about.warnings + pair_warnings(splits, self.events),
        )
