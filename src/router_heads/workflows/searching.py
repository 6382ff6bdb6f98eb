"""Chooses a pool's plans, without opening test."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.data.catalog import find_pool
from router_heads.data.pool import Pool
from router_heads.errors import DamagedError, InputError, listing
from router_heads.plans.choice import (
    ChosenPlan,
    PlanChoice,
    StoredChoice,
    choice_folder,
    pool_digest,
    pool_folder,
    searched_pools,
)
from router_heads.plans.direct_fits import DirectFits, best_variant
from router_heads.plans.methods import source_of
from router_heads.plans.search import require_searchable, search_plans
from router_heads.plans.settings import SearchSettings
from router_heads.reports import text_table
from router_heads.reports.plan_tables import choice_parts
from router_heads.reports.text_table import WIDTH
from router_heads.storage.documents import Format, json_object
from router_heads.storage.typed import as_json
from router_heads.training.runs.study import Study
from router_heads.workflows.search_heads import direct_routers

log = logging.getLogger(__name__)
OFFERED_FORMAT = Format("router-heads direct routers of a search", 1, "Repeat the auto or search command.")


def _earlier_choice(study: Study, pool: Pool) -> StoredChoice | None:
    """Return the pool's stored choice, or None if there is none or it is damaged."""
    if pool.name not in searched_pools(study):
        return None
    try:
        return StoredChoice.read(choice_folder(study, pool.name))
    except DamagedError as error:
        log.warning("Searching again: %s", error)
        return None


def _offered_path(study: Study, pool: Pool) -> Path:
    return pool_folder(study, pool.name) / "direct_routers.json"


def _saw_these_routers(study: Study, pool: Pool, choice: PlanChoice, variants: Sequence[DirectFits]) -> bool:
    """Tell whether the stored choice was made while the study held exactly these direct routers (trained heads)."""
    path = _offered_path(study, pool)
    if path.exists():
        try:
            return OFFERED_FORMAT.read(path) == _offered(choice, variants)
        except DamagedError:
            return False
    # Release 0.2 kept no such record. It took the least loss and a sigmoid, which is sound for the built-in objective.
    if not all(fits.has_built_in_objective for fits in variants):
        return False
    taken = min(variants, key=lambda fits: fits.validation_loss, default=None)
    return choice.runs == (taken.run_ids if taken else [])


def _offered(choice: PlanChoice, variants: Sequence[DirectFits]) -> dict[str, list[str]]:
    """Return the ids of the runs that the search was `offered`, and of those that the choice has `taken`."""
    return {"offered": sorted(run_id for fits in variants for run_id in fits.run_ids), "taken": choice.runs}


def _choice_matches(choice: PlanChoice, pool: Pool, settings: SearchSettings) -> bool:
    """Tell whether a stored choice was made for these settings and this pool's data.

    `proven` may differ where the choice holds both kinds of plan, since it then only picks among them.
    """
    stored_settings = choice.settings
    if choice.proven and not choice.for_budget:
        stored_settings = replace(stored_settings, proven=settings.proven)
    return stored_settings == settings and choice.pool_digest == pool_digest(pool, settings)


def predictor_has_changed(choice: PlanChoice) -> bool:
    """Tell whether the module of a user's predictor was edited after the search. Refuse one that cannot be found."""
    return choice.predictor_source is not None and choice.predictor_source != source_of(choice.settings.predictor)


def current_choice(study: Study, pool: Pool, settings: SearchSettings) -> StoredChoice:
    """Return the stored choice, or search if the pool, the settings, the predictor or the heads have changed."""
    require_searchable(pool, settings)
    variants = direct_routers(study, pool, settings)
    earlier = _earlier_choice(study, pool)
    study.record_location(pool)
    folder = choice_folder(study, pool.name)
    if earlier and earlier.choice.settings.predictor == settings.predictor and predictor_has_changed(earlier.choice):
        log.warning("Searching again: the file that defines %s has changed.", settings.predictor)
    elif (
        earlier
        and _choice_matches(earlier.choice, pool, settings)
        and _saw_these_routers(study, pool, earlier.choice, variants)
        and not earlier.choice.predictor.export_fault  # such a predictor is not stored
    ):
        if earlier.choice.settings != settings:
            earlier = replace(earlier, choice=replace(earlier.choice, settings=settings))
            earlier.write(folder)
        return earlier
    stored = search_plans(pool, settings, best_variant(variants))
    stored.write(folder)
    OFFERED_FORMAT.write(_offered_path(study, pool), _offered(stored.choice, variants))
    # A predictor that cannot be exported is not stored, so that choice cannot be read back.
    return stored if stored.choice.predictor.export_fault else StoredChoice.read(folder)


