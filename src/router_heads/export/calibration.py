"""The rows that a guarantee rests on, from the calibration split or from a file.

They are independent: one row from each group, and none that influenced any choice. A file is refused if it repeats the
pair's training or validation rows. Equal inputs alone do not show that, since inputs recur, so the overlap is compared
with how often the log repeats itself.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from router_heads.data.conversations import joined
from router_heads.data.importing.inputs.given_features import read_arrays
from router_heads.data.importing.inputs.new_inputs import Wanted, read_new_inputs
from router_heads.data.importing.log import Log
from router_heads.data.importing.row_identity import Conversations, text_hashes
from router_heads.data.importing.tables.table import Table, same_answers
from router_heads.data.pair import Pair
from router_heads.data.pool import Dataset, Pool, Split
from router_heads.deploy.inputs import GraphInputs, RecordedEncoders
from router_heads.errors import InputError
from router_heads.export.pair_router import RouterExport, graph_inputs
from router_heads.features.encoders.base import GivenEncoders
from router_heads.protocol.guarantees import lower_rate, upper_rate
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.digests import seeded_hashes

# The distances within which two rows count as equal, relative to the features' size. The first allows for an encoder's
# round-off, and the second tells dense confidences apart.
TOLERANCES = (1e-4, 1e-7)
LEVEL = 1e-3  # the error rate of each confidence bound; small, so that fresh rows are seldom refused
SLACK = 0.01  # a smaller excess of repeated inputs is taken for a shift in traffic


def _one_per_group(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the index of one row from each group. A hash of the id picks it, so no outcome or order matters."""
    order = np.argsort(seeded_hashes(ids, 1), kind="stable")
    return order[~pd.Series(groups[order]).duplicated().to_numpy()]


def independent_rows(pair: Dataset) -> np.ndarray:
    """Return the indices of the calibration split's rows that a guarantee may rest on.

    Where rows have groups, that is one row from each group that is in neither training nor validation.
    """
    if pair.unfairness:
        raise InputError(f"A guarantee needs a fair sample. {pair.unfairness}")
    if "calibration" not in pair.sizes:
        lack = f"{pair.name!r} has no calibration split."
        if isinstance(pair, Pool):
            raise InputError(f"The pool {lack} Repeat auto or import with --calibration 0.2 and another --name.")
        raise InputError(
            f"The pair {lack} Import it with --calibration 0.2, or give a file of fresh rows with --calibration FILE."
        )
    split = pair.calibration
    rows = np.arange(len(pair.calibration))
    groups = split.column("group")
    if groups is not None:
        used_groups = {name for part in (pair.train, pair.validation) for name in np.asarray(part.column("group"))}
        rows = _one_per_group(groups, np.asarray(split.column("id")))
        rows = rows[[groups[row] not in used_groups for row in rows]]
    return rows


