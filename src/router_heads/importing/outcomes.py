"""From outcome or prediction columns to `Outcomes`."""

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.formats import LABELS, OUTCOMES
from router_heads.importing.joining import Joined
from router_heads.importing.settings import ImportSettings
from router_heads.importing.sides import Side, columns_of
from router_heads.importing.tables.cells import BLANKS
from router_heads.importing.tables.table import NOT_AN_OUTCOME, Table, same_answers
from router_heads.protocol.outcomes import MISSING, Outcomes


class OutcomeReader:
    def __init__(self, joined: Joined, small: Side, large: Side, settings: ImportSettings) -> None:
        self.joined, self.columns = joined, {"small": small.columns, "large": large.columns}
        self.labels = columns_of(joined.inputs or joined.small, settings.label)
        counts = [len(small.columns), len(large.columns)] + [len(self.labels)] * bool(self.labels)
        if len(set(counts)) > 1:
            raise InputError(f"--small, --large and --label need one column for each event; got {counts}.")
        self.f1 = (settings.metric or ("macro_f1" if len(self.labels) > 1 else "accuracy")) == "macro_f1"
        if self.f1 and not self.labels:
            raise InputError("Macro-F1 needs each event's truth: name its column with --label.")
        self.events = (self.labels or small.columns) if self.f1 or counts[0] > 1 else []

    def _table(self, model: str) -> Table:
        return self.joined.small if model == "small" else self.joined.large

    def _unusable(self, table: Table, column: str, *, blank_allowed: bool = False) -> tuple[np.ndarray, str]:
        if not self.labels:
            bad = np.isnan(table.outcomes(column))
            if (
                bad.any()
                and (filled := bad & ~np.isin(np.char.lower(table.texts(column).astype("U8")), list(BLANKS))).mean()
                > 0.2
            ):
                rule = f"{NOT_AN_OUTCOME}. If the column holds predictions, name the true answers with --label"
                table.refuse(filled, column, rule)  # too many to be stray cells, so not to be dropped either
            return bad, NOT_AN_OUTCOME
        if not self.f1:
            return table.texts(column) == "", "is no answer"
        values, unreadable = table.parse(column, words=True)
        return unreadable | ~(np.isin(values, (0, 1)) | (np.isnan(values) & blank_allowed)), "is not true or false"

    def drop_unusable(self) -> None:
        joined = self.joined
        for label in self.labels:
            bad, rule = self._unusable(table := joined.holder(label), label)
            joined.drop(table, bad, label, rule)
        for model, columns in self.columns.items():
            for column in columns:
                bad, rule = self._unusable(table := self._table(model), column, blank_allowed=True)
                joined.drop(table, bad, column, rule, without_large=model == "large")
        if self.f1:  # one blank event is a missing prediction; a wholly blank row may never have been asked
            blank = np.all([joined.large.texts(column) == "" for column in self.columns["large"]], axis=0)
            rule = "is one of a row with no prediction at all (write `null` for a model that gave none)"
            joined.drop(joined.large, blank, self.columns["large"][0], rule, without_large=True)

    def doubts(self, outcomes: Outcomes) -> list[str]:
        """Warnings about columns that may have been read as something that they are not."""
        if self.labels:
            never = [model for model in self.columns if not self.f1 and not getattr(outcomes, model).any()]
            return [f"No prediction of the {model} model equals its label. Are both written alike?" for model in never]
        table, named = self.joined.small, " ".join(self.columns["small"]).casefold()
        label = table.find(*LABELS)
        if label and not any(word in named for word in OUTCOMES) and np.isin(table.outcomes(label), (0, 1)).all():
            return [
                f"{listing(self.columns['small'] + self.columns['large'])} are read as right or wrong, and the column "
                f"{label!r} is not used. If they are predictions of it, import again with --label."
            ]
        return []

    def read(self) -> Outcomes:
        def answers(model: str) -> np.ndarray:
            table, columns = self._table(model), self.columns[model]
            if self.labels and not self.f1:
                pairs = zip(columns, self.labels, strict=True)
                return np.column_stack([same_answers(table.texts(c), self.joined.texts(label)) for c, label in pairs])
            return np.nan_to_num(np.column_stack([table.outcomes(column) for column in columns]), nan=MISSING)

        truth = np.column_stack([self.joined.holder(name).outcomes(name) for name in self.labels]) if self.f1 else None
        return Outcomes(answers("small"), answers("large"), truth)
