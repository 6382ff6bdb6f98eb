"""What a study holds that can be evaluated, and what it holds that cannot."""

from collections.abc import Collection
from dataclasses import dataclass, field

from router_heads.data.catalog import View
from router_heads.data.folds import PoolFold
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool
from router_heads.errors import InputError, listing, unknown
from router_heads.protocol.selection import Cell, Selection, select
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study
from router_heads.training.staleness import require_current

MOST_NAMED = 5  # of the runs that are stale for one reason


@dataclass(frozen=True)
class Scope:
    """The part of a study to evaluate. An empty filter lets everything through."""

    pairs: Collection[str] = ()
    objectives: Collection[str] = ()
    seeds: Collection[int] = ()

    def _filters(self) -> dict[str, Collection[object]]:
        return {"pair": self.pairs, "objective": self.objectives, "seed": self.seeds}

    def holds(self, cell: Cell) -> bool:
        return all(not wanted or getattr(cell, name) in wanted for name, wanted in self._filters().items())

    def check(self, cells: Collection[Cell]) -> None:
        for name, wanted in self._filters().items():
            present = {getattr(cell, name) for cell in cells}
            absent = [value for value in wanted if value not in present]
            if absent:
                raise unknown(f"{name} in this study", absent[0], sorted(present))


@dataclass
class Inventory:
    runs: dict[Cell, Run] = field(default_factory=dict)
    pairs: dict[str, Pair] = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=dict)  # those with a direct router's runs, which serve plans
    stale: list[Run] = field(default_factory=list)  # of a pair, an objective or a head that has changed
    expected: set[Cell] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)  # stale or damaged runs, each with its reason

    def select(self) -> Selection:
        """From the validation figure in each completion record, and nothing else."""
        scores = {cell: run.record.validation_score25 for cell, run in self.runs.items()}
        return select(scores, {name: str(pair.about.task) for name, pair in self.pairs.items()}, self.expected)


def _some(cells: list[Cell]) -> str:
    named = "; ".join(map(str, cells[:MOST_NAMED]))
    return named if len(cells) <= MOST_NAMED else f"{named} and {len(cells) - MOST_NAMED} more"


def read_inventory(study: Study, scope: Scope) -> Inventory:
    """Return what the study holds, even if no pair has a usable run."""
    runs, damaged = study.runs()
    expected = study.expected_runs()
    if not runs:
        others = sorted(path.parent.name for path in study.folder.parent.glob("*/runs") if path.parent != study.folder)
        advice = "Train first" + (f", or choose one of the studies {listing(others)}." if others else ".")
        raise InputError("\n".join([f"{study.folder} has no finished runs. {advice}", *damaged]))
    scope.check([run.cell for run in runs] + [fit.cell for fit in expected])
    found = Inventory(left_out=damaged)
    runs = [run for run in runs if scope.holds(run.cell)]
    expected = {fit for fit in expected if scope.holds(fit.cell)}
    views: dict[str, View] = {}
    for name in sorted({run.cell.pair for run in runs} | {fit.cell.pair for fit in expected}):
        try:
            views[name] = study.pair(name)
        except InputError as error:
            found.left_out.append(f"The runs of {name}: {error}")

    found.pools = {view.pool.name: view.pool for view in views.values() if isinstance(view, PoolFold)}
    pairs = {name: view for name, view in views.items() if isinstance(view, Pair)}
    outdated: set[Cell] = set()
    stale: dict[str, list[Cell]] = {}
    for run in (run for run in runs if run.cell.pair in pairs):
        pair = pairs[run.cell.pair]
        try:
            if run.fingerprint != pair.fingerprint:
                raise InputError(f"The pair {pair.name} has changed since they were fitted.")
            outdated.add(run.cell)
            require_current(run.settings)
        except InputError as error:
            found.stale.append(run)
            stale.setdefault(str(error), []).append(run.cell)
        else:
            found.runs[run.cell] = run
            found.pairs[pair.name] = pair
    found.left_out += [f"Stale runs: {_some(cells)}. {reason}" for reason, cells in stale.items()]
    current = (
        fit for fit in expected if fit.cell.pair in pairs and fit.fingerprint == pairs[fit.cell.pair].fingerprint
    )
    found.expected = {fit.cell for fit in current} - outdated
    return found


def no_usable_runs(study: Study, left_out: list[str]) -> InputError:
    return InputError("\n".join([f"{study.folder} has no usable runs for this choice. Train again.", *left_out]))


def take_inventory(study: Study, scope: Scope) -> Inventory:
    """Return what the study holds, or refuse it if no pair has a usable run."""
    inventory = read_inventory(study, scope)
    if inventory.runs:
        return inventory
    if inventory.pools and not inventory.left_out:
        raise InputError(
            f"{study.folder} has no pair's runs for this choice, only direct routers of {listing(inventory.pools)}. "
            "Name that pool alone as the pair, or set its variants side by side with `router-heads compare`."
        )
    raise no_usable_runs(study, inventory.left_out)
