"""Reads the files that a router decides for: new inputs, or a log to replay a plan on. They need no outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.benchmark_habits import as_inputs, as_results
from router_heads.data.importing.column_names import DETAILS, held_conversation
from router_heads.data.importing.costs import row_costs
from router_heads.data.importing.inputs.given_features import (
    argument_values,
    checked_array,
    is_array_file,
    matching_columns,
    read_arrays,
)
from router_heads.data.importing.inputs.input_cells import (
    chat_cell,
    holds_chats,
    image_sources,
    input_texts,
    joined_text,
    request_texts,
    system_column,
)
from router_heads.data.importing.joining import join
from router_heads.data.importing.log import Log, first_samples
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import (
    FILE_COLUMN,
    ModelLog,
    detail_column,
    has_columns,
    logs_by_model,
    read_logprobs,
    stacked,
)
from router_heads.data.importing.outcomes import checked_outcomes
from router_heads.data.importing.row_identity import Conversations
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.tables.text import read_text
from router_heads.data.importing.turns import LoggedChats, TurnReader, Turns, session_column
from router_heads.data.pool import is_without_prefix
from router_heads.errors import InputError, listing
from router_heads.features.branches import DERIVED, KINDS, STORED
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.answer import Answer
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.text import is_one_prompt
from router_heads.features.messages import last_user_text

Columns = Mapping[str, list[str]]  # column names by role, such as "text" or "answer"
_RAW_ARRAYS = ("probabilities", "length")
_COLUMN_FLAGS = ("text", "image", "category", "confidence", "probabilities", "hidden", "answer")

ModelColumns = Mapping[str, Mapping[str, str]]  # for each of the pool's models, its columns at import, by role
_PRESENT = "(present)"  # a column added to each model's log, which after the join is blank where it lacks an input


def missing_branch(
    branch: str, arguments: Sequence[str], source: Path, widths: Mapping[str, int], columns: Sequence[str]
) -> InputError:
    """Return the refusal of a file that lacks a branch. `arguments` are those of `decide` that would give it."""
    role = arguments[0] if arguments else branch
    remedy = f"Give a table, and name its column with --{role if role in _COLUMN_FLAGS else 'features'}."
    if is_array_file(source) and branch in widths:
        remedy = f"A .npz file needs an array {branch!r} of width {widths[branch]}."
    has = f" It has the columns {listing(columns, 20)}." if columns else ""
    return InputError(f"{source} lacks the {branch} branch, which this router needs.{has} {remedy}")


def _from_arrays(path: Path, needed: list[str]) -> dict[str, Any]:
    """Return the arguments of `decide` from a .npy or .npz file, for a router that needs these branches.

    Probabilities, lengths, and a one-dimensional confidence or category are raw arguments. The rest are ready-made
    features. An array `valid` marks the image slots that are filled.
    """
    arrays = read_arrays(path)
    if "" in arrays:
        if not needed:
            raise InputError(
                f"{path} is an array of features, and this router reads none. Give a table or a .txt file."
            )
        if len(needed) > 1:
            raise InputError(f"{path} is one array, and this router needs {needed}. Use a .npz file with those names.")
        arrays = {needed[0]: arrays[""]}
    raw_names = [
        name
        for name, array in arrays.items()
        if name in _RAW_ARRAYS or (name in ("confidence", "category") and array.ndim == 1)
    ]
    features = {
        name: array for name, array in arrays.items() if name not in raw_names and name in {*STORED, *DERIVED, *needed}
    }
    if "valid" in arrays and "image" in features and features["image"].shape[:-1] == arrays["valid"].shape:
        features["image"] = features["image"] * (arrays["valid"][..., None] != 0)
    return {"features": features} | {name: arrays[name] for name in raw_names}


def _image(source: tuple[Any, Path] | None) -> Any:
    """Return an image as `decide` takes it. A path starts from its table's folder; bytes and base64 are unchanged."""
    if source is None:
        return None
    value, folder = source
    return folder / value if isinstance(value, str) and len(value) < 250 and not value.startswith("data:") else value


def _require_prompt_alone(source: object, recorded: list[str], absent: list[str]) -> None:
    """Refuse a lone prompt for a router that was trained on a text of several parts, or on an answer."""
    if not is_one_prompt(recorded):
        raise InputError(
            f"This router was trained on the text of {listing(recorded)}, and {source} has no column "
            f"{listing(absent)}. Give a table with those columns; `route` takes other names with --text."
        )


