"""The evaluation of a study of pools, as tables and sentences."""

import math

from router_heads.protocol.selection import Spread
from router_heads.protocol.uncertainty import Difference
from router_heads.reports.selection_tables import gap_cells, shown_variant
from router_heads.reports.text_table import TextTable, spread
from router_heads.storage.text import counted, in_prose, percent, points
from router_heads.studies.pool_findings import FLOOR, MethodFigures, PoolStudySummary

QUESTION = "Which method routes best, from the input alone?"
_AIQ = "AIQ is the mean quality over all costs from the cheapest model's to the most expensive one's, in points."
_HINDSIGHT = (
    "Fixed test AIQ keeps the prices that validation chose. † Prices are picked on test, as in the literature, "
    "which flatters every method."
)
_SHOWN_TOLERANCES = (0.0, 1.0, 5.0)


def _in_points(figure: Spread) -> str:
    """Return a mean and SD on the 0-1 scale as text in points."""
    return spread(Spread(100 * figure.mean, 100 * figure.sd), ".2f")


def _aiq_table(title: str, methods: dict[str, MethodFigures], summary: PoolStudySummary, note: str) -> TextTable:
    """Return a table of these methods' AIQ, best on validation first. It has the test figures once test is open."""
    headings = {"validation_aiq": "Validation AIQ", "validation_aiq_to_best": "AIQ up to the\nbest model's cost"}
    if summary.split == "test":
        headings = {
            "validation_aiq": "Validation\nAIQ",
            "test_fixed_aiq": "Fixed\ntest AIQ",
            "test_aiq": "Test AIQ †",
            "test_aiq_to_best": "Up to the best\nmodel's cost †",
        }
        note += f" {_HINDSIGHT}"
    rows = []
    for method, figures in sorted(methods.items(), key=lambda item: -item[1].validation_aiq.criterion):
        label = f"{method} (selected)" if method == summary.selected else method
        rows.append([label, *(_in_points(getattr(figures, name)) for name in headings)])
    return TextTable(title, ["Method", *headings.values()], rows, note)


def method_table(summary: PoolStudySummary) -> TextTable:
    """Return the table of each method's AIQ, averaged over the pools."""
    grid = summary.compared_on
    note = f"{_AIQ} Mean ± SD over {counted(len(grid.seeds), 'seed')}"
    note += f", after averaging {len(grid.pairs)} pools within and then across tasks." if len(grid.pairs) > 1 else "."
    if summary.selected:
        note += " The objective with the highest validation mean − SD is selected."
    return _aiq_table("Methods", summary.methods, summary, note)


def pool_method_table(summary: PoolStudySummary, pool: str) -> TextTable:
    """Return the table of each method's AIQ on one pool, including that of the best mixes."""
    figures = summary.pools[pool]
    return _aiq_table(f"Every method of {pool}", figures.routers | {FLOOR: figures.floor}, summary, _AIQ)


def _gaps(summary: PoolStudySummary, against: str | None, pool: str | None) -> dict[str, Difference]:
    """Return each method's difference from the method `against`, on one pool, or over all pools if `pool` is None."""
    rows = [row for row in summary.differences if (row.against, row.pool) == (against, pool)]
    return {row.method: Difference(row.difference, row.low, row.high) for row in rows}


def difference_table(summary: PoolStudySummary) -> TextTable:
    """Return the table of each method's test difference from the selected one, or else from the best mixes."""
    against = summary.selected or FLOOR
    rows = [[method, *gap_cells(gap)] for method, gap in _gaps(summary, against, None).items()]
    covers = "the test rows and the seeds" if len(summary.compared_on.seeds) > 1 else "the test rows alone"
    return TextTable(
        f"Fixed test AIQ against {against}",
        ["Method", "Points", "95% interval", "Clearly better or worse"],
        rows,
        note=f"Each interval covers {covers}. One in twenty may miss by chance.",
        more="differences.csv compares every two methods, overall and on each pool.",
    )


def point_table(summary: PoolStudySummary, pool: str) -> TextTable:
    """Return the table of each method's difference in quality and its saving on one pool, at a few tolerances."""
    figures = summary.pools[pool]
    rows = []
    for method, method_figures in figures.routers.items():
        row = [method]
        for point in method_figures.points:
            if point.within in _SHOWN_TOLERANCES:
                row += [points(point.difference.mean), percent(point.saving.mean)]
        rows.append(row)
    header = ["Method", *(name for within in _SHOWN_TOLERANCES for name in (f"Within {within:g}:\npoints", "Saving"))]
    note = (
        f"Against {figures.reference}, as means over seeds. Each price was chosen on validation, with no margin for "
        "luck and without the cost of the router itself. Where no price keeps a tolerance on validation, nothing is "
        "routed or saved."
    )
    more = "points.csv has more tolerances, and the SDs."
    return TextTable(f"Loss and saving of {pool} on {summary.split}", header, rows, note, more=more)


