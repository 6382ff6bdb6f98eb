"""The rows that a guarantee rests on, from the calibration split or from a file.

There is one from each group, and none that had a say in any choice. Equal inputs alone do not show that a file repeats
a pair's own rows, since inputs recur.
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

# Of the features' size. The first allows for an encoder's round-off, and the second tells dense confidences apart.
TOLERANCES = (1e-4, 1e-7)
LEVEL = 1e-3  # of each bound, so that fresh rows are seldom refused
SLACK = 0.01  # a smaller excess is a shift in traffic


def _one_per_group(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """By a hash of the id, so that no outcome and no order has a say."""
    order = np.argsort(seeded_hashes(ids, 1), kind="stable")
    return order[~pd.Series(groups[order]).duplicated().to_numpy()]


def independent_rows(pair: Dataset) -> np.ndarray:
    """Of the calibration split."""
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
        used = {name for part in (pair.train, pair.validation) for name in np.asarray(part.column("group"))}
        rows = _one_per_group(groups, np.asarray(split.column("id")))
        rows = rows[[groups[row] not in used for row in rows]]
    return rows


def _sketch(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Four random projections of each row: close for two rows only if their features are."""
    joined = np.nan_to_num(np.hstack(list(arrays.values())), nan=-1.0)
    return joined @ np.random.default_rng(0).normal(size=(joined.shape[1], 4))


def _split_sketch(split: Split, names: list[str]) -> np.ndarray:
    return np.vstack([_sketch(graph_inputs(split, names, rows)) for rows in split.chunks()])


