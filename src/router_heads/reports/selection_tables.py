"""The selection as people read it, from the data of `summary.json`."""

from typing import Any

from router_heads.protocol.policies import Policy
from router_heads.protocol.selection import Cell
from router_heads.reports.text_table import TextTable, number, spread
from router_heads.runs.recipe import MEMBERS

RECOMMENDED = "recommended"  # `evaluation.recommended` would make `summarize` import torch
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


def _recommended_pairs(summary: dict[str, Any]) -> list[str]:
    return [name for name, pair in summary.get("pairs", {}).items() if pair["router"] == RECOMMENDED]


def is_recommended_member(summary: dict[str, Any], objective: str) -> bool:
    return objective in MEMBERS and bool(_recommended_pairs(summary))


def shown_name(summary: dict[str, Any], name: str) -> str:
    """The recipe's heads are parts of the router `recommended`, so their stored names are not shown beside it."""
    objective, space, rest = name.partition(" ")
    if not is_recommended_member(summary, objective):
        return name
    return f"{objective.removeprefix('recipe_')} heads{space}{rest}"


def objective_table(summary: dict[str, Any], *, narrow: bool = False) -> TextTable:
    objectives, grid = summary["objectives"], summary["compared_on"]
    known = [name for name in HEADINGS if any(row[name]["mean"] is not None for row in objectives.values())]
    names = [name for name in shown_figures("test_fixed_score25" in known) if name in known]
    if narrow:
        names = [name for name in names if name != "test_ranked_score25" and not name.endswith("_call")]
    rows = []
    for name, row in objectives.items():
        label = shown_name(summary, name)
        if name == summary["selected"] and not is_recommended_member(summary, name):
            label += " (selected)"
        rows.append([label, *(spread(row[figure], form_of(figure)) for figure in names)])
    note = (
        f"Mean ± sample SD over {len(grid['seeds'])} seed(s), after averaging {len(grid['pairs'])} pair(s) within and "
        "then across tasks."
    )
    if not is_recommended_member(summary, summary["selected"]):
        note += " The highest validation mean − SD is selected."
    if "test_ranked_score25" in names:
        note += f" {EXACT_BUDGET}"
    headings = [HEADINGS[name].replace(" ", "\n") if narrow else HEADINGS[name] for name in names]
    return TextTable("Objectives", ["Objective", *headings], rows, note)


def variant_table(summary: dict[str, Any]) -> TextTable:
    rows = [
        [
            row["pair"],
            shown_name(summary, row["objective"]),
            row["variant"],
            str(len(row["seeds"])),
            spread(row["spread"]),
            "yes" if row["stands"] else "",
        ]
        for row in summary["variants"]
    ]
    note = "Among the variants with the most seeds, the highest validation mean − SD stands for the pair and objective."
    return TextTable(
        "Variants", ["Pair", "Objective", "Variant", "Seeds", "Validation Score25", "Stands"], rows, note, 3
    )


def _selected_objective_lines(summary: dict[str, Any]) -> list[str]:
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
    return lines


def selection_lines(summary: dict[str, Any]) -> list[str]:
    recommended = _recommended_pairs(summary)
    which = "" if len(recommended) == len(summary.get("pairs", {})) else f" for {', '.join(recommended)}"
    if is_recommended_member(summary, summary["selected"]):
        lines = [f"Selected{which}: {RECOMMENDED}, which is built from the wide and the narrow heads."]
    else:
        lines = _selected_objective_lines(summary)
        if recommended:
            lines.append(f"That compares single heads. The answer and export{which} use the router {RECOMMENDED}.")
    return lines + summary["notes"] + [f"Missing: {Cell(**cell)}" for cell in summary["missing"]]


def selection_parts(summary: dict[str, Any], *, narrow: bool = False) -> list[TextTable | str]:
    variants = [variant_table(summary)] if summary["variants"] else []
    return [*variants, objective_table(summary, narrow=narrow), *selection_lines(summary)]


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
