"""Chooses a pool's plans, without opening test."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.data.catalog import find_pool
from router_heads.data.folds import REFIT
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
from router_heads.plans.direct_fits import DirectFits, best_variant, usable_variants
from router_heads.plans.rows import usable_branches
from router_heads.plans.search import search_plans
from router_heads.plans.settings import SearchSettings
from router_heads.reports import text_table
from router_heads.reports.plan_tables import choice_parts
from router_heads.reports.text_table import WIDTH
from router_heads.storage.documents import Format, json_object
from router_heads.storage.typed import as_json
from router_heads.training.runs.study import Study

log = logging.getLogger(__name__)
OFFERED_FORMAT = Format("router-heads direct routers of a search", 1, "Repeat the auto or search command.")


def _earlier(study: Study, pool: Pool) -> StoredChoice | None:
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
    """Tell whether the stored choice was made while the study held just these direct routers."""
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
    return {"offered": sorted(run_id for fits in variants for run_id in fits.run_ids), "taken": choice.runs}


def _answers(choice: PlanChoice, pool: Pool, settings: SearchSettings) -> bool:
    """Tell whether a stored choice holds what the settings ask for. `proven` only picks among its plans."""
    asked = (
        replace(choice.settings, proven=settings.proven) if choice.proven and not choice.for_budget else choice.settings
    )
    return asked == settings and choice.pool_digest == pool_digest(pool, settings)


def current_choice(study: Study, pool: Pool, settings: SearchSettings) -> StoredChoice:
    """The stored one, unless the pool, the settings or the direct routers' runs have changed."""
    variants = usable_variants(study, pool, usable_branches(pool, settings.without)) if settings.reads_heads else []
    earlier = _earlier(study, pool)
    study.record_location(pool)
    folder = choice_folder(study, pool.name)
    if (
        earlier
        and _answers(earlier.choice, pool, settings)
        and _saw_these_routers(study, pool, earlier.choice, variants)
    ):
        if earlier.choice.settings != settings:
            earlier = replace(earlier, choice=replace(earlier.choice, settings=settings))
            earlier.write(folder)
        return earlier
    stored = search_plans(pool, settings, best_variant(variants, settings.reference))
    stored.write(folder)
    OFFERED_FORMAT.write(_offered_path(study, pool), _offered(stored.choice, variants))
    return StoredChoice.read(folder)


def settings_in_force(study: Study, pool: Pool) -> SearchSettings:
    if pool.name not in searched_pools(study):
        return SearchSettings()
    return StoredChoice.read(choice_folder(study, pool.name)).choice.settings


def pool_meant(study: Study, names: Collection[str]) -> Pool | None:
    """The pool that is named, or else the study's only one if it has no pair's runs."""
    records = [run.record for run in study.runs()[0]]
    trained = {record.pool for record in records if record.fold == REFIT}
    pools = {*searched_pools(study), *(name for name in trained if _is_pool(study, name))}
    if not names:
        if not all(record.fold and record.pool in pools for record in records):
            return None
        names = sorted(pools)
    if not pools & set(names):
        return None
    if len(names) > 1:
        raise InputError(f"A pool is evaluated and exported alone. Name one of {listing(names)} as the pair.")
    return study.pool(next(iter(names)))


def _is_pool(study: Study, name: str) -> bool:
    try:
        study.pool(name)
    except InputError:
        return False
    return True


def _entry(chosen: ChosenPlan) -> dict[str, Any]:
    plan = chosen.plan
    return {**as_json(chosen), "plan": plan.words, "kind": plan.kind, "models": plan.models}


def choice_summary(choice: PlanChoice) -> dict[str, Any]:
    plans = {
        "chosen": list(map(_entry, choice.chosen)),
        "proven": _entry(choice.at(choice.settings.within, proven=True)) if choice.proven else None,
        "budget": choice.for_budget and _entry(choice.for_budget),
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
        pool: Its name or folder.
        settings: The tolerance, the reference, and what a plan may use.
        study, output_dir: Where the choice goes. The study's direct routers for this pool are used.
        show: Print the choice.

    Returns:
        `reference`, and in `chosen` each tolerance's plan with its out-of-fold `difference`, `error` and `cost`.
        `proven` has the proven plan of the user's tolerance, and `budget` any that was chosen for a budget.
    """
    choice = current_choice(Study(study, output_dir), find_pool(pool), settings or SearchSettings()).choice
    if show:
        text_table.show(choice_parts(choice), width=WIDTH)
    return choice_summary(choice)