def _sketch(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return four random projections of each row, which are close for two rows only if their features are."""
    features = np.nan_to_num(np.hstack(list(arrays.values())), nan=-1.0)
    return features @ np.random.default_rng(0).normal(size=(features.shape[1], 4))


def _split_sketch(split: Split, names: list[str]) -> np.ndarray:
    """Return the `_sketch` of a split's rows, from the branches with these names."""
    return np.vstack([_sketch(graph_inputs(split, names, rows)) for rows in split.chunks()])


def _neighbours(known: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
    """Return how many of the `known` rows are within `radius` of each of `rows`. The count is exact up to two."""
    distinct, counts = np.unique(known, axis=0, return_counts=True)
    distances, nearest = KDTree(distinct).query(rows, k=2)
    # Where there is no second neighbour, KDTree gives an index past the end, which counts 0.
    return (np.append(counts, 0)[nearest] * (distances <= radius)).sum(axis=1)


def _chance_of_equal(rows: np.ndarray, radius: float) -> float:
    """Return the chance that two different rows, drawn at random, have the same input."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    tree = KDTree(distinct)
    equal_pairs = tree.count_neighbors(tree, radius, weights=counts.astype(float)) - len(rows)
    return float(equal_pairs / max(1, len(rows) * (len(rows) - 1)))


@dataclass(frozen=True)
class Overlap:
    """How many rows of a file are also in some splits of a pair."""

    found: int  # rows of the file
    explained: float  # how many of them chance would give


class ComparedRows:
    """The inputs of a pair's splits and of a file, ready to be compared."""

    def __init__(self, pair: Pair, arrays: dict[str, np.ndarray], ids: np.ndarray | None) -> None:
        splits = pair.sealed_splits()
        self.log = np.vstack([_split_sketch(split, list(arrays)) for split in splits])
        self.log_ids = np.concatenate([np.asarray(split.column("id")) for split in splits])
        self.split_of = np.repeat([split.name for split in splits], [len(split) for split in splits])
        self.file = _sketch(arrays)
        self.file_ids = ids
        self.size = float(np.abs(self.log).mean())

    def copies(self) -> float | None:
        """Return how many times a row's input appears in the file on average, or None if that is not suspicious.

        It is not where the log's inputs repeat about as often.
        """
        radius = TOLERANCES[-1] * self.size
        other_rows = len(self.file) - 1
        twins = other_rows * _chance_of_equal(self.file, radius)
        explained = other_rows * _chance_of_equal(self.log, radius)
        return 1 + twins if twins > 3 * explained + 0.5 else None

    def overlap(self, splits: Collection[str]) -> Overlap | None:
        """Return the file's overlap with these splits, or None if the repeats within the log explain it."""
        in_splits = np.isin(self.split_of, list(splits))
        if not in_splits.any():
            return None
        for tolerance in TOLERANCES:
            radius = tolerance * self.size
            overlap = self._same_inputs(in_splits, radius) or self._same_rows(in_splits, radius)
            if overlap:
                return overlap
        return None

    def _same_inputs(self, in_splits: np.ndarray, radius: float) -> Overlap | None:
        """Return the overlap in inputs, or None if it is no more than chance gives.

        A fresh row is as likely to equal one of the splits' rows as a row of the log is to equal another of them.
        """
        split_rows = self.log[in_splits]
        repeats = int(
            (_neighbours(split_rows, self.log, radius) > in_splits).sum()
        )  # a row of the splits finds itself too
        matches = int((_neighbours(split_rows, self.file, radius) > 0).sum())
        if lower_rate(matches, len(self.file), LEVEL) <= upper_rate(repeats, len(self.log), LEVEL) + SLACK:
            return None
        return Overlap(matches, len(self.file) * repeats / len(self.log))

    def _same_rows(self, in_splits: np.ndarray, radius: float) -> Overlap | None:
        """Return the overlap in rows with the same id and the same input, or None if it is no more than chance gives.

        Ids may be row numbers, so the chance is how often any two rows are equal.
        """
        if self.file_ids is None:
            return None
        log_row_by_id = pd.Series(np.flatnonzero(in_splits), index=self.log_ids[in_splits])
        same_id_rows = log_row_by_id[~log_row_by_id.index.duplicated()].reindex(self.file_ids).to_numpy()
        has_known_id = ~np.isnan(same_id_rows)
        log_sketches = self.log[same_id_rows[has_known_id].astype(int)]
        file_sketches = self.file[has_known_id]
        matches = int((np.linalg.norm(log_sketches - file_sketches, axis=1) <= radius).sum())
        if not matches:
            return None
        chance = _chance_of_equal(self.log[in_splits], radius)
        if lower_rate(matches, len(file_sketches), LEVEL) <= chance:
            return None
        return Overlap(matches, len(file_sketches) * chance)


class CalibrationSample(NamedTuple):
    """The scores of the calibration rows, their outcomes if those are needed, and whether test rows are among them."""

    scores: np.ndarray
    outcomes: Outcomes | None
    has_test_rows: bool = False


def sample_from_split(export: RouterExport, *, outcomes: bool) -> CalibrationSample:
    """Return the sample of the calibration split's independent rows, with their outcomes if `outcomes` is set."""
    rows = independent_rows(export.pair)
    split = export.pair.calibration
    return CalibrationSample(export.scores(split)[rows], split.outcomes.take(rows) if outcomes and len(rows) else None)


def _refuse_used_rows(rows: ComparedRows, path: Path) -> None:
    """Refuse a file that repeats training or validation rows, or that holds many copies of its inputs."""
    overlap = rows.overlap(("train", "validation"))
    if overlap:
        raise InputError(
            f"{overlap.found:,} rows of {path} are in the pair's train or validation split, and repeats within the "
            f"log would explain only about {overlap.explained:,.0f}. A guarantee needs fresh rows."
        )
    copies = rows.copies()
    if copies:
        raise InputError(
            f"An input appears {copies:.3g} times in {path} on average, far more often than in the pair's log, and "
            "copies are not independent evidence. Remove them, or give them one value in a column `group`."
        )


def _outcomes(path: Path, log: Log | None, recorded: dict[str, list[str]]) -> Outcomes:
    """Return both models' outcomes for a file's rows.

    They come from an `.npz` file's arrays, or else from the columns that the pair was imported from, which are
    `recorded` by role, or else from columns with the usual names.
    """
    usual_names = [("small_correct", "large_correct"), ("small", "large")]
    arrays = read_arrays(path) if path.suffix.lower() == ".npz" else {}
    for small, large in usual_names:
        if small in arrays and large in arrays:
            return Outcomes(arrays[small], arrays[large])
    small_columns = recorded.get("small", [])
    large_columns = recorded.get("large", [])
    labels = recorded.get("label", [])
    if log and small_columns != large_columns and all(map(log.table.find, [*small_columns, *large_columns, *labels])):

        def correct(column: str, event: int) -> np.ndarray:
            table = log.table
            return (
                same_answers(table.labels(column), table.labels(labels[event]))
                if labels
                else table.strict_outcomes(column)
            )

        small_right = np.column_stack([correct(column, event) for event, column in enumerate(small_columns)])
        large_right = np.column_stack([correct(column, event) for event, column in enumerate(large_columns)])
        return Outcomes(small_right, large_right)
    for names in usual_names:
        if log and all(map(log.table.find, names)):
            return Outcomes(*map(log.table.strict_outcomes, names))
    raise InputError(f"{path} needs both models' outcomes, in the pair's own columns or as `small` and `large`.")


def _units(
    path: Path, log: Log | None, recorded: dict[str, list[str]], texts: list[str] | None, names: np.ndarray
) -> np.ndarray:
    """Return a label for each of the file's rows, which is equal within a group or a conversation."""
    group_column = log and log.table.find(*recorded.get("group", []), "group")
    if recorded.get("group") and not group_column:
        raise InputError(f"{path} needs the column {recorded['group'][0]!r}, by which the pair's rows are grouped.")
    if log is None:
        return names
    prompts = None if texts is None else np.array(texts, dtype=object)
    conversations = Conversations.read([log.table], prompts, None, is_text_a_chat=False)
    return joined(len(names), [log.table.labels(group_column) if group_column else names, conversations.labels])


def sample_from_file(export: RouterExport, path: Path, given: GivenEncoders, *, outcomes: bool) -> CalibrationSample:
    """Return the sample of a file's rows, one from each group, with their outcomes if `outcomes` is set.

    A file that is not fresh is refused. If the encoder was distilled on some of its texts, `export` gets a warning.
    """
    document = export.document()
    recorded = document.about.columns
    arguments, log = read_new_inputs(path, Wanted(document.branches_to_read, recorded, document.form), {})
    # Unlike int8's, the exact encoders' features can be compared with the pair's.
    exact_encoders = RecordedEncoders(document.layout, export.held.exact, given)
    arrays, _ = GraphInputs(document.layout, exact_encoders).arrays(arguments.get("features"), arguments)
    scores = export.graph(arrays)
    if export.held.is_int8:
        if arguments.get("features", {}).keys() & export.held.encoders.keys():
            raise InputError(f"With --int8, {path} must hold raw inputs, so that they get the scores that are served.")
        served_inputs = GraphInputs(
            document.layout, RecordedEncoders(document.layout, export.held.encoders, GivenEncoders())
        )
        scores = export.graph(served_inputs.arrays(arguments.get("features"), arguments)[0])
    if "text" in export.held.taught_on and "text" in arguments:
        hashes = text_hashes(np.array(arguments["text"], dtype=object))
        seen = np.isin(hashes, export.held.taught_on["text"]).sum()
        if seen:
            export.warnings.append(
                f"The encoder was distilled on {seen:,} of the calibration file's texts. The guarantee assumes that "
                "those texts are like new inputs, which the encoder has not been trained on."
            )
    id_column = log and log.table.find(*recorded.get("id", []))
    ids = log.table.labels(id_column, Table.ids) if log and id_column else None
    names = np.arange(len(scores)).astype(str) if ids is None else ids
    rows = _one_per_group(_units(path, log, recorded, arguments.get("text"), names), names)
    compared = ComparedRows(
        export.pair, {name: array[rows] for name, array in arrays.items()}, None if ids is None else ids[rows]
    )
    _refuse_used_rows(compared, path)
    file_outcomes = _outcomes(path, log, recorded) if outcomes else None
    if file_outcomes and len(file_outcomes) != len(scores):
        raise InputError(f"{path} has {len(scores):,} inputs and {len(file_outcomes):,} outcomes.")
    return CalibrationSample(
        scores[rows], file_outcomes.take(rows) if file_outcomes else None, bool(compared.overlap(["test"]))
    )
