"""A file of new inputs as the arguments of a router's `decide`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.features.branches import DERIVED, KINDS, STORED
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.answer import Answer
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.text import is_one_prompt
from router_heads.features.messages import last_user_text
from router_heads.importing.inputs.arrays import checked_array, is_array_file, matching_columns, read_arrays
from router_heads.importing.inputs.cells import (
    chat_cell,
    holds_chats,
    image_sources,
    input_texts,
    joined_text,
    request_texts,
    system_column,
)
from router_heads.importing.inputs.column_inputs import argument_values
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_logs
from router_heads.importing.logs.usual import DETAILS
from router_heads.importing.long.models import stacked
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.text import read_text

Columns = Mapping[str, list[str]]
_RAW_ARRAYS = ("probabilities", "length")
_COLUMN_FLAGS = ("text", "image", "category", "confidence", "probabilities", "hidden", "answer")


def missing_branch(
    branch: str, arguments: Sequence[str], source: Path, widths: Mapping[str, int], columns: Sequence[str]
) -> InputError:
    """`arguments` are those of `decide` that would give the branch."""
    role = arguments[0] if arguments else branch
    remedy = f"Give a table, and name its column with --{role if role in _COLUMN_FLAGS else 'features'}."
    if is_array_file(source) and branch in widths:
        remedy = f"A .npz file needs an array {branch!r} of width {widths[branch]}."
    has = f" It has the columns {listing(columns, 20)}." if columns else ""
    return InputError(f"{source} lacks the {branch} branch, which this router needs.{has} {remedy}")


def _from_arrays(path: Path, needed: list[str]) -> dict[str, Any]:
    arrays = read_arrays(path)
    if "" in arrays:
        if len(needed) > 1:
            raise InputError(f"{path} is one array, and this router needs {needed}. Use a .npz file with those names.")
        arrays = {needed[0]: arrays[""]}
    raw = [
        name
        for name, a in arrays.items()
        if name in _RAW_ARRAYS or (name in ("confidence", "category") and a.ndim == 1)
    ]
    features = {
        name: array for name, array in arrays.items() if name not in raw and name in {*STORED, *DERIVED, *needed}
    }
    if "valid" in arrays and "image" in features and features["image"].shape[:-1] == arrays["valid"].shape:
        features["image"] = features["image"] * (arrays["valid"][..., None] != 0)
    return {"features": features} | {name: arrays[name] for name in raw}


def _image(source: tuple[Any, Path] | None) -> Any:
    """A path starts from its table's folder. Bytes and base64 stay as they are."""
    if source is None:
        return None
    value, folder = source
    return folder / value if isinstance(value, str) and len(value) < 250 and not value.startswith("data:") else value


def _require_prompt_alone(source: object, recorded: list[str], absent: list[str]) -> None:
    """A prompt under another name stands in for the pair's prompt, but not for a text of several parts or an answer."""
    if not is_one_prompt(recorded):
        raise InputError(
            f"This router was trained on the text of {listing(recorded)}, and {source} has no column "
            f"{listing(absent)}. Give a table with those columns; `route` takes other names with --text."
        )


@dataclass(frozen=True)
class Wanted:
    """What a router reads."""

    branches: list[str]
    recorded: Columns  # by role, the columns that its pair was imported from
    form: FeatureForm
    small: str | None = None  # a pair's small model

    @property
    def reads_text(self) -> bool:
        return "text" in self.branches or "length" in self.branches


