"""Sorts a study's runs into those that can be evaluated and those that are stale, damaged or missing."""

from collections.abc import Collection
from dataclasses import dataclass, field

from router_heads.data.catalog import View
from router_heads.data.folds import STUDIED, PoolFold
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool
from router_heads.errors import InputError, listing, unknown
from router_heads.protocol.selection import Cell, Selection, select
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study
from router_heads.training.staleness import require_current

MOST_NAMED = 5  # how many of the runs that are stale for one reason a message lists


@dataclass(frozen=True)
class Scope:
    """The part of a study to evaluate. An empty filter lets everything through."""

    pairs: Collection[str] = ()
    objectives: Collection[str] = ()
    seeds: Collection[int] = ()

    def _filters(self) -> dict[str, Collection[object]]:
        return {"pair": self.pairs, "objective": self.objectives, "seed": self.seeds}

    def holds(self, cell: Cell) -> bool:
        """Return whether the cell passes every filter."""
        return all(not wanted or getattr(cell, name) in wanted for name, wanted in self._filters().items())

    def check(self, cells: Collection[Cell]) -> None:
        """Refuse a filter that names a pair, an objective or a seed that none of the cells has."""
        for name, wanted in self._filters().items():
            present = {getattr(cell, name) for cell in cells}
            absent = [value for value in wanted if value not in present]
            if absent:
                raise unknown(f"{name} in this study", absent[0], sorted(present))

    def among(self, cells: Collection[Cell]) -> "Scope | None":
        """Return the scope without the values that its cells among these lack, or None if it holds none of them."""
        held = [cell for cell in cells if self.holds(cell)]
        if not held:
            return None
        pairs, objectives, seeds, _ = map(set, zip(*held, strict=True))
        return Scope(
            [name for name in self.pairs if name in pairs],
            [name for name in self.objectives if name in objectives],
            [seed for seed in self.seeds if seed in seeds],
        )


def scopes_by_split(study: Study, scope: Scope) -> dict[Study, Scope]:
    """Return the study and those of its other splits, each with the part of the scope that it has runs for."""
    parts = study.with_other_splits()
    if parts == [study]:
        return {study: scope}
    cells = {
        part: [run.cell._replace(pair=run.record.pool) if run.record.fold else run.cell for run in part.runs()[0]]
        for part in parts
    }
    scope.check([cell for part_cells in cells.values() for cell in part_cells])
    # The stored split may have only plans, and no runs.
    scopes = {part: scope.among(part_cells) if part_cells else Scope(scope.pairs) for part, part_cells in cells.items()}
    return {part: part_scope for part, part_scope in scopes.items() if part_scope} or {study: scope}


@dataclass
class Inventory:
    """The usable runs of a study within a scope, with their pairs and pools, and what was left out."""

    runs: dict[Cell, Run] = field(default_factory=dict)
    pairs: dict[str, Pair] = field(default_factory=dict)
    expected: set[Cell] = field(default_factory=set)  # cells that a sweep set out to fit, and that may not be finished
    # The same for pools, whose cells have the pool's name. The search's runs on folds are not among them.
    pool_runs: dict[Cell, Run] = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=dict)  # those that have runs of either kind
    expected_of_pools: set[Cell] = field(default_factory=set)
    stale: list[Run] = field(default_factory=list)  # of a pair, an objective or a head that has changed
    left_out: list[str] = field(default_factory=list)  # stale or damaged runs, each with its reason

    def select(self) -> Selection:
        """Select an objective from the validation figure in each run's record, and from nothing else."""
        scores = {cell: run.record.validation_score25 for cell, run in self.runs.items()}
        return select(scores, {name: str(pair.about.task) for name, pair in self.pairs.items()}, self.expected)


def _listed_cells(cells: list[Cell]) -> str:
    """Return the first `MOST_NAMED` cells as text, and how many more there are."""
    named = "; ".join(map(str, cells[:MOST_NAMED]))
    return named if len(cells) <= MOST_NAMED else f"{named} and {len(cells) - MOST_NAMED} more"


