"""A comparison of studies as one table."""

from typing import Any

from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, spread
from router_heads.studies.comparison import Comparison, VariantRow
from router_heads.training.runs.run import value_text

MOST_COLUMNS = 4  # if more settings than this differ, they all share one column
_FIGURES = {
    "validation_score25": "Validation Score25",
    "validation_aiq": "Validation AIQ",
    "test_fixed_score25": "Test Score25",
    "test_fixed_aiq": "Fixed test AIQ",
    "test_metric": "Test metric",
    "test_call": "Test calls",
}
_NOTE = (
    "Mean ± SD over seeds, with the best on validation first. Test figures appear only if the study's last report has "
    "them. Choose by the validation figures."
)


def _setting(value: Any) -> str:
    """Return a setting's value as a cell."""
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else value_text(value)


def _unusual_settings(row: VariantRow, rows: list[VariantRow]) -> str:
    """Return a row's settings as one cell, without those that most rows share."""
    texts = []
    for key, value in row.settings.items():
        sharing_count = sum(other_row.settings.get(key) == value for other_row in rows)
        if 2 * sharing_count <= len(rows):
            texts.append(f"{key}={_setting(value)}")
    return " ".join(texts) or "-"


def _best_lines(comparison: Comparison) -> list[str]:
    """Return a line for each pair or pool, which names its best variant on validation."""
    best_rows: dict[str, VariantRow] = {}
    for row in comparison.rows:  # each pair's best row comes first
        best_rows.setdefault(row.pair, row)
    return [
        f"Best on validation for {pair}: {row.objective} ({row.variant}) of the study {row.study}."
        for pair, row in best_rows.items()
    ]


def comparison_parts(comparison: Comparison) -> list[TextTable | str]:
    """Return what `compare` prints: the best variants, a table with a row for each variant, and the notes."""
    setting_keys = comparison.differing
    rows = []
    figures = [figure for figure in _FIGURES if any(getattr(row, figure) for row in comparison.rows)]
    for row in comparison.rows:
        cells = [row.study, row.pair, row.objective]
        if len(setting_keys) > MOST_COLUMNS:
            cells.append(_unusual_settings(row, comparison.rows))
        else:
            cells += [_setting(row.settings.get(key)) for key in setting_keys]
        cells.append(str(len(row.seeds)))
        for figure in figures:
            form = ".1%" if figure == "test_call" else ".4f"
            over_seeds = getattr(row, figure)
            cells.append(spread(over_seeds, form) if over_seeds else NOT_AVAILABLE)
        rows.append(cells)
    labels = [
        "Study",
        "Pair",
        "Objective",
        *(["Settings that differ"] if len(setting_keys) > MOST_COLUMNS else setting_keys),
    ]
    header = [*labels, "Seeds", *(_FIGURES[figure] for figure in figures)]
    return [*_best_lines(comparison), TextTable("Variants", header, rows, _NOTE, len(labels)), *comparison.notes]