@dataclass(frozen=True)
class Wanted:
    """What a router reads: its branches, the columns that they came from at import, and how features are made."""

    branches: list[str]
    recorded: Columns  # by role, the columns that its pair was imported from
    form: FeatureForm
    small: str | None = None  # a pair's small model

    @property
    def reads_text(self) -> bool:
        return "text" in self.branches or "length" in self.branches


class _TableArguments:
    """Reads the arguments of a router's `decide` from a table.

    Columns are those that the user names, or else those that the pair was imported from, or else the usual ones.
    """

    def __init__(self, log: Log, wanted: Wanted, named: Columns, model_tables: Sequence[Table] = ()) -> None:
        """Prepare to read a log's table. `model_tables` has each model's rows, in the order of the inputs."""
        self.table = log.table
        self.model_tables = model_tables
        self.wanted = wanted
        self.named = named
        self.usual = {
            "text": log.text or held_conversation(log.table),
            "category": [log.category] if log.category else [],
        }
        self.usual |= {role: log.table.present(*DETAILS[role])[:1] for role in Answer.arguments}

    def _columns(self, role: str) -> list[str]:
        """Return a role's columns: those that the user names, or else those of the import, or else the usual ones."""
        table = self.table
        recorded = self.wanted.recorded.get(role, [])
        if self.named.get(role):
            return matching_columns(table, self.named[role])
        if recorded and table.has(*recorded):
            return recorded
        if role == "text":
            _require_prompt_alone(table.source, recorded, [name for name in recorded if not table.find(name)])
        return self.usual[role] if role in self.usual else table.present(role)

    def _numbers(self, role: str) -> np.ndarray | None:
        """Return a role's `(rows, width)` array, from the file that the user names or from columns, or None."""
        if self.named.get(role) and is_array_file(self.named[role][0]):
            return checked_array(self.named[role][0], role, len(self.table))
        columns = self._columns(role)
        return np.hstack([self.table.vectors(name) for name in columns]) if columns else None

    def text_columns(self) -> list[str]:
        """Return the columns of the text, or none if the table has it only as ready-made vectors."""
        columns = self._columns("text")
        return [] if columns and self._holds_vectors(columns) else columns

    def _holds_vectors(self, columns: list[str]) -> bool:
        """Tell whether the text's columns are one column of ready-made vectors."""
        is_list = any(isinstance(cell, list | np.ndarray) for cell in self.table.first_cells(columns[0]))
        return len(columns) == 1 and is_list and not holds_chats(self.table, columns[0])

    def system_column(self, chat_column: str) -> str | None:
        """Return the column of system prompts, or None. A router reads it in any protocol's form, as its server does.

        As at import, one that differs between the models of a log came from their calls, and is not read.
        """
        if not self.wanted.form.recipes.get(Chat.name, {}).get("reads_steps"):
            return None
        column = system_column(self.table, chat_column)
        if column is None or "system_prompt" in self.wanted.recorded:
            return column
        prompts = self.table.texts(column)
        prompts_by_model = (table.texts(column) for table in self.model_tables if table.find(column))
        varies = any(((model_prompts != prompts) & (model_prompts != "")).any() for model_prompts in prompts_by_model)
        return None if varies else column

    def texts(self, columns: list[str]) -> np.ndarray:
        """Return each row's text in the form that the router was trained on.

        A router that was trained on plain prompts reads only a chat's last user message.
        """
        table = self.table
        kind = self.wanted.form.recipes.get("text")
        if kind is None and columns == self.wanted.recorded.get("text"):  # release 0.1 trained on a chat's raw JSON
            return joined_text([table.texts(name) for name in columns])
        if len(columns) == 1 and kind != Chat.name and holds_chats(table, columns[0]):
            return table.mapped(columns[0], partial(chat_cell, read=last_user_text))
        if len(columns) == 1 and self.wanted.form.recipes.get(Chat.name, {}).get("reads_steps"):
            return request_texts(table, columns[0], self.system_column(columns[0]))
        return joined_text([input_texts(table, name) for name in columns])

    def _add_text(self, arguments: dict[str, Any], columns: list[str]) -> None:
        """Add the texts, or their ready-made vectors, to `arguments`. Refuse a blank text unless images are read."""
        table = self.table
        if self._holds_vectors(columns):
            arguments["features"]["text"] = table.vectors(columns[0])
            return
        texts = self.texts(columns)
        if "image" not in self.wanted.branches:
            table.refuse(texts == "", columns[0], "is not a text")
        arguments["text"] = list(texts)

    def read(self) -> dict[str, Any]:
        """Return the arguments of `decide`, leaving out any that the table lacks."""
        table = self.table
        needed = self.wanted.branches
        arguments: dict[str, Any] = {"features": {}}
        if self.wanted.reads_text and (columns := self._columns("text")):
            self._add_text(arguments, columns)
        if "image" in needed and (columns := self._columns("image")):
            slots = [map(_image, image_sources(table, name, None)) for name in columns]
            arguments["image"] = list(zip(*slots, strict=True))
        if "category" in needed and (columns := self._columns("category")):
            arguments["category"] = list(table.texts(columns[0]))
        probabilities = self._numbers("probabilities")
        if probabilities is not None:
            arguments["probabilities"] = probabilities
        elif columns := self._columns("confidence"):
            arguments["confidence"] = table.numbers(columns[0], blank=True)
        for branch in ("hidden", "output", "features"):
            if branch in needed and (array := self._numbers(branch)) is not None:
                arguments["features"][branch] = array
        kinds_from_columns = [kind for kind in KINDS if kind.reads_columns and kind.name in needed]
        for kind in kinds_from_columns:
            for argument in kind.arguments:
                if argument in self.wanted.recorded and (columns := self._columns(argument)):
                    arguments[argument] = argument_values(kind, argument, table, columns[0])
        return arguments