def active_settings(study: Study, pool: Pool) -> SearchSettings:
    """Return the settings of the pool's stored choice, or the defaults if it has not been searched."""
    if pool.name not in searched_pools(study):
        return SearchSettings()
    return StoredChoice.read(choice_folder(study, pool.name)).choice.settings


def _pool_names(study: Study, names: Collection[str]) -> list[str]:
    """Return those of `names` that are pools, and refuse a mix of pools and pairs.

    Without names, return all of the study's pools, or none if it has runs of anything else.
    """
    records = [run.record for run in study.runs()[0]]
    trained = {record.pool for record in records if record.fold}
    pools = {*searched_pools(study), *(name for name in trained if _is_pool(study, name))}
    if not names:
        return sorted(pools) if all(record.fold and record.pool in pools for record in records) else []
    pairs = {record.pair for record in records if not record.fold}
    named = [name for name in dict.fromkeys(names) if name in pools or (name not in pairs and _is_pool(study, name))]
    if 0 < len(named) < len(set(names)):
        pair_names = listing(name for name in names if name not in named)
        raise InputError(
            f"Pools and pairs are evaluated separately. Name either the pool {listing(named)}, or {pair_names}."
        )
    return named


def pools_meant(study: Study, names: Collection[str]) -> list[Pool]:
    """Return the pools that a command is about, or none if it is about pairs."""
    return [study.pool(name) for name in _pool_names(study, names)]


def pool_meant(study: Study, names: Collection[str]) -> Pool | None:
    """Return the one pool that an export is about, or None if it is about a pair."""
    pools = pools_meant(study, names)
    if len(pools) > 1:
        raise InputError(
            f"Only one pool can be exported at a time. Name one of {listing(pool.name for pool in pools)} with --pair."
        )
    return pools[0] if pools else None


def _is_pool(study: Study, name: str) -> bool:
    """Tell whether the study can find a pool of this name."""
    try:
        study.pool(name)
    except InputError:
        return False
    return True


def _plan_json(chosen: ChosenPlan) -> dict[str, Any]:
    """Return a chosen plan as JSON, with the plan itself given by its description, its kind and its models."""
    plan = chosen.plan
    return {**as_json(chosen), "plan": plan.words, "kind": plan.kind, "models": plan.models}


def choice_summary(choice: PlanChoice) -> dict[str, Any]:
    """Return what `search --json` prints: the chosen plans, and the facts of the search."""
    plans = {
        "chosen": list(map(_plan_json, choice.chosen)),
        "proven": _plan_json(choice.at(choice.settings.within, proven=True)) if choice.proven else None,
        "budget": choice.for_budget and _plan_json(choice.for_budget),
    }
    facts = {
        name: as_json(getattr(choice, name))
        for name in ("pool", "reference", "candidates", "rows", "notes", "warnings")
    }
    return json_object(facts | {"cost_unit": choice.pricing.unit} | plans)


def search(
    pool: str | Path,
    settings: SearchSettings | None = None,
    *,
    study: str = "default",
    output_dir: str | Path = "outputs",
    show: bool = False,
) -> dict[str, Any]:
    """Choose the plan of each tolerance on out-of-fold scores, and write that down.

    Args:
        pool: The pool's name or folder.
        settings: The tolerance, the reference, and what a plan may use.
        study, output_dir: Where the choice goes. The best of the study's heads for this pool are used, and are first
            fitted on the folds.
        show: Whether to print the choice.

    Returns:
        `reference`, and in `chosen` each tolerance's plan with its out-of-fold `difference`, `error` and `cost`.
        `proven` has the proven plan of the user's tolerance, and `budget` any that was chosen for a budget.
    """
    choice = current_choice(Study(study, output_dir), find_pool(pool), settings or SearchSettings()).choice
    if show:
        text_table.show(choice_parts(choice), width=WIDTH)
    return choice_summary(choice)
