"""A pool from logs: which are its models, and each one's outcome, answer, log-probability, cost and tokens.

The models are all that the logs have, or those that the user names. What a model lacks stays missing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from router_heads.data.importing.column_names import (
    name_words,
    outcome_like,
    sampled_outcomes,
    says_no_outcome,
    says_wrong,
)
from router_heads.data.importing.costs import ModelCost, components, cost_unit, read_costs
from router_heads.data.importing.durations import read_seconds
from router_heads.data.importing.inputs.requests import row_demands
from router_heads.data.importing.judged import own_grade_columns
from router_heads.data.importing.log import Log
from router_heads.data.importing.long_table import fair_inputs
from router_heads.data.importing.models import (
    FILE_COLUMN,
    ModelLog,
    detail_column,
    logs_by_model,
    model_in_column,
    named_model,
    own_rows,
    read_logprobs,
    stacked,
    stated_logprob_kind,
)
from router_heads.data.importing.options import asked_with, logged_option
from router_heads.data.importing.outcomes import (
    NotOutcomesError,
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
from router_heads.data.importing.settings import ImportSettings, names
from router_heads.data.importing.shared_caches import with_own_caches
from router_heads.data.importing.suggestions import AS_A_LONG_LOG, could_be_outcome, is_constant, most_ids_repeat
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.turns import Turns
from router_heads.data.importing.usage import CACHED, Counts, read_usage
from router_heads.data.manifest import CACHE_SAVING, DECIDED_AT, FAIR, SECONDS, TURN, UNUSABLE, Description, PoolModel
from router_heads.data.writing import SplitData
from router_heads.errors import DoubtError, InputError, listing, unknown
from router_heads.features.kinds.answer import Answer
from router_heads.features.usability import CAUSES, why_logged_answer_is_unusable
from router_heads.wire.chat import Demands
from router_heads.wire.options import Option

MAX_MODELS = 200
# A column with one of these words in its name is not guessed to be a model's outcomes.
_NO_MODEL_WORDS = {
    "conf",
    "prob",
    "probability",
    "logprob",
    "logprobs",
    "token",
    "tokens",
    "latency",
    "seconds",
    "time",
}
_NO_MODEL_WORDS |= {"price", "temperature", "weight", "difficulty", "split", "fold", "seed", "length", "id"}
_NO_MODEL_WORDS |= {"response", "answer", "output", "pred", "prediction", "label", "flag", "fair"}
_DERIVED = {"any", "all", "both", "oracle", "majority", "average", "mean", "total"}  # from the models' outcomes


def _may_be_a_model(column: str) -> bool:
    """Return whether a column's name allows that it holds a model's outcomes."""
    return not (name_words(column) & _NO_MODEL_WORDS or name_key(column).startswith(("is_", "has_")))


def _marked_columns(log: Log, candidates: list[str], settings: ImportSettings) -> dict[str, str]:
    """Return each model's column, where names such as `NAME_correct` mark them. Two for one model are refused."""
    marked: dict[str, list[str]] = {}
    for column in candidates:
        model = model_in_column(column, settings.outcome)
        if model:
            marked.setdefault(model, []).append(column)
    if len(marked) < 2:
        return {}
    # A column that is called just `NAME` could hold the outcomes as well as `NAME_correct` could.
    bare = [] if settings.outcome else outcome_like(log.table, log.table.present(*marked), graded=True)
    for model, columns in marked.items():
        if len(columns) > 1 or bare:
            choices = [["--outcome", column.replace(model, "", 1).strip("|_./: ")] for column in columns]
            if bare:
                choices.append(["--models", *bare])
            rivals = listing([*bare[:1], *columns])
            raise DoubtError(f"{log.table.source}: each of {rivals} could be a model's outcome.", choices)
    return {model: columns[0] for model, columns in marked.items()}


def _by_model(columns: list[str]) -> dict[str, str]:
    """Return the columns keyed by the model in each one's name, or by their full names if two would clash."""
    by_model = {model_in_column(column) or column: column for column in columns}
    return by_model if len(by_model) == len(columns) else {column: column for column in columns}


def _guessed_columns(log: Log, settings: ImportSettings) -> dict[str, str]:
    """Return each model's column of outcomes. Columns that the user names in full are taken as they are."""
    table = log.table
    wanted = names(settings.models)
    if wanted and table.has(*wanted) and not settings.outcome:
        return _by_model(table.present(*wanted))
    candidates = [name for name in table.columns if not name_words(name) & _DERIVED]
    marked = _marked_columns(log, candidates, settings)
    if marked:
        return marked
    if log.outcomes or settings.outcome or settings.label:
        return {}
    used = {name_key(name) for name in settings.hints}
    unclaimed = [name for name in candidates if name_key(name) not in used and _may_be_a_model(name)]
    return {column: column for column in outcome_like(table, unclaimed, graded=True, scale=settings.scale, share=0.5)}


