"""Finds what `--predictor` names, and fits on the folds those heads that the search is to read."""

import logging
from dataclasses import replace

from router_heads.data.folds import STUDIED
from router_heads.data.pool import Pool
from router_heads.errors import InputError, unknown
from router_heads.features.branches import DERIVED, STORED
from router_heads.plans.direct_fits import DirectFits, usable_variants
from router_heads.plans.methods import Method, is_path, stored_predictors
from router_heads.plans.rows import usable_branches
from router_heads.plans.settings import DEFAULT_PREDICTOR, SearchSettings
from router_heads.protocol.selection import select
from router_heads.studies.inventory import Scope, no_usable_runs, read_inventory
from router_heads.training.runs.components import import_class
from router_heads.training.runs.settings import Fit, ObjectiveSettings, objective_name
from router_heads.training.runs.study import Study

log = logging.getLogger(__name__)


def _built_in_objectives() -> list[str]:
    """Return the names of the built-in objectives for pools."""
    from router_heads.training.direct import FOR_POOLS  # late, since it imports Lightning

    return list(FOR_POOLS)


def _objective_asked(study: Study, pool: Pool | None, name: str) -> ObjectiveSettings | None:
    """Return the pool's objective that `--predictor` names, or None if it names a predictor. Refuse any other name."""
    if name == DEFAULT_PREDICTOR or name in stored_predictors():
        return None
    if is_path(name):
        kind = import_class("predictor", name)
        if getattr(kind, "routes_a_pool", False):
            return ObjectiveSettings(objective_name(name), name)
        Method.named(name)
        return None
    trained = [
        run.settings for run in study.runs()[0] if run.settings.pool and (not pool or run.settings.pool == pool.name)
    ]
    objectives = dict.fromkeys([*_built_in_objectives(), *(settings.objective.name for settings in trained)])
    if name not in objectives:
        choices = [DEFAULT_PREDICTOR, *stored_predictors(), *objectives]
        raise InputError(
            f"{unknown('predictor', name, choices)} Name your own as module.Class. You can also name an objective of "
            "yours, once this study has trained it on the pool."
        )
    return ObjectiveSettings(name)


def require_predictor(study: Study, settings: SearchSettings) -> None:
    """Refuse a predictor that cannot be found, before any work is done."""
    _objective_asked(study, None, settings.predictor)


def _best_studied_fit(study: Study, pool: Pool, objective: str | None) -> Fit | None:
    """Return the fit of the first seed of the variant that is best on validation, or None if the study has none.

    Only runs of `objective` count, or with None those of any objective.
    """
    if not any(run.record.fold == STUDIED for run in study.runs()[0]):
        return None
    inventory = read_inventory(study, Scope())
    runs = {
        cell: run
        for cell, run in inventory.pool_runs.items()
        if cell.pair == pool.name and objective in (None, cell.objective) and run.settings.as_fit(pool.location)
    }
    if not runs:
        is_stale = any((run.settings.pool, run.cell.objective) == (pool.name, objective) for run in inventory.stale)
        if is_stale and objective not in _built_in_objectives():
            raise no_usable_runs(study, inventory.left_out)
        return None
    selection = select({cell: run.record.validation_figure for cell, run in runs.items()}, {pool.name: ""})
    return runs[selection.cells(pool.name, selection.selected)[0]].settings.as_fit(pool.location)


def direct_routers(study: Study, pool: Pool, settings: SearchSettings) -> list[DirectFits]:
    """Return the trained heads that the search may read. The study's best are first fitted on the folds."""
    named_objective = _objective_asked(study, pool, settings.predictor)
    if named_objective is None and settings.predictor != DEFAULT_PREDICTOR:
        return []
    branches = usable_branches(pool, settings.without)
    # A class that is named by its path is trained with its defaults, whatever the study holds under its name.
    fit = (
        None
        if named_objective and named_objective.target
        else _best_studied_fit(study, pool, named_objective.name if named_objective else None)
    )
    if named_objective and not fit:
        fit = Fit(pool.location, named_objective)
    fault = "The pool has no input for the heads to read."
    if fit and branches:
        from router_heads.workflows.training import train_folds

        without = [*fit.head.without, *(name for name in settings.without if name in (*STORED, *DERIVED))]
        fault = train_folds(replace(fit, head=replace(fit.head, without=tuple(without))), pool, study) or ""
        if fault and not named_objective:
            log.warning("The search goes on without the heads of %s: %s", fit.objective_settings.name, fault)
    variants = usable_variants(study, pool, branches)
    if named_objective:
        variants = [fits for fits in variants if fits.first_run.cell.objective == named_objective.name]
        if not variants:
            raise InputError(f"The heads of {named_objective.name} cannot be trained for the search. {fault}")
    return variants
