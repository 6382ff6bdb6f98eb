"""Each of a pool's models' outcome, answer, log-probability, cost and tokens. What a model lacks stays missing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.long.fair_marks import fair_inputs
from router_heads.importing.long.models import ModelLog
from router_heads.importing.results.base import ResultReader
from router_heads.importing.results.checks import (
    extreme_warnings,
    feature_warnings,
    guessed_column_warnings,
    totals_warnings,
)
from router_heads.importing.results.costs import components, cost_unit, read_costs
from router_heads.importing.results.details import detail_column, read_logprobs, read_tokens, stated_logprob_kind
from router_heads.importing.results.outcome_cells import outcome_rule, stray_cells
from router_heads.importing.results.predictions import punctuation_warnings, right_predictions
from router_heads.importing.tables.table import Table
from router_heads.pairs.manifest import FAIR, Description, PoolModel
from router_heads.pairs.writing import SplitData


class PoolReader(ResultReader):
    def _outcomes(self, model: ModelLog, table: Table) -> np.ndarray:
        if not self.labels:
            return table.outcomes(model.outcomes[0], self.settings.scale)
        return right_predictions(table, model.outcomes[0], self.long.texts(self.labels[0]))

    def _all_outcomes(self) -> np.ndarray:
        return np.column_stack(list(map(self._outcomes, self.long.models, self.long.tables)))

    def drop_unusable(self) -> None:
        long = self.long
        if len(self.labels) > 1:
            raise InputError("A pool has one outcome for each input and model. Import several events as a pair.")
        for label in self.labels:
            long.drop(long.holder(label), long.texts(label) == "", label, "is no answer")
        outcomes = self._all_outcomes()
        for model, table, own in zip(long.models, long.tables, outcomes.T, strict=True):
            column = model.outcomes[0]
            if not self.labels:
                long.rejects.add(
                    table, stray_cells(table, column, own, self.settings), column, outcome_rule(self.settings)
                )
            if np.isnan(own).all():
                raise InputError(
                    f"{table.source}: {model.name!r} has no outcome in {column!r}. --models leaves it out."
                )
        unanswered = np.isnan(outcomes).all(axis=1)
        if unanswered.any():
            long.notes.append(f"{unanswered.sum():,} inputs have no model's outcome, and are left out.")
            long.keep(np.flatnonzero(~unanswered))
        long.drop_bad_ids(~np.isnan(outcomes[~unanswered]))

    def _read_details(self, at: int) -> None:
        model = self.long.models[at]
        table = self.long.tables[at]
        named = {"answer": self.settings.answer, "logprob": self.settings.logprob}
        for role in ("answer", "logprob", "finish_reason", "input_tokens", "output_tokens"):
            column = detail_column(model, role, named.get(role))
            if column is None:
                continue
            if role == "logprob":
                values, kind = read_logprobs(table, column)
                if not np.isnan(values).all():
                    self.logprob_kinds[at] = self.settings.logprob_kind or stated_logprob_kind(table) or kind
            elif role.endswith("_tokens"):
                values = read_tokens(table, column, blank=True)
            else:
                values = table.texts(column)
            self.more_columns[f"{role}_{at}"] = values
            self.read_from[at][role] = column

    def _cost_warnings(self) -> list[str]:
        warnings = []
        for model, cost, ran in zip(self.long.models, self.costs, self.ran.T, strict=True):
            known = int((ran & ~np.isnan(cost.values)).sum()) if cost else 0
            if cost and not known:
                warnings.append(f"{model.name!r} has no cost on any of its rows.")
            elif cost and known < ran.sum():
                warnings.append(
                    f"{model.name!r} has a cost on {known:,} of its {ran.sum():,} rows; their mean is used."
                )
        return warnings

    def read(self) -> None:
        long = self.long
        self.outcomes = self._all_outcomes()
        self.ran = ~np.isnan(self.outcomes)
        self.outcome_columns = {f"outcome_{at}": own for at, own in enumerate(self.outcomes.T)}
        self.more_columns = {f"ran_{at}": ran for at, ran in enumerate(self.ran.T) if not ran.all()}
        self.fair_column, self.fair = fair_inputs(long, self.settings)
        if self.fair_column:
            self.more_columns[FAIR] = self.fair
        self.read_from = [{"outcome": model.outcomes[0]} for model in long.models]
        self.logprob_kinds: dict[int, str] = {}
        self.costs = read_costs(long, self.settings)
        for at, cost in enumerate(self.costs):
            if cost and cost.read_from:
                self.more_columns[f"cost_{at}"] = np.asarray(cost.values)
                self.read_from[at]["cost"] = cost.read_from
            self._read_details(at)
        for role, column in (("answer", self.settings.answer), ("logprob", self.settings.logprob)):
            if column and not any(role in found for found in self.read_from):
                raise InputError(f"No model has a column {column!r}. There are {listing(long.own.columns, 30)}.")
        long.warnings += totals_warnings(self.outcomes) + self._cost_warnings()
        by_model = {repr(model.name): outcomes for model, outcomes in zip(long.models, self.outcomes.T, strict=True)}
        long.warnings += extreme_warnings(by_model, from_labels=bool(self.labels))
        long.warnings += guessed_column_warnings(long, self.settings)
        if self.labels:
            long.warnings += punctuation_warnings(long, self.labels)
        if any(self.costs) and cost_unit(self.costs, self.settings) == "units":
            long.notes.append("The costs have no unit; --cost-unit USD names one.")

    def understood(self) -> dict[str, list[str]]:
        named = self.settings.model_column
        fair = [self.fair_column] if self.fair_column else []
        return {"label": self.labels, "model": [named] if named else [], "fair": fair}

    def described(self, about: Description, splits: Mapping[str, SplitData], outside_test: np.ndarray) -> Description:
        about = replace(about, warnings=about.warnings + feature_warnings(splits["train"]))
        if not any(self.costs):
            return about
        unit = cost_unit(self.costs, self.settings)
        return replace(about, costs={unit: components(self.settings)}, row_cost_unit=unit)

    def pool_models(self, outside_test: np.ndarray) -> list[PoolModel]:
        models = []
        for at, (model, cost) in enumerate(zip(self.long.models, self.costs, strict=True)):
            ran = self.ran[:, at]
            stored = PoolModel(
                model.name,
                rows=int(ran.sum()),
                right=round(float(self.outcomes[ran, at].sum()), 6),
                cost=cost.mean(ran & outside_test & self.fair) if cost else None,
                row_costs=cost is not None and not np.isnan(np.asarray(cost.values)[ran]).any(),
                logprob=self.logprob_kinds.get(at),
                read_from=self.read_from[at],
            )
            models.append(stored)
        return models
