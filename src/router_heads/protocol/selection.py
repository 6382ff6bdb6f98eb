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
        return self.mean if np.isnan(self.sd) else self.mean - self.sd


class Grid(NamedTuple):
    pairs: tuple[str, ...]
    objectives: tuple[str, ...]
    seeds: tuple[int, ...]


class Variant(NamedTuple):
    pair: str
    objective: str
    variant: str
    seeds: tuple[int, ...]
    spread: Spread
    stands: bool


@dataclass(frozen=True)
class Selection:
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
        """The fits of the variant that stands for a pair and an objective, on the grid's seeds if it has them all."""
        for row in self.variants:
            if row.stands and (row.pair, row.objective) == (pair, objective):
                in_grid = pair in self.grid.pairs and objective in self.grid.objectives
                return [
                    Cell(pair, objective, seed, row.variant) for seed in (self.grid.seeds if in_grid else row.seeds)
                ]
        return []

    def objective_for(self, pair: str) -> str:
        """The selected objective or, for a pair that lacks it, the best of those with the most seeds there."""
        rows = [row for row in self.variants if row.stands and row.pair == pair]
        if any(row.objective == self.selected for row in rows):
            return self.selected
        most = max(len(row.seeds) for row in rows)
        return _best({row.objective: row.spread for row in rows if len(row.seeds) == most}, "four_ratio")

    def aggregate(self, objective: str, values: Mapping[Cell, float]) -> Spread:
        """Pairs within each task, then tasks equally, and only then seeds."""
        by_task: dict[str, list[list[float]]] = {}
        for pair in self.grid.pairs:
            by_task.setdefault(self.tasks[pair], []).append([values[cell] for cell in self.cells(pair, objective)])
        return Spread.of(np.mean([np.mean(rows, axis=0) for rows in by_task.values()], axis=0))


def _best(spreads: Mapping[str, Spread], preferred: str) -> str:
    top = max(spread.criterion for spread in spreads.values())
    tied = [name for name, spread in spreads.items() if spread.criterion >= top - TIE]
    return preferred if preferred in tied else min(tied)


def _variants(scores: Mapping[Cell, float]) -> list[Variant]:
    found: dict[tuple[str, str], dict[str, dict[int, float]]] = {}
    for cell, value in sorted(scores.items()):
        found.setdefault((cell.pair, cell.objective), {}).setdefault(cell.variant, {})[cell.seed] = value
    rows = []
    for (pair, objective), variants in found.items():
        spreads = {name: Spread.of(values.values()) for name, values in variants.items()}
        # A variant with fewer seeds has had fewer chances to show its spread, so it does not compete.
        fullest = max((set(values) for values in variants.values()), key=len)
        winner = _best({name: spreads[name] for name in variants if set(variants[name]) == fullest}, DEFAULT_VARIANT)
        rows += [
            Variant(pair, objective, name, tuple(variants[name]), spreads[name], name == winner) for name in variants
        ]
    return rows


def _largest_grid(seeds: Mapping[tuple[str, str], frozenset[int]]) -> Grid:
    """The complete block with the most fits, among those that follow some objective's pairs and some cell's seeds."""
    objectives = sorted({objective for _, objective in seeds})
    grids = []
    for wanted in {*seeds.values(), frozenset.intersection(*seeds.values())} - {frozenset()}:
        covered = {
            o: frozenset(p for (p, other), have in seeds.items() if other == o and wanted <= have) for o in objectives
        }
        for pairs in {*covered.values(), frozenset.intersection(*covered.values())} - {frozenset()}:
            whole = tuple(o for o in objectives if pairs <= covered[o])
            grids.append(Grid(tuple(sorted(pairs)), whole, tuple(sorted(wanted))))
    return min(grids, key=lambda g: (-len(g.pairs) * len(g.objectives) * len(g.seeds), -len(g.objectives), g))


def select(scores: Mapping[Cell, float], tasks: Mapping[str, str], expected: Iterable[Cell] = ()) -> Selection:
    """Select from each fit's validation Score25. `expected` cells without a score are named as missing."""
    if not scores:
        raise InputError("There are no fits to select from.")
    variants = _variants(scores)
    standing = {(row.pair, row.objective): row for row in variants if row.stands}
    grid = _largest_grid({key: frozenset(row.seeds) for key, row in standing.items()})

    missing = set(expected) - set(scores)
    named = {cell[:3] for cell in missing}
    pairs, objectives, seeds, _ = (set(column) for column in zip(*scores, *missing, strict=True))
    for pair, objective, seed in product(pairs, objectives, seeds):
        row = standing.get((pair, objective))
        if (row is None or seed not in row.seeds) and (pair, objective, seed) not in named:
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
    """The protocol's four counts. A count that no pair has the figures for is None."""
    metric, call, small, large, their_metric, their_call = np.array(list(by_pair), dtype=float).reshape(-1, 6).T
    above = metric - their_metric
    fewer = their_call - call
    margins = (above, fewer, np.minimum(above, fewer), metric - np.maximum(small, large))
    counts = {
        name: None if np.isnan(m).all() else int((m > TIE).sum()) for name, m in zip(COUNTS, margins, strict=True)
    }
    return counts | {"pairs": len(metric), "pairs_with_confidence": int((~np.isnan(above)).sum())}
