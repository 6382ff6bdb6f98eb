"""The evaluation of a study of pools as plain data: `summary.json` and the tables of `results/`.

A method routes each input to the model with the highest score minus a price times its expected cost. Its AIQ is the
mean quality of its curve over a range of costs. The floor is what random mixes of single models reach.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.pool import unit_names
from router_heads.errors import listing
from router_heads.plans.rows import PlanPricing, usable_branches
from router_heads.plans.settings import TOLERANCES
from router_heads.protocol.cost import saving
from router_heads.protocol.frontiers import CostCurve
from router_heads.protocol.selection import Cell, Grid, Spread, Variant
from router_heads.protocol.uncertainty import SeedEstimate, objective_gap
from router_heads.storage.documents import json_object
from router_heads.studies.findings import Row, spread_columns
from router_heads.studies.pool_methods import FixedRoutings, MethodFit, single_models_hull
from router_heads.studies.pool_results import PoolResults, PoolStudy
from router_heads.studies.shared_inputs import shared_input_warnings
from router_heads.studies.summary import RESULTS_VERSION
from router_heads.training.runs.study import AccessHistory

FLOOR = "best mixes"  # the hull of the single models, which random mixes reach
FIGURES = ("validation_aiq", "test_fixed_aiq", "test_aiq", "validation_aiq_to_best", "test_aiq_to_best")
_CURVE_POINTS = 60


@dataclass(frozen=True)
class TransferredPoint:
    """The result on the latest split, against the reference, of the price that validation chose for a tolerance.

    Where no price keeps the tolerance on validation, every input goes to the reference.
    """

    within: float  # in points
    difference: Spread  # on the 0-1 scale
    saving: Spread  # NaN where the reference costs nothing


@dataclass(frozen=True)
class MethodFigures:
    """One method's means and SDs over seeds. Those of test are NaN until it is opened."""

    kind: str  # objective, baseline or floor
    seeds: int
    validation_aiq: Spread
    test_fixed_aiq: Spread  # at the prices of validation's hull
    test_aiq: Spread  # with the hull taken on test
    validation_aiq_to_best: Spread  # up to the reference's cost
    test_aiq_to_best: Spread
    points: list[TransferredPoint]  # empty for a mean over pools
    chosen: dict[str, Any]  # on validation, with the first seed

    def spreads(self) -> dict[str, Spread]:
        return {name: getattr(self, name) for name in FIGURES}


@dataclass(frozen=True)
class PoolFigures:
    """The figures of every method on one pool."""

    task: str
    reference: str
    cost_unit: str | None
    rows: int  # of the latest split
    models: dict[str, tuple[float, float]]  # each one's cost and quality there
    routers: dict[str, MethodFigures]
    floor: MethodFigures
    warnings: list[str]


@dataclass(frozen=True)
class MethodDifference:
    """The difference between two methods in `test_fixed_aiq`, with its 95% interval."""

    method: str
    against: str
    pool: str | None  # None for the mean over all pools
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class PoolStudySummary:
    """The contents of `summary.json` for a study of pools."""

    format_version: int
    study: str
    split: str
    selected: str | None  # None if only predictors are compared
    methods: dict[str, MethodFigures]  # over the pools of `compared_on`
    differences: list[MethodDifference]  # against the floor, and against the selected objective
    compared_on: Grid
    missing: list[Cell]
    variants: list[Variant]  # of the pools and objectives that have several
    left_out: list[str]
    pools: dict[str, PoolFigures]
    test_access: AccessHistory


@dataclass(frozen=True)
class PoolFindings:
    """The summary of an evaluation of pools, and its tables by name."""

    summary: PoolStudySummary
    tables: dict[str, pd.DataFrame]

    def to_json(self) -> dict[str, Any]:
        return json_object(self.summary)

    def keys_for_plans(self, pool: str) -> dict[str, Any]:
        """Return the study's keys for the summary of one pool's plans: `selected`, `routers` and `floor`."""
        figures = self.summary.pools[pool]
        return json_object({"selected": self.summary.selected, "routers": figures.routers, "floor": figures.floor})


