"""A study over several splits, as tables and as its folder of results."""

from pathlib import Path

from router_heads.protocol.selection import Spread
from router_heads.protocol.uncertainty import Difference
from router_heads.reports.page import rendered
from router_heads.reports.results_folder import write_folder
from router_heads.reports.selection_tables import gap_cells
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, spread
from router_heads.storage.documents import json_object
from router_heads.storage.text import counted, in_prose
from router_heads.studies.splits import STORED, OverSplits
from router_heads.studies.summary import RESULTS_VERSION

_FIGURES = {
    "validation_score25": "Validation Score25",
    "test_fixed_score25": "Test Score25",
    "validation_aiq": "Validation AIQ",
    "test_fixed_aiq": "Fixed test AIQ",
}


def _kinds(over_splits: OverSplits) -> list[str]:
    """Return the kinds of split that the study has, in order of appearance."""
    return list(dict.fromkeys(row.splits for row in over_splits.means))


def _pairs(over_splits: OverSplits) -> list[str]:
    """Return the names of the study's pairs or pools, in order of appearance."""
    return list(dict.fromkeys(row.pair for row in over_splits.means if row.pair))


def _mean_table(over_splits: OverSplits, pair: str | None) -> TextTable:
    """Return a table of each method's mean and SD for each kind of split, on one pair, or on all for None."""
    means = {(row.method, row.splits): row for row in over_splits.means if row.pair == pair}
    kinds = _kinds(over_splits)
    rows = []
    for method in dict.fromkeys(method for method, _ in means):
        cells = [method]
        for kind in kinds:
            row = means.get((method, kind))
            cells.append(spread(Spread(100 * row.mean, 100 * row.sd), ".2f") if row else NOT_AVAILABLE)
        selected = [means[method, kind].selected for kind in kinds if (method, kind) in means]
        rows.append([*cells, str(sum(selected) or "")])
    counts = {kind: max((row.count for row in means.values() if row.splits == kind), default=0) for kind in kinds}
    header = ["Method", *(kind.capitalize() + ("" if kind == STORED else f" ({counts[kind]})") for kind in kinds)]
    note = (
        "In points: mean ± SD over splits, of each split's mean over seeds. Each split makes a separate selection on "
        "its validation rows."
    )
    if pair is None and len(_pairs(over_splits)) > 1:
        note += f" It is the mean over {in_prose(_pairs(over_splits))}, in which each task counts equally."
    title = f"{_FIGURES[over_splits.figure]} over splits" + (f", on {pair}" if pair else "")
    return TextTable(title, [*header, "Times selected"], rows, note)


def _difference_table(over_splits: OverSplits, kind: str) -> TextTable:
    """Return a table of each method's difference from `compared_with`. It has no rows if there is only one split."""
    count = max(row.count for row in over_splits.means if row.splits == kind)
    rows = [
        [row.method, *gap_cells(Difference(row.difference, row.low, row.high))]
        for row in over_splits.differences
        if (row.splits, row.pair, row.against) == (kind, None, over_splits.compared_with)
    ]
    return TextTable(
        f"{_FIGURES[over_splits.figure]} against {over_splits.compared_with}, over {kind}",
        ["Method", "Points", "95% interval", "Clearly better or worse"],
        rows if count > 1 else [],
        note=f"Over {counted(count, 'split')}, with wider intervals for the rows that they share (Nadeau and Bengio).",
        more="differences.csv compares every two methods, overall and on each pair or pool.",
    )


def split_answer(over: OverSplits) -> str:
    """Return a sentence that names the method with the highest mean for each kind of split."""
    clauses = []
    for kind in _kinds(over):
        best = max((row for row in over.means if row.splits == kind and row.pair is None), key=lambda row: row.mean)
        clauses.append(f"{best.method} over {kind}, with {100 * best.mean:.2f}")
    return f"Highest mean {_FIGURES[over.figure]}: {'; '.join(clauses)}."


def split_tables(over: OverSplits) -> list[TextTable]:
    """Return the tables about all pairs or pools that have something to show."""
    tables = [_mean_table(over, None), *(_difference_table(over, kind) for kind in _kinds(over))]
    return [table for table in tables if table.rows]


def write_split_results(over: OverSplits, study: str, folder: Path) -> None:
    """Write the results folder of a study over several splits."""
    pairs = _pairs(over)
    tables = split_tables(over) + [_mean_table(over, pair) for pair in pairs if len(pairs) > 1]
    page = rendered("splits.html.jinja", study=study, tables=tables, notes=over.notes)
    summary = {"format_version": RESULTS_VERSION, "study": study} | json_object(over)
    write_folder(folder, summary, page, over.tables(), tables, {})
