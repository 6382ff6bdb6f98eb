"""The evaluation of a study of pools, in two steps: everything that validation decides, and then test."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.pool import Pool, Split
from router_heads.data.priced_rows import PricedRows
from router_heads.errors import InputError
from router_heads.plans.methods import Method
from router_heads.plans.settings import TOLERANCES
from router_heads.protocol.selection import Cell, Selection, select
from router_heads.storage.documents import Format
from router_heads.studies.inventory import Inventory, Scope
from router_heads.studies.pool_methods import FixedRoutings, MethodFit, Routing, fixed_mixes, head_fit, predictor_fits
from router_heads.studies.selection import fits_digest
from router_heads.training.runs.settings import Fit
from router_heads.training.runs.study import AccessHistory, Study, access_history

log = logging.getLogger(__name__)
SELECTION_FORMAT = Format("router-heads selection of a pool's methods", 1, "Evaluate again.")


def _fair_rows(pool: Pool, split: Split) -> PricedRows:
    """Return the split's fair rows with their costs, and refuse a split that has none."""
    rows = PricedRows.of(pool, split)
    if rows is None:
        cause = pool.unfairness or f"No {split.name} row is fair and has every model's outcome."
        raise InputError(f"No saving can be stated for {pool.name!r}, and no methods can be compared. {cause}")
    return rows


@dataclass
class PoolResults:
    """The results of every method on one pool."""

    pool: Pool
    reference: int  # the position of the best model on train and validation
    train_and_validation: PricedRows  # the fair training and validation rows
    validation: PricedRows
    heads: dict[Cell, MethodFit] = field(default_factory=dict)  # of every variant
    methods: dict[str, list[MethodFit]] = field(default_factory=dict)  # each objective's best variant, and baselines
    test: PricedRows | None = None
    test_split: Split | None = None

    @classmethod
    def of(cls, pool: Pool) -> "PoolResults":
        """Return results with no method yet. The reference is the best model, and the cheapest one on a tie."""
        validation = _fair_rows(pool, pool.validation)
        train_and_validation = _fair_rows(pool, TrainAndValidationRows(pool, "open"))
        best_then_cheapest = np.lexsort(
            (train_and_validation.costs.mean(axis=0), -train_and_validation.outcomes.mean(axis=0).round(12))
        )
        return cls(pool, int(best_then_cheapest[0]), train_and_validation, validation)

    @property
    def rows(self) -> PricedRows:
        """The fair rows of the latest split that has been opened."""
        return self.test or self.validation

    @property
    def fixed_mixes(self) -> FixedRoutings | None:
        """The test results of the mixes that were best on train and validation, or None until test is open."""
        return fixed_mixes(self.train_and_validation, self.test) if self.test else None

    def prices(self, fit: MethodFit) -> list[float | None]:
        """Return for each tolerance the price of the cheapest routing that keeps it on validation, or None."""
        quality = self.validation.outcomes[:, self.reference].mean()
        return [fit.validation.curve.price_for(quality - within / 100) for within in TOLERANCES]

    def carry_to(self, test: Split) -> None:
        """Score every fit on the fair rows of the test split."""
        self.test_split = test
        self.test = _fair_rows(self.pool, test)
        for fit in [*self.heads.values(), *(fit for fits in self.methods.values() for fit in fits)]:
            fit.test = fit.test or Routing.of(fit.score, test, self.test)


@dataclass(frozen=True)
class ActiveMethods:
    """The active selection. Each opening of test is logged with it, so that a later one can tell what has changed."""

    selected: str | None
    fits: int
    fits_digest: str
    rule: dict[str, object]  # the filters, and the source of each predictor of the user's


@dataclass
class PoolStudy:
    """The evaluation of a study of pools. `split` is the latest one that has been opened."""

    study: Study
    inventory: Inventory
    selection: Selection | None  # None if only predictors are compared
    seeds: Sequence[int]  # of the selection, and of the baselines
    pools: dict[str, PoolResults]
    active_choice: ActiveMethods
    split: str = "validation"

    def write_selection(self) -> None:
        """Write down the selected objective, and each fit's price for each tolerance."""
        prices = {
            name: {method: list(map(results.prices, fits)) for method, fits in results.methods.items()}
            for name, results in self.pools.items()
        }
        document = asdict(self.active_choice) | {"tolerances": TOLERANCES, "prices": prices}
        SELECTION_FORMAT.write(self.study.folder / "pool_selection.json", document)

    def open_test(self) -> None:
        """Open each pool's test split, log the opening, and score every fit on it."""
        for results in self.pools.values():
            results.carry_to(
                results.pool.open_test(lambda pool: self.study.log_test_opening(pool, "evaluate", self.active_choice))
            )
        self.split = "test"

    def access(self) -> AccessHistory:
        """Return the history of the openings of these pools' test rows."""
        pools = [results.pool for results in self.pools.values()]
        watched = {"fits_digest": "the fits", "rule": "the filters or your own predictors"}
        return access_history(
            self.study, pools, self.active_choice, watched, "neither the fits nor the filters changed"
        )


def pools_on_validation(
    study: Study, pools: Sequence[Pool], inventory: Inventory, scope: Scope, baselines: Sequence[Method]
) -> PoolStudy:
    """Select among the trained objectives, and fit the baselines with the same seeds."""
    by_name = {pool.name: PoolResults.of(pool) for pool in pools}
    runs = {cell: run for cell, run in inventory.pool_runs.items() if cell.pair in by_name}
    for cell, run in runs.items():
        results = by_name[cell.pair]
        results.heads[cell] = head_fit(run, results.pool, results.validation)
    selection = None
    seeds: Sequence[int] = sorted(scope.seeds) or [Fit.seed]
    if runs:
        # The records' AIQ is not used, since a pool may be given other costs without making its runs stale.
        figures = {cell: by_name[cell.pair].heads[cell].validation.aiq for cell in runs}
        tasks = {pool.name: str(pool.about.task) for pool in pools}
        selection = select(figures, tasks, [cell for cell in inventory.expected_of_pools if cell.pair in by_name])
        seeds = selection.grid.seeds
    for name, results in by_name.items():
        for objective in sorted({cell.objective for cell in results.heads}):
            assert selection
            results.methods[objective] = [results.heads[cell] for cell in selection.cells(name, objective)]
        for method in baselines:
            log.info("Fitting the baseline %s on %s.", method.name, name)
            if method.name in results.methods:
                raise InputError(f"{method.name} names both an objective and a baseline. Rename the objective.")
            if fits := predictor_fits(method, results.pool, results.validation, seeds):
                results.methods[method.name] = fits
    rule: dict[str, object] = {name: sorted(values) for name, values in asdict(scope).items()}
    rule["predictors"] = {method.name: method.source for method in baselines if method.source}
    active_choice = ActiveMethods(
        selection.selected if selection else None, len(runs), fits_digest(runs.values()), rule
    )
    return PoolStudy(study, inventory, selection, seeds, by_name, active_choice)