def _aiqs(
    results: PoolResults, validation: CostCurve, test: CostCurve | None, fixed: FixedRoutings | None
) -> dict[str, float]:
    """Return `FIGURES`, from the hulls on both splits and from the routings that were fixed before test."""
    figures = dict.fromkeys(FIGURES, np.nan)
    for split, hull, rows in (("validation", validation, results.validation), ("test", test, results.test)):
        if hull and rows:
            figures[f"{split}_aiq"] = hull.mean_height(*rows.cost_range())
            figures[f"{split}_aiq_to_best"] = hull.mean_height(*rows.cost_range(results.reference))
    if fixed:
        figures["test_fixed_aiq"] = fixed.aiq
    return figures


def _fit_aiqs(results: PoolResults, fit: MethodFit) -> dict[str, float]:
    """Return `FIGURES` for one fit."""
    return _aiqs(results, fit.validation.hull, fit.test.hull if fit.test else None, fit.fixed)


def _aiqs_by_seed(results: PoolResults, method: str) -> pd.DataFrame:
    """Return `FIGURES` for each seed of a method. The floor has no seeds, and so one row."""
    if method != FLOOR:
        return pd.DataFrame([_fit_aiqs(results, fit) for fit in results.methods[method]])
    on_test = single_models_hull(results.test) if results.test else None
    return pd.DataFrame([_aiqs(results, single_models_hull(results.validation), on_test, results.fixed_mixes)])


def _points(results: PoolResults, fits: Sequence[MethodFit]) -> list[TransferredPoint]:
    """Return a point for each tolerance: the method's difference in quality and its saving, over seeds."""
    rows = results.rows
    reference_cost = rows.costs[:, results.reference].mean()
    reference_quality = rows.outcomes[:, results.reference].mean()

    def cost_and_quality(fit: MethodFit, price: float | None) -> np.ndarray:
        """Return the mean cost and quality at this price, or the reference's if there is no price."""
        if price is None:
            return np.array([reference_cost, reference_quality])
        return np.asarray(np.mean(fit.latest.at(price), axis=1))

    # (seeds, tolerances, 2), which is read below as (tolerances, 2, seeds).
    means = np.array([[cost_and_quality(fit, price) for price in results.prices(fit)] for fit in fits])
    return [
        TransferredPoint(
            within,
            Spread.of(qualities - reference_quality),
            Spread.of(saving(cost, reference_cost) for cost in costs),
        )
        for within, (costs, qualities) in zip(TOLERANCES, means.transpose(1, 2, 0), strict=True)
    ]


def _method_figures(
    kind: str, by_seed: pd.DataFrame, points: Sequence[TransferredPoint] = (), chosen: Mapping[str, Any] | None = None
) -> MethodFigures:
    """Return a method's figures from its table of `FIGURES`, which has a row for each seed."""
    spreads = {name: Spread.of(by_seed[name]) for name in FIGURES}
    return MethodFigures(kind, len(by_seed), **spreads, points=list(points), chosen=dict(chosen or {}))


def _kind(results: PoolResults, method: str) -> str:
    """Return whether the method is a trained `objective`, a `baseline` or the `floor`."""
    if method == FLOOR:
        return "floor"
    return "objective" if results.methods[method][0].run else "baseline"


def _input_warnings(results: PoolResults) -> list[str]:
    """Return a warning for each method that leaves a usable branch unread, unless all leave the same ones."""
    usable = usable_branches(results.pool, ())
    unread = {
        method: [name for name in usable if name not in fits[0].branches] for method, fits in results.methods.items()
    }
    if len(set(map(tuple, unread.values()))) < 2:
        return []
    return [
        f"Unlike other methods, {method} does not read {listing(names)}." for method, names in unread.items() if names
    ]


def _pool_figures(results: PoolResults, study_warnings: list[str]) -> PoolFigures:
    """Return the pool's entry in the summary."""
    pool = results.pool
    rows = results.rows
    pricing = PlanPricing.of(pool, pool.model_names[results.reference])
    model_points = zip(rows.costs.mean(axis=0).tolist(), rows.outcomes.mean(axis=0).tolist(), strict=True)
    routers = {
        method: _method_figures(
            _kind(results, method), _aiqs_by_seed(results, method), _points(results, fits), fits[0].chosen
        )
        for method, fits in results.methods.items()
    }
    return PoolFigures(
        task=str(pool.about.task),
        reference=pool.model_names[results.reference],
        cost_unit=pricing.unit,
        rows=len(rows.positions),
        models=dict(zip(pool.model_names, model_points, strict=True)),
        routers=routers,
        floor=_method_figures("floor", _aiqs_by_seed(results, FLOOR)),
        warnings=[*study_warnings, *pool.warnings, *pool.fair_sample.warnings, *_input_warnings(results)],
    )


