"""From a table of fits to one selected objective, by their validation figures alone: Score25, or a pool's AIQ."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from router_heads.errors import InputError
from router_heads.protocol.outcomes import TIE

DEFAULT_VARIANT = "default"
COUNTS = ("above_confidence", "fewer_calls", "both", "above_both_models")


class Cell(NamedTuple):
    """What identifies one fit in a study's table."""

    pair: str
    objective: str
    seed: int
    variant: str = DEFAULT_VARIANT

    def __str__(self) -> str:
        variant = "" if self.variant == DEFAULT_VARIANT else f" ({self.variant})"
        return f"{self.pair} / {self.objective} / seed {self.seed}{variant}"


class Spread(NamedTuple):
    """The mean and the sample SD over seeds. With one seed the SD is NaN."""

    mean: float
    sd: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        array = np.fromiter(values, np.float64)
        return cls(float(array.mean()), float(array.std(ddof=1)) if len(array) > 1 else np.nan)

    @property
    def criterion(self) -> float:
        """The figure that selection maximises: the mean minus the SD, or the mean alone with one seed."""
        return self.mean if np.isnan(self.sd) else self.mean - self.sd


class Grid(NamedTuple):
    """A block of pairs, objectives and seeds in which every combination has a fit."""

    pairs: tuple[str, ...]
    objectives: tuple[str, ...]
    seeds: tuple[int, ...]


class Variant(NamedTuple):
    """One variant of the settings for a pair and an objective, with its validation figure over seeds."""

    pair: str
    objective: str
    variant: str
    seeds: tuple[int, ...]
    spread: Spread
    stands: bool  # whether it is the variant that represents its pair and objective


@dataclass(frozen=True)
class Selection:
    """The selected objective, with the fits that it was selected on and those that are missing."""

    selected: str
    grid: Grid  # the complete block of pairs, objectives and seeds on which objectives are compared
    tasks: Mapping[str, str]  # pair -> task
    variants: list[Variant]
    missing: list[Cell]

    @property
    def competing_variants(self) -> list[Variant]:
        """The variants of the pairs and objectives that have several."""
        contested = {row[:2] for row in self.variants if not row.stands}
        return [row for row in self.variants if row[:2] in contested]

    def cells(self, pair: str, objective: str) -> list[Cell]:
        """Return the fits of the variant that represents a pair and an objective.

        They have the grid's seeds if the pair and the objective are in the grid, and else all of the variant's.
        """
        for row in self.variants:
            if row.stands and (row.pair, row.objective) == (pair, objective):
                in_grid = pair in self.grid.pairs and objective in self.grid.objectives
                return [
                    Cell(pair, objective, seed, row.variant) for seed in (self.grid.seeds if in_grid else row.seeds)
                ]
        return []

    def objective_for(self, pair: str) -> str:
        """Return the selected objective or, for a pair that lacks it, the best of those with the most seeds there."""
        rows = [row for row in self.variants if row.stands and row.pair == pair]
        if any(row.objective == self.selected for row in rows):
            return self.selected
        most_seeds = max(len(row.seeds) for row in rows)
        return _best({row.objective: row.spread for row in rows if len(row.seeds) == most_seeds}, "four_ratio")

    def aggregate(self, objective: str, values: Mapping[Cell, float]) -> Spread:
        """Return an objective's mean and SD over seeds, after averaging over each task's pairs and then over tasks."""
        by_task: dict[str, list[list[float]]] = {}
        for pair in self.grid.pairs:
            by_task.setdefault(self.tasks[pair], []).append([values[cell] for cell in self.cells(pair, objective)])
        return Spread.of(np.mean([np.mean(rows, axis=0) for rows in by_task.values()], axis=0))


def _best(spreads: Mapping[str, Spread], preferred: str) -> str:
    """Return the name with the highest criterion. A tie goes to `preferred`, and then by alphabetical order."""
    top = max(spread.criterion for spread in spreads.values())
    tied = [name for name, spread in spreads.items() if spread.criterion >= top - TIE]
    return preferred if preferred in tied else min(tied)