def variant_table(summary: PoolStudySummary) -> TextTable:
    """Return the table of each objective's variants, which marks the one that represents the objective."""
    rows = [
        [
            row.pair,
            row.objective,
            shown_variant(row.variant),
            str(len(row.seeds)),
            _in_points(row.spread),
            "yes" if row.stands else "",
        ]
        for row in summary.variants
    ]
    return TextTable(
        "Variants",
        ["Pool", "Objective", "Variant", "Seeds", "Validation AIQ", "Used"],
        rows,
        note="Among an objective's variants with the most seeds, the one with the highest validation mean − SD "
        "represents it.",
        labels=3,
        more="To compare them as methods, give each a different objective.name.",
    )


def study_tables(summary: PoolStudySummary) -> list[TextTable]:
    """Return the tables about all pools that have something to show."""
    return [table for table in (method_table(summary), difference_table(summary), variant_table(summary)) if table.rows]


def answer(summary: PoolStudySummary) -> str:
    """Return the sentences that say which objective is selected, and which methods test tells apart from it."""
    if summary.selected is None:
        return "The study has no trained objective, so none is selected, and only predictors are compared."
    aiq = _in_points(summary.methods[summary.selected].validation_aiq)
    sentence = f"Selected: {summary.selected}, the best trained objective on validation, with an AIQ of {aiq}."
    gaps = _gaps(summary, summary.selected, None)
    if not gaps:
        return sentence
    better = [method for method, gap in gaps.items() if gap.is_gain]
    worse = [method for method, gap in gaps.items() if gap.is_loss]
    if not better and not worse:
        return f"{sentence} On test, no other method clearly differs from it."
    clauses = [f"{in_prose(names)} to be {side}" for names, side in ((better, "better"), (worse, "worse")) if names]
    return f"{sentence} Test shows {', and '.join(clauses)}."


def pool_sentence(summary: PoolStudySummary, pool: str) -> str | None:
    """Return a sentence on whether the best method on validation beats the best mixes on test, or None before test."""
    figures = summary.pools[pool]
    gaps = _gaps(summary, FLOOR, pool)
    if not gaps:
        return None
    best = max(gaps, key=lambda method: figures.routers[method].validation_aiq.criterion)
    gap = gaps[best]
    verb = "beats" if gap.is_gain else "is worse than" if gap.is_loss else "is not shown to beat"
    rival = "the best single model" if figures.cost_unit is None else "random mixes of the best models"
    interval = "" if math.isnan(gap.low) else f" ({points(gap.low)} to {points(gap.high)})"
    lead = f"{points(gap.value)} points of fixed AIQ{interval}"
    return f"{pool}: {best}, the best on validation by mean − SD, {verb} {rival}: {lead}."


def remarks(summary: PoolStudySummary) -> list[str]:
    """Return the warnings, and the notes on pools without costs, on missing runs and on what was left out."""
    lines = [f"Warning about {name}: {warning}" for name, pool in summary.pools.items() for warning in pool.warnings]
    for name, pool in summary.pools.items():
        if pool.cost_unit is None:
            lines.append(f"{name} lacks costs, so its AIQ is the quality of the model with the highest score.")
    if summary.missing:
        grid = summary.compared_on
        lines.append(
            f"The grid of fits is incomplete, so methods are compared only on {in_prose(grid.pairs)} with the seeds "
            f"{', '.join(map(str, grid.seeds))}. Missing: {'; '.join(map(str, summary.missing))}."
        )
    return lines + [f"Left out: {reason}" for reason in summary.left_out]


def pool_study_parts(summary: PoolStudySummary, report: str) -> list[TextTable | str]:
    """Return the evaluation for the terminal."""
    sentences = filter(None, (pool_sentence(summary, pool) for pool in summary.pools))
    parts: list[TextTable | str] = [
        answer(summary),
        *sentences,
        f"The question was: {QUESTION}",
        *study_tables(summary),
    ]
    if len(summary.pools) == 1:
        parts.append(point_table(summary, *summary.pools))
    return [*parts, f"Report: {report}", *(f"- {line}" for line in remarks(summary)), summary.test_access.statement]
