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

MOST_STRAY = 0.2  # a larger share of other inputs shows that the ids mean nothing, also where they seem to agree
_OTHER_INPUT = "is an id that stands for another input in {}"

_LACKS = "is an id that {} does not have"


def _without_template(texts: Sequence[str]) -> list[str]:
    start = len(commonprefix(list(texts)))  # noqa: RUF071
    end = len(commonprefix([text[start:][::-1] for text in texts]))  # noqa: RUF071
    return [text[start : len(text) - end].strip() for text in texts]


def _holds_words(longer: str, shorter: str) -> bool:
    """Tell whether one text stands in another as whole words, so that `row 1` is not in `row 12`."""
    at = longer.rfind(shorter)
    end = at + len(shorter)
    if at < 0 or (at and longer[at - 1].isalnum() and shorter[0].isalnum()):
        return False
    return not (longer[end : end + 1].isalnum() and shorter[-1].isalnum())


def texts_differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Flag the rows whose two texts are different inputs. A blank text differs from none."""
    differs = np.zeros(len(ours), dtype=bool)
    rows = np.flatnonzero((ours != "") & (theirs != ""))
    if (ours[rows] == theirs[rows]).all():
        return differs
    left, right = ([" ".join(text.casefold().split()) for text in side[rows]] for side in (ours, theirs))
    cores = zip(_without_template(left), _without_template(right), strict=True)
    for row, a, b, (core, other) in zip(rows, left, right, cores, strict=True):
        same_core = core == other and len(rows) > 1
        differs[row] = not (same_core or _holds_words(a, b) or _holds_words(b, a))
    return differs


def _compared_columns(log: Log, table: Table, settings: ImportSettings) -> list[str]:
    """Return the columns that show which input a row is about. Those that hold an answer are left out."""
    named = [name for name in columns_of(table, settings.text) if table.find(name) and is_one_prompt([name])]
    if log.compared is not None:
        return log.compared
    return named if settings.text else log.text


def _other_inputs(ours: tuple[Log, Table], theirs: tuple[Log, Table], settings: ImportSettings) -> np.ndarray:
    """Flag the rows of two lined-up tables that are about different inputs, and refuse if they are many."""
    our_log, our_table = ours
    their_log, their_table = theirs
    differs = np.zeros(len(our_table), dtype=bool)
    if settings.trust_ids:
        return differs
    our_columns = _compared_columns(*ours, settings)
    their_columns = _compared_columns(*theirs, settings)
    if len(our_columns) != len(their_columns):
        our_columns = [name for name in our_columns if name in their_columns]
        their_columns = our_columns
    texts = [
        (input_texts(our_table, a), input_texts(their_table, b))
        for a, b in zip(our_columns, their_columns, strict=True)
    ]
    unsettled = np.ones(len(our_table), dtype=bool)
    if our_log.input_hash and their_log.input_hash:
        our_hashes = our_table.texts(our_log.input_hash)
        their_hashes = their_table.texts(their_log.input_hash)
        unsettled = (our_hashes != their_hashes) & (their_hashes != "")
        for name in set(our_log.references) & set(their_log.references):
            differs |= unsettled & (our_table.texts(name) != their_table.texts(name))
        if not texts:
            differs = unsettled
    if unsettled.any():
        for pair in texts:
            differs |= unsettled & texts_differ(*pair)
    shared = (texts[0][1] != "").sum() if texts else len(differs)
    if differs.sum() > max(1, MOST_STRAY * shared):
        row = int(differs.argmax())
        example = f": {listing([texts[0][0][row]])} and {listing([texts[0][1][row]])}" if texts else ""
        by_text = [["--id", our_columns[0]]] if texts and our_columns == their_columns else []
        raise DoubtError(
            f"{differs.sum():,} ids stand for different inputs in the two files, as in {our_table.place(row)} and "
            f"{their_table.place(row)}{example}. Join on the text, or on the ids if only the wording differs.",
            [*by_text, ["--trust-ids"]],
        )
    return differs


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, dtype=object)


@dataclass
class _Keyed:
    log: Log
    column: str
    ids: np.ndarray
    is_text: bool = False  # the log has no id, and is joined on its text

    @classmethod
    def of(cls, log: Log, named: str | None) -> "_Keyed | None":
        table = log.table
        column = table.require(named) if named else log.id
        if column is None:
            return None
        ids = input_texts(table, column) if column in log.text else table.ids(column)
        if log.ids_restart and table.find(FILE_COLUMN):
            ids = np.where(ids == "", "", table.texts(FILE_COLUMN) + "/" + ids)
        return cls(log, column, ids)

    @classmethod
    def required(cls, log: Log, named: str | None) -> "_Keyed":
        keyed = cls.of(log, named)
        if keyed:
            return keyed
        if not log.text:
            raise InputError(f"{log.table.source} has no id to join on. Name it with --id. {AS_A_LONG_LOG}")
        return cls(log, log.text[0], input_texts(log.table, log.text[0]), is_text=True)

    def usable(self, rejects: Rejects) -> np.ndarray:
        blank = self.ids == ""
        repeated = _index(self.ids).duplicated(keep=False) & ~blank
        rejects.add(self.log.table, blank, self.column, "is no id")
        rejects.add(self.log.table, repeated, self.column, "is a repeated id")
        return ~(blank | repeated)

    def rows_of(self, ids: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return the row of each id, or `BLANK` for one that this log lacks."""
        return np.append(np.flatnonzero(usable), BLANK)[_index(self.ids[usable]).get_indexer(_index(ids))]

    def lists_the_same_rows(self, other: "_Keyed") -> bool:
        """Tell whether both logs have the same ids and texts in the same order. Their ids may then repeat."""
        if not np.array_equal(self.ids, other.ids) or (self.ids == "").any():
            return False
        ours = self.log.table
        theirs = other.log.table
        shared = [column for column in self.log.text if theirs.find(column)]
        return all(np.array_equal(input_texts(ours, column), input_texts(theirs, column)) for column in shared)


