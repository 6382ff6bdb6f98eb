"""The tables of the evaluation of a study of pairs."""

from typing import Any

from router_heads.protocol.selection import Spread
from router_heads.protocol.uncertainty import Difference
from router_heads.reports.selection_tables import (
    EXACT_BUDGET,
    HEADINGS,
    RECOMMENDED,
    SelectionText,
    form_of,
    shown_figures,
)
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number, spread
from router_heads.studies.findings import Findings

SD_SCOPE = (
    "The SD covers the router's seeds only: not the encoder, the two models, their responses or the splits. Mean − SD "
    "is a heuristic, not a confidence bound. The intervals cover the choice of test rows."
)
MOST_CATEGORIES = 60


def _spread(row: Any, figure: str) -> str:
    """Return a row's figure with its SD, as text."""
    return spread(Spread(row[figure], row[f"{figure}_sd"]), form_of(figure))


def _router_row(findings: Findings, pair: str, router: str) -> Any:
    """Return a router's row of figures on a pair, or None if the pair has no such router."""
    rows = findings.of_pair("routers", pair).set_index("router")
    return rows.loc[router] if router in rows.index else None


def pair_table(findings: Findings) -> TextTable:
    """Return a table of each pair's metric and calls at the operating point, for its router and two baselines."""
    split = findings.summary.split
    rows = []
    for name, pair in findings.summary.pairs.items():
        row = [name, pair.router, number(pair.small_alone), number(pair.large_alone)]
        for router in (pair.router, "confidence", "random"):
            figures = _router_row(findings, name, router)
            if figures is None:
                row += [NOT_AVAILABLE] * 2
            else:
                column = f"{split}_metric"
                metric = _spread(figures, column) if router == pair.router else number(figures[column])
                row += [metric, number(figures[f"{split}_call"], ".1%")]
        rows.append(row)
    header = ["Pair", "Router", "Small", "Large", "Routed", "Calls", "Confidence", "Calls", "Random", "Calls"]
    note = f"The operating point is {findings.summary.operating_point} on validation; n/a is not available."
    return TextTable(f"Each pair's metric on {split}, at the operating point", header, rows, note, 2)


def router_table(findings: Findings, pair: str) -> TextTable:
    """Return a table of every router of one pair, with each figure's mean and SD over seeds."""
    figures = shown_figures(findings.tested)
    header = ["Router", "Kind", *(HEADINGS[name] for name in figures)]
    note = ""
    rows = []
    for _, row in findings.of_pair("routers", pair).iterrows():
        cells = [
            SelectionText.of(findings.summary).shown_name(row["router"]),
            row["kind"],
            *(_spread(row, name) for name in figures),
        ]
        if findings.tested:
            cells += [
                spread(Spread(row["apgr"], row["apgr_sd"]), ".3f"),
                number(row["cpt50"], ".0%"),
                number(row["cpt80"], ".0%"),
            ]
        rows.append(cells)
    if findings.tested:
        header += ["APGR", "CPT(50%)", "CPT(80%)"]
        note = f"{EXACT_BUDGET} APGR and CPT are n/a unless the large model is clearly the better one."
    return TextTable(f"Every router of {pair}", header, rows, note, 2)


def narrow_router_table(findings: Findings, pair: str) -> TextTable:
    """Return a table of every router of one pair for the terminal, with the means over seeds and no SDs."""
    figures = [name for name in shown_figures(findings.tested) if name != "test_ranked_score25"]
    header = ["Router", *(HEADINGS[name].replace(" ", "\n") for name in figures)]
    rows = []
    for _, row in findings.of_pair("routers", pair).iterrows():
        cells = [
            SelectionText.of(findings.summary).shown_name(row["router"]),
            *(number(row[name], form_of(name)) for name in figures),
        ]
        if findings.tested:
            cells.append(number(row["apgr"], ".3f"))
        rows.append(cells)
    if findings.tested:
        header.append("APGR")
    return TextTable(f"Every router of {pair}", header, rows, "Score25 is the mean metric at 0-25% of calls.")


def control_table(findings: Findings) -> TextTable:
    """Return a table of each checkpoint's Score25 under its objective's score and under the other four-state score."""
    figure = "test_fixed_score25" if findings.tested else "validation_score25"
    controls_with_runs = findings.tables["controls"].merge(
        findings.tables["runs"], on=["pair", "run_id"], suffixes=("", "_own")
    )
    rows = []
    for (pair, objective, scored_as, variant), fits in controls_with_runs.groupby(
        ["pair", "objective", "scored_as", "variant"]
    ):
        columns = (fits[f"{figure}_own"], fits[figure], fits[figure] - fits[f"{figure}_own"])
        label = SelectionText.of(findings.summary).shown_name(objective)
        if variant != "default":
            label += f" ({variant})"
        rows.append([pair, label, scored_as, *(spread(Spread(column.mean(), column.std())) for column in columns)])
    header = ["Pair", "Checkpoint of", "Scored as", "Its own score", "Control", "Difference"]
    note = f"{HEADINGS[figure]} of the same weights under the other four-state score. Controls never enter selection."
    return TextTable("Same-checkpoint controls", header, rows, note, 3)