def _small_models_rows(log: Log, wanted: Wanted) -> Log:
    """Keep only the small model's rows of a log with several models, if the router reads that model's answer."""
    column = log.table.find(*wanted.recorded.get("model", []), "model")
    if wanted.small is None or column is None:
        return log
    models = log.table.texts(column)
    is_small = models == wanted.small
    if is_small.all() or not is_small.any():
        return log
    if Answer.name not in wanted.branches:
        note = (
            f"{log.table.source} has rows of several models in {column!r}, and each row is treated as a separate input."
        )
        return replace(log, guesses=[*log.guesses, note])
    note = f"Only the {is_small.sum():,} rows of {wanted.small!r} are decided, since the router reads its answer."
    return replace(log, table=log.table.take(np.flatnonzero(is_small)), guesses=[*log.guesses, note])


def read_new_inputs(
    path: Path, wanted: Wanted, named: Columns, encoding: str | None = None
) -> tuple[dict[str, Any], Log | None]:
    """Return the arguments of `decide`, and the log if the file is a table.

    The file may also be a .txt file with one text a line, or arrays named after the branches.
    """
    settings = ImportSettings(encoding=encoding)
    if is_array_file(path):
        return _from_arrays(path, wanted.branches), None
    if path.suffix.lower() == ".txt":
        parts = wanted.recorded.get("text", [])
        if len(parts) > 1 and wanted.reads_text:
            _require_prompt_alone(path, parts, parts)
        return {"text": [line for line in read_text(path, encoding=encoding).split("\n") if line.strip()]}, None
    if path.is_dir() and not (path / "state.json").exists():
        raise InputError(f"{path} is a folder; name a file of inputs.")
    hints = [name for names in (*wanted.recorded.values(), *named.values()) for name in names]
    log = stacked(read_logs([path], settings, hints))
    log = _small_models_rows(log, wanted)
    return _TableArguments(log, wanted, named).read(), log


def _pools_name(logged_name: str, models: ModelColumns) -> str:
    """Return the pool's name for a logged model, or the logged name unless exactly one of the pool's matches it.

    Names match whatever their case and spacing, and with or without a provider's prefix.
    """
    if logged_name in models:
        return logged_name
    logged_key = name_key(logged_name)
    keys = {model: name_key(model) for model in models}
    matches = [
        model
        for model, model_key in keys.items()
        if model_key == logged_key
        or is_without_prefix(model_key, logged_key)
        or is_without_prefix(logged_key, model_key)
    ]
    return matches[0] if len(matches) == 1 else logged_name