def _common_rows(small: _Keyed, large: _Keyed, rejects: Rejects) -> list[np.ndarray]:
    """Return each model's rows for the inputs that both have, which are those that a pair keeps."""
    ours = small.log.table
    theirs = large.log.table
    usable = small.usable(rejects)
    their_usable = large.usable(rejects)
    other = large.rows_of(small.ids, their_usable)
    rejects.add(ours, usable & (other == BLANK), small.column, _LACKS.format(theirs.source), without_large=True)
    only_theirs = their_usable & (small.rows_of(large.ids, usable) == BLANK)
    rejects.add(theirs, only_theirs, large.column, _LACKS.format(ours.source))
    rows = np.flatnonzero(usable & (other != BLANK))
    if not len(rows):
        raise InputError(f"{ours.source} and {theirs.source} have no id in common.")
    return [rows, other[rows]]


def _all_rows(logs: Sequence[_Keyed], rejects: Rejects, *, sparse: bool) -> list[np.ndarray]:
    """Return each model's row or `BLANK` for every input of a pool, in the order in which the inputs first stand."""
    usable = [keyed.usable(rejects) for keyed in logs]
    ids = np.concatenate([keyed.ids[good] for keyed, good in zip(logs, usable, strict=True)])
    if len({keyed.log.table.sources for keyed in logs}) == 1:  # one long table, whose rows were sorted by model
        places = [
            (keyed.log.table.lines[good], keyed.log.table.files[good]) for keyed, good in zip(logs, usable, strict=True)
        ]
        ids = ids[np.lexsort(np.hstack(places))]
    ids = _index(ids).unique().to_numpy()
    rows = [keyed.rows_of(ids, good) for keyed, good in zip(logs, usable, strict=True)]
    shared = np.sum([own != BLANK for own in rows], axis=0) > 1
    for keyed, own in zip(logs, rows, strict=True):
        if not (sparse or shared[own != BLANK].any()):
            raise InputError(f"{keyed.log.table.source} has no {keyed.column!r} in common with the other models' rows.")
    return rows


def _first_rows(logs: Sequence[_Keyed], rows: Sequence[np.ndarray]) -> tuple[Table, np.ndarray]:
    """Return each input's row in the first log that has it, and its id."""
    first = logs[0].log
    owners = np.argmax([own != BLANK for own in rows], axis=0)
    tables = []
    ids = []
    for at in np.unique(owners):
        keyed = logs[at]
        own = rows[at][owners == at]
        tables.append(with_columns_of(first, keyed.log, keyed.log.table).take(own))
        ids.append(keyed.ids[own])
    order = np.argsort(np.argsort(owners, kind="stable"))
    return stack_tables(tables).take(order), np.concatenate(ids)[order]


def _drop_other_inputs(long: LongTable, table: Table, differs: np.ndarray, column: str, other: Log) -> None:
    rule = _OTHER_INPUT.format(other.table.source)
    if differs.any() and not long.rejects.allowed:
        raise DoubtError(table.complaint(differs, column, rule), [["--drop-bad-rows"], ["--trust-ids"]])
    long.drop(table, differs, column, rule)