def interval_table(findings: Findings) -> TextTable:
    """Return a table of each pair's gain on test over the better model and over confidence, with intervals."""

    def cells(gap: Difference | None) -> list[str]:
        if gap is None:
            return [NOT_AVAILABLE] * 2
        signs = NOT_AVAILABLE if gap.p is None else f"{gap.wins}:{gap.losses}, p = {gap.p:.2g}"
        return [f"{100 * gap.value:+z.1f} ({100 * gap.low:z.1f} to {100 * gap.high:z.1f})", signs]

    rows = []
    for name, verdict in findings.summary.verdicts.items():
        gaps = [*cells(verdict.over_better_model), *cells(verdict.over_confidence)]
        rows.append([name, verdict.resampled, verdict.better_model, *gaps])
    header = ["Pair", "Resampled", "Better alone", "Points over it", "Sign test", "Points over confidence", "Sign test"]
    note = (
        "Seed means on test, with 95% paired bootstrap intervals. The exact sign test (wins:losses) is for the seed "
        "that is best on validation, and applies to 0/1 outcomes."
    )
    return TextTable("Gains at the operating point", header, rows, note, 3)


def call_table(findings: Findings) -> TextTable:
    """Return a table of each pair's call rate on validation and on test, and the shift between them."""
    rows = []
    for name, pair in findings.summary.pairs.items():
        row = _router_row(findings, name, pair.router)
        shift = f"{100 * (row['test_call'] - row['validation_call']):+.1f}"
        rows.append([name, _spread(row, "validation_call"), _spread(row, "test_call"), shift])
    note = "The same threshold is used on both splits. A large shift means that the two splits are not alike."
    return TextTable("Call rates on validation and test", ["Pair", "Validation", "Test", "Shift (points)"], rows, note)


def cost_table(findings: Findings) -> TextTable:
    """Return a table of the cost per input on test, the savings and the break-even costs of each pair with costs."""
    columns = {
        "small_alone": "Small alone",
        "large_alone": "Large alone",
        "router": "Routed",
        "confidence": "Confidence",
        "saving_over_large": "Saving over large",
        "saving_over_confidence": "Saving over confidence",
        "break_even_over_large": "Break-even, large",
        "break_even_over_confidence": "Break-even, confidence",
    }
    rows = []
    for name, verdict in findings.summary.verdicts.items():
        cost = verdict.cost
        if cost:
            figures = [number(getattr(cost, key), ".1%" if key.startswith("saving") else ".4g") for key in columns]
            rows.append([name, cost.unit or "", *figures])
    note = (
        "The routers are at different operating points, so compare their metrics as well as their savings. Break-even "
        "is the large model's cost below which the router's overhead outweighs its saving; n/a where it avoids no "
        "calls."
    )
    return TextTable("Cost per input on test", ["Pair", "Unit", *columns.values()], rows, note, 2)


def category_table(findings: Findings, pair: str) -> TextTable:
    """Return a table of one pair's rescues and harms in each category, and how many of each the router called."""
    frame = findings.of_pair("categories", pair)
    amounts = ("rescues", "rescues_called", "harms", "harms_called")
    rows = [
        [row["category"] or "(blank)", str(row["rows"]), f"{row['calls'] / row['rows']:.0%}"]
        + [f"{row[name]:.1f}".removesuffix(".0") for name in amounts]
        for _, row in frame.head(MOST_CATEGORIES).iterrows()
    ]
    header = ["Category", "Rows", "Calls", "Rescues", "of them called", "Harms", "of them called"]
    note = "At the operating point, as seed means."
    more = "categories.csv has the rest." if len(frame) > MOST_CATEGORIES else ""
    return TextTable(f"Rescues and harms by category, on {findings.summary.split}", header, rows, note, more=more)


def access_table(findings: Findings) -> TextTable:
    """Return a table of every time that test was opened."""
    access = findings.summary.test_access
    rows = []
    for entry in access.openings:
        selected = entry.selected or ""
        if SelectionText.of(findings.summary).is_recommended_member(selected):
            selected = RECOMMENDED
        rows.append([entry.time, entry.pair, entry.by, selected, str(entry.fits or "")])
    return TextTable("Openings of test", ["Time", "Pair", "By", "Selected", "Fits"], rows, access.statement, 4)


def study_tables(findings: Findings) -> list[TextTable]:
    """Return the tables about all pairs that have something to show."""
    tables = [*SelectionText.of(findings.summary).tables(), pair_table(findings)]
    if findings.tested:
        tables += [interval_table(findings), cost_table(findings), call_table(findings)]
    return [table for table in (*tables, control_table(findings)) if table.rows]