def _model_logs(logs: Sequence[Log], models: ModelColumns) -> list[ModelLog]:
    """Return each model's log, under the pool's name for the model.

    Logs that name no model of the pool and have no model column are taken for one wide table, with the columns that the
    pool was imported from.
    """
    by_model = logs_by_model(logs)
    by_task = any(len(model_logs) > 1 for model_logs in by_model.values())
    pool_names = {logged_name: _pools_name(logged_name, models) for logged_name in by_model}
    if any(log.model_column for log in logs) or models.keys() & pool_names.values():
        stacked_logs = {
            logged_name: stacked(model_logs, by_task=by_task) for logged_name, model_logs in by_model.items()
        }
        return [
            ModelLog(
                pool_names[logged_name], replace(log, table=log.table.with_column(_PRESENT, ["1"] * len(log.table))), []
            )
            for logged_name, log in stacked_logs.items()
        ]
    wide = stacked(logs)
    return [ModelLog(model, wide, [columns["outcome"]], is_wide=True) for model, columns in models.items()]


def _replayed_table(
    paths: Sequence[Path], recorded: Columns, models: ModelColumns, settings: ImportSettings
) -> LongTable:
    """Read the logs and join them into one long table. The recorded model and id columns apply unless flags differ."""
    model_column = settings.model_column or next(iter(recorded.get("model", [])), None)
    settings = replace(settings, model_column=model_column)
    hints = [name for names in recorded.values() for name in names]
    logs = read_logs(paths, settings, [*hints, *(name for columns in models.values() for name in columns.values())])
    logs = as_results(logs, settings)
    id_column = next(iter(recorded.get("id", [])), None)
    if id_column and not settings.id and all(has_columns(log.table, id_column) for log in logs):
        settings = replace(settings, id=id_column)
        logs = as_results(logs, settings)
    inputs = None
    if settings.inputs is not None:
        inputs = as_inputs(stacked(read_logs([settings.inputs], settings, hints)), settings)
    results = [log for log in logs if not log.is_inputs_only] or logs
    requests = [log for log in logs if log.is_inputs_only and log not in results]
    return join(_model_logs(list(map(first_samples, results)), models), inputs, requests, settings, sparse=True)


