"""A pair from logs: which are its small and its large model, and their outcomes and costs.

The two are columns of a wide table, or each has rows of its own. The columns hold outcomes or predictions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from router_heads.data.importing.column_names import LABELS, OUTCOMES, outcome_like
from router_heads.data.importing.costs import components, cost_column, cost_unit, read_costs
from router_heads.data.importing.log import Log
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import (
    ModelLog,
    columns_of,
    detail_column,
    has_columns,
    logs_by_model,
    named_model,
    own_rows,
    stacked,
)
from router_heads.data.importing.outcomes import (
    ResultReader,
    extreme_warnings,
    feature_warnings,
    guessed_column_warnings,
    outcome_rule,
    punctuation_warnings,
    right_predictions,
    stray_cells,
    totals_warnings,
)
from router_heads.data.importing.settings import ImportSettings, Names, names
from router_heads.data.importing.suggestions import AS_A_LONG_LOG, could_be_outcome, most_ids_repeat
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.table import Table
from router_heads.data.manifest import Description
from router_heads.data.writing import SplitData, outcome_columns, outcomes_of
from router_heads.errors import InputError, listing
from router_heads.protocol.outcomes import FEWEST_CASES, HARM, MISSING, Outcomes, case_counts, scarcity_warnings

_USUAL_COLUMNS = (("small", "large"), ("small_correct", "large_correct"), ("weak", "strong"))

_ROLES = ("small", "large")
# The gap in accuracy between train and validation that is warned of, and the standard errors that it must pass.
SHIFT = 0.05
SHIFT_Z = 3.0


def model_columns(log: Log, wanted: Names) -> list[str]:
    """Return a model's columns in a wide table, or none.

    The model may be named by a part of its name, as `mixtral` for `mistralai/mixtral-8x7b-chat`.
    """
    if has_columns(log.table, wanted):
        return [log.table.require(name) for name in columns_of(log.table, wanted)]
    keys = [name_key(name) for name in names(wanted)]
    matches = [column for model, column in log.models.items() if name_key(model) in keys]
    matches = matches or [column for key in keys for model, column in log.models.items() if key in name_key(model)]
    return matches if len(matches) == 1 else []


def _mean_cost(log: Log, column: str) -> float:
    """Return the mean cost of the model whose outcomes are in this column of a wide table."""
    cost = detail_column(ModelLog(column, log, [column], is_wide=True), "cost")
    return float(np.nanmean(log.table.numbers(str(cost), blank=True)))


def _is_misread(logs: Sequence[Log], columns: list[str], settings: ImportSettings) -> bool:
    """Tell whether two columns only look like models, as two settings do in files that have the same ids."""
    if all(could_be_outcome(column, [log.table for log in logs]) for column in columns):
        return False
    if not all(log.table.has(*columns) for log in logs):
        return True
    return all(most_ids_repeat(stacked(logs), column, settings) for column in columns)


def _default_columns(logs: Sequence[Log], settings: ImportSettings) -> tuple[list[str], list[str]]:
    """Return the small and the large model's columns where the user named none, or two empty lists if unclear.

    Usual names such as `small` and `large` go first, then the cheapest and the most expensive model, and then the order
    of a table's only two columns of outcomes.
    """
    log = logs[0]
    for small, large in _USUAL_COLUMNS:
        if log.table.has(small, large):
            return [small], [large]
    columns = list(log.models.values())
    has_own_rows = settings.outcome and (log.model_column or len(logs) > 1)
    if not columns and not log.outcomes and log.is_plain and not has_own_rows:
        columns = outcome_like(log.table, scale=settings.scale)
        if len(columns) == 2 and _is_misread(logs, columns, settings):
            return [], []
    if log.cost_unit and len(columns) > 1:
        columns.sort(key=lambda column: _mean_cost(log, column))
        log.notes.append(
            "The cheapest model is taken as small and the most expensive as large; --small and --large choose."
        )
    elif len(columns) == 2:
        log.notes.append(f"{columns[0]!r} is taken as the small model because its column comes first.")
    else:
        return [], []
    return columns[:1], columns[-1:]


def _wide_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog] | None:
    """Return the two models if they are columns of one table, and else None."""
    first = logs[0]
    if settings.small:
        small = model_columns(first, settings.small)
        large = model_columns(first, settings.large)
    else:
        small, large = _default_columns(logs, settings)
    if not (small and large) or (small == large and len(logs) > 1):
        return None
    if small == large:
        raise InputError(f"--small and --large both name {listing(small)}.")
    for log in logs:
        for column in (*small, *large):
            log.table.require(column)
    log = stacked(logs)
    model_of = {column: model for model, column in first.models.items()}
    return [
        ModelLog(model_of.get(columns[0], columns[0]) if len(columns) == 1 else role, log, columns, is_wide=True)
        for role, columns in (("small", small), ("large", large))
    ]


def _named_models(logs: Sequence[Log], models: dict[str, list[Log]], settings: ImportSettings) -> list[str]:
    """Return the models that --small and --large name. Where there are only two, those may name columns instead."""
    tables = [model_logs[0].table for model_logs in models.values()]
    if len(models) == 2 and has_columns(tables[0], settings.small):
        for name in columns_of(tables[1], settings.large):
            tables[1].require(name)
        return list(models)
    columns = [model_columns(logs[0], value) for value in (settings.small, settings.large)]
    if len(models) == 1 and any(columns):  # one of two columns is misspelt
        for name in columns_of(logs[0].table, settings.large if columns[0] else settings.small):
            logs[0].table.require(name)
    return [named_model(names(value)[0], models) for value in (settings.small, settings.large)]


def pair_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    """Return the small model and the large one."""
    if bool(settings.small) != bool(settings.large):
        raise InputError("Give both --small and --large, or neither.")
    wide = _wide_models(logs, settings)
    if wide:
        return wide
    models = logs_by_model(logs)
    if len(logs) == 2 and len(models) == 1:
        models = {f"{role} ({next(iter(models))})": [log] for role, log in zip(_ROLES, logs, strict=True)}
    chosen = _named_models(logs, models, settings) if settings.small else list(models)
    if len(set(chosen)) != 2 or (len(logs) == 1 and not settings.small and not logs[0].is_cheapest_first):
        choices = list(models) if len(models) > 1 else list(logs[0].models) or logs[0].table.columns
        raise InputError(
            f"{logs[0].table.source}: say which two models to use, with --small and --large, or keep all with --pool. "
            f"There are {listing(choices, 30)}." + (f" {AS_A_LONG_LOG}" if len(logs[0].table) == 1 else "")
        )
    by_task = any(len(models[model]) > 1 for model in chosen)
    all_logs = [log for model in chosen for log in models[model]]
    return [
        own_rows(model, models[model], wanted, settings, by_task=by_task, all_logs=all_logs)
        for model, wanted in zip(chosen, (settings.small, settings.large), strict=True)
    ]


def _escalation_warning(dropped: int) -> str:
    return (
        f"{dropped:,} rows without the large model's outcome were dropped. If the large model answered only the rows "
        "that were escalated, the remaining rows are not a fair sample, and every figure and threshold from this pair "
        "is biased."
    )


def _small_test_warnings(outcomes_by_split: Mapping[str, Outcomes], test_rows: int) -> list[str]:
    """Warn of a test split with too few rescues or harms, judging by the rates in train and validation."""
    counts = np.array([case_counts(outcomes) for outcomes in outcomes_by_split.values()])
    expected = counts.sum(axis=0).min() * test_rows / sum(map(len, outcomes_by_split.values()))
    if counts.min() < FEWEST_CASES or expected >= FEWEST_CASES:
        return []
    rarest = {0: "a rescue", 1: "a harm"}.get(int(counts.sum(axis=0).argmin()), "its rarest event")
    return [
        f"At the rates of train and validation, the test split has only about {expected:.0f} row(s) with "
        f"{rarest}: too few to judge a router reliably (aim for {FEWEST_CASES})."
    ]


def pair_warnings(splits: Mapping[str, SplitData], events: Sequence[str]) -> list[str]:
    """Warn of splits that are too small or not alike. No test outcome is read for this."""
    outcomes_by_split = {name: outcomes_of(splits[name].rows) for name in ("train", "validation")}
    warnings = [
        text for name, outcomes in outcomes_by_split.items() for text in scarcity_warnings(name, outcomes, events)
    ]
    warnings += _small_test_warnings(outcomes_by_split, len(splits["test"].rows))
    states = {name: outcomes.states for name, outcomes in outcomes_by_split.items()}
    # The small model is right where both are (state 0), and where calling the large one would harm.
    train, validation = (split_states[:, 0] + split_states[:, HARM] for split_states in states.values())
    standard_error = np.sqrt(train.var() / len(train) + validation.var() / len(validation))
    if abs(train.mean() - validation.mean()) > max(SHIFT, SHIFT_Z * standard_error):
        warnings.append(
            f"The small model is right on {train.mean():.1%} of train and {validation.mean():.1%} of validation. If "
            "it was trained on one of them, thresholds will escalate a different share of new inputs than they "
            "promise."
        )
    return warnings + feature_warnings(splits["train"])


class PairReader(ResultReader):
    """Reads a pair's outcomes and costs from the long table."""

    def __init__(self, long: LongTable, settings: ImportSettings) -> None:
        super().__init__(long, settings)
        self.small, self.large = long.models
        counts = [len(columns) for columns in (self.small.outcomes, self.large.outcomes, self.labels) if columns]
        if len(set(counts)) > 1:
            raise InputError(f"--small, --large and --label need one column for each event; got {counts}.")
        # With macro-F1, the models' columns are kept as predictions. Otherwise they become right or wrong.
        self.f1 = (settings.metric or ("macro_f1" if len(self.labels) > 1 else "accuracy")) == "macro_f1"
        if self.f1 and not self.labels:
            raise InputError("Macro-F1 needs each event's truth: name its column with --label.")
        self.events = (self.labels or self.small.outcomes) if self.f1 or counts[0] > 1 else []

    def _unusable(self, table: Table, column: str, *, blank_allowed: bool = False) -> tuple[np.ndarray, str]:
        """Return flags for the cells of a column that cannot be used, and the words that say why.

        `blank_allowed` matters only for macro-F1, where a blank prediction counts as a missing one.
        """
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
        for index, model in enumerate(long.models):
            for column in model.outcomes:
                bad, rule = self._unusable(long.tables[index], column, blank_allowed=True)
                long.drop(long.tables[index], bad, column, rule, without_large=model is self.large)
        if self.f1:  # one blank event is a missing prediction; a wholly blank row may never have been asked
            blank = np.all([long.tables[1].texts(column) == "" for column in self.large.outcomes], axis=0)
            rule = "is one of a row with no prediction at all (write `null` for a model that gave none)"
            long.drop(long.tables[1], blank, self.large.outcomes[0], rule, without_large=True)
        long.drop_bad_ids()  # last, since an id no longer repeats once its row without outcomes is dropped

    def _read_results(self, table: Table, columns: list[str]) -> np.ndarray:
        """Return one model's results as `(rows, events)`: its outcomes or, for macro-F1, its predictions."""
        if self.labels and not self.f1:
            pairs = zip(columns, self.labels, strict=True)
            return np.column_stack([right_predictions(table, name, self.long.texts(label)) for name, label in pairs])
        values = np.column_stack([table.outcomes(column, self.settings.scale) for column in columns])
        return np.nan_to_num(values, nan=MISSING)

    def _doubt_warnings(self, outcomes: Outcomes) -> list[str]:
        """Return warnings about columns that may have been read as something that they are not."""
        doubts = [] if self.events else totals_warnings(self.outcomes)
        if self.labels and not self.f1:
            doubts += punctuation_warnings(self.long, self.labels)
        if not self.f1:
            by_model = {f"the {role} model": getattr(outcomes, role) for role in _ROLES}
            doubts += extreme_warnings(by_model, from_labels=bool(self.labels))
        if self.labels:
            return doubts
        doubts += guessed_column_warnings(self.long, self.settings)
        table = self.long.first_rows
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
            self._read_results(table, model.outcomes) for model, table in zip(long.models, long.tables, strict=True)
        )
        outcomes = Outcomes(small, large, truth)
        self.pair_outcomes = outcomes
        self.outcomes = np.hstack([outcomes.small, outcomes.large])
        self.outcome_columns = outcome_columns(outcomes)
        self.costs = read_costs(long, self.settings)
        self.more_columns = {
            f"{role}_cost": cost.values
            for role, cost in zip(_ROLES, self.costs, strict=True)
            if cost and isinstance(cost.values, np.ndarray)
        }
        if long.rejects.without_large:
            long.warnings.append(_escalation_warning(long.rejects.without_large))
        long.warnings += self._doubt_warnings(outcomes)
        unused = None if self.costs[1] else cost_column(self.large, long.tables[1])
        if unused:
            long.notes.append(
                f"The column {unused!r} is not used. To use it, name it with --cost, or with --small-cost and "
                "--large-cost."
            )

    def understood(self) -> dict[str, list[str]]:
        columns = {"small": self.small.outcomes, "large": self.large.outcomes, "label": self.labels}
        for role, cost in zip(_ROLES, self.costs, strict=True):
            if cost and cost.read_from:
                columns[f"{role}_cost"] = [cost.read_from]
        return columns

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