def _grid(study: PoolStudy) -> Grid:
    """Return the pools, methods and seeds of the means over pools. Each method has all those pools and seeds."""
    pools = study.selection.grid.pairs if study.selection else tuple(study.pools)
    objectives = study.selection.grid.objectives if study.selection else ()
    first_pool = study.pools[pools[0]]
    baselines = [
        method
        for method in first_pool.methods
        if _kind(first_pool, method) == "baseline" and all(method in study.pools[pool].methods for pool in pools)
    ]
    return Grid(pools, (*objectives, *baselines), tuple(study.seeds))


def _tasks(study: PoolStudy) -> dict[str, str]:
    return {name: str(results.pool.about.task) for name, results in study.pools.items()}


def _over_pools(study: PoolStudy, grid: Grid, method: str) -> MethodFigures:
    """Return a method's figures as selection averages them: over each task's pools, then tasks, and only then seeds."""
    tasks = _tasks(study)
    by_pool = {(tasks[pool], pool): _aiqs_by_seed(study.pools[pool], method) for pool in grid.pairs}
    by_task = pd.concat(by_pool, names=["task", "pool", "seed"]).groupby(["task", "seed"]).mean()
    return _method_figures(_kind(study.pools[grid.pairs[0]], method), by_task.groupby("seed").mean())


def _estimate(results: PoolResults, method: str, seeds: int, units: np.ndarray, unit_count: int) -> SeedEstimate:
    """Return a method's `test_fixed_aiq` on a pool, with its uncertainty from seeds and rows.

    `units` gives each test row the number of its independent unit, of which there are `unit_count`. The floor has no
    seeds, so it is repeated `seeds` times.
    """
    by_seed = [results.fixed_mixes] * seeds if method == FLOOR else [fit.fixed for fit in results.methods[method]]
    tested = list(filter(None, by_seed))
    by_row = np.mean([routings.influences() for routings in tested], axis=0)
    return SeedEstimate(np.array([routings.aiq for routings in tested]), np.bincount(units, by_row, unit_count))


def _gaps(estimates: Mapping[str, SeedEstimate], pool: str | None, unit_count: int) -> Iterator[MethodDifference]:
    """Yield the difference of every method from every other, with its interval."""
    for method, against in permutations(estimates, 2):
        gap = objective_gap(estimates[method], estimates[against], unit_count)
        yield MethodDifference(method, against, pool, gap.value, gap.low, gap.high)


def _differences(study: PoolStudy, grid: Grid) -> list[MethodDifference]:
    """Compare every two methods on test: over all pools, and then on each. Empty until test is opened.

    Rows of several pools are one independent unit if they share an id or a group.
    """
    names = {
        pool: unit_names(results.test_split)[results.rows.positions]
        for pool, results in study.pools.items()
        if results.test_split and pool in grid.pairs
    }
    if not names:
        return []
    all_units = pd.Index(np.concatenate(list(names.values()))).unique()
    units = {pool: all_units.get_indexer(row_names) for pool, row_names in names.items()}
    estimates = {
        method: {
            pool: _estimate(study.pools[pool], method, len(grid.seeds), units[pool], len(all_units)) for pool in units
        }
        for method in (*grid.objectives, FLOOR)
    }
    overall = {method: SeedEstimate.over_tasks(by_pool, _tasks(study)) for method, by_pool in estimates.items()}
    differences = list(_gaps(overall, None, len(all_units)))
    for pool in units:
        on_pool = {method: by_pool[pool] for method, by_pool in estimates.items()}
        differences += _gaps(on_pool, pool, len(np.unique(units[pool])))
    return differences


def _run_rows(name: str, results: PoolResults) -> Iterator[Row]:
    """Yield the pool's rows of the `runs` table, one for each trained head."""
    for cell, fit in results.heads.items():
        assert fit.run
        row: Row = {"task": results.pool.about.task, "pool": name, "objective": cell.objective, "seed": cell.seed}
        yield row | {
            "epoch": fit.run.record.epoch,
            **_fit_aiqs(results, fit),
            "variant": cell.variant,
            "run_id": fit.run.run_id,
        }