class ReplayLog:
    """A log that a plan is replayed on: its inputs, and whatever answers and costs it has."""

    def __init__(
        self, paths: Sequence[Path], wanted: Wanted, named: Columns, models: ModelColumns, settings: ImportSettings
    ) -> None:
        """Read and join the logs. `named` has the columns that the user names, by role."""
        self.wanted = wanted
        self.named = named
        self.models = models
        self.settings = settings
        columns = {**wanted.recorded, **{role: names for role, names in named.items() if names}}
        self.long = _replayed_table(paths, columns, models, settings)
        pairs = zip(self.long.models, self.long.tables, strict=True)
        self._logs: dict[str, tuple[ModelLog, Table]] = {model.name: (model, table) for model, table in pairs}

    def __len__(self) -> int:
        return len(self.long)

    @cached_property
    def ids(self) -> list[Any]:
        """Return the inputs' ids, or their numbers from 1 if the log has none."""
        return list(range(1, len(self) + 1)) if self.long.ids is None else list(self.long.ids)

    @property
    def log(self) -> Log:
        """Return the log of the inputs, which has a row for each."""
        return replace(self.long.input_logs[0], table=self.long.input_tables[0])

    @property
    def input_columns(self) -> list[str]:
        return [name for name in self.log.table.columns if name != _PRESENT]

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of `decide` for the rows at which the plan decides."""
        arguments = _TableArguments(self.log, self.wanted, self.named, self.long.tables).read()
        if (
            "category" in self.wanted.branches
            and "category" not in arguments
            and self.long.first_rows.find(FILE_COLUMN)
        ):
            arguments["category"] = list(self.long.first_rows.texts(FILE_COLUMN))
        return self._at_decisions(arguments) if self.turns else arguments

    @cached_property
    def turns(self) -> Turns | None:
        """The conversations, or None if the plan is of release 0.2 and so decides each row separately."""
        form = self.wanted.form
        if form.conversation_rule is None:
            return None
        log = self.log
        table = log.table
        arguments = _TableArguments(log, self.wanted, self.named, self.long.tables)
        columns = arguments.text_columns() if self.wanted.reads_text else log.text
        texts = arguments.texts(columns) if columns else None
        tables = [*self.long.input_tables, *self.long.tables]
        chats = LoggedChats.beside_prompts(tables)
        if len(columns) == 1 and holds_chats(table, columns[0]):
            reads_chats = form.recipes.get("text") == Chat.name
            chats = LoggedChats(table, columns[0], reads_chats, arguments.system_column(columns[0]))
        recorded_sessions = table.present(*self.wanted.recorded.get("session", []))
        named_session = self.settings.session or next(iter(recorded_sessions), None)
        session = session_column(self.long, named_session)
        conversations = Conversations.read(
            tables, texts, None, is_text_a_chat=bool(chats and chats.is_the_text), column=session
        )
        reads_tools = bool(form.recipes.get(Chat.name, {}).get("reads_tools"))
        reader = TurnReader(conversations, chats, is_named=bool(named_session), follows_names=bool(session))
        return reader.turns(form.conversation_rule, may_read_tools=reads_tools)

    @cached_property
    def deciding_rows(self) -> np.ndarray:
        """The rows at which the plan decides. `arguments` and `answers` are those of these rows."""
        return np.flatnonzero(self.turns.decides) if self.turns else np.arange(len(self))

    def input_texts(self) -> np.ndarray:
        """Return each input's text as import would store it, or none if the log has no texts."""
        if self.turns and self.turns.texts is not None:
            return self.turns.texts
        return (
            joined_text([input_texts(self.log.table, name) for name in self.log.text])
            if self.log.text
            else np.array([])
        )

    def _at_decisions(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of only the deciding rows, with the text that the plan reads at each of those turns."""
        assert self.turns
        rows = self.deciding_rows
        features = {branch: values[rows] for branch, values in arguments.pop("features").items()}
        if "text" in arguments:
            arguments["text"] = self.turns.texts
        return {"features": features} | {name: [values[row] for row in rows] for name, values in arguments.items()}

    def _column(self, model: str, role: str) -> str | None:
        """Return a model's column for a role: the one that the user names, or that of the import, or the usual one."""
        model_log, table = self._logs[model]
        named = self.named.get(role)
        if named:
            return detail_column(model_log, role, named[0])
        recorded = self.models[model].get(role)
        return (table.find(recorded) if recorded else None) or detail_column(model_log, role)

    def _require_rows(self, model: str, rows: np.ndarray) -> None:
        """Refuse a log that lacks the model's answer to any of these rows."""
        absent = rows
        if model in self._logs:
            model_log, table = self._logs[model]
            absent = rows[:0] if model_log.is_wide else rows[table.texts(_PRESENT)[rows] == ""]
        if len(absent):
            raise InputError(
                f"The plan calls {model!r} on the input {self.ids[absent[0]]!r} and reads its answer, but "
                f"{self.long.first_rows.source} lacks that answer and {len(absent) - 1:,} more. A cascade is replayed "
                "on a log of answers; for new inputs, use `run` in Python."
            )

    def answers(self, model: str, roles: Sequence[str], rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the parts of a model's answers, by role. `rows` are positions among the deciding rows."""
        rows = self.deciding_rows[rows]
        self._require_rows(model, rows)
        table = self._logs[model][1].take(rows)
        by_role = {}
        for role in roles:
            column = self._column(model, role)
            if column is None:
                columns = [name for name in table.columns if name != _PRESENT]
                raise InputError(
                    f"The plan reads the {role} of {model!r}, and {table.source} has no column for it, such as "
                    f"{self.models[model][role]!r}. It has {listing(columns, 20)}. A cascade is replayed on a "
                    "log of answers; for new inputs, use `run` in Python."
                )
            by_role[role] = read_logprobs(table, column)[0] if role == "logprob" else table.texts(column)
        return by_role

    def table_of(self, model: str) -> Table | None:
        """Return the model's rows, in the order of the inputs, or None if the log has none."""
        return self._logs[model][1] if model in self._logs else None

    def outcomes(self, model: str) -> np.ndarray:
        """Return the model's outcome on each input, with NaN where it has none."""
        model_log, table = self._logs[model]
        column = table.find(*([] if model_log.is_wide else model_log.log.outcomes), self.models[model]["outcome"])
        if column is None:
            raise InputError(f"{table.source} has no outcomes of {model!r}. Add them with `router-heads grade`.")
        return checked_outcomes(table, column)

    def texts(self, model: str, role: str) -> np.ndarray:
        """Return a part of the model's answer to each input, which is blank where the log lacks it."""
        column = self._column(model, role)
        return self._logs[model][1].texts(column) if column else np.full(len(self), "", dtype=object)

    def costs(self, model: str, unit: str) -> np.ndarray:
        """Return the cost of a call to the model on each input, with NaN where the log has none in this unit."""
        if model not in self._logs:
            return np.full(len(self), np.nan)
        return row_costs(*self._logs[model], replace(self.settings, cost_unit=unit), self._column(model, "cost"))
