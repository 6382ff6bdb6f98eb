"""The features that a user supplies, as arrays or as columns, such as the small model's confidence or answer.

An array is read where it lies, and only a chunk of it is ever copied.
"""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.inputs.leaks import Leaks
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import detail_column, read_logprobs
from router_heads.data.importing.settings import ImportSettings, names
from router_heads.data.importing.tables.archives import require_modest_archive
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing, unknown
from router_heads.features.branches import KINDS, READY_MADE, STORED
from router_heads.features.featuriser import Batch, FeatureForm, Featuriser
from router_heads.features.kinds.confidence import STATISTICS, Confidence
from router_heads.features.kinds.image import MAX_IMAGE_SLOTS, slotted
from router_heads.features.rows import Picked, Rows, whole

MAX_ARCHIVE_BYTES = 16 << 30
MAX_WIDTH = 1 << 17

_STATISTICS = ("confidence", "margin", "entropy")


def is_array_file(value: Any) -> bool:
    """Tell whether a value is the path of a .npy or .npz file, by its extension."""
    return isinstance(value, str | Path) and Path(value).suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return a .npz file's arrays by name, or a .npy file's memory map under the name ''."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        if not zipfile.is_zipfile(path):
            return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
        require_modest_archive(path, str(path), MAX_ARCHIVE_BYTES)
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a complete NumPy file of numbers ({str(error)[:100]}).") from None


def checked_array(value: Any, branch: str, rows: int) -> np.ndarray:
    """Return a branch's array, from an array, a tensor or a file, after checking its type and shape.

    The shape must be `(rows, width)`, or for images also `(rows, slots, width)`.
    """
    what = f"The {branch} array"
    if is_array_file(value):
        what = str(value)
        arrays = read_arrays(Path(value))
        if branch not in arrays and len(arrays) != 1:
            raise InputError(
                f"{what} holds the arrays {listing(arrays)}; it must hold only one array, or one called {branch!r}."
            )
        value = arrays[branch] if branch in arrays else next(iter(arrays.values()))
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    array = array[:, None] if array.ndim == 1 else array
    has_slots = branch == "image" and array.ndim == 3 and array.shape[1] <= MAX_IMAGE_SLOTS
    if array.dtype.kind not in "fiub" or not (array.ndim == 2 or has_slots) or not 0 < array.shape[-1] <= MAX_WIDTH:
        raise InputError(
            f"{what} must be numbers of shape (rows, width up to {MAX_WIDTH}); got {array.dtype} {array.shape}."
        )
    if len(array) != rows:
        raise InputError(f"{what} has {len(array):,} rows and the log has {rows:,}. They are matched by position.")
    return array