def _variants(scores: Mapping[Cell, float]) -> list[Variant]:
    """Summarise each variant's scores over seeds, and mark the best variant of each pair and objective."""
    grouped_scores: dict[tuple[str, str], dict[str, dict[int, float]]] = {}
    for cell, value in sorted(scores.items()):
        grouped_scores.setdefault((cell.pair, cell.objective), {}).setdefault(cell.variant, {})[cell.seed] = value
    rows = []
    for (pair, objective), variants in grouped_scores.items():
        spreads = {name: Spread.of(values.values()) for name, values in variants.items()}
        # A variant with fewer seeds has had fewer chances to show its spread, so it does not compete.
        fullest_seeds = max((set(values) for values in variants.values()), key=len)
        winner = _best(
            {name: spreads[name] for name in variants if set(variants[name]) == fullest_seeds}, DEFAULT_VARIANT
        )
        rows += [
            Variant(pair, objective, name, tuple(variants[name]), spreads[name], name == winner) for name in variants
        ]
    return rows


def _largest_grid(seeds: Mapping[tuple[str, str], frozenset[int]]) -> Grid:
    """Return the complete block with the most fits, given the `seeds` of each pair and objective.

    The sets of seeds that are tried are those of each entry, and those that all share. The sets of pairs are likewise
    those of each objective, and those that all share. A tie goes to the block with more objectives.
    """
    objectives = sorted({objective for _, objective in seeds})
    grids = []
    for wanted_seeds in {*seeds.values(), frozenset.intersection(*seeds.values())} - {frozenset()}:
        # For each objective, the pairs on which it has all the wanted seeds.
        covered = {
            name: frozenset(
                pair for (pair, objective), fitted in seeds.items() if objective == name and wanted_seeds <= fitted
            )
            for name in objectives
        }
        for pairs in {*covered.values(), frozenset.intersection(*covered.values())} - {frozenset()}:
            complete_objectives = tuple(candidate for candidate in objectives if pairs <= covered[candidate])
            grids.append(Grid(tuple(sorted(pairs)), complete_objectives, tuple(sorted(wanted_seeds))))
    return min(
        grids, key=lambda grid: (-len(grid.pairs) * len(grid.objectives) * len(grid.seeds), -len(grid.objectives), grid)
    )


def select(scores: Mapping[Cell, float], tasks: Mapping[str, str], expected: Iterable[Cell] = ()) -> Selection:
    """Select an objective by each fit's validation figure. `expected` cells without a score are named as missing."""
    if not scores:
        raise InputError("There are no fits to select from.")
    variants = _variants(scores)
    best_variants = {(row.pair, row.objective): row for row in variants if row.stands}
    grid = _largest_grid({key: frozenset(row.seeds) for key, row in best_variants.items()})

    missing = set(expected) - set(scores)
    already_missing = {cell[:3] for cell in missing}
    pairs, objectives, seeds, _ = (set(column) for column in zip(*scores, *missing, strict=True))
    for pair, objective, seed in product(pairs, objectives, seeds):
        row = best_variants.get((pair, objective))
        if (row is None or seed not in row.seeds) and (pair, objective, seed) not in already_missing:
            missing.add(Cell(pair, objective, seed, row.variant if row else DEFAULT_VARIANT))

    undecided = Selection("", grid, tasks, variants, sorted(missing))
    selected = _best({name: undecided.aggregate(name, scores) for name in grid.objectives}, "four_ratio")
    return Selection(selected, grid, tasks, variants, undecided.missing)


class PairFigures(NamedTuple):
    """One pair's seed means on test beside its baselines. What is not available is NaN."""

    metric: float
    call: float
    small: float
    large: float
    confidence_metric: float
    confidence_call: float


def count_wins(by_pair: Iterable[PairFigures]) -> dict[str, int | None]:
    """Return the protocol's four `COUNTS`, the number of pairs, and the number that have a confidence baseline.

    A count is None if no pair has the figures for it.
    """
    metric, call, small, large, baseline_metric, baseline_call = np.array(list(by_pair), dtype=float).reshape(-1, 6).T
    above = metric - baseline_metric
    fewer = baseline_call - call
    margins = (above, fewer, np.minimum(above, fewer), metric - np.maximum(small, large))
    counts = {
        name: None if np.isnan(margin).all() else int((margin > TIE).sum())
        for name, margin in zip(COUNTS, margins, strict=True)
    }
    return counts | {"pairs": len(metric), "pairs_with_confidence": int((~np.isnan(above)).sum())}