def _likely_models(log: Log, columns: dict[str, str], settings: ImportSettings) -> list[str]:
    """Return the guessed models that leave no doubt.

    A column of numbers in 0-1 among columns of 0 and 1 may be a graded model, or anything else.
    """
    likely = [model for model, column in columns.items() if not says_wrong(column)]
    if settings.scale or any(model != column for model, column in columns.items()):
        return likely
    return [model for model in likely if _is_binary(log, columns[model])] or likely


def _is_binary(log: Log, column: str) -> bool:
    """Return whether all outcomes in a sample of the column are 0 or 1."""
    values = sampled_outcomes(log.table, column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _has_strays(log: Log, column: str, settings: ImportSettings) -> bool:
    """Tell whether import would refuse the column for cells that are no outcome."""
    try:
        strays = stray_cells(log.table, column, log.table.outcomes(column, settings.scale), settings)
    except NotOutcomesError:
        return True
    return bool(strays.any()) and not settings.drop_bad_rows


def _columns_of_no_model(logs: Sequence[Log], log: Log, columns: dict[str, str], settings: ImportSettings) -> set[str]:
    """Return the guessed columns that are settings, counters and the like, if they would get the log refused.

    `log` is the `logs` stacked. One that imports with such columns keeps them and gets a warning, so that its command
    keeps giving the same pool.
    """
    suspects = {column for column in columns.values() if not could_be_outcome(column, [log.table])}
    in_every_file = {column for column in suspects if all(part.table.find(column) for part in logs)}
    if any(most_ids_repeat(log, column, settings) for column in in_every_file):  # each model has separate rows
        return in_every_file
    is_in_doubt = len(_likely_models(log, columns, settings)) < len(columns)
    if is_in_doubt or any(_has_strays(log, column, settings) for column in suspects):
        # A column that is always 0 or always 1 may still be a model's.
        return {column for column in suspects if says_no_outcome(column) or not _is_binary(log, column)}
    return set()


def _refuse_doubtful_guess(log: Log, columns: dict[str, str], settings: ImportSettings) -> None:
    """Refuse the guessed columns if some may not be models, and offer the `--models` that would settle it."""
    likely = _likely_models(log, columns, settings)
    doubtful = [model for model in columns if model not in likely]
    if not doubtful:
        return
    cause = f"{log.table.source}: {listing(doubtful)} may be outcomes of models, or something else."
    constant = [model for model, column in columns.items() if is_constant(log.table, column)]
    if constant:
        cause += f" {listing(constant)} never changes; if it is a model too, add it to --models."
    offers = ([model for model in models if model not in constant] for models in (likely, columns))
    raise DoubtError(cause, [["--models", *models] for models in dict.fromkeys(map(tuple, offers)) if len(models) > 1])


def _named_columns(log: Log, guessed: dict[str, str], wanted: list[str]) -> dict[str, str]:
    """Return the column of each `wanted` model. A name may be a guessed model's, a part of one, or any column's."""
    named = {}
    for name in wanted:
        key = name_key(name)
        matches = [model for model in guessed if key in (name_key(model), name_key(guessed[model]))]
        if not matches and (column := log.table.find(name)):
            named[column] = column
            continue
        matches = matches or [model for model in guessed if key in name_key(model)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be {listing(matches)}. Name one in full.")
        named |= {model: guessed[model] for model in matches}
        if not matches:
            raise unknown("column or model", name, dict.fromkeys([*guessed, *log.table.columns]))
    return named


def _models_note(log: Log, columns: dict[str, str]) -> str:
    """Return the note that says that the models were guessed, and which columns were not taken for one."""
    known = {*columns.values(), log.id, *log.text, log.category, log.fair, FILE_COLUMN}
    other_columns = [
        name for name in log.table.columns if name not in known and not any(model in name for model in columns)
    ]
    exceptions = f", and {listing(other_columns, 12)} are not" if other_columns else ""
    return f"Each column of outcomes is taken as a model{exceptions}; choose others with --models."


def _wide_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog] | None:
    """Return the models if they are columns, and else None. Files with the same models are stacked, others joined."""
    if any(log.model_column or log.model or (log.outcomes and len(logs) > 1) for log in logs):
        return None
    wanted = names(settings.models)
    stacked_log = stacked(logs)
    guessed = [log.models or _guessed_columns(log, settings) for log in logs]
    columns = {model: column for file_columns in guessed for model, column in file_columns.items()}
    if not wanted and not logs[0].models:
        no_models = _columns_of_no_model(logs, stacked_log, columns, settings)
        columns = {model: column for model, column in columns.items() if column not in no_models}
    most_models_in_a_file = max(len(file_columns.keys() & columns) for file_columns in guessed)
    if most_models_in_a_file < 2 and not (wanted and stacked_log.table.has(*wanted)):
        return None
    if wanted:
        columns = _named_columns(stacked_log, columns, wanted)
    elif not logs[0].models:
        _refuse_doubtful_guess(stacked_log, columns, settings)
        stacked_log.notes.append(_models_note(stacked_log, columns))
    # Models whose columns are in the same files share one stacked log.
    log_by_files = {tuple(range(len(logs))): stacked_log}
    models = []
    for model, column in columns.items():
        holders = tuple(index for index, log in enumerate(logs) if log.table.find(column))
        if holders not in log_by_files:
            log_by_files[holders] = stacked([logs[index] for index in holders])
        models.append(ModelLog(model, log_by_files[holders], [column], is_wide=True))
    return models


def _refuse_table_of_inputs(logs: Sequence[Log], settings: ImportSettings) -> None:
    """Refuse a file with the texts and no outcomes among the models' files, since it is no model."""
    with_text = [log for log in logs if log.text]
    others_have_outcomes = all(log.outcomes for log in logs if not log.text)
    if (
        len(logs) > 2
        and len(with_text) == 1
        and others_have_outcomes
        and not with_text[0].outcomes
        and not settings.models
    ):
        path = with_text[0].path
        raise DoubtError(f"{path} has texts and no outcomes, so it may hold the inputs.", [["--inputs", str(path)]])


def _models_with_separate_rows(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    """Return the models of a long table or of a file for each, or an empty list if there are fewer than two."""
    _refuse_table_of_inputs(logs, settings)
    model_logs = logs_by_model(logs)
    chosen = list(dict.fromkeys(named_model(name, model_logs) for name in names(settings.models))) or list(model_logs)
    if len(chosen) < 2:
        return []
    _require_few(chosen)
    by_task = any(len(model_logs[model]) > 1 for model in chosen)
    all_logs = [log for model in chosen for log in model_logs[model]]
    return [own_rows(model, model_logs[model], (), settings, by_task=by_task, all_logs=all_logs) for model in chosen]


def _require_few(models: Sequence[str]) -> None:
    """Refuse more than `MAX_MODELS` models."""
    if len(models) > MAX_MODELS:
        raise InputError(f"A pool takes at most {MAX_MODELS} models; choose among {listing(models)} with --models.")


def pool_models(logs: Sequence[Log], settings: ImportSettings) -> list[ModelLog]:
    """Return a pool's models, of which there must be at least two."""
    models = _wide_models(logs, settings) or _models_with_separate_rows(logs, settings)
    if len(models) < 2:
        table = logs[0].table
        raise InputError(
            f"{table.source}: a pool needs two models or more. Give a file for each, the column that names them with "
            "--model-column, or their outcome columns with --models; ratings also need --scale LOW HIGH. It has "
            f"{listing(table.columns, 30)}. {AS_A_LONG_LOG}"
        )
    _require_few([model.name for model in models])
    return models


class PoolReader(ResultReader):
    """Reads each model's outcomes, answers and costs from the long table."""

    def _outcomes(self, model: ModelLog, table: Table) -> np.ndarray:
        """Return a model's outcome on each input, with NaN where it has none. With `--label`, grade its predictions."""
        if not self.labels:
            return table.outcomes(model.outcomes[0], self.settings.scale)
        return right_predictions(table, model.outcomes[0], self.long.texts(self.labels[0]))

    def _all_outcomes(self) -> np.ndarray:
        """Return the outcomes as `(inputs, models)`."""
        return np.column_stack(list(map(self._outcomes, self.long.models, self.long.tables)))

    def drop_unusable(self) -> None:
        long = self.long
        if len(self.labels) > 1:
            raise InputError("A pool has one outcome for each input and model. Import several events as a pair.")
        for label in self.labels:
            long.drop(long.holder(label), long.texts(label) == "", label, "is no answer")
        outcomes = self._all_outcomes()
        for model, table, model_outcomes in zip(long.models, long.tables, outcomes.T, strict=True):
            column = model.outcomes[0]
            if not self.labels:
                long.rejects.add(
                    table,
                    stray_cells(table, column, model_outcomes, self.settings),
                    column,
                    outcome_rule(self.settings),
                )
            if np.isnan(model_outcomes).all():
                raise InputError(
                    f"{table.source}: {model.name!r} has no outcome in {column!r}. --models leaves it out."
                )
        unanswered = np.isnan(outcomes).all(axis=1)
        if unanswered.any():
            long.notes.append(f"{unanswered.sum():,} inputs have no model's outcome, and are left out.")
            long.keep(np.flatnonzero(~unanswered))
        long.drop_bad_ids(~np.isnan(outcomes[~unanswered]))

    def _read_details(self, index: int) -> None:
        """Add a model's answers, log-probabilities, finish reasons, durations and tokens to `more_columns`."""
        model = self.long.models[index]
        table = self.long.tables[index]
        named = {"answer": self.settings.answer, "logprob": self.settings.logprob}
        for role in ("answer", "logprob", "finish_reason"):
            column = detail_column(model, role, named.get(role))
            if column is None:
                continue
            if role == "logprob":
                values, kind = read_logprobs(table, column)
                if not np.isnan(values).all():
                    self.logprob_kinds[index] = self.settings.logprob_kind or stated_logprob_kind(table) or kind
            else:
                values = table.texts(column)
            self.more_columns[f"{role}_{index}"] = values
            self.read_from[index][role] = column
        durations = read_seconds(model, table, self.settings.seconds)
        if durations:
            self.read_from[index][SECONDS], self.more_columns[f"{SECONDS}_{index}"] = durations
        usage = read_usage(model, table)
        self._counts.append(usage.counts)
        self.more_columns |= {f"{name}_{index}": counts for name, counts in usage.counts.items()}
        self.read_from[index] |= usage.columns

    def _cost_warnings(self) -> list[str]:
        """Return warnings about the models that lack a cost on some or all of the rows on which they ran."""
        warnings = []
        partial = {}
        for model, cost, ran in zip(self.long.models, self.costs, self.ran.T, strict=True):
            rows_with_cost = int((ran & ~np.isnan(cost.values)).sum()) if cost else 0
            if cost and not rows_with_cost:
                warnings.append(f"{model.name!r} has no cost on any of its rows.")
            elif cost and rows_with_cost < ran.sum():
                partial[model.name] = rows_with_cost, int(ran.sum())
        if partial:
            worst = min(partial, key=lambda name: partial[name][0] / partial[name][1])
            others = [name for name in partial if name != worst]
            about_others = f" The same is done for the smaller gaps of {listing(others)}." if others else ""
            rows_with_cost, rows = partial[worst]
            warnings.append(
                f"{worst!r} has a cost on {rows_with_cost:,} of its {rows:,} rows; their mean is used.{about_others}"
            )
        return warnings

    def read(self) -> None:
        long = self.long
        self.outcomes = self._all_outcomes()
        self.ran = ~np.isnan(self.outcomes)
        self.outcome_columns = {
            f"outcome_{index}": model_outcomes for index, model_outcomes in enumerate(self.outcomes.T)
        }
        self.more_columns = {f"ran_{index}": ran for index, ran in enumerate(self.ran.T) if not ran.all()}
        self.fair_column, self.fair = fair_inputs(long, self.settings)
        if self.fair_column:
            self.more_columns[FAIR] = self.fair
        self.more_columns |= own_grade_columns(long)
        self.read_from = [{"outcome": model.outcomes[0]} for model in long.models]
        self.logprob_kinds: dict[int, str] = {}
        self._counts: list[Counts] = []
        self.options: dict[int, tuple[Option | None, dict[str, Any] | None]] = {}
        self.costs = read_costs(long, self.settings)
        for index, cost in enumerate(self.costs):
            if cost and cost.read_from:
                self.more_columns[f"cost_{index}"] = np.asarray(cost.values)
                self.read_from[index]["cost"] = cost.read_from
            self._read_details(index)
        for role in ("answer", "logprob", SECONDS):
            column = getattr(self.settings, role)
            if column and not any(role in columns for columns in self.read_from):
                raise InputError(f"No model has a column {column!r}. There are {listing(long.first_rows.columns, 30)}.")
        long.warnings += totals_warnings(self.outcomes) + self._cost_warnings()
        by_model = {repr(model.name): outcomes for model, outcomes in zip(long.models, self.outcomes.T, strict=True)}
        long.warnings += extreme_warnings(by_model, from_labels=bool(self.labels))
        long.warnings += guessed_column_warnings(long, self.settings)
        if self.labels:
            long.warnings += punctuation_warnings(long, self.labels)
        if any(self.costs) and cost_unit(self.costs, self.settings) == "units":
            long.notes.append("The costs have no unit. Name one, as in --cost-unit USD.")

    def _unusable(self, index: int, demands: list[Demands] | None) -> np.ndarray | None:
        """Flag a model's answers that are plainly unusable, or return None if the log cannot tell."""
        table = self.long.tables[index]
        answers = self.more_columns.get(f"answer_{index}")
        flags = np.isin(table.texts_or_blank(UNUSABLE), CAUSES)
        if demands is None or answers is None:
            return flags if flags.any() else None
        ran = np.flatnonzero(self.ran[:, index])
        flags[ran] |= np.array([bool(why_logged_answer_is_unusable(demands[row], answers[row])) for row in ran])
        return flags

    def _charge_own_caches(self) -> None:
        """Correct the costs of a model's options that shared a cache, so that each is charged as if it ran alone."""
        by_model: dict[str, dict[int, ModelCost]] = {}
        for index, (option, _) in self.options.items():
            cost = self.costs[index]
            if option and cost and cost.cache_savings is not None and CACHED in self._counts[index]:
                by_model.setdefault(option.model, {})[index] = cost
        for options in (options for options in by_model.values() if len(options) > 1):
            corrected = with_own_caches([self._counts[index] for index in options], list(options.values()))
            for (index, logged), counts, cost in zip(options.items(), *corrected, strict=True):
                self.costs[index] = cost
                self.more_columns |= {f"{name}_{index}": values for name, values in counts.items()}
                self.more_columns[f"cost_{index}"] = np.asarray(cost.values)
                rise = np.nansum(cost.values) / np.nansum(logged.values) - 1
                if rise >= 0.005:
                    self.long.notes.append(
                        f"{self.long.models[index].name!r} found requests in a cache that the same model had just "
                        f"filled under other settings. It is charged as if it had run alone, which is {rise:.0%} more "
                        "than the log's cost."
                    )

    def read_traffic(self, turns: Turns) -> None:
        """Add each model's option, cache savings and unusable answers, which release 0.2 did not store.

        Remove the answers if the log lacks too many of the requests at which a cascade would run.
        """
        long = self.long
        demands = row_demands(long.input_tables[0])
        for index, (model, table) in enumerate(zip(long.models, long.tables, strict=True)):
            if not model.is_wide:
                self.options[index] = logged_option(model.name, table), asked_with(table)
        self._charge_own_caches()
        for index, cost in enumerate(self.costs):
            columns = {CACHE_SAVING: cost.cache_savings if cost else None, UNUSABLE: self._unusable(index, demands)}
            self.more_columns |= {f"{name}_{index}": values for name, values in columns.items() if values is not None}
        answer_columns = [f"{part}_{index}" for part in Answer.arguments for index in range(len(long.models))]
        if not turns.has_starts and not self.more_columns.keys().isdisjoint(answer_columns):
            self.more_columns = {name: kept for name, kept in self.more_columns.items() if name not in answer_columns}
            long.notes.append(
                "A cascade runs on the first request of a conversation or tool loop. The log lacks that request for "
                f"{turns.lacks_start.mean():.0%} of its rows, so no plan reads the answers."
            )

    def understood(self) -> dict[str, list[str]]:
        named = self.settings.model_column
        fair = [self.fair_column] if self.fair_column else []
        return {"label": self.labels, "model": [named] if named else [], "fair": fair}

    def described(self, about: Description, splits: Mapping[str, SplitData], outside_test: np.ndarray) -> Description:
        train = splits["train"]
        if TURN in train.rows:  # the other rows repeat the features of these
            train = replace(train, rows=train.rows[train.rows[TURN] == train.rows[DECIDED_AT]])
        about = replace(about, warnings=about.warnings + feature_warnings(train))
        if not any(self.costs):
            return about
        unit = cost_unit(self.costs, self.settings)
        return replace(about, costs={unit: components(self.settings)}, row_cost_unit=unit)

    def pool_models(self, outside_test: np.ndarray) -> list[PoolModel]:
        models = []
        for index, (model, cost) in enumerate(zip(self.long.models, self.costs, strict=True)):
            ran = self.ran[:, index]
            option, added_fields = self.options.get(index, (None, None))
            stored = PoolModel(
                model.name,
                rows=int(ran.sum()),
                right=round(float(self.outcomes[ran, index].sum()), 6),
                cost=cost.mean(ran & outside_test & self.fair) if cost else None,
                row_costs=cost is not None and not np.isnan(np.asarray(cost.values)[ran]).any(),
                logprob=self.logprob_kinds.get(index),
                read_from=self.read_from[index],
                option=option,
                asked_with=added_fields,
            )
            models.append(stored)
        return models
