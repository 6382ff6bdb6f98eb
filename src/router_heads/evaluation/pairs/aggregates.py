"""The selection and its aggregates, the same for a study and for anyone's table of fits."""

from collections.abc import Mapping
from dataclasses import dataclass

from router_heads.protocol.selection import Cell, Grid, PairFigures, Selection, Spread, Variant, count_wins

FIGURES = (
    "validation_score25",
    "test_fixed_score25",
    "test_ranked_score25",
    "validation_metric",
    "test_metric",
    "validation_call",
    "test_call",
)


@dataclass(frozen=True)
class Aggregates:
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
    """`figures` maps a figure's name to its value for each fit; `by_pair` has the selected objective's."""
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
            f"The grid is incomplete. Objectives are compared only on its complete part: {', '.join(grid.objectives)} "
            f"on {', '.join(grid.pairs)} with the seeds {', '.join(map(str, grid.seeds))}."
        )
    variants = [
        row
        for row in selection.variants
        if not all(other.stands for other in selection.variants if other[:2] == row[:2])
    ]
    counts = count_wins(by_pair.values())
    return Aggregates(selection.selected, objectives, counts, grid, selection.missing, variants, notes)
