"""The results of an evaluation of pairs, as `summary.json` holds them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.protocol.cost import CALLS, Monthly, saving
from router_heads.protocol.selection import Cell, Grid, PairFigures, Selection, Spread, Variant, count_wins
from router_heads.protocol.uncertainty import Difference
from router_heads.storage.documents import json_object
from router_heads.storage.text import amount, percent
from router_heads.storage.typed import as_json
from router_heads.training.runs.study import AccessHistory

FIGURES = (
    "validation_score25",
    "test_fixed_score25",
    "test_ranked_score25",
    "validation_metric",
    "test_metric",
    "validation_call",
    "test_call",
)
RESULTS_VERSION = 1
# The search asks another question of the same models: which plan is the cheapest within a tolerance.
QUESTION = "Does a router at its operating point beat each of its two models alone?"


@dataclass(frozen=True)
class Aggregates:
    """The objectives' figures over all pairs, and the one that was selected."""

    selected: str
    objectives: dict[str, dict[str, Spread]]  # each one's `FIGURES`
    counts: dict[str, int | None]  # of the selected objective's wins
    compared_on: Grid
    missing: list[Cell]
    variants: list[Variant]  # of the pairs and objectives that have several
    notes: list[str]


def aggregate(
    selection: Selection, figures: Mapping[str, Mapping[Cell, float]], by_pair: Mapping[str, PairFigures]
) -> Aggregates:
    """Return each objective's figures over the grid, and on how many pairs the selected one wins.

    `figures` maps a figure's name to its value for each fit. `by_pair` has the selected objective's test figures.
    """
    grid = selection.grid
    objectives = {
        objective: {name: selection.aggregate(objective, values) for name, values in figures.items()}
        for objective in grid.objectives
    }
    notes = []
    if len(grid.seeds) == 1:
        notes.append("With one seed the SD is undefined, so the objective is selected by the mean.")
    if selection.missing:
        notes.append(
            "The grid of fits is incomplete. Objectives are compared only on its complete part: "
            f"{', '.join(grid.objectives)} on {', '.join(grid.pairs)} with the seeds "
            f"{', '.join(map(str, grid.seeds))}."
        )
    counts = count_wins(by_pair.values())
    return Aggregates(
        selection.selected, objectives, counts, grid, selection.missing, selection.competing_variants, notes
    )


@dataclass(frozen=True)
class Saving:
    """The router's saving against the large model alone. Its amounts are negative where the router costs more."""

    priced: bool  # false if the pair has no costs, and the unit is calls to the large model
    unit: str
    share: float  # NaN if the large model costs nothing
    per_1000: float
    volume: float | None  # inputs a month
    per_month: float | None
    words: str = ""  # a clause to follow the verdict

    @classmethod
    def of(cls, router: float, large: float, unit: str | None, volume: float | None) -> "Saving":
        """Return the saving from what the router and the large model each spend on one input."""
        monthly = Monthly.of(router, large, volume)
        per_month = monthly.saving if monthly else None
        return cls(unit is not None, unit or CALLS, saving(router, large), 1000 * (large - router), volume, per_month)

    def clause(self, *, routed: bool) -> str:
        """Return the saving in words. Unless routing is advised (`routed`), they say what it "would" save."""
        if not self.priced:
            words = f"it {'avoids' if routed else 'would avoid'} {percent(self.share)} of the large model's calls"
        elif self.per_1000 < 0:
            verb = "costs" if routed else "would cost"
            words = f"it {verb} {amount(-self.per_1000)} {self.unit} more per 1,000 inputs than the large model alone"
        else:
            verb = "saves" if routed else "would save"
            share = "" if math.isnan(self.share) else f" ({percent(self.share)})"
            words = f"it {verb} {amount(self.per_1000)} {self.unit} per 1,000 inputs{share}"
            words += " against the large model alone"
        if self.per_month is not None:
            words += f", or {amount(abs(self.per_month))} {self.unit} a month at {self.volume:,.0f} inputs"
        return words


@dataclass(frozen=True)
class CostComparison:
    """The cost for one input on test, of the router and its alternatives.

    The figures about confidence are NaN where the pair has none.
    """

    unit: str | None
    small_alone: float
    large_alone: float
    router: float
    confidence: float
    saving_over_confidence: float
    saving_over_large: float
    # The large model's cost below which the router's overhead outweighs the calls that it avoids.
    break_even_over_confidence: float
    break_even_over_large: float


@dataclass(frozen=True)
class PairVerdict:
    """The advice whether to route a pair, with the figures and reasons behind it."""

    route: bool
    answer: str  # the verdict in a sentence
    saving: Saving
    reasons: list[str]
    better_model: str  # small or large
    resampled: str  # rows or groups
    over_better_model: Difference
    over_confidence: Difference | None
    cost: CostComparison | None
    apgr: float  # the average share of the gap between the two models that the router recovers
    cpt50: float  # the share of calls that recovers half of that gap
    cpt80: float  # and 80% of it
    apgr_sd: float  # over seeds


@dataclass(frozen=True)
class PairSummary:
    """One pair's entry in the summary."""

    task: str
    metric: str
    small: str
    large: str
    small_alone: float
    large_alone: float
    rows: int
    objective: str
    router: str  # the one that the verdict is about
    cost_unit: str | None
    notes: list[str]
    warnings: list[str]
    verdict: PairVerdict | None  # None until test is opened

    def to_json(self) -> dict[str, Any]:
        """Return the entry as JSON, with the verdict's keys at the same level as the others."""
        document: dict[str, Any] = as_json(self)
        verdict = document.pop("verdict")
        return document | (verdict or {})


@dataclass(frozen=True)
class ObjectiveDifference:
    """The difference between two objectives in test Score25, with its 95% interval."""

    objective: str
    against: str
    pair: str | None  # None for the mean over all pairs
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class StudySummary:
    """The contents of `summary.json` for a study of pairs."""

    study: str
    split: str
    aggregates: Aggregates
    differences: list[ObjectiveDifference]  # against the selected objective, over all pairs
    operating_point: str
    left_out: list[str]
    pairs: dict[str, PairSummary]
    test_access: AccessHistory
    question: str = QUESTION

    @property
    def verdicts(self) -> dict[str, PairVerdict]:
        """Each pair's verdict, by its name. Empty until test is opened."""
        return {name: pair.verdict for name, pair in self.pairs.items() if pair.verdict}

    def to_json(self) -> dict[str, Any]:
        return json_object(
            {
                "format_version": RESULTS_VERSION,
                "study": self.study,
                "split": self.split,
                "question": self.question,
                **as_json(self.aggregates),
                "differences": self.differences,
                "operating_point": self.operating_point,
                "left_out": self.left_out,
                "pairs": {name: pair.to_json() for name, pair in self.pairs.items()},
                "test_access": self.test_access,
            }
        )
