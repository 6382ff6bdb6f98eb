"""The selection among a study's objectives, as tables and sentences."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from router_heads.protocol.thresholds import Thresholds
from router_heads.protocol.uncertainty import Difference
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number, spread
from router_heads.storage.text import points
from router_heads.studies.summary import Aggregates, ObjectiveDifference, StudySummary
from router_heads.training.runs.recipe import MEMBERS
from router_heads.training.runs.run import DEFAULT_VARIANT

RECOMMENDED = "recommended"  # importing its own module would make `summarize` import torch
EXACT_BUDGET = "† Exact budgets rank the whole test batch: for analysis only, since a deployed router cannot."
HEADINGS = {
    "validation_score25": "Validation Score25",
    "test_fixed_score25": "Test Score25",
    "test_ranked_score25": "Test ranked Score25 †",
    "validation_metric": "Validation metric",
    "test_metric": "Test metric",
    "validation_call": "Validation calls",
    "test_call": "Test calls",
}


def shown_variant(variant: str) -> str:
    """Return a variant's name for a table, without the source's digest, which an objective's runs all share."""
    return re.sub(r"objective\.source=\w+ ?", "", variant).strip().replace("objective.", "") or DEFAULT_VARIANT


def form_of(figure: str) -> str:
    """Return the format for a figure: percent for a call rate, and four decimals for any other."""
    return ".1%" if figure.endswith("_call") else ".4f"


def shown_figures(tested: bool) -> list[str]:
    """Return the names of a table's figures: those of validation, or once tested its Score25 and those of test."""
    return [name for name in HEADINGS if name.startswith("test") == tested or name == "validation_score25"]


def gap_cells(gap: Difference) -> list[str]:
    """Return a difference in points, its interval, and whether it is shown to be a gain or a loss."""
    if math.isnan(gap.low):
        return [points(gap.value, 2), NOT_AVAILABLE, ""]
    side = "better" if gap.is_gain else "worse" if gap.is_loss else "neither"
    return [points(gap.value, 2), f"{points(gap.low, 2)} to {points(gap.high, 2)}", side]


