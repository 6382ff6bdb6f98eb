"""The selection as people read it, from the data of `summary.json`."""

from typing import Any

from router_heads.protocol.policies import Policy
from router_heads.protocol.selection import Cell
from router_heads.reports.text_table import TextTable, number, spread

EXACT_BUDGET = "† Exact budgets rank the whole test batch: a diagnostic, and no policy that can be deployed."
HEADINGS = {
    "validation_score25": "Validation Score25",
    "test_fixed_score25": "Test Score25",
    "test_ranked_score25": "Test ranked Score25 †",
    "validation_metric": "Validation metric",
    "test_metric": "Test metric",
    "validation_call": "Validation calls",
    "test_call": "Test calls",
}


def form_of(figure: str) -> str:
    return ".1%" if figure.endswith("_call") else ".4f"


def shown_figures(tested: bool) -> list[str]:
    return [name for name in HEADINGS if name.startswith("test") == tested or name == "validation_score25"]


def objective_table(summary: dict[str, Any]) -> TextTable:
    objectives, grid = summary["objectives"], summary["compared_on"]
    known = [name for name in HEADINGS if any(row[name]["mean"] is not None for row in objectives.values())]
    names = [name for name in shown_figures("test_fixed_score25" in known) if name in known]
    rows = [
        [name + " (selected)" * (name == summary["selected"]), *(spread(row[n], form_of(n)) for n in names)]
        for name, row in objectives.items()
    ]
    note = (
        f"Mean ± sample SD over {len(grid['seeds'])} seed(s), after averaging {len(grid['pairs'])} pair(s) within and "
        "then across tasks. The highest validation mean − SD is selected."
    )
    marked = f" {EXACT_BUDGET}" * ("test_ranked_score25" in names)
    return TextTable("Objectives", ["Objective", *(HEADINGS[name] for name in names)], rows, note + marked)


def variant_table(summary: dict[str, Any]) -> TextTable:
    rows = [
        [
            row["pair"],
            row["objective"],
            row["variant"],
            str(len(row["seeds"])),
            spread(row["spread"]),
            "yes" * row["stands"],
        ]
        for row in summary["variants"]
    ]
    note = "Among the variants with the most seeds, the highest validation mean − SD stands for the pair and objective."
    return TextTable(
        "Variants", ["Pair", "Objective", "Variant", "Seeds", "Validation Score25", "Stands"], rows, note, 3
    )


def selection_lines(summary: dict[str, Any]) -> list[str]:
    chosen = spread(summary["objectives"][summary["selected"]]["validation_score25"], ".7f")
    lines = [f"Selected: {summary['selected']}, with a validation Score25 of {chosen}."]
    if (counts := summary["counts"])["pairs"]:
        alone = f"above both models alone on {number(counts['above_both_models'], 'd')} of {counts['pairs']} pair(s)"
        versus = "the confidence baseline is not available"
        if counts["pairs_with_confidence"]:
            versus = (
                f"above confidence on {counts['above_confidence']} of {counts['pairs_with_confidence']}, with fewer "
                f"calls on {number(counts['fewer_calls'], 'd')}, and both on {number(counts['both'], 'd')}"
            )
        lines.append(f"On test, at the operating point, it is {alone}; {versus}.")
    return lines + summary["notes"] + [f"Missing: {Cell(**cell)}" for cell in summary["missing"]]


def selection_parts(summary: dict[str, Any]) -> list[TextTable | str]:
    variants = [variant_table(summary)] if summary["variants"] else []
    return [*variants, objective_table(summary), *selection_lines(summary)]


def score_parts(figures: dict[str, Any]) -> list[TextTable | str]:
    def row(label: str, key: str, test_key: str = "") -> list[str]:
        keys = (key.format("validation"), test_key or key.format("test"))
        return [label, *(number(figures.get(name), form_of(name)) for name in keys)]

    rows = [
        row("Score25", "{}_score25", "test_fixed_score25"),
        row("Ranked Score25 †", "{}_score25", "test_ranked_score25"),
        row("Metric at the operating point", "{}_metric"),
        row("Calls at the operating point", "{}_call"),
        row("Small model alone", "small_{}_metric"),
        row("Large model alone", "large_{}_metric"),
    ]
    policy = (
        f"Operating point: budget {figures['nominal_budget']}%, {Policy(figures['operator'], figures['threshold'])}."
    )
    table = TextTable("Scores", ["", "Validation", "Test"], rows, EXACT_BUDGET)
    return [table, policy, *(f"Note: {note}." for note in figures["notes"])]
