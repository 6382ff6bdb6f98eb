"""The scores and outcomes that a pair's guarantee rests on, from its calibration split or from a file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from router_heads.deploy.inputs import GraphInputs, RecordedEncoders
from router_heads.errors import InputError
from router_heads.export.guarantee_rows import independent_rows, one_per_group
from router_heads.export.pairs.overlap import ComparedRows
from router_heads.export.pairs.router import RouterExport
from router_heads.features.encoders.base import GivenEncoders
from router_heads.importing.inputs.arrays import read_arrays
from router_heads.importing.inputs.new_inputs import Wanted, read_new_inputs
from router_heads.importing.logs.log import Log
from router_heads.importing.splits.conversations import Conversations
from router_heads.importing.splits.row_identity import text_hashes
from router_heads.importing.tables.table import Table, same_answers
from router_heads.pairs.conversations import joined
from router_heads.protocol.outcomes import Outcomes


class CalibrationSample(NamedTuple):
    scores: np.ndarray
    outcomes: Outcomes | None
    has_test_rows: bool = False


def from_split(export: RouterExport, *, outcomes: bool) -> CalibrationSample:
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


def from_file(export: RouterExport, path: Path, given: GivenEncoders, *, outcomes: bool) -> CalibrationSample:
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
    rows = one_per_group(_units(path, log, recorded, arguments.get("text"), names), names)
    compared = ComparedRows(
        export.pair, {name: array[rows] for name, array in arrays.items()}, None if ids is None else ids[rows]
    )
    _refuse_used_rows(compared, path)
    found = _outcomes(path, log, recorded) if outcomes else None
    if found and len(found) != len(scores):
        raise InputError(f"{path} has {len(scores):,} inputs and {len(found):,} outcomes.")
    return CalibrationSample(scores[rows], found.take(rows) if found else None, bool(compared.overlap(["test"])))