def _neighbours(known: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
    """How many of the `known` rows equal each of `rows`; exact up to two."""
    distinct, counts = np.unique(known, axis=0, return_counts=True)
    distances, nearest = KDTree(distinct).query(rows, k=2)
    return (np.append(counts, 0)[nearest] * (distances <= radius)).sum(axis=1)


def _chance_of_equal(rows: np.ndarray, radius: float) -> float:
    """That two different rows, drawn at random, have the same input."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    tree = KDTree(distinct)
    equal = tree.count_neighbors(tree, radius, weights=counts.astype(float)) - len(rows)
    return float(equal / max(1, len(rows) * (len(rows) - 1)))


@dataclass(frozen=True)
class Overlap:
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
        """How many times a row's input stands in the file, on average. None if the log's own repeats explain it."""
        radius = TOLERANCES[-1] * self.size
        others = len(self.file) - 1
        twins = others * _chance_of_equal(self.file, radius)
        explained = others * _chance_of_equal(self.log, radius)
        return 1 + twins if twins > 3 * explained + 0.5 else None

    def overlap(self, splits: Collection[str]) -> Overlap | None:
        """None if the log's own repeats explain what the file shares with these splits."""
        inside = np.isin(self.split_of, list(splits))
        if not inside.any():
            return None
        for tolerance in TOLERANCES:
            radius = tolerance * self.size
            found = self._same_inputs(inside, radius) or self._same_rows(inside, radius)
            if found:
                return found
        return None

    def _same_inputs(self, inside: np.ndarray, radius: float) -> Overlap | None:
        """A fresh row is as likely to equal one of the splits' rows as a row of the log is to equal another of them."""
        known = self.log[inside]
        repeats = int((_neighbours(known, self.log, radius) > inside).sum())  # a row inside finds itself too
        found = int((_neighbours(known, self.file, radius) > 0).sum())
        if lower_rate(found, len(self.file), LEVEL) <= upper_rate(repeats, len(self.log), LEVEL) + SLACK:
            return None
        return Overlap(found, len(self.file) * repeats / len(self.log))

    def _same_rows(self, inside: np.ndarray, radius: float) -> Overlap | None:
        """The same id with the same input. Ids may be row numbers, so chance is how often any two rows are equal."""
        if self.file_ids is None:
            return None
        known = pd.Series(np.flatnonzero(inside), index=self.log_ids[inside])
        namesakes = known[~known.index.duplicated()].reindex(self.file_ids).to_numpy()
        named = ~np.isnan(namesakes)
        ours = self.log[namesakes[named].astype(int)]
        theirs = self.file[named]
        found = int((np.linalg.norm(ours - theirs, axis=1) <= radius).sum())
        if not found:
            return None
        chance = _chance_of_equal(self.log[inside], radius)
        if lower_rate(found, len(theirs), LEVEL) <= chance:
            return None
        return Overlap(found, len(theirs) * chance)


class CalibrationSample(NamedTuple):
    scores: np.ndarray
    outcomes: Outcomes | None
    has_test_rows: bool = False


def sample_from_split(export: RouterExport, *, outcomes: bool) -> CalibrationSample:
    rows = independent_rows(export.pair)
    split = export.pair.calibration
    return CalibrationSample(export.scores(split)[rows], split.outcomes.take(rows) if outcomes and len(rows) else None)


def _refuse_used_rows(rows: ComparedRows, path: Path) -> None:
    overlap = rows.overlap(("train", "validation"))
    if overlap:
        raise InputError(
            f"{overlap.found:,} rows of {path} are in the pair's train or validation split, where the log's own "
            f"repeats explain about {overlap.explained:,.0f}. A guarantee needs fresh rows."
        )
    copies = rows.copies()
    if copies:
        raise InputError(
            f"An input stands {copies:.3g} times in {path} on average, far more often than in the pair's log, and "
            "copies are no independent evidence. Remove them, or give them one value in a column `group`."
        )


def _outcomes(path: Path, log: Log | None, recorded: dict[str, list[str]]) -> Outcomes:
    usual = [("small_correct", "large_correct"), ("small", "large")]
    arrays = read_arrays(path) if path.suffix.lower() == ".npz" else {}
    for small, large in usual:
        if small in arrays and large in arrays:
            return Outcomes(arrays[small], arrays[large])
    own = recorded.get("small", []), recorded.get("large", [])
    labels = recorded.get("label", [])
    if log and own[0] != own[1] and all(map(log.table.find, [*own[0], *own[1], *labels])):

        def correct(column: str, event: int) -> np.ndarray:
            table = log.table
            return (
                same_answers(table.labels(column), table.labels(labels[event]))
                if labels
                else table.strict_outcomes(column)
            )

        small_right, large_right = (np.column_stack([correct(c, e) for e, c in enumerate(side)]) for side in own)
        return Outcomes(small_right, large_right)
    for names in usual:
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
    document = export.document()
    recorded = document.about.columns
    arguments, log = read_new_inputs(path, Wanted(document.branches_to_read, recorded, document.form), {})
    # Unlike int8's, the exact encoders' features can be compared with the pair's.
    exact = RecordedEncoders(document.layout, export.held.exact, given)
    arrays, _ = GraphInputs(document.layout, exact).arrays(arguments.get("features"), arguments)
    scores = export.graph(arrays)
    if export.held.is_int8:
        if arguments.get("features", {}).keys() & export.held.encoders.keys():
            raise InputError(f"With --int8, {path} must hold raw inputs, so that they get the scores that are served.")
        served = GraphInputs(document.layout, RecordedEncoders(document.layout, export.held.encoders, GivenEncoders()))
        scores = export.graph(served.arrays(arguments.get("features"), arguments)[0])
    if "text" in export.held.taught_on and "text" in arguments:
        seen = np.isin(text_hashes(np.array(arguments["text"], dtype=object)), export.held.taught_on["text"]).sum()
        if seen:
            export.warnings.append(
                f"The encoder was distilled on {seen:,} of the calibration file's texts. The guarantee assumes that "
                "they are like new inputs, which it has not learnt from."
            )
    id_column = log and log.table.find(*recorded.get("id", []))
    ids = log.table.labels(id_column, Table.ids) if log and id_column else None
    names = np.arange(len(scores)).astype(str) if ids is None else ids
    rows = _one_per_group(_units(path, log, recorded, arguments.get("text"), names), names)
    compared = ComparedRows(
        export.pair, {name: array[rows] for name, array in arrays.items()}, None if ids is None else ids[rows]
    )
    _refuse_used_rows(compared, path)
    found = _outcomes(path, log, recorded) if outcomes else None
    if found and len(found) != len(scores):
        raise InputError(f"{path} has {len(scores):,} inputs and {len(found):,} outcomes.")
    return CalibrationSample(scores[rows], found.take(rows) if found else None, bool(compared.overlap(["test"])))