def _history_rows(name: str, results: PoolResults) -> Iterator[Row]:
    """Yield a row for every epoch of the pool's heads, with the best one of each fit marked as `kept`."""
    for cell, fit in results.heads.items():
        assert fit.run
        for row in fit.run.history().to_dict("records"):
            names = {"pool": name, "objective": cell.objective, "seed": cell.seed, "variant": cell.variant}
            yield names | row | {"kept": row["epoch"] == fit.run.record.epoch}


def _heights(curves: Sequence[CostCurve], costs: np.ndarray, name: str) -> dict[str, pd.Series]:
    """Return two columns: the mean over seeds of the curves' heights at these costs, and its SD."""
    heights = pd.DataFrame([curve.heights(costs) for curve in curves])
    return {name: heights.mean(), f"{name}_sd": heights.std()}


def _curve_rows(name: str, results: PoolResults, split: str) -> Iterator[pd.DataFrame]:
    """Yield each method's curves at the same costs, which lie evenly both on a linear and on a logarithmic axis.

    `metric` is the curve of the prices that validation chose, and `hull` picks its prices on the latest split.
    """
    lowest, highest = results.rows.cost_range()
    costs = np.union1d(np.linspace(lowest, highest, _CURVE_POINTS), results.rows.costs.mean(axis=0))
    if lowest > 0:
        costs = np.union1d(costs, np.geomspace(lowest, highest, _CURVE_POINTS))
    by_method = {method: [(fit.fixed, fit.latest.hull) for fit in fits] for method, fits in results.methods.items()}
    by_method[FLOOR] = [(results.fixed_mixes, single_models_hull(results.rows))]
    for method, by_seed in by_method.items():
        curves = [fixed.curve if fixed else hull for fixed, hull in by_seed]
        hulls = [hull for _, hull in by_seed]
        columns = _heights(curves, costs, "metric") | _heights(hulls, costs, "hull")
        yield pd.DataFrame({"pool": name, "split": split, "router": method, "cost": costs} | columns)


def _method_row(method: str, figures: MethodFigures) -> Row:
    return {"router": method, "kind": figures.kind, "seeds": figures.seeds, **spread_columns(figures.spreads())}


def _tables(
    study: PoolStudy, summary: PoolStudySummary, differences: list[MethodDifference]
) -> dict[str, pd.DataFrame]:
    """Return the tables of `results/`, by name."""
    pools = study.pools.items()
    routers = []
    points = []
    for name, pool in summary.pools.items():
        for method, figures in (pool.routers | {FLOOR: pool.floor}).items():
            routers.append({"task": pool.task, "pool": name, **_method_row(method, figures)})
            for point in figures.points:
                spreads = spread_columns({"difference": point.difference, "saving": point.saving})
                points.append({"pool": name, "split": study.split, "router": method, "within": point.within, **spreads})
    return {
        "runs": pd.DataFrame([row for name, results in pools for row in _run_rows(name, results)]),
        "methods": pd.DataFrame([_method_row(method, figures) for method, figures in summary.methods.items()]),
        "routers": pd.DataFrame(routers),
        "points": pd.DataFrame(points),
        "differences": pd.DataFrame(map(asdict, differences), columns=[spec.name for spec in fields(MethodDifference)]),
        "curves": pd.concat(
            [frame for name, results in pools for frame in _curve_rows(name, results, study.split)], ignore_index=True
        ),
        "histories": pd.DataFrame([row for name, results in pools for row in _history_rows(name, results)]),
    }


def pool_findings(study: PoolStudy) -> PoolFindings:
    """Return the summary and the tables of an evaluation of pools."""
    selection = study.selection
    selected = selection.selected if selection else None
    grid = _grid(study)
    differences = _differences(study, grid)
    overlap_warnings = shared_input_warnings([results.pool for results in study.pools.values()])
    summary = PoolStudySummary(
        format_version=RESULTS_VERSION,
        study=study.study.name,
        split=study.split,
        selected=selected,
        methods={method: _over_pools(study, grid, method) for method in (*grid.objectives, FLOOR)},
        differences=[row for row in differences if row.against in (FLOOR, selected)],
        compared_on=grid,
        missing=selection.missing if selection else [],
        variants=selection.competing_variants if selection else [],
        left_out=study.inventory.left_out,
        pools={name: _pool_figures(results, overlap_warnings[name]) for name, results in study.pools.items()},
        test_access=study.access(),
    )
    return PoolFindings(summary, _tables(study, summary, differences))