def _one_table(models: list[ModelLog], settings: ImportSettings) -> LongTable:
    table = models[0].log.table
    keyed = _Keyed.of(models[0].log, settings.id)
    ids, column = (keyed.ids, keyed.column) if keyed else (None, None)
    rejects = Rejects(settings.drop_bad_rows)
    return LongTable(models, [table] * len(models), table, ids, column, np.arange(len(table)), len(table), rejects)


def _several_tables(models: list[ModelLog], settings: ImportSettings, *, sparse: bool) -> LongTable:
    rejects = Rejects(settings.drop_bad_rows)
    logs = list({id(model.log): model.log for model in models}.values())
    keyed = [_Keyed.required(log, settings.id) for log in logs]
    if any(own.is_text for own in keyed) and all(log.text for log in logs):
        keyed = [_Keyed.required(replace(log, id=None), None) for log in logs]
        keyed = [replace(own, log=log) for own, log in zip(keyed, logs, strict=True)]
    first, *others = keyed
    if all(map(first.lists_the_same_rows, others)):
        rows = [np.arange(len(first.ids))] * len(keyed)
        repeats = 0 if first.is_text else int(_index(first.ids).duplicated().sum())
        if repeats:
            first.log.notes.append(f"{repeats:,} rows repeat an id, for every model alike. Each counts as an input.")
    else:
        rows = _all_rows(keyed, rejects, sparse=sparse) if settings.pool else _common_rows(first, others[0], rejects)
    tables = {id(log): log.table.take(own) for log, own in zip(logs, rows, strict=True)}
    own, ids = _first_rows(keyed, rows)
    long = LongTable(
        models,
        [tables[id(model.log)] for model in models],
        own,
        ids=None if first.is_text else ids,
        id_column=None if first.is_text else first.column,
        positions=np.arange(len(own)) if settings.pool else rows[0],
        inputs_read=len(own) if settings.pool else len(first.ids),
        rejects=rejects,
    )
    if first.is_text:
        long.notes.append(f"The files have no id, and are joined on {first.column!r}.")
    for other in others:
        at = next(at for at, model in enumerate(models) if model.log is other.log)
        differs = _other_inputs((first.log, long.own), (other.log, long.tables[at]), settings)
        _drop_other_inputs(long, long.tables[at], differs, other.column, first.log)
    return long


def _without_copies(requests: Sequence[Log], settings: ImportSettings) -> Log:
    """Return several files of inputs as one, without repeats. Each model may have been sent the same ones."""
    log = stacked(requests)
    keyed = _Keyed.required(log, settings.id)
    codes = pd.factorize(keyed.ids)[0]
    firsts = np.unique(codes, return_index=True)[1]
    repeats = np.setdiff1d(np.arange(len(codes)), firsts)
    if len(repeats):
        ours = log.table.take(firsts[codes[repeats]])
        theirs = log.table.take(repeats)
        differs = _other_inputs((log, ours), (log, theirs), settings)
        theirs.refuse(differs, keyed.column, _OTHER_INPUT.format(log.table.sources[0]))
    return replace(log, table=log.table.take(firsts))


def _add_inputs(long: LongTable, log: Log, settings: ImportSettings) -> None:
    """Join a file of inputs to the long table. It may call the id by a usual name, or as a tool's logs do."""
    column = long.id_column
    ids = long.ids
    named = settings.id
    if column and column not in log.table.columns and long.own.has(column, *column.split(",")) and "," in column:
        column = column.partition(",")[0]  # of an id of several columns, the inputs have only the first
        ids = long.own.ids(column)
        named = None
    as_the_logs = log.table.find(column) if column and not (log.id and name_key(column) in IDS) else None
    keyed = _Keyed.of(log, named or as_the_logs)
    if keyed is None or ids is None or column is None:
        raise InputError(f"--inputs joins on an id, which {log.table.source} or the logs lack. Name it with --id.")
    rows = keyed.rows_of(ids, keyed.usable(long.rejects))
    long.described.append((log, log.table.take(rows)))
    long.drop(long.own, rows == BLANK, column, _LACKS.format(log.table.source))
    long.described[-1] = with_prompts_of_turns(*long.described[-1], long.own)
    ours = long.models[0].log
    if ours.compared is None and log.text == ours.text:
        differs = _other_inputs(long.described[-1], (ours, long.own), settings)
        _drop_other_inputs(long, long.own, differs, column, log)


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
    long = _one_table(models, settings) if is_one_table else _several_tables(models, settings, sparse=sparse)
    if inputs:
        _add_inputs(long, inputs, settings)
    if requests:
        _add_inputs(long, _without_copies(requests, settings), settings)
    logs = [*(model.log for model in models), *(log for log, _ in long.described)]
    long.notes[:0] = dict.fromkeys(note for log in logs for note in (*log.guesses, *log.notes))
    return long