class TableArguments:
    """Columns are those that the user names, or else those that the pair was imported from, or else the usual ones."""

    def __init__(self, log: Log, wanted: Wanted, named: Columns) -> None:
        self.table = log.table
        self.wanted = wanted
        self.named = named
        self.usual = {"text": log.text, "category": [log.category] if log.category else []}
        self.usual |= {role: log.table.present(*DETAILS[role])[:1] for role in Answer.arguments}

    def _columns(self, role: str) -> list[str]:
        table = self.table
        own = self.wanted.recorded.get(role, [])
        if self.named.get(role):
            return matching_columns(table, self.named[role])
        if own and table.has(*own):
            return own
        if role == "text":
            _require_prompt_alone(table.source, own, [name for name in own if not table.find(name)])
        return self.usual[role] if role in self.usual else table.present(role)

    def _numbers(self, role: str) -> np.ndarray | None:
        if self.named.get(role) and is_array_file(self.named[role][0]):
            return checked_array(self.named[role][0], role, len(self.table))
        columns = self._columns(role)
        return np.hstack([self.table.vectors(name) for name in columns]) if columns else None

    def _texts(self, columns: list[str]) -> np.ndarray:
        table = self.table
        kind = self.wanted.form.recipes.get("text")
        if kind is None and columns == self.wanted.recorded.get("text"):  # release 0.1 trained on a chat's raw JSON
            return joined_text([table.texts(name) for name in columns])
        if len(columns) == 1 and kind != Chat.name and holds_chats(table, columns[0]):
            return table.mapped(columns[0], partial(chat_cell, read=last_user_text))
        if len(columns) == 1 and self.wanted.form.recipes.get(Chat.name, {}).get("reads_steps"):
            system = system_column(table, columns[0]) if "system_prompt" in self.wanted.recorded else None
            return request_texts(table, columns[0], system)
        return joined_text([input_texts(table, name) for name in columns])

    def _add_text(self, arguments: dict[str, Any], columns: list[str]) -> None:
        table = self.table
        is_list = any(isinstance(cell, list | np.ndarray) for cell in table.first_cells(columns[0]))
        if len(columns) == 1 and is_list and not holds_chats(table, columns[0]):
            arguments["features"]["text"] = table.vectors(columns[0])
            return
        texts = self._texts(columns)
        if "image" not in self.wanted.branches:
            table.refuse(texts == "", columns[0], "is no text")
        arguments["text"] = list(texts)

    def read(self) -> dict[str, Any]:
        table = self.table
        needed = self.wanted.branches
        arguments: dict[str, Any] = {"features": {}}
        if self.wanted.reads_text and (found := self._columns("text")):
            self._add_text(arguments, found)
        if "image" in needed and (found := self._columns("image")):
            slots = [map(_image, image_sources(table, name, None)) for name in found]
            arguments["image"] = list(zip(*slots, strict=True))
        if "category" in needed and (found := self._columns("category")):
            arguments["category"] = list(table.texts(found[0]))
        probabilities = self._numbers("probabilities")
        if probabilities is not None:
            arguments["probabilities"] = probabilities
        elif found := self._columns("confidence"):
            arguments["confidence"] = table.numbers(found[0], blank=True)
        for branch in ("hidden", "output", "features"):
            if branch in needed and (array := self._numbers(branch)) is not None:
                arguments["features"][branch] = array
        kinds_from_columns = [kind for kind in KINDS if kind.reads_columns and kind.name in needed]
        for kind in kinds_from_columns:
            for argument in kind.arguments:
                if argument in self.wanted.recorded and (found := self._columns(argument)):
                    arguments[argument] = argument_values(kind, argument, table, found[0])
        return arguments


def _small_models_rows(log: Log, wanted: Wanted) -> Log:
    """Of a log with a row for each input and model. A router that reads an answer must read the small model's."""
    column = log.table.find(*wanted.recorded.get("model", []), "model")
    if wanted.small is None or column is None:
        return log
    models = log.table.texts(column)
    own = models == wanted.small
    if own.all() or not own.any():
        return log
    if Answer.name not in wanted.branches:
        note = f"{log.table.source} has rows of several models in {column!r}, and each row is taken for an input."
        return replace(log, guesses=[*log.guesses, note])
    note = f"Only the {own.sum():,} rows of {wanted.small!r} are decided, since the router reads its answer."
    return replace(log, table=log.table.take(np.flatnonzero(own)), guesses=[*log.guesses, note])


def read_new_inputs(
    path: Path, wanted: Wanted, named: Columns, encoding: str | None = None
) -> tuple[dict[str, Any], Log | None]:
    """From a table, a .txt file with one text a line, or arrays named after the branches."""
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
    log = stacked(
        read_logs([path], settings, [name for names in (*wanted.recorded.values(), *named.values()) for name in names])
    )
    log = _small_models_rows(log, wanted)
    return TableArguments(log, wanted, named).read(), log
