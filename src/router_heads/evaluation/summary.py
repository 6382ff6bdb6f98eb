"""The selection and its aggregates as plain data, the same for a study and for anyone's table of fits."""

from collections.abc import Mapping
from typing import Any

from router_heads.protocol.selection import Cell, PairFigures, Selection, count_wins

FIGURES = (
    "validation_score25",
    "test_fixed_score25",
    "test_ranked_score25",
    "validation_metric",
    "test_metric",
    "validation_call",
    "test_call",
)


def summarise(
    selection: Selection, figures: Mapping[str, Mapping[Cell, float]], by_pair: Mapping[str, PairFigures]
) -> dict[str, Any]:
    """`figures` maps a figure's name to its value for each fit; `by_pair` has the selected objective's."""
    grid = selection.grid
    objectives = {
        objective: {name: selection.aggregate(objective, values)._asdict() for name, values in figures.items()}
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
        row._asdict() | {"spread": row.spread._asdict()}
        for row in selection.variants
        if not all(other.stands for other in selection.variants if other[:2] == row[:2])
    ]
    return {
        "selected": selection.selected,
        "objectives": objectives,
        "counts": count_wins(by_pair.values()),
        "compared_on": grid._asdict(),
        "missing": [cell._asdict() for cell in selection.missing],
        "variants": variants,
        "notes": notes,
    }
