"""A file as its adapter returns it: its cells, which columns mean what, and one row for a model's repeated attempts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.importing.tables.table import Table
from router_heads.protocol.prices import TOKEN_COLUMNS

_AVERAGED = ("cost", *TOKEN_COLUMNS)


@dataclass
class Log:
    """One file's cells, and which of its columns mean what. A flag overrides each of them."""

    path: Path
    table: Table
    format: str

    # The input
    id: str | None = None
    text: list[str] = field(default_factory=list)
    category: str | None = None
    images: list[str] = field(default_factory=list)  # the columns of images that are loaded without a flag
    fair: str | None = None  # marks the fair sample
    references: list[str] = field(default_factory=list)  # the true answer, which no router may read
    where_inputs_are: str | None = None  # advice, for a format that keeps them elsewhere
    is_inputs_only: bool = False  # the file has no model's results

    # Whose rows these are: each row's in a column, the whole file's, or a column of outcomes for each model
    model_column: str | None = None
    model: str | None = None
    models: dict[str, str] = field(default_factory=dict)
    is_cheapest_first: bool = False  # so that of two models, the first is the small one
    sample: str | None = None  # numbers a model's answers to one input, from 0
    run: str = ""  # tells apart two runs of one task in one folder

    # The results, where a row is one model's
    outcomes: list[str] = field(default_factory=list)  # the first is taken
    doubtful: list[str] = field(default_factory=list)  # might be outcomes, but only the user knows
    # Why no outcome was taken, in the words of the refusal.
    doubt: str = "no column is known to say whether an answer is right"
    awaits_grading: bool = False  # whether it has no outcomes because its answers are not graded yet
    details: dict[str, str] = field(default_factory=dict)  # columns by role, as in `DETAILS` and `TOKEN_COLUMNS`
    cost_unit: str | None = None  # set where the format defines the cost; a pair then takes it unasked

    # Where a model has several files
    task: str = ""  # by default the file's name
    ids_restart: bool = False  # whether each task numbers its inputs anew
    task_is_category: bool = False

    # How to tell that two files mean the same input by an id
    compared: list[str] | None = None  # the columns to compare; by default the text
    input_hash: str | None = None  # a column of hashes; rows with equal ones are the same input

    is_plain: bool = False  # no tool defines its columns, so their names and cells tell what they mean
    notes: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # notes on how the file's bytes were read
    is_corrected: bool = False  # release 0.1 gave other cells under the same names, so its pair is kept as it is

    def __post_init__(self) -> None:
        self.task = self.task or self.path.stem


def average_repeats(log: Log, keys: Sequence[str]) -> Log:
    """Merge the rows that have equal `keys` into one, and return the log, which is changed in place.

    The first scored row is kept. Its outcomes, cost and tokens become the means over all the scored rows.
    """
    table = log.table
    frame = pd.DataFrame({key: pd.factorize(table.texts(key))[0] for key in keys})
    groups = frame.groupby(list(keys), sort=False).ngroup().to_numpy()
    if groups.max() + 1 == len(table):
        return log
    scores = {name: table.parse(name, words=True)[0] for name in (*log.outcomes, *log.doubtful)}
    unscored = np.isnan(list(scores.values())).all(axis=0) if scores else np.zeros(len(table), bool)
    order = np.lexsort((unscored, groups))
    first_rows = order[np.unique(groups[order], return_index=True)[1]]
    log.table = table.take(first_rows)
    amounts = {name: table.parse(name)[0] for role, name in log.details.items() if role in _AVERAGED}
    input_tokens = amounts.get(log.details.get("input_tokens", ""))
    # If an attempt counts its input tokens but not a part, such as the cached tokens, that part is 0.
    for role in TOKEN_COLUMNS[2:]:
        if input_tokens is not None and role in log.details:
            parts = amounts[log.details[role]]
            amounts[log.details[role]] = np.where(np.isnan(input_tokens), parts, np.nan_to_num(parts))
    for name, values in (scores | amounts).items():
        means = pd.Series(np.where(unscored, np.nan, values)).groupby(groups).mean()
        log.table = log.table.with_column(name, means.to_numpy())
    log.notes.append("Where a model tried an input several times, its outcome and cost are means over the attempts.")
    return log


def first_samples(log: Log) -> Log:
    """Keep only the first of a model's several answers to an input.

    A cascade judges one answer, so it needs that answer's outcome and not a mean.
    """
    if log.sample is None:
        return log
    is_first = log.table.numbers(log.sample) == 0
    if is_first.all():
        return log
    note = "Where an input has several samples, only the first is used. `ceiling` reads them all."
    return replace(log, table=log.table.take(np.flatnonzero(is_first)), notes=[*log.notes, note])