def read_inventory(study: Study, scope: Scope) -> Inventory:
    """Return what the study holds within the scope, even if no pair has a usable run. Refuse a study without runs."""
    runs, damaged = study.runs()
    expected = study.expected_runs()
    if not runs:
        other_studies = sorted(
            path.parent.name for path in study.folder.parent.glob("*/runs") if path.parent != study.folder
        )
        advice = "Train first" + (f", or choose one of the studies {listing(other_studies)}." if other_studies else ".")
        if study.other_splits():
            advice = (
                "Its runs with split_seed or hold_out are only for comparing methods. Train without those settings too."
            )
        raise InputError("\n".join([f"{study.folder} has no finished runs. {advice}", *damaged]))
    views: dict[str, View] = {}
    unopened: dict[str, InputError] = {}
    for name in sorted({run.cell.pair for run in runs} | {fit.cell.pair for fit in expected}):
        try:
            views[name] = study.pair(name)
        except InputError as error:
            unopened[name] = error
    pools = {name: view.pool for name, view in views.items() if isinstance(view, PoolFold)}

    def with_public_name(cell: Cell) -> Cell:
        """Return the cell under the name that users know, which for any view of a pool is the pool's."""
        return cell._replace(pair=pools[cell.pair].name) if cell.pair in pools else cell

    cells = [run.cell for run in runs] + [fit.cell for fit in expected]
    scope.check(list(map(with_public_name, cells)))
    wanted = {cell for cell in cells if scope.holds(with_public_name(cell))}
    names = {cell.pair for cell in wanted}
    inventory = Inventory(pools={pool.name: pool for name, pool in pools.items() if name in names})
    inventory.left_out = damaged + [f"The runs of {name}: {error}" for name, error in unopened.items() if name in names]
    studied = {name: view for name, view in views.items() if isinstance(view, Pair) or view.fold == STUDIED}
    finished: set[Cell] = set()
    stale_by_reason: dict[str, list[Cell]] = {}
    for run in (run for run in runs if run.cell in wanted and run.cell.pair in studied):
        view = studied[run.cell.pair]
        cell = with_public_name(run.cell)
        try:
            if run.fingerprint != view.fingerprint:
                what = "pair" if isinstance(view, Pair) else "pool"
                raise InputError(f"The {what} {cell.pair} has changed since these runs were fitted.")
            # A cell that has a run on the present data is not awaited, even if the run's code has since changed.
            finished.add(run.cell)
            require_current(run.settings)
        except InputError as error:
            inventory.stale.append(run)
            stale_by_reason.setdefault(str(error), []).append(cell)
            continue
        if isinstance(view, Pair):
            inventory.runs[cell] = run
            inventory.pairs[view.name] = view
        else:
            inventory.pool_runs[cell] = run
    inventory.left_out += [f"Stale runs: {_listed_cells(cells)}. {reason}" for reason, cells in stale_by_reason.items()]
    awaited = wanted - finished
    for fit in expected:
        name = fit.cell.pair
        if fit.cell in awaited and name in studied and fit.fingerprint == studied[name].fingerprint:
            (inventory.expected_of_pools if name in pools else inventory.expected).add(with_public_name(fit.cell))
    return inventory


def no_usable_runs(study: Study, left_out: list[str]) -> InputError:
    """Return the error for a study without usable runs, which lists why each was left out."""
    return InputError(
        "\n".join(
            [
                f"{study.folder} has no usable runs for the pairs, objectives and seeds that were asked for. Train "
                "again.",
                *left_out,
            ]
        )
    )


def take_inventory(study: Study, scope: Scope) -> Inventory:
    """Return what the study holds, or refuse it if no pair has a usable run."""
    inventory = read_inventory(study, scope)
    if inventory.runs:
        return inventory
    if inventory.pools and not inventory.left_out:
        raise InputError(
            f"{study.folder} has no runs of a pair among those that were asked for, only runs of the pools "
            f"{listing(inventory.pools)}. Name one or more of those pools as `pairs`."
        )
    raise no_usable_runs(study, inventory.left_out)