@dataclass(frozen=True)
class SelectionText:
    """The tables and sentences that say which objective was selected, and how the others compare."""

    aggregates: Aggregates
    routers: Mapping[str, str] = field(default_factory=dict)  # by pair, the one that its verdict is about
    differences: Sequence[ObjectiveDifference] = ()

    @classmethod
    def of(cls, summary: StudySummary) -> "SelectionText":
        routers = {name: pair.router for name, pair in summary.pairs.items()}
        return cls(summary.aggregates, routers, summary.differences)

    @property
    def _recommended_pairs(self) -> list[str]:
        """The pairs whose verdict is about the router `recommended`."""
        return [pair for pair, router in self.routers.items() if router == RECOMMENDED]

    def is_recommended_member(self, objective: str) -> bool:
        """Tell whether an objective's heads are part of the router `recommended`, and some pair uses that router."""
        return objective in MEMBERS and bool(self._recommended_pairs)

    def shown_name(self, name: str) -> str:
        """Return the name to show for an objective or a router.

        The recipe's heads are parts of the router `recommended`, so their stored names are not shown beside it.
        """
        objective, space, rest = name.partition(" ")
        if not self.is_recommended_member(objective):
            return name
        return f"{objective.removeprefix('recipe_')} heads{space}{rest}"

    def _objective_table(self, *, narrow: bool) -> TextTable:
        """Return the table of each objective's figures. `narrow` leaves out the ranked score and the call rates."""
        objectives = self.aggregates.objectives
        grid = self.aggregates.compared_on
        available = [name for name in HEADINGS if not all(math.isnan(row[name].mean) for row in objectives.values())]
        figure_names = [name for name in shown_figures("test_fixed_score25" in available) if name in available]
        if narrow:
            figure_names = [
                name for name in figure_names if name != "test_ranked_score25" and not name.endswith("_call")
            ]
        rows = []
        for name, row in objectives.items():
            label = self.shown_name(name)
            if name == self.aggregates.selected and not self.is_recommended_member(name):
                label += " (selected)"
            rows.append([label, *(spread(row[figure], form_of(figure)) for figure in figure_names)])
        note = (
            "Score25 is the mean metric with 0-25% of the inputs sent to the large model. Mean ± sample SD over "
            f"{len(grid.seeds)} seed(s), after averaging {len(grid.pairs)} pair(s) within and then across tasks."
        )
        if not self.is_recommended_member(self.aggregates.selected):
            note += " The highest validation mean − SD is selected."
        if "test_ranked_score25" in figure_names:
            note += f" {EXACT_BUDGET}"
        headings = [HEADINGS[name].replace(" ", "\n") if narrow else HEADINGS[name] for name in figure_names]
        return TextTable("Objectives", ["Objective", *headings], rows, note)

    def _variant_table(self) -> TextTable:
        """Return the table of each objective's variants, which marks the one that represents the objective."""
        rows = []
        for row in self.aggregates.variants:
            names = [row.pair, self.shown_name(row.objective), shown_variant(row.variant)]
            rows.append([*names, str(len(row.seeds)), spread(row.spread), "yes" if row.stands else ""])
        header = ["Pair", "Objective", "Variant", "Seeds", "Validation Score25", "Used"]
        note = (
            "Among an objective's variants with the most seeds on a pair, the one with the highest validation mean − "
            "SD is used for it. A variant names only the settings that differ from the defaults."
        )
        return TextTable("Variants", header, rows, note, 3)

    def _difference_table(self) -> TextTable:
        """Return the table of each objective's difference on test from the selected one."""
        rows = []
        for row in self.differences:
            gap = Difference(row.difference, row.low, row.high)
            rows.append([self.shown_name(row.objective), *gap_cells(gap)])
        covers = "the test rows and the seeds"
        if len(self.aggregates.compared_on.seeds) == 1:
            covers = "the test rows alone, since there is one seed"
        note = f"Each interval covers {covers}. One in twenty misses by chance."
        more = "differences.csv compares every two objectives, overall and on each pair."
        title = f"Test Score25 against {self.aggregates.selected}"
        return TextTable(
            title, ["Objective", "Points", "95% interval", "Clearly better or worse"], rows, note, more=more
        )

    def tables(self, *, narrow: bool = False) -> list[TextTable]:
        """Return the table of objectives, and those of variants and differences where they apply."""
        tables = [self._variant_table()] if self.aggregates.variants else []
        tables.append(self._objective_table(narrow=narrow))
        if self.differences and not self.is_recommended_member(self.aggregates.selected):
            tables.append(self._difference_table())
        return tables

    def _selected_objective_lines(self) -> list[str]:
        """Return the sentences on the selected objective, and on how it compares on test with the baselines."""
        selected = self.aggregates.selected
        counts = self.aggregates.counts
        score = spread(self.aggregates.objectives[selected]["validation_score25"], ".7f")
        lines = [f"Selected: {selected}, with a validation Score25 of {score}."]
        if not counts["pairs"]:
            return lines
        versus_models = (
            f"above both models alone on {number(counts['above_both_models'], 'd')} of {counts['pairs']} pair(s)"
        )
        lines.append(f"By its means on test, which may differ by chance, it is {versus_models}.")
        if not counts["pairs_with_confidence"]:
            return [*lines, "The confidence baseline is not available."]
        versus_confidence = (
            f"Against a threshold on confidence, it scores higher on {counts['above_confidence']} of "
            f"{counts['pairs_with_confidence']}, makes fewer calls on {number(counts['fewer_calls'], 'd')}, and does "
            f"both on {number(counts['both'], 'd')}."
        )
        return [*lines, versus_confidence]

    def lines(self) -> list[str]:
        """Return the sentences on what was selected, followed by the notes and the missing runs."""
        recommended = self._recommended_pairs
        for_pairs = "" if len(recommended) == len(self.routers) else f" for {', '.join(recommended)}"
        if self.is_recommended_member(self.aggregates.selected):
            lines = [f"Selected{for_pairs}: {RECOMMENDED}, which is built from the wide and the narrow heads."]
        else:
            lines = self._selected_objective_lines()
            if recommended:
                lines.append(
                    f"That selection is among single heads. The verdict and export{for_pairs} use the router "
                    f"{RECOMMENDED}."
                )
        return [*lines, *self.aggregates.notes, *(f"Missing: {cell}" for cell in self.aggregates.missing)]

    def parts(self, *, narrow: bool = False) -> list[TextTable | str]:
        return [*self.tables(narrow=narrow), *self.lines()]


def score_parts(thresholds: Thresholds) -> list[TextTable | str]:
    """Return what `score` prints for the user's scores: their figures on validation and test, and the policy."""
    figures = thresholds.figures() | thresholds.models_alone()

    def row(label: str, key: str, test_key: str = "") -> list[str]:
        """Return a figure's row. `{}` in `key` takes the split's name, unless `test_key` names that of test."""
        keys = (key.format("validation"), test_key or key.format("test"))
        return [label, *(number(figures[name], form_of(name)) for name in keys)]

    rows = [
        row("Score25", "{}_score25", "test_fixed_score25"),
        row("Ranked Score25 †", "{}_score25", "test_ranked_score25"),
        row("Metric at the operating point", "{}_metric"),
        row("Calls at the operating point", "{}_call"),
        row("Small model alone", "small_{}_metric"),
        row("Large model alone", "large_{}_metric"),
    ]
    table = TextTable("Scores", ["", "Validation", "Test"], rows, EXACT_BUDGET)
    policy = f"Operating point: budget {thresholds.budget}%, {thresholds.policy}."
    return [table, policy, *(f"Note: {note}." for note in thresholds.notes())]
