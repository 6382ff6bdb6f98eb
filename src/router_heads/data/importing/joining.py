"""Lines up the models' rows and the inputs' on their ids, and drops or refuses those that do not fit.

An id must stand for the same input in every file, though each file may wrap it in a template of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

import numpy as np
import pandas as pd

from router_heads.data.importing.benchmark_habits import with_prompts_of_turns
from router_heads.data.importing.column_names import IDS
from router_heads.data.importing.inputs.input_cells import input_texts
from router_heads.data.importing.log import Log
from router_heads.data.importing.long_table import LongTable, Rejects
from router_heads.data.importing.models import FILE_COLUMN, ModelLog, columns_of, stacked, with_columns_of
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.suggestions import AS_A_LONG_LOG
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.columns import BLANK
from router_heads.data.importing.tables.table import Table, stack_tables
from router_heads.errors import DoubtError, InputError, listing
from router_heads.features.kinds.text import is_one_prompt

MOST_STRAY = 0.2  # if a larger share of ids has differing inputs, the ids mean nothing, even where they seem to agree
_OTHER_INPUT = "is an id that stands for another input in {}"

_LACKS = "is an id that {} does not have"


def _without_template(texts: Sequence[str]) -> list[str]:
    """Return the texts without the start and the end that all of them share."""
    prefix_length = len(commonprefix(list(texts)))  # noqa: RUF071
    suffix_length = len(commonprefix([text[prefix_length:][::-1] for text in texts]))  # noqa: RUF071
    return [text[prefix_length : len(text) - suffix_length].strip() for text in texts]


def _contains_words(longer: str, shorter: str) -> bool:
    """Tell whether one text appears in another as whole words, so that `row 1` is not in `row 12`."""
    start = longer.rfind(shorter)
    end = start + len(shorter)
    if start < 0 or (start and longer[start - 1].isalnum() and shorter[0].isalnum()):
        return False
    return not (longer[end : end + 1].isalnum() and shorter[-1].isalnum())


def texts_differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Flag the rows whose two texts are different inputs. A blank text differs from none.

    Case, spacing and each side's template do not count. Nor do two texts differ if one contains the other.
    """
    differs = np.zeros(len(first), dtype=bool)
    rows = np.flatnonzero((first != "") & (second != ""))
    if (first[rows] == second[rows]).all():
        return differs
    left, right = ([" ".join(text.casefold().split()) for text in side[rows]] for side in (first, second))
    cores = zip(_without_template(left), _without_template(right), strict=True)
    for row, left_text, right_text, (left_core, right_core) in zip(rows, left, right, cores, strict=True):
        same_core = left_core == right_core and len(rows) > 1
        differs[row] = not (
            same_core or _contains_words(left_text, right_text) or _contains_words(right_text, left_text)
        )
    return differs


def _compared_columns(log: Log, table: Table, settings: ImportSettings) -> list[str]:
    """Return the columns that show which input a row is about. Those that hold an answer are left out."""
    named = [name for name in columns_of(table, settings.text) if table.find(name) and is_one_prompt([name])]
    if log.compared is not None:
        return log.compared
    return named if settings.text else log.text


def _flag_different_inputs(left: tuple[Log, Table], right: tuple[Log, Table], settings: ImportSettings) -> np.ndarray:
    """Flag the rows of two lined-up tables that are about different inputs, and refuse if they are many.

    Each side is a log and its lined-up rows. With `--trust-ids`, no row is flagged.
    """
    left_log, left_table = left
    right_log, right_table = right
    differs = np.zeros(len(left_table), dtype=bool)
    if settings.trust_ids:
        return differs
    left_columns = _compared_columns(*left, settings)
    right_columns = _compared_columns(*right, settings)
    if len(left_columns) != len(right_columns):
        left_columns = [name for name in left_columns if name in right_columns]
        right_columns = left_columns
    texts = [
        (input_texts(left_table, left_column), input_texts(right_table, right_column))
        for left_column, right_column in zip(left_columns, right_columns, strict=True)
    ]
    unsettled = np.ones(len(left_table), dtype=bool)
    if left_log.input_hash and right_log.input_hash:
        left_hashes = left_table.texts(left_log.input_hash)
        right_hashes = right_table.texts(right_log.input_hash)
        unsettled = (left_hashes != right_hashes) & (right_hashes != "")
        for name in set(left_log.references) & set(right_log.references):
            differs |= unsettled & (left_table.texts(name) != right_table.texts(name))
        if not texts:
            differs = unsettled
    if unsettled.any():
        for pair in texts:
            differs |= unsettled & texts_differ(*pair)
    compared_rows = (texts[0][1] != "").sum() if texts else len(differs)
    if differs.sum() > max(1, MOST_STRAY * compared_rows):
        row = int(differs.argmax())
        example = f": {listing([texts[0][0][row]])} and {listing([texts[0][1][row]])}" if texts else ""
        by_text = [["--id", left_columns[0]]] if texts and left_columns == right_columns else []
        raise DoubtError(
            f"{differs.sum():,} ids stand for different inputs in the two files, as in {left_table.place(row)} and "
            f"{right_table.place(row)}{example}. Join on the text, or on the ids if only the wording differs.",
            [*by_text, ["--trust-ids"]],
        )
    return differs


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, dtype=object)