def names_columns(value: Any) -> bool:
    """Tell whether a flag's value names columns, and is not an array or its file."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str) and not is_array_file(item) for item in items)


def matching_columns(table: Table, value: Any) -> list[str]:
    """Return the columns that match names, `a,b` lists and patterns such as `p_*`. Refuse a name that matches none."""
    columns = []
    for name in [value] if isinstance(value, str) else value:
        for part in [name] if table.find(name) else name.split(","):
            candidates = [] if table.find(part) else table.columns  # an exact name is never read as a pattern
            matches = [column for column in candidates if fnmatchcase(column.casefold(), part.casefold())]
            columns += matches or [table.require(part)]
    return columns


@dataclass
class GivenFeatures:
    """The features that the user supplies: ready-made arrays, and the small model's confidence and hidden state.

    The confidence may come as class probabilities. `columns` records which columns each feature was read from.
    """

    long: LongTable
    leaks: Leaks
    form: FeatureForm
    features: dict[str, Rows] = field(default_factory=dict)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)

    def _read(self, name: str, value: Any) -> Rows:
        """Return a feature's rows, from an array, its file, or the columns that `value` names.

        Columns are looked for in the first table of inputs, and then in the models' logs.
        """
        long = self.long
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not names_columns(value):
            return Picked(checked_array(value, name, long.inputs_read), long.positions)
        try:
            table = long.input_tables[0]
            columns = matching_columns(table, value)
        except InputError:
            table = long.first_rows
            columns = matching_columns(table, value)
        self._check_and_record(name, columns)
        return np.hstack([table.vectors(column) for column in columns])

    def _check_and_record(self, name: str, columns: list[str]) -> None:
        """Refuse columns that a router could not know, and record the rest as the source of the feature `name`."""
        self.leaks.refuse(name, columns)
        self.leaks.refuse_if_it_varies(name, columns)
        self.columns[name] = columns

    def add(self, branch: str, rows: Rows) -> None:
        """Add a branch's rows. For images of shape `(rows, slots, width)`, also mark which slots are filled."""
        if branch in self.features:
            raise InputError(f"The {branch} branch is given twice.")
        if len(rows.shape) == 3:  # an empty slot is all zeros
            chunks = np.array_split(np.arange(rows.shape[0]), 1 + rows.shape[0] // 1000)
            self.form.recipes["image_slots"] = rows.shape[1]
            rows = slotted(rows, np.concatenate([(rows[chunk] != 0).any(axis=2) for chunk in chunks]))
        self.features[branch] = rows

    def _add_confidence(self, batch: Batch) -> None:
        """Add the branches and statistics that come from the small model's probabilities or confidence."""
        featuriser = Confidence().fit(batch)
        featuriser.store(self.form)
        outputs = featuriser.transform(batch)
        for branch in ("confidence", "output"):
            if branch in outputs:
                self.add(branch, outputs[branch])
        statistics = whole(outputs[STATISTICS]).T if STATISTICS in outputs else [batch["confidence"]]
        self.statistics = dict(zip(_STATISTICS, statistics, strict=False))

    def read(self, settings: ImportSettings) -> "GivenFeatures":
        """Read every feature that the settings name, and return this object."""
        if settings.probabilities is not None:
            self._add_confidence({"probabilities": self._read("probabilities", settings.probabilities)})
        if settings.confidence:
            table = self.long.holder(settings.confidence)
            self._check_and_record("confidence", [table.require(settings.confidence)])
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


def argument_values(kind: type[Featuriser], argument: str, table: Table, column: str) -> np.ndarray:
    """Return a column as a featuriser's argument takes it: as log-probabilities, numbers or texts."""
    if argument == "logprob":
        return read_logprobs(table, column)[0]
    return table.numbers(column, blank=True) if argument in kind.numeric else table.texts(column)


@dataclass(frozen=True)
class ColumnInput:
    """An input whose featuriser takes a column for each of its arguments, such as the small model's answer."""

    kind: type[Featuriser]
    columns: dict[str, str]  # by argument
    batch: dict[str, np.ndarray]

    def features(self, form: FeatureForm, in_train: np.ndarray) -> Mapping[str, Rows]:
        """Fit the featuriser on the training rows, store it in `form`, and return the features of all rows."""
        featuriser = self.kind().fit({name: values[in_train] for name, values in self.batch.items()})
        featuriser.store(form)
        return featuriser.transform(self.batch)


def _named_columns(kind: type[Featuriser], long: LongTable, settings: ImportSettings) -> dict[str, str]:
    """Return the column of each of a featuriser's arguments, from `--features KIND=COLUMN`, --answer and --logprob.

    In a pool the last two only name what is stored, so they are ignored here.
    """
    listed_columns = names(settings.features.get(kind.name, ()))
    if len(listed_columns) > len(kind.arguments):
        raise InputError(
            f"The {kind.name} input takes a column for each of {list(kind.arguments)}; got {listed_columns}."
        )
    columns = dict(zip(kind.arguments, listed_columns, strict=False))
    for argument, flag_column in (("answer", settings.answer), ("logprob", settings.logprob)):
        if flag_column and argument in kind.arguments and not settings.pool:
            columns[argument] = detail_column(long.models[0], argument, flag_column) or flag_column
    if "answer" in columns and "finish_reason" in kind.arguments:
        reason_column = detail_column(long.models[0], "finish_reason")
        if reason_column:
            columns.setdefault("finish_reason", reason_column)
    return columns


def read_column_inputs(long: LongTable, leaks: Leaks, settings: ImportSettings) -> list[ColumnInput]:
    """Return each input that the settings name columns for, after checking those columns for leaks."""
    inputs = []
    for kind in (kind for kind in KINDS if kind.reads_columns):
        named_columns = _named_columns(kind, long, settings)
        # The small model's output is read from its rows: a file of inputs may use the same name for the true answer.
        tables = {
            argument: long.first_rows if kind.after else long.holder(column)
            for argument, column in named_columns.items()
        }
        columns = {argument: tables[argument].require(column) for argument, column in named_columns.items()}
        leaks.refuse(f"the {kind.name}", columns.values())
        leaks.refuse_if_it_varies(f"the {kind.name}", columns.values())
        batch = {argument: argument_values(kind, argument, tables[argument], columns[argument]) for argument in columns}
        if columns:
            inputs.append(ColumnInput(kind, columns, batch))
    return inputs