@dataclass
class _KeyedLog:
    """A log, with the id by which each of its rows is joined."""

    log: Log
    column: str  # the one that the ids come from
    ids: np.ndarray
    is_text: bool = False  # the log has no id, and is joined on its text

    @classmethod
    def of(cls, log: Log, named: str | None) -> "_KeyedLog | None":
        """Return the log keyed by the `named` column or else by its id column, or None if it has neither."""
        table = log.table
        column = table.require(named) if named else log.id
        if column is None:
            return None
        ids = input_texts(table, column) if column in log.text else table.ids(column)
        if log.ids_restart and table.find(FILE_COLUMN):
            ids = np.where(ids == "", "", table.texts(FILE_COLUMN) + "/" + ids)
        return cls(log, column, ids)

    @classmethod
    def required(cls, log: Log, named: str | None) -> "_KeyedLog":
        """Return the log keyed by its id or, without one, by its text. A log with neither is refused."""
        keyed = cls.of(log, named)
        if keyed:
            return keyed
        if not log.text:
            raise InputError(f"{log.table.source} has no id to join on. Name it with --id. {AS_A_LONG_LOG}")
        return cls(log, log.text[0], input_texts(log.table, log.text[0]), is_text=True)

    def usable(self, rejects: Rejects) -> np.ndarray:
        """Flag the rows whose id is neither blank nor repeated, and add the others to `rejects`."""
        blank = self.ids == ""
        repeated = _index(self.ids).duplicated(keep=False) & ~blank
        rejects.add(self.log.table, blank, self.column, "is no id")
        rejects.add(self.log.table, repeated, self.column, "is a repeated id")
        return ~(blank | repeated)

    def rows_of(self, ids: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return the row of each id, or `BLANK` for one that this log lacks."""
        among_usable = _index(self.ids[usable]).get_indexer(_index(ids))  # -1 for a missing id, which picks `BLANK`
        return np.append(np.flatnonzero(usable), BLANK)[among_usable]

    def lists_the_same_rows(self, other: "_KeyedLog") -> bool:
        """Tell whether both logs have the same ids and texts in the same order. Their ids may then repeat."""
        if not np.array_equal(self.ids, other.ids) or (self.ids == "").any():
            return False
        table = self.log.table
        other_table = other.log.table
        text_columns = [column for column in self.log.text if other_table.find(column)]
        return all(
            np.array_equal(input_texts(table, column), input_texts(other_table, column)) for column in text_columns
        )


def _common_rows(small: _KeyedLog, large: _KeyedLog, rejects: Rejects) -> list[np.ndarray]:
    """Return each model's rows for the inputs that both have, which are those that a pair keeps."""
    small_table = small.log.table
    large_table = large.log.table
    small_usable = small.usable(rejects)
    large_usable = large.usable(rejects)
    large_rows = large.rows_of(small.ids, large_usable)
    rejects.add(
        small_table,
        small_usable & (large_rows == BLANK),
        small.column,
        _LACKS.format(large_table.source),
        without_large=True,
    )
    only_large = large_usable & (small.rows_of(large.ids, small_usable) == BLANK)
    rejects.add(large_table, only_large, large.column, _LACKS.format(small_table.source))
    rows = np.flatnonzero(small_usable & (large_rows != BLANK))
    if not len(rows):
        raise InputError(f"{small_table.source} and {large_table.source} have no id in common.")
    return [rows, large_rows[rows]]


def _all_rows(logs: Sequence[_KeyedLog], rejects: Rejects, *, sparse: bool) -> list[np.ndarray]:
    """Return, for each log, its row or `BLANK` for every input of a pool. The inputs are in order of first appearance.

    Unless the logs are `sparse`, one that shares no input with the others is refused.
    """
    usable = [keyed.usable(rejects) for keyed in logs]
    ids = np.concatenate([keyed.ids[is_usable] for keyed, is_usable in zip(logs, usable, strict=True)])
    if len({keyed.log.table.sources for keyed in logs}) == 1:  # one long table, whose rows were sorted by model
        places = [
            (keyed.log.table.lines[is_usable], keyed.log.table.files[is_usable])
            for keyed, is_usable in zip(logs, usable, strict=True)
        ]
        ids = ids[np.lexsort(np.hstack(places))]
    ids = _index(ids).unique().to_numpy()
    rows = [keyed.rows_of(ids, is_usable) for keyed, is_usable in zip(logs, usable, strict=True)]
    is_shared = np.sum([log_rows != BLANK for log_rows in rows], axis=0) > 1
    for keyed, log_rows in zip(logs, rows, strict=True):
        if not (sparse or is_shared[log_rows != BLANK].any()):
            raise InputError(f"{keyed.log.table.source} has no {keyed.column!r} in common with the other models' rows.")
    return rows


def _first_rows(logs: Sequence[_KeyedLog], rows: Sequence[np.ndarray]) -> tuple[Table, np.ndarray]:
    """Return a table with each input's row from the first log that has it, and the inputs' ids."""
    first = logs[0].log
    owners = np.argmax([log_rows != BLANK for log_rows in rows], axis=0)
    tables = []
    ids = []
    for index in np.unique(owners):
        keyed = logs[index]
        log_rows = rows[index][owners == index]
        tables.append(with_columns_of(first, keyed.log, keyed.log.table).take(log_rows))
        ids.append(keyed.ids[log_rows])
    # The stacked rows are grouped by log. This puts them back in the order of the inputs.
    order = np.argsort(np.argsort(owners, kind="stable"))
    return stack_tables(tables).take(order), np.concatenate(ids)[order]


def _drop_different_inputs(long: LongTable, table: Table, differs: np.ndarray, column: str, other_log: Log) -> None:
    """Drop the rows whose id means another input in `other_log`, or refuse them unless bad rows may be dropped."""
    rule = _OTHER_INPUT.format(other_log.table.source)
    if differs.any() and not long.rejects.allowed:
        raise DoubtError(table.complaint(differs, column, rule), [["--drop-bad-rows"], ["--trust-ids"]])
    long.drop(table, differs, column, rule)


def _join_one_table(models: list[ModelLog], settings: ImportSettings) -> LongTable:
    """Return the long table of models that share one log, so that their rows are lined up already."""
    table = models[0].log.table
    keyed = _KeyedLog.of(models[0].log, settings.id)
    ids, column = (keyed.ids, keyed.column) if keyed else (None, None)
    rejects = Rejects(settings.drop_bad_rows)
    return LongTable(models, [table] * len(models), table, ids, column, np.arange(len(table)), len(table), rejects)


def _join_several_tables(models: list[ModelLog], settings: ImportSettings, *, sparse: bool) -> LongTable:
    """Return the long table of models with separate logs, lined up on their ids or else on their texts.

    A pair keeps the inputs that both models have, and a pool those that any model has.
    """
    rejects = Rejects(settings.drop_bad_rows)
    logs = list({id(model.log): model.log for model in models}.values())
    keyed_logs = [_KeyedLog.required(log, settings.id) for log in logs]
    if any(keyed_log.is_text for keyed_log in keyed_logs) and all(log.text for log in logs):
        # One log has no id, so all are joined on their texts.
        keyed_logs = [_KeyedLog.required(replace(log, id=None), None) for log in logs]
        keyed_logs = [replace(keyed_log, log=log) for keyed_log, log in zip(keyed_logs, logs, strict=True)]
    first, *others = keyed_logs
    if all(map(first.lists_the_same_rows, others)):
        rows = [np.arange(len(first.ids))] * len(keyed_logs)
        repeats = 0 if first.is_text else int(_index(first.ids).duplicated().sum())
        if repeats:
            first.log.notes.append(
                f"{repeats:,} rows repeat an id, in the same way for every model. Each row counts as a separate input."
            )
    else:
        rows = (
            _all_rows(keyed_logs, rejects, sparse=sparse) if settings.pool else _common_rows(first, others[0], rejects)
        )
    tables = {id(log): log.table.take(log_rows) for log, log_rows in zip(logs, rows, strict=True)}
    first_rows, ids = _first_rows(keyed_logs, rows)
    long = LongTable(
        models,
        [tables[id(model.log)] for model in models],
        first_rows,
        ids=None if first.is_text else ids,
        id_column=None if first.is_text else first.column,
        positions=np.arange(len(first_rows)) if settings.pool else rows[0],
        inputs_read=len(first_rows) if settings.pool else len(first.ids),
        rejects=rejects,
    )
    if first.is_text:
        long.notes.append(f"The files have no id, and are joined on {first.column!r}.")
    for other_keyed in others:
        index = next(index for index, model in enumerate(models) if model.log is other_keyed.log)
        differs = _flag_different_inputs((first.log, long.first_rows), (other_keyed.log, long.tables[index]), settings)
        _drop_different_inputs(long, long.tables[index], differs, other_keyed.column, first.log)
    return long


def _without_copies(requests: Sequence[Log], settings: ImportSettings) -> Log:
    """Return several files of inputs as one, without repeats. Each model may have been sent the same ones."""
    log = stacked(requests)
    keyed = _KeyedLog.required(log, settings.id)
    codes = pd.factorize(keyed.ids)[0]
    firsts = np.unique(codes, return_index=True)[1]
    repeats = np.setdiff1d(np.arange(len(codes)), firsts)
    if len(repeats):
        originals = log.table.take(firsts[codes[repeats]])
        copies = log.table.take(repeats)
        differs = _flag_different_inputs((log, originals), (log, copies), settings)
        copies.refuse(differs, keyed.column, _OTHER_INPUT.format(log.table.sources[0]))
    return replace(log, table=log.table.take(firsts))


def _add_inputs(long: LongTable, log: Log, settings: ImportSettings) -> None:
    """Join a file of inputs to the long table. It may call the id by a usual name, or as a tool's logs do."""
    column = long.id_column
    ids = long.ids
    named = settings.id
    if column and column not in log.table.columns and long.first_rows.has(column, *column.split(",")) and "," in column:
        column = column.partition(",")[0]  # of an id of several columns, the inputs have only the first
        ids = long.first_rows.ids(column)
        named = None
    same_column = log.table.find(column) if column and not (log.id and name_key(column) in IDS) else None
    keyed = _KeyedLog.of(log, named or same_column)
    if keyed is None or ids is None or column is None:
        raise InputError(
            f"--inputs joins on an id, but {log.table.source} or the logs have no id column. Name it with --id."
        )
    rows = keyed.rows_of(ids, keyed.usable(long.rejects))
    long.described.append((log, log.table.take(rows)))
    long.drop(long.first_rows, rows == BLANK, column, _LACKS.format(log.table.source))
    long.described[-1] = with_prompts_of_turns(*long.described[-1], long.first_rows)
    model_log = long.models[0].log
    if model_log.compared is None and log.text == model_log.text:
        differs = _flag_different_inputs(long.described[-1], (model_log, long.first_rows), settings)
        _drop_different_inputs(long, long.first_rows, differs, column, log)


def join(
    models: list[ModelLog],
    inputs: Log | None,
    requests: Sequence[Log],
    settings: ImportSettings,
    *,
    sparse: bool = False,
) -> LongTable:
    """Return the long table of these models.

    `inputs` is the file of `--inputs`, and `requests` are logs that their adapter found to hold only inputs. In a
    `sparse` log, a model need share no input with the others.
    """
    is_one_table = all(model.log is models[0].log for model in models)
    long = _join_one_table(models, settings) if is_one_table else _join_several_tables(models, settings, sparse=sparse)
    if inputs:
        _add_inputs(long, inputs, settings)
    if requests:
        _add_inputs(long, _without_copies(requests, settings), settings)
    logs = [*(model.log for model in models), *(log for log, _ in long.described)]
    long.notes[:0] = dict.fromkeys(note for log in logs for note in (*log.guesses, *log.notes))
    return long
